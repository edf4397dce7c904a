"""Removing a table, or one of its columns, from every copy that the kit keeps."""

import shutil
from collections.abc import Iterable

from kit.admin.stale import depends_on, to_rebuild
from kit.engines.catalog import VERSIONS, Catalog, companions, save_entries, side_table, take_lock
from kit.engines.entries import CatalogEntry, HistoryEntry, update
from kit.engines.states import STATES
from kit.project.context import command
from kit.project.errors import ConfigError, nearest
from kit.store.comments import save_comments
from kit.store.commit import Commit
from kit.store.history import checksum
from kit.values.names import PREFIX
from kit.values.types import PERIOD


def describe_drop(catalog: Catalog, table: str) -> str:
    entry = catalog.entry(table)
    views = [view for view in catalog.tables() if view != table and table in catalog.bases(view)]
    what = (
        "the view" if entry.kind == "view" else f"the {entry.rows:,} rows, cursor, undo log and held rows of"
    )
    broken = f" These views stop working until it is made again: {', '.join(views)}." if views else ""
    return f"This removes {what} {table} from {catalog.warehouse.target.name} for good.{broken}"


def drop_table(catalog: Catalog, table: str) -> None:
    warehouse, sql, view = catalog.warehouse, catalog.warehouse.dialect, catalog.view(table)
    with warehouse.together():
        shapes = warehouse.shapes()
        copies = [copy for copy in (table, *companions(table)) if copy in shapes]
        with warehouse.transaction():
            take_lock(warehouse)
            for records in shapes.keys() & {VERSIONS, STATES}:
                _delete_records(catalog, records, (table, *companions(table)))
            # Where DROP comes after the transaction, a crash must leave no row for a new table to inherit.
            for copy in () if view or warehouse.transactional_ddl else copies:
                warehouse.rows(f"DELETE FROM {sql.table(copy)}")
        for copy in copies:
            warehouse.drop(copy, bool(view) and copy == table)
    _remove_files(catalog, table)


def describe_column_drop(catalog: Catalog, table: str, column: str) -> str:
    """It refuses a column that the table cannot do without."""
    entry, target = catalog.entry(table), catalog.warehouse.target.name
    if entry.kind == "view":
        raise ConfigError(
            f"{table} is a view, and stores no column.", next_step=f"Change it in {entry.owner}."
        )
    # The undo log may still hold a column that the table has lost.
    known = {name for copy in _copies(catalog, table) for name in catalog.shapes[copy]}
    if column not in known:
        raise ConfigError(f"{table} has no column {column}. {nearest(column, entry.shape)}")
    needed = {
        *entry.key,
        entry.order,
        *entry.by,
        *entry.cluster_by,
        *(PERIOD if entry.kind == "history" else ()),
    }
    if column in needed or column.startswith(PREFIX) or list(entry.shape) == [column]:
        raise ConfigError(
            f"{table} cannot do without {column}: it is its only column, "
            "or in its key, cursor, groups, clustering key or periods.",
            next_step=f"Remove the whole table with {command('drop', table, target=target)}.",
        )
    views = ", ".join(view.name for view, _ in catalog.views_using(table, [column]))
    return (
        f"This removes {column} from {table} on {target} for good: from its rows, its undo log, its held and "
        "rejected rows and its landed files. A later load or write that has the column adds it again."
    ) + (f" These views stop working until they are made again: {views}." if views else "")


def drop_column(catalog: Catalog, table: str, column: str) -> None:
    """The entries change first, which hides the column. So a call that is cut short can be made again."""
    warehouse, owners = catalog.warehouse, {table, side_table("held", table)} & catalog.entries.keys()
    with warehouse.together():
        now = {name: to_rebuild(e) for name, e in catalog.entries.items() if depends_on(catalog, e, [table])}
        now |= {name: _without(catalog.entries[name], column) for name in owners}
        entries = [update(entry, restores=entry.origin) for entry in now.values()]
        Commit(warehouse, f"drop {table}.{column}", entries=entries).apply()
        catalog = Catalog.read(warehouse)
        with warehouse.transaction():
            take_lock(warehouse)
            versions = catalog.versions()
            _delete_records(catalog, VERSIONS, owners)
            save_entries(warehouse, [_without(entry, column) for name in owners for entry in versions[name]])
            if isinstance(history := catalog.entries[table], HistoryEntry):
                _recompute_checksums(catalog, history)
        for copy in _copies(catalog, table):
            has = catalog.shapes[copy]
            warehouse.reshape(copy, has, {name: type_ for name, type_ in has.items() if name != column})
        save_comments(warehouse, [catalog.entries[table]], {})
    _remove_files(catalog, table, land_again=True)


def _copies(catalog: Catalog, table: str) -> list[str]:
    """The tables that hold a table's columns."""
    held = side_table("held", table)
    names = table, held, side_table("rejected", table), side_table("undo", table), side_table("undo", held)
    return [name for name in names if name in catalog.shapes]


def _without(entry: CatalogEntry, column: str) -> CatalogEntry:
    return update(
        to_rebuild(entry),
        columns=tuple(kept for kept in entry.columns if kept.name != column),
        references={name: to for name, to in entry.references.items() if name != column},
        descriptions={name: text for name, text in entry.descriptions.items() if name != column},
        memo=None,  # it may hold the column's lowest and highest value
    )


def _recompute_checksums(catalog: Catalog, entry: HistoryEntry) -> None:
    """A checksum would let anyone test guesses at the dropped value."""
    warehouse, sql = catalog.warehouse, catalog.warehouse.dialect
    tracked = set(entry.shape if entry.track is None else entry.track) - {*entry.key, *PERIOD}
    for copy in {entry.name, side_table("undo", entry.name)} & catalog.shapes.keys():
        shape = {
            name: type_
            for name, type_ in catalog.shapes[copy].items()
            if name in tracked & entry.shape.keys()
        }
        warehouse.rows(f"UPDATE {sql.table(copy)} AS t SET checksum = {checksum(sql, shape, 't')}")


def _delete_records(catalog: Catalog, records: str, names: Iterable[str]) -> None:
    sql = catalog.warehouse.dialect
    catalog.warehouse.rows(
        f"DELETE FROM {sql.table(records)} WHERE name IN ({', '.join(map(sql.string, names))})"
    )


def _remove_files(catalog: Catalog, table: str, land_again: bool = False) -> None:
    project, target = catalog.warehouse.project, catalog.warehouse.target
    shutil.rmtree(project.private("spool", target.name) / table, ignore_errors=True)
    if target.landing:
        from kit.store import landing

        landing.forget(project, target, table, Catalog.read(catalog.warehouse) if land_again else None)
