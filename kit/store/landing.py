"""A target's landing folder: each load's rows as Parquet, from which a raw table can be built again.

`<landing>/<target>/<table>/` holds two files for a load. The rows are written before the commit, and
the record after it, so only loads that were published have one.
"""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import msgspec

from kit.engines import catalog
from kit.engines.base import Shape, Warehouse
from kit.engines.duckdb.dialect import read_parquet
from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.slices import Matching, in_slice
from kit.project.config import Project, Target
from kit.project.context import Notice, TableReceipt
from kit.project.errors import SourceError
from kit.sources.base import Extract, Groups, Ranges, Reading, Whole
from kit.sources.cursor import points
from kit.sources.storage import Entry, Location, Store, explained
from kit.sources.widening import SQL
from kit.values import types
from kit.values.names import SEQUENCE

RECORD, ROWS, KEPT = ".load.json", ".parquet", ".kept"


class Load(msgspec.Struct, kw_only=True, omit_defaults=True):
    shape: Shape  # of its rows
    key: Sequence[str] = ()
    order: str | None = None
    after: int = 0  # the commit that had last changed the table; it shows a gap among the records
    whole: bool = False  # what it replaced: the table, or ranges, or groups
    rereads: bool = False  # it appended only the rows that were not there
    ranges: Ranges | None = None
    groups: Groups | None = None
    held: Groups | None = None  # rows in quarantine; a third file has what the table kept in their place
    table: catalog.Entry | None = None  # as the load left it


@dataclass(frozen=True)
class Landed:
    warehouse: Warehouse
    table: str
    path: str  # without a suffix
    load: Load


def land(project: Project, target: Target, table: str, extract: Extract, warehouse: Warehouse) -> Landed:
    """Keep a load's rows. `extract` has the slice that the load replaces in fact."""
    stored = catalog.Catalog.read(warehouse)
    entry = stored.entries.get(table)
    load = Load(shape={c.name: c.type for c in extract.columns}, key=extract.key, order=extract.order)
    load.after, load.rereads = entry.changed if entry else 0, extract.rereads
    load.whole = isinstance(extract.slice, Whole) or not (entry and entry.rows)
    if isinstance(part := extract.slice, Ranges):
        bounds = [(points.save(low), points.save(high)) for low, high in part.ranges]
        load.ranges = Ranges(part.column, bounds, part.nulls, part.as_type)
    elif isinstance(part, Groups):
        values = [tuple(v.hex() if isinstance(v, bytes) else v for v in row) for row in part.values]
        load.groups = Groups(part.columns, values)
    with _opened(project, target, table) as (store, folder):
        with explained(f"The landing folder {folder} could not be read"):
            there = store.is_bucket or store.fs.exists(folder)
            kept = sorted(info["name"] for info in store.listing(folder)) if there else []
            records = [path for path in kept if path.endswith(RECORD)]
            last = _decode(store, records[-1]).table if records else None
        number = max(map(_number, kept), default=0)
        if (
            entry
            and not load.whole
            and (last is None or (last.changed, last.rows) != (entry.changed, entry.rows))
        ):
            # A rollback, a replay or a crash changed the table unseen, or the folder is new.
            path = _new_path(folder, number := number + 1)
            _write_stored(store, path, f"({stored.select(table)})", entry.shape, warehouse)
            _write_record(store, path, Load(shape=entry.shape, whole=True, table=entry), warehouse)
        path = _new_path(folder, number + 1)
        _write_rows(store, path, extract.select, warehouse, extract.in_warehouse)
    return Landed(warehouse, table, path, load)


def confirm(landed: Landed, commit: int) -> None:
    """Record that a landed load was published."""
    warehouse, load, sql = landed.warehouse, landed.load, landed.warehouse.dialect
    stored = catalog.Catalog.read(warehouse)
    entry = load.table = stored.entries_at(commit)[landed.table]
    held = stored.entries.get(catalog.side_table("held", landed.table))
    with _opened(warehouse.project, warehouse.target, landed.table) as (store, _):
        if held and held.rows:
            plain = entry.key or [name for name, type_ in entry.shape.items() if type_ != types.JSON]
            shape = {name: entry.shape[name] for name in plain or entry.shape}
            groups = f"(SELECT DISTINCT {sql.names(shape)} FROM ({stored.select(held.name, shape)}) AS h)"
            texts = ", ".join(sql.convert(sql.name(name), type_, types.TEXT) for name, type_ in shape.items())
            load.held = Groups(list(shape), warehouse.rows(f"SELECT {texts} FROM {groups} AS g"))
            rows = f"({stored.select(entry.name, entry.shape)})"
            kept = in_slice(sql, rows, entry.shape, Matching(list(shape), groups, shape))
            _write_stored(store, landed.path + KEPT, kept, entry.shape, warehouse)
        _write_record(store, landed.path, load, warehouse)


