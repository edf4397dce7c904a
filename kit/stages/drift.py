"""Columns that a source no longer sends."""

from kit.engines.catalog import Catalog, own_columns
from kit.engines.entries import TableEntry
from kit.project.context import command
from kit.project.errors import GateError
from kit.sources.base import DELETED, Extract
from kit.store.draft import Draft
from kit.values import types


def vanished_columns(catalog: Catalog, stored: TableEntry, draft: Draft, extract: Extract) -> tuple[str, ...]:
    """Those that the source's schema lacks, or that every stored row has and no new record does."""
    warehouse, sql = catalog.warehouse, catalog.warehouse.dialect
    missing = [name for name in own_columns(stored.shape) if name not in draft.shape]
    if not missing:
        return ()
    live = "TRUE"
    if DELETED in draft.shape:
        live = f"NOT COALESCE({sql.convert(sql.name(DELETED), draft.shape[DELETED], types.BOOLEAN)}, FALSE)"
    if draft.partial or not warehouse.rows(f"SELECT 1 FROM {draft.rows} AS r WHERE {live} LIMIT 1"):
        return tuple(
            name for name in stored.vanished if name in missing
        )  # this read says nothing of the rest
    new = [name for name in missing if name not in stored.vanished]
    if new and not extract.has_schema:
        counts = ", ".join(f"COUNT({sql.name(name)})" for name in new)
        [(rows, *filled)] = warehouse.rows(
            f"SELECT COUNT(*), {counts} FROM ({catalog.select(stored.name)}) AS s"
        )
        new = [name for name, values in zip(new, filled, strict=True) if values == rows > 0]
    return tuple(name for name in missing if name in (*new, *stored.vanished))


def refuse_if_read(catalog: Catalog, table: str, columns: set[str]) -> None:
    """A table that reads a vanished column would fill with nulls on a green run."""
    if not columns:
        return
    readers = {view.name: used for view, used in catalog.views_using(table, columns)}
    for entry in catalog.tables().values():
        if entry.query and (used := sorted(columns.intersection(entry.query.reads.get(table, ())))):
            readers[entry.name] = used
    if not readers:
        return
    column = next(iter(readers.values()))[0]
    names = ", ".join(name for name, used in readers.items() if column in used)
    drop = command("drop", table, "--column", column, target=catalog.warehouse.target.name)
    raise GateError(
        f"The source of {table} no longer has {column}, which is read by {names}.",
        next_step=f"If it is gone for good, stop reading it and run {drop}. "
        'To store nulls in it, load once with on_schema_change="evolve".',
    )
