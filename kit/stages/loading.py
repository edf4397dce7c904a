"""`stage.load`: from a source to a draft."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from kit.display.progress import progress
from kit.engines.entries import TableEntry, update
from kit.engines.slices import Groups, Whole
from kit.project.context import Notice
from kit.project.errors import ConfigError, GateError, SourceError
from kit.project.secrets import MASK
from kit.query.personal import Marks
from kit.sources.base import Extract, Reading, Source
from kit.sources.holders import key_holders
from kit.stages.drafts import Drafted, Drafting
from kit.stages.drift import refuse_if_read, vanished_columns
from kit.stages.workspace import Workspace
from kit.store.change import Change
from kit.store.columns import Layout
from kit.store.draft import Draft
from kit.store.keys import equal
from kit.store.pending import Pending
from kit.store.quarantine import held_count
from kit.values import types
from kit.values.names import FILE, SEQUENCE


def load(
    workspace: Workspace,
    drafting: Drafting,
    entry: TableEntry,
    source: Source,
    mode: str | None,
    duplicates: str | None,
    partial: bool,
    on_schema_change: str | None = None,
) -> Drafted:
    """With `partial`, a merge keeps the stored values of the columns that no record has."""
    everything = workspace.options.full_refresh or mode == "replace"
    extract: Extract | None = _read(workspace, drafting, source, mode, everything)
    while extract:
        drafted = _draft(
            workspace, drafting, entry, source, extract, mode, duplicates, partial, on_schema_change
        )
        change = drafted.pending.change

        def deleted(columns: Sequence[str], change: Change = change) -> list[tuple[Any, ...]]:
            with workspace.working(drafting.work):
                return _deleted_values(change, columns)

        extract = extract.confirm(deleted) if extract.confirm and change.deleted else None
    return drafted


def _deleted_values(change: Change, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """Empty if the rows are not compared by these columns."""
    warehouse = change.catalog.warehouse
    if not {*columns} <= {*(change.draft.key if change.by_key else change.layout.wide)}:
        return []
    listed = warehouse.dialect.names(columns)
    return warehouse.rows(f"SELECT DISTINCT {listed} FROM {change.delta} AS d WHERE kit_new < kit_old")


def _draft(
    workspace: Workspace,
    drafting: Drafting,
    entry: TableEntry,
    source: Source,
    extract: Extract,
    mode: str | None,
    duplicates: str | None,
    partial: bool,
    on_schema_change: str | None,
) -> Drafted:
    table, stored = drafting.table, drafting.catalog.stored(drafting.table)
    everything = workspace.options.full_refresh or mode == "replace"
    overlap = not everything and _keys_overlapped(stored)
    if mode == "append" and everything and extract.state is not None:
        mode = "replace"  # all that was ever appended has been read again
    slice_ = extract.slice if mode is None else Whole() if mode == "replace" else None
    key = key_for(mode, tuple(extract.key), table, stored)
    with workspace.working(drafting.work):
        draft = Draft(
            table=table,
            rows=_take_in(drafting, extract),
            columns=extract.columns,
            key=key,
            order=extract.order,
            order_limit=extract.order_limit,
            slice=slice_,
            append=mode == "append",
            rereads=extract.rereads and (mode == "append" or (not key and slice_ is None)),
            collapse=True,
            parts=extract.parts,
            last_wins=(duplicates or extract.duplicates) == "last",
            partial=partial and mode == "merge",
            exact_types=extract.declared if isinstance(slice_, Whole) else (),
        )
        entry = update(
            entry,
            state=extract.state,
            cursor=extract.cursor or None,
            order=extract.order,
            keys_overlap=overlap or extract.keys_overlap,
        )
        if stored:
            entry = update(entry, vanished=vanished_columns(drafting.catalog, stored, draft, extract))
            if on_schema_change is None:
                refuse_if_read(drafting.catalog, table, {*entry.vanished} - {*stored.vanished})
        pending = workspace.prepare(drafting.catalog, draft, entry)
        if on_schema_change == "fail" and stored and stored.rows and pending.layout.changes:
            raise GateError(
                f"The source of {table} changed its schema: {'; '.join(pending.layout.changes)}.",
                next_step='To accept that, load once with on_schema_change="evolve".',
            )
        if extract.incomplete and pending.change.deleted:
            raise extract.incomplete
        for name, error in extract.not_text.items():
            if pending.layout.shape.get(name) == types.TEXT:
                raise error
        if FILE in pending.layout.wide:
            _refuse_emptied_files(pending, extract)
            if draft.key and (pending.duplicates or _moves_keys(pending)):
                pending = pending.with_entry(keys_overlap=True)
        parents = (name for name, other in workspace.drafts.items() if other.source is extract.parent)
        if extract.parent and (parent := next(parents, None)):
            extract = replace(extract, receipt=update(extract.receipt, parent=parent))
    pending = pending.with_entry(columns=pending.layout.columns)  # marks follow their fields
    extract = _masked_cursors(extract, workspace.marks(drafting.catalog), pending.entry)
    doubts = (Notice("warning", table, message) for message in _doubts_about_types(extract, pending.layout))
    return Drafted(pending, drafting.work, [*extract.notices, *doubts], source, extract, mode)


def _read(
    workspace: Workspace, drafting: Drafting, source: Source, mode: str | None, everything: bool
) -> Extract:
    run, options, stored = workspace.run, workspace.options, drafting.catalog.stored(drafting.table)
    batch, folder = workspace.begin_load(drafting)

    def replay(store: Any, files: Sequence[Any]) -> Extract:
        from kit.store.replay import replay_loads

        return replay_loads(store, files, reading)

    with progress(drafting.table) as report:
        reading = Reading(
            project=workspace.project,
            target=workspace.target,
            table=drafting.table,
            folder=folder,
            started=batch.started,
            columns=stored.columns if stored else (),
            state=drafting.catalog.state(stored),
            scope="all" if everything else "backfill" if options.backfill else "new",
            full_refresh=options.full_refresh and not (run and run.reconcile == "report"),
            on_new_definition=options.on_new_definition,
            append=mode == "append",
            merge=mode == "merge",
            resume=bool(run and run.resume),
            shared=batch.shared,
            progress=report,
            warehouse=workspace.warehouse,
            keys_overlap=_keys_overlapped(stored),
            replay=replay,
        )
        try:
            return source.read(reading)
        except OSError as error:
            raise SourceError(
                f"Reading the source of {drafting.table} failed: {error}",
                next_step="Mend the cause, such as a full disk, and run the stage again.",
            ) from error


def _take_in(drafting: Drafting, extract: Extract) -> str:
    """The extract's rows as a work relation."""
    if extract.in_warehouse:
        drafting.work.adopt(extract.select)
        return f"({extract.select})"
    shape = {column.name: column.type for column in extract.columns} | {SEQUENCE: types.INTEGER}
    return drafting.catalog.warehouse.ingest(extract.select, shape)


