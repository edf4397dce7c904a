"""Building a table again from its landing folder: each load is drafted and committed on a scratch warehouse."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from kit.engines.base import Shape, Warehouse
from kit.engines.catalog import Catalog
from kit.engines.duckdb.dialect import read_parquet
from kit.engines.entries import TableEntry
from kit.engines.slices import Matching, Slice, Whole, as_matching
from kit.project.context import Notice, TableReceipt
from kit.project.errors import SourceError
from kit.sources.base import DELETED, LANDED, Extract, Reading
from kit.sources.cursor import points
from kit.sources.storage import Entry, Store
from kit.store.commit import Commit
from kit.store.draft import Draft
from kit.store.keys import any_null
from kit.store.landing import APPLIED, ROWS, Load, load_number, read_record
from kit.store.prepare import prepare
from kit.store.work import Work, scratch_warehouse
from kit.values import types
from kit.values.names import SEQUENCE
from kit.values.types import Column

_KEPT = ".kept"  # the first release's file of the rows that stood in place of held ones


def replay_loads(store: Store, files: Sequence[Entry], reading: Reading) -> Extract:
    """The table as the last of these loads left it, with the cursor that it had then."""
    loads, folder = _since_last_whole(store, files), Path(mkdtemp(prefix="landed-", dir=reading.folder))
    table, result = loads[-1][1].entry, folder / "table.parquet"
    with closing(scratch_warehouse(reading.project, folder)) as warehouse, warehouse.hold(write=True):
        for file, load in loads:
            work = Work(warehouse)
            with work.collect():
                draft = _draft(warehouse, reading.table, load, store.fetch(file, folder / "rows"))
                pending = prepare(
                    Catalog.read(warehouse), draft, TableEntry(name=draft.table, owner="replay")
                )
                Commit(warehouse, "replay", writes=list(pending.writes)).apply()
            work.release()
        rows = Catalog.read(warehouse).select(reading.table, table.shape)
        count = warehouse.value(
            f"COPY (SELECT *, ROW_NUMBER() OVER () AS {SEQUENCE} FROM ({rows})) "
            f"TO {warehouse.dialect.string(str(result))}"
        )
    if count != table.rows:
        raise SourceError(
            f"The loads in {store.location} give {count:,} rows, and the table had {table.rows:,}."
        )
    notices = []
    if load_number(files[-1].path) > load_number(loads[-1][0].path):
        message = f"{files[-1].name} is left out: its load was not recorded as published."
        notices.append(Notice("warning", reading.table, message))
    return Extract(
        select=_scan(warehouse, result, table.shape),
        columns=table.columns,
        key=table.key,
        order=table.order,
        cursor=table.cursor,
        state=table.state,
        keys_overlap=table.keys_overlap,
        receipt=TableReceipt(received=count, source=str(store.location)),
        notices=notices,
    )


def _since_last_whole(store: Store, files: Sequence[Entry]) -> list[tuple[Entry, Load]]:
    by_path = {file.path: file for file in files}
    records = [file.path for file in files if file.path.endswith(LANDED)]
    if len({path.rpartition("/")[0] for path in records}) > 1:
        raise SourceError(
            f"{store.location} holds the landed loads of several tables.",
            next_step=f"Name one table's folder, such as {records[0].rpartition('/')[0]}.",
        )
    loads: list[tuple[Entry, Load]] = []
    for path in reversed(records):
        load, stem = read_record(store, path), path.removesuffix(LANDED)
        steps = {stem + (APPLIED if load.applied else "") + ROWS: load}
        if load.held:
            steps[stem + _KEPT + ROWS] = Load(shape=load.entry.shape, groups=load.held, table=load.table)
        if steps.keys() - by_path.keys() or (loads and load.entry.changed != loads[0][1].after):
            break
        loads[:0] = [(by_path[rows], step) for rows, step in steps.items()]
        if load.whole:
            return loads
    raise SourceError(
        f"The landed loads in {store.location} are incomplete, from {path} back.",
        next_step="Restore the missing files, or name the table's whole folder.",
    )


def _draft(warehouse: Warehouse, table: str, load: Load, file: Path) -> Draft:
    sql, landed = warehouse.dialect, load.applied or load.shape
    shape = load.entry.shape | ({DELETED: types.BOOLEAN} if DELETED in landed else {})
    place = {SEQUENCE: types.INTEGER}
    rows = f"({sql.project(f'({_scan(warehouse, file, landed)})', landed | place, shape | place)})"
    if load.held and load.key:  # a row without a key was held too
        rows = f"(SELECT * FROM {rows} WHERE NOT {any_null(sql, load.key, shape)})"
    return Draft(
        table=table,
        rows=rows,
        columns=[Column(*item) for item in shape.items()],
        key=tuple(load.key),
        order=load.order,
        order_limit=None if load.order_limit is None else points.point(load.order_limit),
        slice=_slice(warehouse, load),
        append=load.rereads,
        rereads=load.rereads,
        collapse=True,
        last_wins=True,
    )


def _slice(warehouse: Warehouse, load: Load) -> Slice | Matching:
    if load.whole:
        return Whole()
    if load.ranges:
        bounds = [[None if end is None else points.point(end) for end in ends] for ends in load.ranges.ranges]
        return replace(load.ranges, ranges=[(low, high) for low, high in bounds])
    if not (load.groups and load.groups.values):
        return load.groups
    names, values = load.groups.columns, load.groups.values
    texts = [tuple(value if value is None else str(value) for value in row) for row in values]
    return as_matching(warehouse, replace(load.groups, values=texts), dict.fromkeys(names, types.TEXT))


def _scan(warehouse: Warehouse, file: Path, shape: Shape) -> str:
    sql = warehouse.dialect
    typed = (
        f"CAST({sql.name(name)} AS {sql.type(type_)}) AS {sql.name(name)}" for name, type_ in shape.items()
    )
    return f"SELECT {', '.join([*typed, SEQUENCE])} FROM {read_parquet([file])}"
