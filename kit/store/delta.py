"""The difference between incoming and stored rows. Joins stand where subqueries could: Snowflake
refuses many correlated ones."""

from collections.abc import Sequence

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.store.keys import equal, without
from kit.values import types


def differs(sql: Dialect, pairs: Sequence[tuple[str, str, str]]) -> str:
    """True where any (left, right, type) differ. JSON, which is dear, is compared last."""
    plain = " AND ".join(sql.same(*pair) for pair in pairs if pair[2] != types.JSON) or "TRUE"
    nested = "".join(f" WHEN NOT ({sql.same(*pair)}) THEN TRUE" for pair in pairs if pair[2] == types.JSON)
    return f"CASE WHEN NOT ({plain}) THEN TRUE{nested} ELSE FALSE END" if nested else f"NOT ({plain})"


def keyed_delta(
    sql: Dialect,
    new: str,
    old: str,
    replaced: str | None,
    key: Sequence[str],
    shape: Shape,
    order: str | None = None,
) -> str:
    """A SELECT of each key that changes, with `kit_new` and `kit_old`: 1 where it has such a row, else 0.
    A key of `replaced`, the part of `old` that was read in full, goes unless it is in `new`."""
    values = [(f"n.{sql.name(c)}", f"o.{sql.name(c)}", type_) for c, type_ in shape.items() if c not in key]
    update = differs(sql, values)
    if order:
        update = f"(NOT COALESCE(n.{sql.name(order)} < o.{sql.name(order)}, FALSE) AND {update})"
    absent = f"o.{sql.name(key[0])} IS NULL"
    select = (
        f"SELECT {sql.names(key, 'n')}, 1 AS kit_new, CASE WHEN {absent} THEN 0 ELSE 1 END AS kit_old "
        f"FROM {new} AS n LEFT JOIN {old} AS o ON {equal(sql, key, 'n', 'o')} WHERE {absent} OR {update}"
    )
    if replaced:
        select += f" UNION ALL SELECT {sql.names(key)}, 0, 1 FROM {without(sql, replaced, new, key)} AS gone"
    return select


def unkeyed_delta(sql: Dialect, new: str, replaced: str, shape: Shape) -> str:
    """A SELECT of each distinct row whose number of copies changes, with `kit_new` and `kit_old` copies."""
    listed = sql.names(shape)
    return (
        f"SELECT {listed}, SUM(kit_is_new) AS kit_new, SUM(1 - kit_is_new) AS kit_old FROM "
        f"(SELECT {listed}, 1 AS kit_is_new FROM {new} AS n UNION ALL SELECT {listed}, 0 FROM {replaced} AS o) AS u "
        f"GROUP BY {listed} HAVING SUM(kit_is_new) <> SUM(1 - kit_is_new)"
    )
