"""A draft on its way to a commit, and what its gate and its user are told of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from kit.engines.catalog import Catalog, own_columns
from kit.engines.entries import TableEntry, update
from kit.gates.subject import Subject
from kit.gates.suite import Suite
from kit.project.context import Notice, TableReceipt
from kit.store.change import Change, Write
from kit.store.columns import Layout
from kit.store.draft import Draft
from kit.store.keys import KeyCount


@dataclass(frozen=True)
class GateInputs:
    """What suites draw on besides their table."""

    translate: Callable[[str, Mapping[str, str]], str]
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Pending:
    """Each step of `kit.store.prepare` takes one and gives the next."""

    catalog: Catalog
    given: Draft  # as it was handed in
    entry: TableEntry  # says who owns the table, and what state commits with its rows
    suite: Suite | None
    inputs: GateInputs | None
    draft: Draft  # as the steps so far have left it
    layout: Layout
    count: KeyCount  # of `draft`
    incoming: Draft  # the rows that quarantine judged
    incoming_count: int = 0
    duplicates: int = 0
    times: Sequence[datetime] = ()  # of its snapshots
    held: Mapping[str, int] = field(default_factory=dict)  # rows set aside, by reason
    held_rows: str | None = None
    filled: bool = False  # some values came from the stored rows
    writes: Sequence[Write] = ()  # in the end its table's, and then those of its side tables

    @property
    def change(self) -> Change:
        return self.writes[0].change

    def subject(self) -> Subject:
        assert self.inputs
        change, stored, snapshots = self.change, self.change.stored, self.given.snapshots
        had_rows, emptied = bool(stored and stored.rows), not change.rows
        if snapshots and snapshots.deletes and snapshots.at is not None and not snapshots.keys:
            emptied = not self.incoming_count  # no version stays current
        same_types = stored is not None and stored.shape == change.layout.shape
        return Subject(
            table=self.entry.name,
            select=change.result(),
            columns=own_columns(change.layout.shape),
            rows=change.rows,
            previous_rows=stored.rows if stored else None,
            key=change.draft.key,
            key_proven=change.key_proven,
            history=self.entry.kind == "history",
            periods_proven=len(self.times) == 1 and stored is None,
            empties=had_rows and emptied,
            allow_empty=self.entry.allow_empty,
            incoming=0 if self.given.replay else self.incoming_count,  # no limit on what is held again
            held=sum(self.held.values()),
            held_reasons=self.held,
            held_rows=self.held_rows,
            added=change.narrowed(f"{change.added()} AS added") if had_rows else None,
            memo=stored.memo if stored and same_types else None,
            parameters=self.inputs.parameters,
            translate=self.inputs.translate,
        )

    def with_entry(self, **fields: Any) -> "Pending":
        """The same change, with other values in its table's entry."""
        entry = update(self.entry, **fields)
        return replace(self, entry=entry, writes=[Write(self.change, entry), *self.writes[1:]])

    def receipt(self, from_source: TableReceipt | None = None) -> TableReceipt:
        change = self.change
        compared = change.rows if self.given.snapshots else change.incoming
        return update(
            from_source or TableReceipt(received=self.incoming_count + self.duplicates),
            kind=self.entry.kind,
            duplicate=self.duplicates,
            quarantined=sum(self.held.values()),
            inserted=change.inserted,
            updated=change.updated,
            unchanged=compared - change.inserted - change.updated,
            deleted=change.deleted,
            rows=change.rows,
            schema_changes=change.layout.changes,
            key=list(change.draft.key),
            columns=own_columns(change.layout.shape),
            reads=sorted(self.entry.reads.keys() - {self.entry.name}),
        )

    def notices(self) -> list[Notice]:
        table, layout, notices = self.entry.name, self.layout, []
        if layout.changes:
            notices.append(Notice("schema_change", table, "; ".join(layout.changes)))
        for view, lost in self.catalog.views_using(table, layout.wide.keys() - layout.shape.keys()):
            if view.owner != self.entry.owner:
                message = (
                    f"the view {view.name} uses the dropped {', '.join(lost)}; mend and run {view.owner}"
                )
                notices.append(Notice("warning", table, message))
        if held := sum(self.held.values()):
            message = f"{held:,} of {self.incoming_count:,} incoming rows were set aside; see `kit quarantine {table}`"
            notices.append(Notice("quarantine", table, message))
        return notices
