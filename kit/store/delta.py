"""The difference between incoming and stored rows. Joins stand where subqueries could: Snowflake
refuses many correlated ones."""

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.engines.slices import Whole, slice_test
from kit.store.draft import Draft
from kit.store.keys import differs, equal, without
from kit.store.newest import supersedes
from kit.values.names import COMMIT


def keyed_delta(sql: Dialect, draft: Draft, old: str, replaced: str | None, shape: Shape) -> str:
    """A SELECT of each key that changes, with `kit_new` and `kit_old`: 1 where it has such a row, else 0.
    A key of `replaced`, the part of `old` that was read in full, goes unless the draft has it."""
    key, same_key, newer = draft.key, equal(sql, draft.key, "n", "o"), _newer(sql, draft)
    absent = f"o.{sql.name(key[0])} IS NULL"
    select = (
        f"SELECT {sql.names(key, 'n')}, 1 AS kit_new, CASE WHEN {absent} THEN 0 ELSE 1 END AS kit_old "
        f"FROM {draft.rows} AS n LEFT JOIN {old} AS o ON {same_key} WHERE {absent} OR {_updates(sql, draft, shape)}"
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


def delta_with_old_rows(sql: Dialect, draft: Draft, old: str, shape: Shape) -> str:
    """A keyed delta that reads `old` once, and keeps the rows that go. The draft has no tombstones."""
    key, (join, replaced) = draft.key, slice_test(sql, shape, draft.slice)
    if draft.spare:
        spared = f"(SELECT DISTINCT {sql.names(key)} FROM {draft.spare} AS x)"
        join += f" LEFT JOIN {spared} AS x ON {equal(sql, key, 's', 'x')}"
        replaced += f" AND x.{sql.name(key[0])} IS NULL"
    marked = f"(SELECT s.*, COALESCE({replaced}, FALSE) AS kit_replaced FROM {old} AS s{join})"
    gone, absent = f"n.{sql.name(key[0])} IS NULL", "o.kit_replaced IS NULL"
    keys = ", ".join(f"COALESCE(n.{name}, o.{name}) AS {name}" for name in map(sql.name, key))
    return (
        f"SELECT {keys}, {sql.names([name for name in (*shape, COMMIT) if name not in key], 'o')}, "
        f"CASE WHEN {gone} THEN 0 ELSE 1 END AS kit_new, CASE WHEN {absent} THEN 0 ELSE 1 END AS kit_old "
        f"FROM {draft.rows} AS n {'FULL' if draft.slice else 'LEFT'} JOIN {marked} AS o ON {equal(sql, key, 'n', 'o')} "
        f"WHERE CASE WHEN {absent} THEN TRUE WHEN {gone} THEN o.kit_replaced ELSE {_updates(sql, draft, shape)} END"
    )


def _newer(sql: Dialect, draft: Draft) -> str:
    return supersedes(
        sql, None if isinstance(draft.slice, Whole) else draft.order, "n", "o", draft.order_limit
    )


def _updates(sql: Dialect, draft: Draft, shape: Shape) -> str:
    values = [
        (f"n.{sql.name(c)}", f"o.{sql.name(c)}", type_) for c, type_ in shape.items() if c not in draft.key
    ]
    return f"({_newer(sql, draft)} AND {differs(sql, values)})"


def unkeyed_delta(sql: Dialect, new: str, replaced: str, shape: Shape) -> str:
    """A SELECT of each distinct row whose number of copies changes, with `kit_new` and `kit_old` copies."""
    listed = sql.names(shape)
    return (
        f"SELECT {listed}, SUM(kit_is_new) AS kit_new, SUM(1 - kit_is_new) AS kit_old FROM "
        f"(SELECT {listed}, 1 AS kit_is_new FROM {new} AS n UNION ALL SELECT {listed}, 0 FROM {replaced} AS o) AS u "
        f"GROUP BY {listed} HAVING SUM(kit_is_new) <> SUM(1 - kit_is_new)"
    )
