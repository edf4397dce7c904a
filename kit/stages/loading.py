"""`stage.load`: from a source to a draft."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from uuid import uuid4

from kit.display.progress import progress
from kit.engines.catalog import Catalog, Entry
from kit.engines.slices import Whole
from kit.project.context import Notice
from kit.project.errors import ConfigError, SourceError
from kit.sources.base import SHARED_KEYS, Extract, Reading, Source
from kit.stages import evaluating
from kit.stages.evaluating import Query
from kit.stages.workspace import Drafted, Workspace
from kit.store.change import Change
from kit.store.columns import Layout
from kit.store.draft import Draft
from kit.store.keys import equal
from kit.store.pending import update
from kit.values import types
from kit.values.names import FILE, PREFIX, SEQUENCE

_SPENT = "gate-failed"


@dataclass
class Loader:
    workspace: Workspace
    full_refresh: bool
    backfill: bool
    on_new_definition: Any
    started: datetime | None = None  # "now" for every cursor, from the first load until the publish
    shared: dict[Any, Any] = field(default_factory=dict)
    loaded: set[str] = field(default_factory=set)
    spools: dict[str, Path] = field(default_factory=dict)

    def load(self, catalog: Catalog, entry: Entry, source: Source, mode: str | None) -> Drafted:
        workspace, table = self.workspace, entry.name
        stored, warehouse = catalog.entries.get(table), workspace.warehouse
        workspace.discard(table)
        if table in self.loaded:  # a cell run again reads again
            self.shared.clear()
            self.started = None
        self.loaded.add(table)
        everything = self.full_refresh or mode == "replace"
        scope = "all" if everything else "backfill" if self.backfill else "new"
        extract = self.read(table, source, stored, scope, append=mode == "append")
        if mode == "append" and everything and extract.state is not None:
            mode = "replace"  # all that was ever appended has been read again
        key = key_for(mode, tuple(extract.key), table, stored)
        slice_ = extract.slice if mode is None else Whole() if mode == "replace" else None
        extract = replace(extract, key=key, slice=slice_, rereads=extract.rereads and mode == "append")
        before = set(warehouse.work)
        draft = Draft(
            table=table,
            rows=self.take_in(extract),
            columns=extract.columns,
            key=key,
            order=extract.order,
            slice=extract.slice,
            append=mode == "append",
            rereads=extract.rereads,
            collapse=True,
            exact_types=extract.declared if isinstance(slice_, Whole) else (),
        )
        drafted = workspace.add(
            catalog, draft, update(entry, state=extract.state, order=extract.order), before
        )
        parent = next(
            (name for name, other in workspace.drafts.items() if other.source is extract.parent), None
        )
        drafted.source, drafted.extract, drafted.mode = source, extract, mode
        if key and FILE in drafted.pending.change.layout.shape and extract.state:
            was = scope != "all" and stored and (stored.state or {}).get(SHARED_KEYS)
            extract.state[SHARED_KEYS] = bool(was or drafted.pending.duplicates) or _moves_keys(
                drafted.pending.change
            )
        doubts = _doubts_about_types(extract, drafted.pending.change.layout)
        drafted.notices = [*extract.notices, *(Notice("warning", table, message) for message in doubts)]
        drafted.read = (
            update(extract.receipt, parent=parent) if extract.parent and parent else extract.receipt
        )
        return drafted

    def read(
        self, table: str, source: Source, stored: Entry | None, scope: Any, append: bool = False
    ) -> Extract:
        workspace, run = self.workspace, self.workspace.run
        self.started = self.started or (run.started if run else datetime.now(UTC))
        with progress(table) as report:
            try:
                reading = Reading(
                    project=workspace.project,
                    target=workspace.target,
                    table=table,
                    folder=self._spool(table),
                    started=self.started,
                    columns=stored.columns if stored else (),
                    state=stored.state if stored else None,
                    scope=scope,
                    full_refresh=self.full_refresh and not (run and run.reconcile == "report"),
                    on_new_definition=self.on_new_definition,
                    append=append,
                    resume=bool(run and run.resume),
                    shared=self.shared,
                    progress=report,
                    warehouse=workspace.warehouse,
                    keys_overlap=bool(
                        stored and isinstance(stored.state, dict) and stored.state.get(SHARED_KEYS)
                    ),
                )
                from kit.store import landing

                return source.read(
                    replace(reading, replay=lambda store, files: landing.rebuild(store, files, reading))
                )
            except OSError as error:
                raise SourceError(
                    f"Reading the source of {table} failed: {error}",
                    next_step="Mend the cause, such as a full disk, and run the stage again.",
                ) from error

    def query(self, table: str, data: Any) -> Query:
        """A user's table of any kind. Plain records are typed as a source's are."""
        if evaluating.is_ibis(data):
            return evaluating.from_ibis(self.workspace.backend, data)
        if type(data).__module__.startswith("snowflake.snowpark"):
            return evaluating.from_snowpark(self.workspace.warehouse, data)
        if not isinstance(data, list | tuple | Iterator):
            return evaluating.from_frame(self.workspace.warehouse, data)
        extract = self.read(table, as_source(map(_without_kit_fields, data)), None, "all")
        return Query(
            f"SELECT * FROM {self.take_in(extract)}", list(extract.columns), traced=False, spooled=True
        )

    def take_in(self, extract: Extract) -> str:
        """The extract's rows as a work relation."""
        if extract.in_warehouse:
            return f"({extract.select})"
        shape = {column.name: column.type for column in extract.columns} | {SEQUENCE: types.INTEGER}
        return self.workspace.warehouse.ingest(extract.select, shape)

    def _spool(self, table: str) -> Path:
        """A run's spool has a fixed place, where a resumed run finds it."""
        workspace, run = self.workspace, self.workspace.run
        if run and table not in self.spools:
            folder = workspace.project.private("spool", workspace.target.name) / table
            ours = folder / f"run-{run.started.timestamp()}"  # a resumed run keeps the first try's time
            if not (run.resume and ours.exists()) or (folder / _SPENT).exists():
                shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            ours.touch()
        else:
            folder = workspace.warehouse.folder / uuid4().hex
        folder.mkdir(exist_ok=True)
        self.spools[table if table not in self.spools else folder.name] = folder
        return folder

    def clear(self) -> None:
        for folder in self.spools.values():
            shutil.rmtree(folder, ignore_errors=True)
        self.spools.clear()
        self.loaded.clear()
        self.shared.clear()
        self.started = None

    def forget_resume(self) -> None:
        """After a failed gate the next try must fetch again, but this process may still look at its drafts."""
        for folder in self.spools.values():
            (folder / _SPENT).touch()


