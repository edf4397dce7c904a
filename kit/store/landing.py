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
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from kit.engines.base import Shape, Warehouse
from kit.engines.catalog import Catalog
from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.entries import TableEntry, update
from kit.engines.slices import Groups, Ranges, Whole
from kit.project.config import Project, Target
from kit.sources.base import DELETED, LANDED, Extract
from kit.sources.cursor import points
from kit.sources.storage import Location, Store, explained
from kit.store.keys import equal
from kit.store.pending import Pending
from kit.values import types
from kit.values.names import SEQUENCE

ROWS, APPLIED = ".parquet", ".applied"


class Load(msgspec.Struct, kw_only=True, omit_defaults=True):
    shape: Shape  # of its rows
    key: Sequence[str] = ()
    order: str | None = None
    order_limit: Any = None
    after: int = 0  # the commit that had last changed the table; it shows a gap among the records
    whole: bool = False  # what it replaced: the table, or ranges, or groups
    rereads: bool = False  # it appended only the rows that were not there
    ranges: Ranges | None = None
    groups: Groups | None = None
    applied: Shape | None = None  # of a third file: what the table took, where that differs from what came
    held: Groups | None = None  # only the first release wrote it: the rows in quarantine
    table: TableEntry | None = None  # as the load left it; set once it is published

    @property
    def entry(self) -> TableEntry:
        assert self.table
        return self.table


@dataclass(frozen=True)
class Landed:
    warehouse: Warehouse
    table: str
    path: str  # without a suffix
    load: Load


def land(pending: Pending, extract: Extract) -> Landed:
    """Keep a load's rows."""
    catalog, warehouse, draft = pending.catalog, pending.catalog.warehouse, pending.given
    table, entry = draft.table, catalog.stored(draft.table)
    load = Load(
        shape=draft.shape,
        key=draft.key,
        order=draft.order,
        order_limit=points.save(pending.draft.order_limit),
        after=entry.changed if entry else 0,
        whole=isinstance(draft.slice, Whole) or not (entry and entry.rows),
        rereads=draft.rereads,
    )
    if isinstance(part := draft.slice, Ranges):
        load.ranges = replace(
            part, ranges=[(points.save(low), points.save(high)) for low, high in part.ranges]
        )
    elif isinstance(part, Groups):
        values = [tuple(v.hex() if isinstance(v, bytes) else v for v in row) for row in part.values]
        load.groups = replace(part, values=values)
    with _opened(warehouse.project, warehouse.target, table) as (store, folder):
        kept = _listing(store, folder)
        records = [path for path in kept if path.endswith(LANDED)]
        last = read_record(store, records[-1]).table if records else None
        number = max(map(load_number, kept), default=0)
        if (
            entry
            and not load.whole
            and not (last and (last.changed, last.rows) == (entry.changed, entry.rows))
        ):
            # A rollback, a replay or a crash changed the table unseen, or the folder is new.
            _write_table(store, _new_path(folder, number := number + 1), catalog, entry)
        path = _new_path(folder, number + 1)
        _write_rows(store, path, extract.select, warehouse, extract.in_warehouse)
        dropped = extract.receipt.received and not pending.incoming_count  # as a retry's append is
        if pending.held or pending.filled or pending.draft.tombstones or dropped:
            load.applied = pending.layout.wide | {DELETED: types.BOOLEAN}
            _write_stored(store, path + APPLIED, _applied(pending), load.applied, warehouse)
    return Landed(warehouse, table, path, load)


def _applied(pending: Pending) -> str:
    """A SELECT of the rows that passed, the stored versions of those that are held, and the tombstones."""
    catalog, sql, draft, wide = (
        pending.catalog,
        pending.catalog.warehouse.dialect,
        pending.draft,
        pending.layout.wide,
    )
    listed = sql.names(wide, "r")
    select = f"SELECT {listed}, FALSE AS {DELETED} FROM {draft.rows} AS r"
    if draft.spare and pending.change.stored:
        select += (
            f" UNION ALL SELECT {listed}, FALSE FROM ({catalog.select(draft.table, wide)}) AS r "
            f"JOIN {draft.spare} AS s ON {equal(sql, draft.key, 'r', 's')}"
        )
    if tombstones := draft.deletions(sql, wide):
        select += f" UNION ALL SELECT {listed}, TRUE FROM {tombstones} AS r"
    return select


def confirm(landed: Landed, commit: int) -> None:
    """Record that a landed load was published."""
    warehouse = landed.warehouse
    catalog = Catalog.read(warehouse)
    entry = catalog.entries_at(commit)[landed.table]
    assert isinstance(entry, TableEntry)
    load = update(landed.load, table=update(entry, state=catalog.state(entry)))
    with _opened(warehouse.project, warehouse.target, landed.table) as (store, _):
        _write_record(store, landed.path, load, warehouse)


def forget(project: Project, target: Target, table: str, keep: Catalog | None = None) -> None:
    """Remove every landed load of a table. With `keep`, the table as it is there takes their place."""
    if not target.landing:
        return
    with _opened(project, target, table) as (store, folder):
        old = _listing(store, folder)
        if old and keep and (entry := keep.stored(table)):
            _write_table(store, _new_path(folder, max(map(load_number, old)) + 1), keep, entry)
        with explained(f"{folder} could not be removed"):
            for path in old:
                store.fs.rm_file(path)


def _listing(store: Store, folder: str) -> list[str]:
    with explained(f"The landing folder {folder} could not be read"):
        there = store.is_bucket or store.fs.exists(folder)
        return sorted(info["name"] for info in store.listing(folder)) if there else []


@contextmanager
def _opened(project: Project, target: Target, table: str) -> Iterator[tuple[Store, str]]:
    location = Location(*project.expand([target.landing, target.landing_options], target))
    with location.open(project.root) as store:
        yield store, store.path(f"{location.path.rstrip('/')}/{target.name}/{table}")


def load_number(path: str) -> int:
    found = re.search(r"/(\d{8})-[^/]+$", path)
    return int(found[1]) if found else 0


def _new_path(folder: str, number: int) -> str:
    return f"{folder}/{number:08d}-{uuid.uuid4().hex[:8]}"  # two runs may pick one number; only one commits


def _write_table(store: Store, path: str, catalog: Catalog, entry: TableEntry) -> None:
    """The stored table, as a load that replaced it."""
    _write_stored(store, path, catalog.select(entry.name), entry.shape, catalog.warehouse)
    load = Load(shape=entry.shape, whole=True, table=update(entry, state=catalog.state(entry)))
    _write_record(store, path, load, catalog.warehouse)


def _write_stored(store: Store, path: str, rows: str, shape: Shape, warehouse: Warehouse) -> None:
    select = f"SELECT {warehouse.dialect.names(shape)}, 0 AS {SEQUENCE} FROM ({rows}) AS stored"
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
                connection.sql(select).write_parquet(str(file), compression="zstd")
        store.put(file, path + ROWS)


def _write_record(store: Store, path: str, load: Load, warehouse: Warehouse) -> None:
    with TemporaryDirectory(dir=warehouse.folder) as scratch:
        Path(scratch, "record").write_bytes(msgspec.json.encode(load))
        store.put(Path(scratch, "record"), path + LANDED)


def read_record(store: Store, path: str) -> Load:
    with explained(f"The landed record {path} could not be read"):
        return msgspec.json.decode(store.fs.cat_file(path), type=Load)
