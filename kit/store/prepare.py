"""Preparing a draft: the steps from the rows that came in to the change that would be committed."""

from collections.abc import Callable
from dataclasses import replace

from kit import gates
from kit.engines import is_remote
from kit.engines.base import Shape
from kit.engines.catalog import Catalog, own_columns
from kit.engines.entries import TableEntry, update
from kit.engines.slices import Groups, Matching, Whole, as_matching
from kit.gates.subject import Subject
from kit.project.errors import ConfigError, GateError, nearest
from kit.sources.base import DELETED
from kit.store import keys, quarantine
from kit.store.change import LARGE, Change, Write, compare_in_one_scan, compute_change
from kit.store.columns import Layout, lay_out
from kit.store.draft import AT, Draft
from kit.store.history import PERIOD_COLUMNS, History, snapshot_times, valid_then
from kit.store.narrowing import narrow_types
from kit.store.newest import newest_rows
from kit.store.pending import GateInputs, Pending
from kit.store.seen import Seen
from kit.values import types
from kit.values.names import SEQUENCE
from kit.values.types import PERIOD, Column


def prepare(catalog: Catalog, draft: Draft, entry: TableEntry, inputs: GateInputs | None = None) -> Pending:
    """Run every step. Without `inputs` the table's suite is not read, and quarantine is left as it is."""
    suite = gates.load_suite(catalog.warehouse.project, draft.table, entry.references) if inputs else None
    typed, layout = _conform(catalog, draft)
    early = None if suite and suite.quarantines else _compare_early(catalog, typed, layout)
    pending = Pending(
        catalog=catalog,
        given=draft,
        entry=entry,
        suite=suite,
        inputs=inputs,
        draft=typed,
        layout=layout,
        count=keys.KeyCount(early.incoming) if early else _count(catalog, typed),
        incoming=typed,
    )
    for step in STEPS:
        pending = step(pending)
    if early:
        change = replace(
            early, draft=replace(pending.draft, within=early.draft.within), layout=pending.layout
        )
    else:
        change = compute_change(catalog, pending.draft, pending.layout, pending.count)
    return replace(pending, writes=[Write(change, pending.entry), *pending.writes])


def _compare_early(catalog: Catalog, draft: Draft, layout: Layout) -> Change | None:
    """Where no step will touch the rows unless a key is at fault, one statement counts keys and changes."""
    stored = catalog.stored(draft.table)
    if not (is_remote(catalog.warehouse.target) and stored and stored.rows and draft.key):
        return None
    touched = draft.snapshots or draft.partial or draft.replay or draft.tombstones or DELETED in draft.shape
    large = stored.rows > LARGE and not isinstance(draft.slice, Whole)  # the count decides how it is read
    if touched or large or draft.append or draft.within or set(draft.key) != set(stored.key):
        return None
    change = compare_in_one_scan(catalog, draft, layout, None)
    return change if change.key_proven else None


def follow_suite(pending: Pending) -> Pending:
    """Take up a suite that was edited since the draft was made, or the later drafts that its queries join."""
    was, entry = pending.suite, pending.entry
    now = gates.load_suite(pending.catalog.warehouse.project, entry.name, entry.references)
    edited = was != now and any(suite and suite.quarantines for suite in (was, now))
    if edited or (now and now.quarantines_by_query):
        return prepare(pending.catalog, pending.given, pending.entry, pending.inputs)
    return replace(pending, suite=now)


def keep_newest(pending: Pending) -> Pending:
    """Leave one record for each key."""
    draft, count = pending.draft, pending.count
    if not draft.collapse:
        return pending
    if count.repeated:
        draft = replace(draft, rows=newest_rows(pending.catalog.warehouse, draft))
    shape = {name: type_ for name, type_ in draft.shape.items() if name != SEQUENCE}
    return replace(
        pending,
        draft=replace(_project(pending.catalog, draft, shape), collapse=False),
        count=replace(count, rows=count.rows - count.repeated, repeated=0),
        duplicates=count.repeated,
    )


def split_tombstones(pending: Pending) -> Pending:
    """Part the keys to delete from the rows."""
    catalog, draft, sql = pending.catalog, pending.draft, pending.catalog.warehouse.dialect
    if DELETED not in draft.shape:
        return pending
    deleted = f"COALESCE({sql.name(DELETED)}, FALSE)"
    came = catalog.warehouse.value(f"SELECT COUNT(*) FROM {pending.incoming.rows} AS r WHERE {deleted}")
    live = replace(draft, rows=f"(SELECT * FROM {draft.rows} AS r WHERE NOT {deleted})")
    live = _project(catalog, live, {name: type_ for name, type_ in draft.shape.items() if name != DELETED})
    if not came:
        return replace(pending, draft=live)
    if draft.key and not draft.append:
        shape = {name: draft.shape[name] for name in (*draft.key, draft.order) if name}
        dead = catalog.warehouse.materialize(
            f"SELECT {sql.names(shape)} FROM {draft.rows} AS r WHERE {deleted}"
        )
        live = replace(live, tombstones=Matching(list(shape), dead, shape))
    count = _count(catalog, live)
    records = pending.count.rows + pending.duplicates - came
    return replace(pending, draft=live, count=count, duplicates=records - count.rows)


