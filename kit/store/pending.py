"""A draft made ready to publish: typed, collapsed, rid of held rows, and compared with its table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from kit import gates
from kit.engines.catalog import Catalog, Entry, own_columns, side_table
from kit.engines.slices import Groups, Whole, as_matching
from kit.gates.subject import Subject
from kit.project.context import Notice, TableReceipt
from kit.project.errors import GateError
from kit.store import keys, quarantine
from kit.store.change import Change, compute_change
from kit.store.columns import Layout, lay_out
from kit.store.draft import AT, Draft
from kit.store.history import PERIOD_COLUMNS, History, snapshot_times
from kit.values import types
from kit.values.names import SEQUENCE
from kit.values.types import PERIOD, Column

update = msgspec.structs.replace


@dataclass(frozen=True)
class GateInputs:
    """What suites draw on besides their table."""

    translate: Callable[[str, Mapping[str, str]], str]
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Write:
    """A change, and the entry that the table has after it."""

    change: Change
    entry: Entry


class Pending:
    """One drafted table. `entry` says who owns it and what state commits with its rows."""

    def __init__(self, catalog: Catalog, draft: Draft, entry: Entry, inputs: GateInputs) -> None:
        self.catalog, self.draft, self.entry, self.inputs = catalog, draft, entry, inputs
        self.suite = gates.load_suite(catalog.warehouse.project, draft.table)
        self._prepare()

    def follow_suite(self) -> None:
        """Take up a suite that was edited since the draft was made, or the later drafts that its queries join."""
        was, self.suite = self.suite, gates.load_suite(self.catalog.warehouse.project, self.draft.table)
        edited = was != self.suite and any(suite and suite.quarantines for suite in (was, self.suite))
        if edited or (self.suite and self.suite.quarantines_by_query):
            self._prepare()

    def _prepare(self) -> None:
        warehouse = self.catalog.warehouse
        self.writes: list[Write] = []
        self.held: dict[str, int] = {}  # rows set aside, by reason
        self.held_rows: str | None = None
        draft, layout = _conform(self.catalog, self.draft)
        identity = (*draft.key, AT) if draft.snapshots and not draft.snapshots.at else draft.key
        count = keys.count_keys(warehouse, draft.rows, identity, draft.shape)
        self.duplicates = count.repeated if draft.collapse else 0
        if self.duplicates:
            losers = warehouse.materialize(keys.losers(warehouse.dialect, draft.rows, draft.key, draft.order))
            draft = replace(draft, rows=keys.without(warehouse.dialect, draft.rows, losers, [SEQUENCE]))
            count = replace(count, rows=count.rows - count.repeated, repeated=0)
        if draft.collapse:
            draft = _project(self.catalog, draft, {c: t for c, t in draft.shape.items() if c != SEQUENCE})
        self.incoming, self.incoming_rows = count.rows, draft
        times = snapshot_times(self.catalog, draft.rows, draft.snapshots) if draft.snapshots else []
        draft, came_in = self._set_aside(draft, times), count
        # A replay would put a held row over the good one that has its key.
        split = (
            came_in.repeated
            and self.held
            and quarantine.splits_a_key(self.catalog, self.incoming_rows, draft)
        )
        if self.held and not split:
            count = keys.count_keys(warehouse, draft.rows, identity, draft.shape)
        if split or (not count.sound and (draft.collapse or draft.snapshots)):
            fault = keys.describe_fault(
                warehouse, (self.incoming_rows if split else draft).rows, draft.key, count, identity
            )
            raise GateError(
                f"{draft.table} cannot be drafted: {fault}",
                next_step="Filter those rows out, or choose a key that tells every row apart.",
            )
        if draft.spare and layout.shape != layout.wide:  # a held row's old version needs its old columns
            _, layout = _conform(self.catalog, replace(self.draft, exact_columns=False, exact_types=()))
        entry = self.entry
        self._one_version_each = len(times) == 1 and draft.table not in self.catalog.entries
        if draft.snapshots:
            data = {name: type_ for name, type_ in layout.wide.items() if name not in PERIOD}
            history = History(self.catalog, draft, draft.snapshots, data, times)
            if draft.snapshots.dated and not draft.snapshots.deletes:
                self._note_seen(draft)
            entry = update(entry, snapshots=history.full_snapshots())
            draft = _project(self.catalog, history.versions(), layout.wide, has=data | PERIOD)
            count = keys.count_keys(warehouse, draft.rows, (), draft.shape)
        self.change = compute_change(self.catalog, draft, layout, count)
        self.writes.insert(0, Write(self.change, entry))

    def _set_aside(self, draft: Draft, times: list[Any]) -> Draft:
        catalog, marked, select = self.catalog, None, None
        if self.suite and self.suite.quarantines:
            subject = Subject(
                table=draft.table,
                select=f"SELECT * FROM {draft.rows} AS incoming",
                columns=own_columns(draft.shape),
                key=draft.key,
                parameters=self.inputs.parameters,
                translate=self.inputs.translate,
            )
            select = gates.with_reasons(catalog.warehouse, subject, self.suite)
        if draft.replay and draft.key:
            select = quarantine.with_null_keys_held(catalog, draft, select)
        if select:
            marked = catalog.warehouse.materialize(select)
            self.held = quarantine.count_reasons(catalog.warehouse, marked)
            self.held_rows = quarantine.failing(catalog.warehouse, marked) if self.held else None
        if self.held or quarantine.held_count(catalog, draft.table):
            self._add_side(quarantine.held_draft(catalog, draft, self.held_rows, times))
        return quarantine.the_rest(catalog, draft, marked) if marked and self.held else draft

    def _note_seen(self, draft: Draft) -> None:
        """A partial snapshot that changes nothing still ends the period of one that arrives late."""
        key = (*draft.key, AT)
        seen = _project(self.catalog, draft, {name: draft.shape[name] for name in key})
        table, discard = side_table("seen", draft.table), draft.snapshots and draft.snapshots.discard
        self._add_side(
            Draft(
                table=table, rows=seen.rows, columns=seen.columns, key=key, slice=Whole() if discard else None
            )
        )

    def _add_side(self, draft: Draft) -> None:
        self.writes.append(plain_write(self.catalog, draft, Entry(name=draft.table, owner=self.entry.owner)))

    def subject(self) -> Subject:
        change, stored, snapshots = self.change, self.change.stored, self.draft.snapshots
        had_rows = bool(stored and stored.rows)
        if snapshots:
            emptied = (
                snapshots.deletes and not self.incoming and (snapshots.at is not None or snapshots.discard)
            )
        else:
            emptied = isinstance(self.draft.slice, Whole) and not change.rows
        same_types = stored is not None and stored.shape == change.layout.shape
        return Subject(
            table=self.draft.table,
            select=change.result(),
            columns=own_columns(change.layout.shape),
            rows=change.rows,
            previous_rows=stored.rows if stored else None,
            key=change.draft.key,
            key_proven=change.key_proven,
            history=self.entry.kind == "history",
            periods_proven=self._one_version_each,
            empties=had_rows and emptied,
            allow_empty=self.entry.allow_empty,
            incoming=0 if self.draft.replay else self.incoming,  # no limit on what is held again
            held=sum(self.held.values()),
            held_reasons=self.held,
            held_rows=self.held_rows,
            added=change.narrowed(f"{change.added()} AS added") if had_rows else None,
            memo=stored.memo if stored and same_types else None,
            parameters=self.inputs.parameters,
            translate=self.inputs.translate,
        )

    def passed(self, verdict: gates.Verdict) -> list[Write]:
        """What to commit, with the gate's memo."""
        own, *sides = self.writes
        return [Write(own.change, update(own.entry, memo=verdict.memo)), *sides]

    def receipt(self, from_source: TableReceipt | None = None) -> TableReceipt:
        change, held = self.change, sum(self.held.values())
        return update(
            from_source or TableReceipt(received=self.incoming + self.duplicates),
            kind=self.entry.kind,
            duplicate=self.duplicates,
            quarantined=held,
            inserted=change.inserted,
            updated=change.updated,
            unchanged=change.rows - change.inserted - change.updated
            if self.draft.snapshots
            else change.incoming - change.inserted - change.updated,
            deleted=change.deleted,
            rows=change.rows,
            schema_changes=change.layout.changes,
            key=list(change.draft.key),
            columns=own_columns(change.layout.shape),
            reads=sorted(self.entry.reads),
        )

    def notices(self) -> list[Notice]:
        table, notices = self.draft.table, []
        if changes := self.change.layout.changes:
            notices.append(Notice("schema_change", table, "; ".join(changes)))
        dropped = self.change.layout.wide.keys() - self.change.layout.shape.keys()
        for view in self.catalog.tables().values():
            lost = [
                name
                for name in dropped
                if self.catalog.warehouse.dialect.name(name) in (view.definition or "")
            ]
            if lost and table in view.reads and view.owner != self.entry.owner:
                message = (
                    f"the view {view.name} uses the dropped {', '.join(lost)}; mend and run {view.owner}"
                )
                notices.append(Notice("warning", table, message))
        if held := sum(self.held.values()):
            message = (
                f"{held:,} of {self.incoming:,} incoming rows were set aside; see `kit quarantine {table}`"
            )
            notices.append(Notice("quarantine", table, message))
        return notices