def _moves_keys(change: Change) -> bool:
    """Whether a row takes the place of another file's."""
    catalog, sql, key = change.catalog, change.catalog.warehouse.dialect, change.draft.key
    if not change.updated:
        return False
    stored = change.draft.within or f"({catalog.select(change.draft.table, change.layout.wide)})"
    return bool(
        catalog.warehouse.rows(
            f"SELECT 1 FROM {change.added()} AS n JOIN {stored} AS o ON {equal(sql, key, 'n', 'o')} "
            f"WHERE n.{sql.name(FILE)} <> o.{sql.name(FILE)} LIMIT 1"
        )
    )


def _doubts_about_types(extract: Extract, layout: Layout) -> Iterator[str]:
    incoming = {column.name: column.type for column in extract.columns}
    seen = [column.name for column in layout.columns if column.field is not None]
    for name in extract.declared:
        if layout.shape[name] != incoming[name]:
            yield f"{name} is declared {incoming[name]} but stays {layout.shape[name]} until a --full-refresh"
        undeclared = (other for other in seen if other not in extract.declared)
        if name not in seen and (near := get_close_matches(name, undeclared, 1, cutoff=0.8)):
            yield f"types= names {name}, which no record has had, so it is null. Did you mean {near[0]}?"


def key_for(
    mode: str | None, given: tuple[str, ...], table: str, stored: Entry | None, partial: bool = False
) -> tuple[str, ...]:
    """A draft that leaves other rows in place keeps the table's key, unless it is given one."""
    key = given or (stored.key if stored and (partial or mode in ("merge", "append")) else ())
    if mode == "merge" and not key:
        raise ConfigError(f'mode="merge" needs a key, and {table} has none.', next_step="Give key=.")
    return key


def as_source(given: Any, key: Any = None, declared: Any = None) -> Source:
    if isinstance(given, Source):
        if key or declared:
            raise ConfigError(
                "Give key= and types= to the source itself; here they are for plain records only."
            )
        return given
    if (
        isinstance(given, str | bytes | Mapping)
        or not isinstance(given, Iterable)
        or hasattr(given, "columns")
    ):
        raise ConfigError(
            f"A {type(given).__name__} is not a source.",
            next_step="Load a stream, a database table, files or an iterable of dicts. Tables go to stage.write.",
        )
    if not isinstance(declared, Mapping | None):
        raise ConfigError('types= maps fields to type names, such as {"at": "timestamp"}.')
    from kit.sources.records import Records

    return Records(given, key=key, types=declared)


def _without_kit_fields(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return {name: value for name, value in record.items() if not str(name).startswith(PREFIX)}
