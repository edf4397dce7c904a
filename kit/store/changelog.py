"""A table's changes since a version, from its undo log, its newer rows and its draft."""

from collections.abc import Sequence

from kit.engines.base import Shape, Warehouse
from kit.engines.catalog import REMOVED, Catalog
from kit.engines.entries import TableEntry
from kit.engines.slices import NULL_SAFE
from kit.query.inputs import LARGE, Input, UnprovenError
from kit.store.change import Change
from kit.store.keys import equal
from kit.values.names import COMMIT

SAMPLE = 1000


def is_logged(entry: TableEntry, since: int) -> bool:
    """Whether every change after a version can still be told."""
    return since >= min(entry.horizon, entry.changed)


def read_input(
    catalog: Catalog, entry: TableEntry, columns: Sequence[str], since: int, draft: Change | None, limit: int
) -> Input:
    """A table as a query reads it. A change to any other column is none; more than `limit` are too many."""
    sql, table = catalog.warehouse.dialect, entry.name
    shape = {name: entry.shape[name] for name in columns}
    listed, stored, stamp = sql.names(shape), catalog.select(table, shape), sql.name(COMMIT)
    old, new, went, came = [stored], [draft.result() if draft else stored], [], []
    if entry.changed > since:
        old = [f"SELECT {listed} FROM ({stored}) AS t WHERE {stamp} <= {since}"]
        came.append(f"SELECT {listed} FROM ({stored}) AS t WHERE {stamp} > {since}")
        if undo := catalog.undo_select(table, shape):
            then = f"{stamp} <= {since} AND {sql.name(REMOVED)} > {since}"
            went.append(f"SELECT {listed} FROM ({undo}) AS u WHERE {then}")
            old += went
    if draft and (draft.updated or draft.deleted):
        rows = draft.draft.within or f"({catalog.select(table, draft.layout.wide)})"
        removed = f"(SELECT o.* FROM {rows} AS o JOIN {draft.delta} AS d ON {draft.matches('o')} WHERE d.kit_old > 0)"
        went.append(sql.project(f"{removed} AS removed", draft.layout.wide, shape))
    if draft and (draft.updated or draft.inserted):
        came.append(sql.project(f"{draft.added()} AS added", draft.layout.wide, shape))
    return Input(old, new, _net(catalog.warehouse, shape, went, came, limit) if went or came else None)


def _net(warehouse: Warehouse, shape: Shape, went: list[str], came: list[str], limit: int) -> str | None:
    """A work relation of the rows that went and came, less those that did both; None if there are none."""
    sql, listed = warehouse.dialect, warehouse.dialect.names(shape)
    signed = " UNION ALL ".join(
        f"SELECT {listed}, {sign} AS kit_sign FROM ({select}) AS s"
        for sign, selects in ((-1, went), (1, came))
        for select in selects
    )
    [(rows, growth)] = warehouse.rows(f"SELECT COUNT(*), COALESCE(SUM(kit_sign), 0) FROM ({signed}) AS s")
    if abs(growth) > limit or (rows > 2 * limit and _mostly_differ(warehouse, shape, signed)):
        raise UnprovenError(LARGE)
    net = warehouse.materialize(
        f"SELECT {listed}, SUM(kit_sign) AS kit_sign FROM ({signed}) AS s GROUP BY {listed} HAVING SUM(kit_sign) <> 0"
    )
    [(distinct, rows)] = warehouse.rows(f"SELECT COUNT(*), COALESCE(SUM(ABS(kit_sign)), 0) FROM {net} AS n")
    if rows > 2 * limit:
        raise UnprovenError(LARGE)
    if rows == distinct:
        return net if rows else None
    return warehouse.materialize(  # one row for each copy
        f"SELECT s.* FROM ({signed}) AS s JOIN {net} AS n ON {equal(sql, list(shape), 's', 'n', NULL_SAFE)} "
        "AND s.kit_sign = SIGN(n.kit_sign) "
        f"QUALIFY ROW_NUMBER() OVER (PARTITION BY {sql.names(shape, 's')} ORDER BY s.kit_sign) <= ABS(n.kit_sign)"
    )


def _mostly_differ(warehouse: Warehouse, shape: Shape, signed: str) -> bool:
    """Many rows may have changed only in columns that are not read. A sample tells, at far less cost."""
    sql, listed = warehouse.dialect, warehouse.dialect.names(shape)
    sample = warehouse.materialize(f"SELECT {listed} FROM ({signed}) AS s WHERE kit_sign < 0 LIMIT {SAMPLE}")
    back = warehouse.value(
        f"SELECT COUNT(*) FROM {sample} AS o WHERE EXISTS "
        f"(SELECT 1 FROM ({signed}) AS s WHERE kit_sign > 0 AND {equal(sql, list(shape), 's', 'o', NULL_SAFE)})"
    )
    return back < SAMPLE / 2
