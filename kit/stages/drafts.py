"""A stage's drafts, and tables as they will look with them."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from kit import gates
from kit.engines import is_remote, open_warehouse
from kit.engines.base import Shape
from kit.engines.catalog import STAMP, Catalog
from kit.engines.entries import TableEntry, ViewEntry
from kit.project.config import Project, Target
from kit.project.context import Notice, RunContext
from kit.project.errors import ConfigError, nearest
from kit.query.personal import Marks
from kit.sources.base import Extract, Source
from kit.stages import ownership
from kit.stages.evaluating import Query
from kit.stages.feeds import Feed, position
from kit.stages.fingerprints import code_hash
from kit.stages.reader import Reader
from kit.store.change import Change
from kit.store.commit import THIS_COMMIT
from kit.store.pending import Pending
from kit.store.work import Work
from kit.values.names import FILE, PREFIX

if TYPE_CHECKING:
    import ibis

    from kit.query.analysis.plan import Plan


@dataclass(frozen=True, kw_only=True)
class StageOptions:
    params: Mapping[str, Any]
    full_refresh: bool
    backfill: bool
    on_new_definition: Literal["stop", "keep", "reset"]
    session: Any = None  # a Snowpark session of the user's


@dataclass(frozen=True)
class Drafting:
    """One call that drafts a table."""

    table: str
    catalog: Catalog  # as it was when the call began
    work: Work  # it goes to the draft, or is released if the call fails


@dataclass(frozen=True)
class Drafted:
    pending: Pending
    work: Work
    notices: Sequence[Notice] = ()
    source: Source | None = None  # these three are a load's
    extract: Extract | None = None
    mode: str | None = None
    refresh: Literal["skipped", "incremental", "rebuilt"] | None = None  # these are a written table's
    reason: str | None = None
    follows: Collection[str] = ()  # the tables whose `changes` it was made from
    inputs: Mapping[str, object] = field(default_factory=dict)  # what `state_of` gave for each
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    again: Callable[[], object] | None = None  # drafts it anew, where it comes from a query


class DraftReader(Reader):
    """The half of a workspace that reads. Only `Workspace` adds or drops a draft."""

    def __init__(
        self, project: Project, target: Target, name: str, run: RunContext | None, options: StageOptions
    ):
        self.name, self.layer, self.run, self.options = name, name.partition("/")[0], run, options
        tag = f"kit run={run.id if run else 'none'} stage={name}"
        warehouse = open_warehouse(project, target, self.layer, tag, stage=name, session=options.session)
        super().__init__(project, target, warehouse)
        if run and is_remote(target) and not (run.overlay or options.session):
            warehouse.epoch = object()  # the catalog is read once; the commit checks that it still held
        self.lock = threading.RLock()  # sources read in parallel, and all else takes turns
        self.drafts: dict[str, Drafted] = {}
        self.views: dict[str, ViewEntry] = {}
        self.feeds: dict[str, Feed] = {}  # by the name that stands for each in queries
        self.reads: set[str] = set()
        self.fetched: set[str] = set()  # the tables and feeds whose rows have left the warehouse

    def stand_in(self, table: str) -> str | None:
        if change := self.drafted_change(table):
            return change.result()
        if feed := self.feeds.get(table):
            return feed.select(self.catalog(), self.rows_of(feed.table))
        view = self.views.get(table) or (self._catalog.view(table) if self._catalog else None)
        if view and (table in self.views or any(map(self.stand_in, view.reads))):
            return self.render_view(view, self.stand_in)
        return super().stand_in(table)

    def rows_of(self, table: str) -> str:
        """A SELECT of a table as it will look."""
        return self.stand_in(table) or f"SELECT * FROM {self.warehouse.dialect.table(table)}"

    def unfiltered(self, table: str) -> str | None:
        """Like `stand_in`, but a table of changes shows all its rows."""
        return self.rows_of(self.feeds[table].table) if table in self.feeds else self.stand_in(table)

    def drafted_change(self, table: str) -> Change | None:
        drafted = self.drafts.get(table)
        return drafted.pending.change if drafted and drafted.refresh != "skipped" else None

    def view_named(self, catalog: Catalog, name: str) -> ViewEntry | None:
        return self.views.get(name) or catalog.view(name)

    def bases(self, catalog: Catalog, tables: Collection[str]) -> set[str]:
        """The tables, and all that lies under those which are views or changes."""
        below = {self.feeds[name].table for name in tables if name in self.feeds}
        below.update(*(view.reads for name in tables if (view := self.view_named(catalog, name))))
        return {*tables, *(self.bases(catalog, below) if below else ())}

    def marks(self, catalog: Catalog) -> Marks:
        """The personal columns, as they will be with the drafts."""
        return Marks(catalog, [*(d.pending.entry for d in self.drafts.values()), *self.views.values()])

    def has_changed(self, catalog: Catalog, table: str, since: int) -> bool:
        """Whether a table will be other than it was at a version."""
        for name in self.bases(catalog, [table]):
            if name in self.views and self.views[name].definition != getattr(
                catalog.view(name), "definition", ""
            ):
                return True
            change = self.drafted_change(name)
            if change and (change.inserted or change.updated or change.deleted or change.layout.changes):
                return True
        return catalog.changed_since(table, since)

    def is_gate_due(self, catalog: Catalog, stored: TableEntry, suite: "gates.Suite | None") -> bool:
        """Whether the rows that passed when the table was published might not pass now."""
        passed = gates.fingerprint(self.project, suite, self.options.params, stored.rows)
        if passed is None or stored.query is None or passed != stored.query.gate:
            return True
        return any(
            self.has_changed(catalog, name, stored.origin) for name in gates.tables_read(self.project, suite)
        )

    def state_of(self, catalog: Catalog, table: str) -> object:
        """A value that is another once the table is drafted again, or another run changes it."""
        if change := self.drafted_change(table):
            return change.draft.rows, change.delta, change.incoming
        view, stored = self.view_named(catalog, table), catalog.stored(table)
        return view.definition if view else stored.changed if stored else None

    def form_of(self, catalog: Catalog, table: str) -> object:
        """All that the analysis of a query takes from one of its tables."""
        if table in self.feeds:
            return self.feeds[table].table
        if view := self.view_named(catalog, table):
            return view.definition
        drafted, stored = self.drafts.get(table), catalog.stored(table)
        if drafted:
            return table, drafted.pending.layout.shape, drafted.pending.change.draft.key
        return stored and (table, stored.shape, stored.key)

    def plan(self, catalog: Catalog, query: Query) -> "Plan | None":
        """What is known of a query, with its views written out."""
        if query.tree is None:
            return None
        from kit.query.analysis.plan import analyze, with_views
        from kit.query.analysis.relations import Table

        def definition(name: str) -> str | None:
            if name in self.feeds:
                return f"SELECT * FROM {self.warehouse.dialect.table(self.feeds[name].table)}"
            return view.definition if (view := self.view_named(catalog, name)) else None

        def table_named(name: str) -> Table | None:
            if drafted := self.drafts.get(name):
                change = drafted.pending.change
                return Table(change.layout.shape | STAMP, change.draft.key, change.rows)
            shape, stored = catalog.shape(name), catalog.stored(name)
            return (
                Table(shape, stored.key, stored.rows) if shape and stored else Table(shape) if shape else None
            )

        dialect = self.warehouse.dialect
        return analyze(with_views(query.tree.copy(), dialect, definition), dialect, table_named)

    @cached_property
    def code(self) -> str | None:
        return code_hash(self.project, self.name, self.options.params, in_run=self.run is not None)

    def note_fetch(self, tables: set[str]) -> None:
        self.fetched |= self.bases(self._catalog, tables) if self._catalog else tables

    def changes(self, table: str, by: Sequence[str]) -> "ibis.Table":
        catalog = self.catalog()
        shape, drafted, stored = self.shape(catalog, table), self.drafts.get(table), catalog.stored(table)
        self.note_read(catalog, table)
        by = by or (
            drafted.pending.change.draft.key if drafted else (stored.key or stored.by) if stored else ()
        )
        if not by:
            raise ConfigError(
                f"{table} has no key, so its changes need groups.", next_step="Name them with by=."
            )
        if unknown := [name for name in by if name not in shape]:
            raise ConfigError(
                f"by= names {unknown[0]!r}, which is no column of {table}. {nearest(unknown[0], shape)}"
            )
        everything = self.options.full_refresh or self.drafted_change(table)
        since = None if everything else position(catalog, self.name, table, self.code)
        alias = f"kit_changes_{len(self.feeds)}"
        self.feeds[alias] = Feed(table, {name: shape[name] for name in by}, since, catalog.head)
        return self.named(alias, shape)

    def followed(self, query: Query | None) -> list[Feed]:
        """The changes behind some rows: those that a query reads; for other rows, all that were fetched."""
        direct = query.reads if query else set()
        behind = direct if query and query.traced else direct | self.fetched
        return [feed for name, feed in self.feeds.items() if name in behind]

    def hidden(self, shape: Shape) -> list[str]:
        """The kit's bookkeeping would make a distinct, a union or a join depend on when rows were loaded."""
        hidden = [name for name in shape if name.startswith(PREFIX) and name != FILE]
        return hidden if len(hidden) < len(shape) else []

    def shape(self, catalog: Catalog, table: str) -> Shape:
        if table in self.drafts:
            return self.drafts[table].pending.layout.shape | STAMP
        if table in self.views:
            return self.views[table].shape
        shape = catalog.shape(table)
        if shape is None and self.forget_catalog():
            shape = self.catalog().shape(table)
        if shape is None:
            raise catalog.no_such(table, *self.drafts, *self.views)
        return shape

    def forget_catalog(self) -> bool:
        """Read the catalog at each use from now on. Says whether it was cached."""
        cached = self.caches_catalog
        if cached:
            self.warehouse.epoch = None
        return cached

    @property
    def caches_catalog(self) -> bool:
        return is_remote(self.target) and self.warehouse.epoch is not None

    def note_read(self, catalog: Catalog, table: str) -> None:
        if table in self.drafts or table in self.views:
            return
        ownership.refuse_stale_read(catalog, catalog.entries.get(table), self.run)
        self.reads.add(table)

    def versions(self, catalog: Catalog, tables: set[str]) -> dict[str, int]:
        """The version at which each table is being read."""
        found = {}
        for table in sorted({self.feeds[name].table if name in self.feeds else name for name in tables}):
            if self.drafted_change(table) or table in self.views:
                found[table] = THIS_COMMIT
            elif table.partition(".")[0] in self.project.layers and "." in table:
                # On Snowflake a commit can land between the catalog's reads of its head and of its entries.
                found[table] = max(catalog.head, entry.commit if (entry := catalog.entries.get(table)) else 0)
        return found

    def look(self, drafting: Drafting) -> "ibis.Table":
        """A drafted table or view, as it will look."""
        with self.lock:
            return self.named(drafting.table, self.shape(drafting.catalog, drafting.table))
