"""The difference between incoming and stored rows. Joins stand where subqueries could: Snowflake
refuses many correlated ones."""

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.engines.slices import Whole
from kit.store.draft import Draft
from kit.store.keys import differs, equal, without
from kit.store.newest import supersedes


def keyed_delta(sql: Dialect, draft: Draft, old: str, replaced: str | None, shape: Shape) -> str:
    """A SELECT of each key that changes, with `kit_new` and `kit_old`: 1 where it has such a row, else 0.
    A key of `replaced`, the part of `old` that was read in full, goes unless the draft has it."""
    key, order = draft.key, None if isinstance(draft.slice, Whole) else draft.order
    values = [(f"n.{sql.name(c)}", f"o.{sql.name(c)}", type_) for c, type_ in shape.items() if c not in key]
    same_key, newer = equal(sql, key, "n", "o"), supersedes(sql, order, "n", "o", draft.order_limit)
    absent = f"o.{sql.name(key[0])} IS NULL"
    select = (
        f"SELECT {sql.names(key, 'n')}, 1 AS kit_new, CASE WHEN {absent} THEN 0 ELSE 1 END AS kit_old "
        f"FROM {draft.rows} AS n LEFT JOIN {old} AS o ON {same_key} "
        f"WHERE {absent} OR ({newer} AND {differs(sql, values)})"
    )
    gone = []
    if replaced:
        gone.append(f"SELECT {sql.names(key)} FROM {without(sql, replaced, draft.rows, key)} AS o")
    if tombstones := draft.deletions(sql, shape):
        gone.append(
            f"SELECT {sql.names(key, 'o')} FROM {old} AS o JOIN {tombstones} AS n ON {same_key} WHERE {newer}"
        )
    if gone:
        select += f" UNION ALL SELECT {sql.names(key)}, 0, 1 FROM ({' UNION '.join(gone)}) AS gone"
    return select


def unkeyed_delta(sql: Dialect, new: str, replaced: str, shape: Shape) -> str:
    """A SELECT of each distinct row whose number of copies changes, with `kit_new` and `kit_old` copies."""
    listed = sql.names(shape)
    return (
        f"SELECT {listed}, SUM(kit_is_new) AS kit_new, SUM(1 - kit_is_new) AS kit_old FROM "
        f"(SELECT {listed}, 1 AS kit_is_new FROM {new} AS n UNION ALL SELECT {listed}, 0 FROM {replaced} AS o) AS u "
        f"GROUP BY {listed} HAVING SUM(kit_is_new) <> SUM(1 - kit_is_new)"
    )