def keep_missing_columns(pending: Pending) -> Pending:
    """Give a partial draft the stored values of the columns that it lacks."""
    catalog, draft, sql = pending.catalog, pending.draft, pending.catalog.warehouse.dialect
    stored = catalog.stored(draft.table)
    if not (draft.partial and stored and stored.rows and pending.count.rows):
        return pending
    missing = [name for name in draft.shape if name in stored.shape and name not in pending.given.shape]
    if not missing:
        return pending
    fields = ", ".join(f"{'o' if name in missing else 'n'}.{sql.name(name)}" for name in draft.shape)
    on = keys.equal(sql, draft.key, "n", "o") + (
        f" AND {valid_then(sql, 'o', 'n')}" if draft.snapshots else ""
    )
    old = catalog.select(draft.table, pending.layout.wide)
    rows = catalog.warehouse.materialize(
        f"SELECT {fields} FROM {draft.rows} AS n LEFT JOIN ({old}) AS o ON {on}"
    )
    return replace(pending, draft=replace(draft, rows=rows), filled=True)


def hold_failing_rows(pending: Pending) -> Pending:
    """Set aside the rows that the suite quarantines."""
    catalog, warehouse, draft = pending.catalog, pending.catalog.warehouse, pending.draft
    times = snapshot_times(catalog, draft.rows, draft.snapshots) if draft.snapshots else []
    pending, select = replace(pending, incoming=draft, incoming_count=pending.count.rows, times=times), None
    if pending.inputs and pending.suite and pending.suite.quarantines:
        subject = Subject(
            table=draft.table,
            select=f"SELECT * FROM {draft.rows} AS incoming",
            columns=own_columns(draft.shape),
            key=draft.key,
            parameters=pending.inputs.parameters,
            translate=pending.inputs.translate,
        )
        select = gates.with_reasons(warehouse, subject, pending.suite)
    if draft.replay and draft.key:
        select = quarantine.with_null_keys_held(catalog, draft, select)
    if select and (held := quarantine.count_reasons(warehouse, marked := warehouse.materialize(select))):
        rest = quarantine.the_rest(catalog, draft, marked)
        # A replay would put the held row over the good one that has its key.
        if pending.count.repeated and quarantine.splits_a_key(catalog, draft, rest):
            raise _key_error(pending)
        failing = quarantine.failing(warehouse, marked)
        pending = replace(pending, draft=rest, count=_count(catalog, rest), held=held, held_rows=failing)
    return pending


def retype(pending: Pending) -> Pending:
    """While a held row's old version stays, no column is dropped or narrowed."""
    if pending.draft.spare and pending.layout.shape != pending.layout.wide:
        _, layout = _conform(pending.catalog, replace(pending.given, exact_columns=False, exact_types=()))
        return replace(pending, layout=layout)
    return pending


def keep_held_rows(pending: Pending) -> Pending:
    """Draft the held table."""
    catalog, draft = pending.catalog, pending.incoming
    if not (pending.held or (pending.inputs and quarantine.held_count(catalog, draft.table))):
        return pending
    return _with_side_table(pending, quarantine.held_draft(catalog, draft, pending.held_rows, pending.times))


def note_vanished_columns(pending: Pending) -> Pending:
    """A column that the source stopped sending stays in the table, but counts as a schema change."""
    stored, layout = pending.catalog.stored(pending.entry.name), pending.layout
    gone = [name for name in pending.entry.vanished if stored and name not in stored.vanished]
    return replace(
        pending,
        layout=replace(layout, changes=[*layout.changes, *(f"{name} is no longer sent" for name in gone)]),
    )


def check_key(pending: Pending) -> Pending:
    """A load or a history cannot go on without a sound key. A write leaves that to its gate."""
    if not pending.count.sound and (pending.given.collapse or pending.given.snapshots):
        raise _key_error(pending)
    return pending


def check_clustering(pending: Pending) -> Pending:
    shape = pending.layout.shape
    # A source with no record yet has no columns to check against.
    for name in (name for name in pending.entry.cluster_by if name not in shape):
        if pending.count.rows:
            raise ConfigError(
                f"cluster_by= names {name!r}, which is no column of {pending.entry.name}. {nearest(name, shape)}"
            )
        return replace(pending, entry=update(pending.entry, cluster_by=()))
    return pending