def forget(project: Project, target: Target, table: str) -> None:
    """Remove every landed load of a table."""
    if target.landing:
        with _opened(project, target, table) as (store, folder), explained(f"{folder} could not be removed"):
            for info in store.listing(folder) if store.is_bucket or store.fs.exists(folder) else ():
                store.fs.rm_file(info["name"])


@contextmanager
def _opened(project: Project, target: Target, table: str) -> Iterator[tuple[Store, str]]:
    location = Location(*project.expand([target.landing, target.landing_options], target))
    with location.open(project.root) as store:
        yield store, store.path(f"{location.path.rstrip('/')}/{target.name}/{table}")


def _number(path: str) -> int:
    found = re.search(r"/(\d{8})-[^/]+$", path)
    return int(found[1]) if found else 0


def _new_path(folder: str, number: int) -> str:
    return f"{folder}/{number:08d}-{uuid.uuid4().hex[:8]}"  # two runs may pick one number; only one commits


def _write_stored(store: Store, path: str, rows: str, shape: Shape, warehouse: Warehouse) -> None:
    select = f"SELECT {warehouse.dialect.names(shape)}, 0 AS {SEQUENCE} FROM {rows} AS stored"
    _write_rows(store, path, select, warehouse, in_warehouse=True)


def _write_rows(store: Store, path: str, select: str, warehouse: Warehouse, in_warehouse: bool) -> None:
    with TemporaryDirectory(dir=warehouse.folder) as scratch:
        file = Path(scratch, "rows")
        if in_warehouse:
            import pyarrow.parquet as pq

            batches = warehouse.batches(select)
            first = next(batches)
            with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
                writer.write_batch(first)
                for batch in batches:
                    writer.write_batch(batch)
        else:
            with closing(scratch_connection(Path(scratch))) as connection:
                connection.execute(
                    f"COPY ({select}) TO {SQL.string(str(file))} (FORMAT parquet, COMPRESSION zstd)"
                )
        store.put(file, path + ROWS)


def _write_record(store: Store, path: str, load: Load, warehouse: Warehouse) -> None:
    with TemporaryDirectory(dir=warehouse.folder) as scratch:
        Path(scratch, "record").write_bytes(msgspec.json.encode(load))
        store.put(Path(scratch, "record"), path + RECORD)


def _decode(store: Store, path: str) -> Load:
    with explained(f"The landed record {path} could not be read"):
        return msgspec.json.decode(store.fs.cat_file(path), type=Load)


def holds_loads(entries: Sequence[Entry]) -> bool:
    return any(entry.name.endswith(RECORD) for entry in entries)


def rebuild(store: Store, entries: Sequence[Entry], reading: Reading) -> Extract:
    """The table as the last of these loads left it, with the cursor that it had then."""
    loads = _since_last_whole(store, entries)
    folder, shape = Path(mkdtemp(prefix="landed-", dir=reading.folder)), Shape()
    result = folder / "table.parquet"
    with (
        closing(scratch_connection(folder)) as connection,
        explained("The landed loads could not be replayed"),
    ):
        connection.execute(f"ATTACH {SQL.string(str(folder / 'replay.duckdb'))} AS replay; USE replay")
        for rows, load in loads:
            assert load.table
            for statement in _replay(load, store.fetch(rows, folder / "rows"), shape, load.table.shape):
                connection.execute(statement)
            shape, table = load.table.shape, load.table
        [(count,)] = connection.execute(
            f"COPY (SELECT *, rowid AS {SEQUENCE} FROM t) TO {SQL.string(str(result))}"
        ).fetchall()
    if count != table.rows:
        raise SourceError(
            f"The loads in {store.location} give {count:,} rows, and the table had {table.rows:,}."
        )
    notices = []
    if _number(entries[-1].path) > _number(loads[-1][0].path):
        notices.append(f"{entries[-1].name} is left out: its load was not recorded as published.")
    return Extract(
        select=_scan(result, shape),
        columns=table.columns,
        key=table.key,
        order=table.order,
        state=table.state,
        receipt=TableReceipt(received=count, source=str(store.location)),
        notices=[Notice("warning", reading.table, message) for message in notices],
    )


