"""Derived tables: whether a query is skipped, refreshed incrementally or rebuilt, and the rows that takes."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal

from kit import gates
from kit.engines import is_remote
from kit.engines.catalog import Catalog
from kit.engines.entries import Definition, TableEntry, update
from kit.engines.slices import Matching
from kit.project.errors import WarehouseError
from kit.query.inputs import FEW_ROWS, LARGE, UnprovenError
from kit.query.rendering import compile_tree
from kit.stages.drafts import Drafted, Drafting
from kit.stages.evaluating import Query
from kit.stages.feeds import Feed
from kit.stages.following import Entry
from kit.stages.workspace import Workspace
from kit.store.change import Change, Write
from kit.store.changelog import is_logged, read_input
from kit.store.columns import Layout
from kit.store.draft import Draft
from kit.store.keys import KeyCount
from kit.store.pending import Pending
from kit.store.quarantine import held_count
from kit.values.names import COMMIT

if TYPE_CHECKING:
    from kit.query.analysis.plan import Plan
    from kit.query.incremental import Refresh
    from kit.stages.replacement import Part, Replacement

LARGE_SHARE = 0.2  # of the largest table that a query reads; past it, a rebuild is quicker
SMALL = 100_000  # rows; below this a remote warehouse rebuilds, which takes far fewer statements
MANY_BLOCKS = 1_000_000  # rows; past this, keeping them in order is dear
UNCHANGED_INPUTS = "nothing changed"
# These judge a row by the table's other rows.
_ACROSS_ROWS = ("be_unique", "z_scores", "be_increasing", "be_decreasing", "unexpected_rows", "query")


@dataclass(frozen=True)
class Computed:
    refresh: Literal["skipped", "incremental", "rebuilt"]
    reason: str
    rows: str = ""  # a relation in the stored names and types
    slice: Matching | None = None  # what the rows of an incremental refresh replace


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def definition_of(plan: "Plan", query: Query) -> Definition:
    fields = {column.name: (column.field or "").lower() for column in query.columns}
    return Definition(
        reads={name: columns for name, columns in plan.reads.items() if "." in name},
        origins={name: plan.origins[field] for name, field in fields.items() if field in plan.origins},
        unchanged=tuple(name for name, field in fields.items() if field in plan.unchanged),
    )


class Derivation(Generic[Entry]):
    """One write of a query, and its table as it was last published."""

    def __init__(self, workspace: Workspace, catalog: Catalog, entry: Entry, query: Query, how: Any) -> None:
        """`how` holds the arguments that decide what the query's rows do to the table."""
        self.workspace, self.catalog, self.query, self.table = workspace, catalog, query, entry.name
        self.warehouse, self.stored = workspace.warehouse, catalog.stored(entry.name)
        self.suite = gates.load_suite(workspace.project, entry.name, entry.references)
        self.how, tables = how, workspace.bases(catalog, query.reads)
        was = self.stored.query if self.stored else None
        source = self._source_digest(tables)
        # The analysis is the dearest part of a skip, and the same text over the same columns needs none.
        known = was if was and was.digest and was.source == source else None
        self.unversioned = None if known else self._why_unversioned()
        self.definition = known or self._define(source)
        self.entry: Entry = update(entry, reads=workspace.versions(catalog, tables), query=self.definition)

    @cached_property
    def plan(self) -> "Plan | None":
        return self.workspace.plan(self.catalog, self.query)

    def _source_digest(self, tables: set[str]) -> str | None:
        workspace, query = self.workspace, self.query
        if query.tree is None or not query.traced:
            return None
        text = compile_tree(query.tree.copy(), self.warehouse, lambda table: None).select
        return _digest(
            text, query.columns, self.how, [workspace.form_of(self.catalog, t) for t in sorted(tables)]
        )

    def _define(self, source: str | None) -> Definition | None:
        if self.plan is None:
            return None
        digest = None if self.unversioned else _digest(self.plan.digest, self.query.columns, self.how)
        return update(definition_of(self.plan, self.query), digest=digest, source=digest and source)

    def _why_unversioned(self) -> str | None:
        if self.plan is None or not self.query.traced:
            return "its rows come from outside the warehouse"
        for name, columns in self.plan.reads.items():
            if name == self.table:
                return "it reads itself"
            if not (self.catalog.stored(name) or name in self.workspace.drafts):
                return f"{name} has no version"
            if COMMIT in columns and self.plan.columns:
                return f"it reads {COMMIT}"
        return self.plan.impure

    def compute(
        self,
        part: "Callable[[Replacement], Part | None]",
        whole: Callable[[], str] | None = None,
        unless: str | None = None,
    ) -> Computed:
        """`part` works out an incremental refresh, and may decline. `whole` stands in for a rebuild's rows,
        and `unless` is a reason for one."""
        try:
            changed = self._changed_inputs()
            if unless:
                raise UnprovenError(unless)
            return self._incremental(part) if changed else Computed("skipped", UNCHANGED_INPUTS)
        except UnprovenError as error:
            reason = str(error)
        except WarehouseError:  # a step may meet a row that the query's own filters keep from its casts
            reason = "its changed rows could not be computed alone"
        return Computed("rebuilt", reason, whole() if whole else self.everything())

    def _incremental(self, part: "Callable[[Replacement], Part | None]") -> Computed:
        from kit.stages.replacement import Replacement

        assert self.stored
        refresh = self._refresh()
        delta = refresh.root_delta() if refresh else None
        found = (
            part(Replacement(refresh, delta, self.query, self.catalog, self.stored))
            if refresh and delta
            else None
        )
        if refresh is None or found is None:
            return Computed("skipped", "nothing that it reads changed")
        changed = sorted(name for name, one in refresh.inputs.items() if one.changes)
        return Computed("incremental", f"{', '.join(changed)} changed", *found)

    def drafted(
        self, drafting: Drafting, pending: Pending, computed: Computed, feeds: Sequence[Feed]
    ) -> Drafted:
        follows = {feed.table for feed in feeds}
        return Drafted(
            pending, drafting.work, refresh=computed.refresh, reason=computed.reason, follows=follows
        )

    def skipped(
        self, drafting: Drafting, entry: TableEntry, computed: Computed, feeds: Sequence[Feed]
    ) -> Drafted:
        """A draft that changes no row, made without a statement."""
        stored = self.stored
        assert stored and stored.query and entry.query
        kept = update(stored, owner=entry.owner, code=entry.code, in_project=entry.in_project, restores=None)
        kept = update(
            kept, references=entry.references, allow_empty=entry.allow_empty, cluster_by=entry.cluster_by
        )
        if not is_remote(self.workspace.target):  # there a commit costs more than the analysis that it saves
            kept = update(kept, query=update(stored.query, source=entry.query.source))
        if computed.reason != UNCHANGED_INPUTS:  # so that those changes are not read again
            kept = update(kept, reads=entry.reads)
        draft = Draft(
            table=self.table,
            rows=self.query.no_rows(self.warehouse)[0],
            columns=stored.columns,
            key=stored.key,
        )
        layout = Layout(stored.columns, stored.shape, [])
        change = Change(catalog=self.catalog, draft=draft, layout=layout, incoming=0, key_proven=True)
        pending = Pending(
            catalog=self.catalog,
            given=draft,
            entry=kept,
            suite=self.suite,
            inputs=self.workspace.inputs,
            draft=draft,
            layout=layout,
            count=KeyCount(0),
            incoming=draft,
            writes=[Write(change, kept)],
        )
        return self.drafted(drafting, pending, computed, feeds)

    def everything(self) -> str:
        plan, query = self.plan, self.query
        if not (plan and plan.columns) or plan.unproven or self.unversioned:
            return query.evaluate(self.warehouse)
        select = query.select
        if plan.columns.broke_ties:  # a later refresh must break them as this one does
            select = query.over(self.warehouse, plan.whole(lambda scan: self.workspace.rows_of(scan.name)))
        is_large = plan.columns.facts[plan.columns.root].rows > MANY_BLOCKS
        with self.warehouse.unordered() if is_large and plan.is_unordered else nullcontext():
            return self.warehouse.materialize(select)

    def _changed_inputs(self) -> list[str]:
        """Raises UnprovenError where the table is to be rebuilt whatever they are."""
        stored, suite, workspace = self.stored, self.suite, self.workspace
        if workspace.options.full_refresh:
            raise UnprovenError("a full refresh")
        if self.unversioned:
            raise UnprovenError(self.unversioned)
        if stored is None:
            raise UnprovenError("a new table")
        if stored.query is None or stored.query.digest is None:
            raise UnprovenError("no definition was stored")
        assert self.definition
        if stored.query.digest != self.definition.digest or stored.name not in self.catalog.shapes:
            raise UnprovenError(self._other_columns(stored) or "its query changed")
        may_hold = (suite and suite.quarantines) or held_count(self.catalog, self.table)
        if may_hold and workspace.is_gate_due(self.catalog, stored, suite):
            raise UnprovenError("its quarantine may hold other rows")
        return [
            name
            for name in self.definition.reads
            if workspace.has_changed(self.catalog, name, stored.reads.get(name, 0))
        ]

    def _other_columns(self, stored: TableEntry) -> str | None:
        """A query's digest also covers the names and types of the columns that it reads."""
        assert self.definition
        for name, columns in self.definition.reads.items():
            was, since = self.catalog.entries.get(name), stored.reads.get(name)
            if since is None:
                continue
            if isinstance(was, TableEntry) and was.reshaped > since:
                was = self.catalog.entries_at(since).get(name)
            now = self.workspace.shape(self.catalog, name)
            if was and any(was.shape.get(column) != now.get(column) for column in columns):
                return f"the columns of {name} changed"
        return None

    def _refresh(self) -> "Refresh | None":
        """None where no column that the query reads has changed."""
        from kit.query.incremental import Refresh

        plan, stored, catalog = self.plan, self.stored, self.catalog
        assert plan and stored
        if plan.columns is None:
            raise UnprovenError(plan.unproven)
        sizes = (entry.rows for name in (self.table, *plan.reads) if (entry := catalog.stored(name)))
        if is_remote(self.workspace.target) and max(sizes) < SMALL:
            raise UnprovenError("its inputs are small")
        limit = max(FEW_ROWS, int(LARGE_SHARE * plan.columns.facts[plan.columns.root].rows))
        inputs = {}
        for name, columns in plan.reads.items():
            entry, since, draft = (
                catalog.stored(name),
                stored.reads.get(name, 0),
                self.workspace.drafted_change(name),
            )
            if entry is None or not is_logged(entry, since):
                raise UnprovenError(f"the changes of {name} are no longer kept")
            if draft and any(draft.layout.shape[column] != entry.shape.get(column) for column in columns):
                raise UnprovenError(f"the columns of {name} changed")
            if draft and draft.inserted + draft.deleted > 2 * limit:
                raise UnprovenError(LARGE)
            inputs[name] = read_input(catalog, entry, columns, since, draft, limit)
        if not any(one.changes for one in inputs.values()):
            return None
        if plan.unproven:
            raise UnprovenError(plan.unproven)
        holding = [rule.type for rule in self.suite.expectations if rule.quarantines] if self.suite else []
        if any(words in type_ for type_ in holding for words in _ACROSS_ROWS):
            raise UnprovenError("its quarantine compares rows")
        return Refresh(self.warehouse, plan, inputs)