def build_versions(pending: Pending) -> Pending:
    """Turn snapshots into SCD2 versions."""
    catalog, draft, wide = pending.catalog, pending.draft, pending.layout.wide
    if not (snapshots := draft.snapshots):
        return pending
    if snapshots.dated and not snapshots.deletes:
        # A partial snapshot that changes nothing still ends the period of one that arrives late.
        seen, state = Seen(catalog, draft).draft(pending.times, pending.count.rows)
        pending = _with_side_table(pending, seen, state)
    data = {name: type_ for name, type_ in wide.items() if name not in PERIOD}
    history = History(catalog, draft, snapshots, data, pending.times)
    versions = _project(catalog, history.versions(), wide, has=data | PERIOD)
    count = keys.count_keys(catalog.warehouse, versions.rows, (), versions.shape)
    entry = update(pending.entry, snapshots=history.full_snapshots())
    return replace(pending, draft=versions, count=count, entry=entry)


STEPS: list[Callable[[Pending], Pending]] = [
    keep_newest,
    split_tombstones,
    keep_missing_columns,
    hold_failing_rows,
    retype,
    narrow_types,
    keep_held_rows,
    note_vanished_columns,
    check_key,
    check_clustering,
    build_versions,
]


def _with_side_table(pending: Pending, draft: Draft, state: object = None) -> Pending:
    side = prepare(
        pending.catalog, draft, TableEntry(name=draft.table, owner=pending.entry.owner, state=state)
    )
    return replace(pending, writes=[*pending.writes, *side.writes])


def _unique_by(draft: Draft) -> tuple[str, ...]:
    return draft.key if draft.snapshots and draft.snapshots.at else draft.identity


def _count(catalog: Catalog, draft: Draft) -> keys.KeyCount:
    return keys.count_keys(catalog.warehouse, draft.rows, _unique_by(draft), draft.shape)


def _key_error(pending: Pending) -> GateError:
    draft = pending.draft
    fault = keys.describe_fault(
        pending.catalog.warehouse, draft.rows, draft.key, pending.count, _unique_by(draft)
    )
    return GateError(
        f"{draft.table} cannot be drafted: {fault}",
        next_step="Filter those rows out, or choose a key that tells every row apart.",
    )


def _conform(catalog: Catalog, draft: Draft) -> tuple[Draft, Layout]:
    """The draft in columns and types that also hold the stored rows."""
    sql = catalog.warehouse.dialect
    # These columns steer the steps, and are never stored.
    control = {SEQUENCE: types.INTEGER} if draft.collapse else {AT: types.INSTANT} if draft.snapshots else {}
    has = control | draft.shape
    if DELETED in draft.shape:
        control[DELETED] = types.BOOLEAN
        if draft.append:  # a tombstone must not take the place of a row that is appended
            live = f"NOT COALESCE({sql.convert(sql.name(DELETED), has[DELETED], types.BOOLEAN)}, FALSE)"
            draft = replace(draft, rows=f"(SELECT * FROM {draft.rows} AS r WHERE {live})")
    columns = [column for column in draft.columns if column.name not in control]
    # With no record, a source may not know even its key's columns.
    unknown = [Column(name, types.NULL) for name in (*draft.key, draft.order) if name and name not in has]
    if not (columns or unknown) and keys.count_keys(catalog.warehouse, draft.rows, (), draft.shape).rows:
        unknown = [Column("_kit_blank", types.NULL)]  # records without a field still count
    if unknown:
        draft = _project(catalog, draft, has | {column.name: column.type for column in unknown}, has)
        has = draft.shape
    columns += dict.fromkeys([*unknown, *(PERIOD_COLUMNS if draft.snapshots else ())])
    layout = lay_out(catalog, draft.table, draft.rows, columns, draft.exact_columns, draft.exact_types)
    wide = {name: type_ for name, type_ in layout.wide.items() if not (draft.snapshots and name in PERIOD)}
    if draft.order and wide[draft.order] in (types.TEXT, types.JSON, types.NULL):
        draft = replace(draft, order_limit=None)
    if isinstance(groups := draft.slice, Groups):
        unlisted = Whole() if groups.outside else None
        draft = replace(
            draft, slice=as_matching(catalog.warehouse, groups, wide) if groups.values else unlisted
        )
    return _project(catalog, draft, wide | control, has), layout


def _project(catalog: Catalog, draft: Draft, wanted: Shape, has: Shape | None = None) -> Draft:
    select = catalog.warehouse.dialect.project(f"{draft.rows} AS given", has or draft.shape, wanted)
    return replace(draft, rows=f"({select})", columns=[Column(*item) for item in wanted.items()])