def _since_last_whole(store: Store, entries: Sequence[Entry]) -> list[tuple[Entry, Load]]:
    by_path = {entry.path: entry for entry in entries}
    records = [entry.path for entry in entries if entry.path.endswith(RECORD)]
    if len({path.rpartition("/")[0] for path in records}) > 1:
        raise SourceError(
            f"{store.location} holds the landed loads of several tables.",
            next_step=f"Name one table's folder, such as {records[0].rpartition('/')[0]}.",
        )
    loads: list[tuple[Entry, Load]] = []
    for path in reversed(records):
        load, stem = _decode(store, path), path.removesuffix(RECORD)
        assert load.table
        steps = {stem + ROWS: load}
        if load.held:
            steps[stem + KEPT + ROWS] = Load(shape=load.table.shape, groups=load.held, table=load.table)
        if steps.keys() - by_path.keys() or (loads and load.table.changed != loads[0][1].after):
            break
        loads[:0] = [(by_path[rows], step) for rows, step in steps.items()]
        if load.whole:
            return loads
    raise SourceError(
        f"The landed loads in {store.location} are incomplete, from {path} back.",
        next_step="Restore the missing files, or name the table's whole folder.",
    )


def _replay(load: Load, rows: Path, before: Shape, after: Shape) -> Iterator[str]:
    """Statements that do to the table `t` what the load did to the stored one."""
    incoming = _scan(rows, load.shape)
    if load.key:
        rank = ", ".join(f"{SQL.name(name)} DESC NULLS LAST" for name in (load.order, SEQUENCE) if name)
        window = f"PARTITION BY {SQL.names(load.key)} ORDER BY {rank}"
        incoming = f"FROM ({incoming}) QUALIFY ROW_NUMBER() OVER ({window}) = 1"
    incoming = SQL.project(f"({incoming})", load.shape, after)
    yield f"CREATE OR REPLACE TABLE {'t' if load.whole else 'n'} AS {incoming}"
    if load.whole:
        return
    if before != after:
        yield f"CREATE OR REPLACE TABLE t AS {SQL.project('t', before, after)}"
    if load.key:
        same = " AND ".join(f"t.{SQL.name(name)} = n.{SQL.name(name)}" for name in load.key)
        if load.order:  # the stored row stays where its cursor is higher
            stale = f"{same} AND n.{SQL.name(load.order)} < t.{SQL.name(load.order)}"
            newest = f"FROM n ANTI JOIN t ON {stale} UNION ALL FROM t SEMI JOIN n ON {stale}"
            yield f"CREATE OR REPLACE TABLE n AS {newest}"
        yield f"DELETE FROM t USING n WHERE {same}"
    if replaced := _slice(load):
        rows_there = in_slice(SQL, "(SELECT *, rowid AS kit_row FROM t)", after, replaced)
        yield f"DELETE FROM t WHERE rowid IN (SELECT kit_row FROM {rows_there})"
    yield "INSERT INTO t FROM n" + " EXCEPT ALL FROM t" * load.rereads


def _slice(load: Load) -> Ranges | Matching | None:
    if load.ranges:
        bounds = [
            tuple(None if end is None else points.point(end) for end in ends) for ends in load.ranges.ranges
        ]
        return replace(load.ranges, ranges=[(low, high) for low, high in bounds])
    if not (load.groups and load.groups.values):
        return None
    names = load.groups.columns
    listed = ", ".join(
        f"({', '.join(SQL.literal(v if v is None else str(v)) for v in row)})" for row in load.groups.values
    )
    return Matching(
        names, f"(FROM (VALUES {listed}) AS v({SQL.names(names)}))", dict.fromkeys(names, types.TEXT)
    )


def _scan(file: Path, shape: Shape) -> str:
    typed = (
        f"CAST({SQL.name(name)} AS {SQL.type(type_)}) AS {SQL.name(name)}" for name, type_ in shape.items()
    )
    return f"SELECT {', '.join([*typed, SEQUENCE])} FROM {read_parquet([file])}"