def plain_write(catalog: Catalog, draft: Draft, entry: Entry) -> Write:
    """For rows that need no collapsing, quarantine or SCD2."""
    draft, layout = _conform(catalog, draft)
    return Write(
        compute_change(
            catalog, draft, layout, keys.count_keys(catalog.warehouse, draft.rows, draft.key, draft.shape)
        ),
        entry,
    )


def _conform(catalog: Catalog, draft: Draft) -> tuple[Draft, Layout]:
    """The draft in columns and types that also hold the stored rows."""
    passing = {SEQUENCE: types.INTEGER} if draft.collapse else {AT: types.INSTANT} if draft.snapshots else {}
    columns = [column for column in draft.columns if column.name not in passing]
    # With no record, a source may not know even its key's columns.
    unknown = [
        Column(name, types.NULL) for name in (*draft.key, draft.order) if name and name not in draft.shape
    ]
    if not (columns or unknown) and keys.count_keys(catalog.warehouse, draft.rows, (), draft.shape).rows:
        unknown = [Column("_kit_blank", types.NULL)]  # records without a field still count
    if unknown:
        draft = _project(
            catalog, draft, draft.shape | {column.name: column.type for column in unknown} | passing
        )
    columns += dict.fromkeys([*unknown, *(PERIOD_COLUMNS if draft.snapshots else ())])
    layout = lay_out(catalog, draft.table, draft.rows, columns, draft.exact_columns, draft.exact_types)
    wide = {name: type_ for name, type_ in layout.wide.items() if not (draft.snapshots and name in PERIOD)}
    if isinstance(groups := draft.slice, Groups):
        draft = replace(draft, slice=as_matching(catalog.warehouse, groups, wide) if groups.values else None)
    return _project(catalog, draft, wide | passing, has=draft.shape | passing), layout


def _project(
    catalog: Catalog, draft: Draft, wanted: dict[str, str], has: dict[str, str] | None = None
) -> Draft:
    has = has or draft.shape | {SEQUENCE: types.INTEGER}
    select = catalog.warehouse.dialect.project(f"{draft.rows} AS given", has, wanted)
    return replace(draft, rows=f"({select})", columns=[Column(*item) for item in wanted.items()])