def _masked_cursors(extract: Extract, marks: Marks, entry: TableEntry) -> Extract:
    """A parent's records may be stored in any table, so its cursor counts as personal where anything does."""
    marks.drafts[entry.name] = entry
    if not (
        marks.hidden(entry.name, [extract.cursor]) if extract.cursor else extract.cursor == "" and marks.given
    ):
        return extract
    shown = (name for name in ("cursor_before", "cursor_after") if getattr(extract.receipt, name) is not None)
    return replace(extract, receipt=update(extract.receipt, **dict.fromkeys(shown, MASK)))


def _keys_overlapped(stored: TableEntry | None) -> bool:
    """The first release kept this fact inside the source's state."""
    state = stored.state if stored and isinstance(stored.state, dict) else {}
    return bool(stored and stored.keys_overlap) or bool(state.get("shared_keys"))


def _refuse_emptied_files(pending: Pending, extract: Extract) -> None:
    """A file that is cut to its header, or to nothing, is more often a failed export than a deletion."""
    change, part = pending.change, pending.given.slice
    if pending.entry.allow_empty or not change.deleted:
        return
    warehouse, file = change.catalog.warehouse, change.catalog.warehouse.dialect.name(FILE)
    listed = part.values if isinstance(part, Groups) and list(part.columns) == [FILE] else ()
    given = warehouse.dialect.project(f"{pending.given.rows} AS r", pending.given.shape, {FILE: types.TEXT})
    filled = warehouse.rows(f"SELECT DISTINCT {file} FROM ({given}) AS f")
    if not (empty := {*extract.files, *(name for (name,) in listed)} - {name for (name,) in filled}):
        return
    stored = change.catalog.select(pending.entry.name, {FILE: types.TEXT})
    counts = dict(warehouse.rows(f"SELECT {file}, COUNT(*) FROM ({stored}) AS s GROUP BY 1"))
    if emptied := sorted(empty & counts.keys()):
        others = f" So have {len(emptied) - 1:,} more files." if emptied[1:] else ""
        raise GateError(
            f"{emptied[0]} has no rows now, and {pending.entry.name} holds {counts[emptied[0]]:,} from it.{others}",
            next_step="Restore the file, or load with allow_empty=True to delete those rows.",
        )


def _moves_keys(pending: Pending) -> bool:
    """Whether a row takes the place of another file's. Either may be held."""
    change, incoming = pending.change, pending.incoming
    catalog, sql, key = change.catalog, change.catalog.warehouse.dialect, change.draft.key
    if change.stored and (pending.held or held_count(catalog, incoming.table)):
        return bool(key_holders(catalog, incoming.table, incoming.rows, incoming.shape, key))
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
    mode: str | None, given: tuple[str, ...], table: str, stored: TableEntry | None, partial: bool = False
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
