"""A stage's drafts, and tables as they will look with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kit.engines.base import Shape
from kit.engines.catalog import STAMP, Catalog, Entry
from kit.project.config import Project, Target
from kit.project.context import Notice, RunContext, TableReceipt
from kit.project.errors import ConfigError, KitError, nearest
from kit.sources.base import Extract, Source
from kit.stages.evaluating import Query, from_ibis
from kit.stages.incremental import Feed, changed_groups, code_hash, feed_select
from kit.stages.reader import Reader
from kit.store.commit import THIS_COMMIT, UNCHANGED
from kit.store.draft import Draft
from kit.store.pending import GateInputs, Pending, update
from kit.values.names import COMMIT, FILE, PREFIX, table_name

if TYPE_CHECKING:
    import ibis


@dataclass
class Drafted:
    pending: Pending
    work: set[str] = field(default_factory=set)  # relations to release with it
    source: Source | None = None
    extract: Extract | None = None
    mode: str | None = None
    read: TableReceipt | None = None  # the source's counts
    notices: list[Notice] = field(default_factory=list)


class Workspace(Reader):
    def __init__(
        self, project: Project, target: Target, name: str, run: RunContext | None, params: dict[str, Any]
    ):
        self.name, self.layer, self.run = name, name.partition("/")[0], run
        super().__init__(project, target, self.layer, f"kit run={run.id if run else 'none'} stage={name}")
        self.code = code_hash(project.notebook(name))
        self.inputs = GateInputs(self.translate, params)
        self.drafts: dict[str, Drafted] = {}
        self.views: dict[str, Entry] = {}
        self.feeds: dict[str, Feed] = {}  # by the name that stands for each in queries
        self.reads: set[str] = set()
        self.saved_suites: set[str] = set()  # the tables whose suites this notebook writes

    def stand_in(self, table: str) -> str | None:
        if table in self.drafts:
            return self.drafts[table].pending.change.result()
        if table in self.feeds:
            return self._feed_rows(self.feeds[table], self.feeds[table].groups, self.feeds[table])
        view = self.views.get(table) or (self._catalog.entries.get(table) if self._catalog else None)
        if view and view.definition and (table in self.views or any(map(self.stand_in, view.reads))):
            import sqlglot

            return self.backend.render(
                sqlglot.parse_one(view.definition, read=self.warehouse.dialect.engine)
            ).select
        return super().stand_in(table)

    def changes(self, table: str, by: Sequence[str], everything: bool) -> "ibis.Table":
        catalog = self.catalog()
        shape, drafted, stored = (
            self.shape(catalog, table),
            self.drafts.get(table),
            catalog.entries.get(table),
        )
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
        place, typed = catalog.entries.get(self.name), {name: shape[name] for name in by}
        since = place.reads.get(table) if place and place.code == self.code else None
        groups = None if everything or drafted else changed_groups(catalog, table, typed, since)
        by_key = bool(stored and stored.key and set(stored.key) <= set(by))
        alias = f"kit_changes_{len(self.feeds)}"
        self.feeds[alias] = Feed(table, typed, since, catalog.head, groups, by_key)
        return self.named(alias, shape)

    def feeds_of(self, query: Query) -> dict[str, Feed]:
        return {name: feed for name, feed in self.feeds.items() if name in query.reads}

    def over_groups(self, query: Query, groups: str | None) -> Query:
        """The same expression with each table of changes showing these groups, or with None all its rows."""
        feeds = self.feeds_of(query)
        if all(feed.groups == groups for feed in feeds.values()):
            return query
        rows = {
            name: self._feed_rows(feed, groups, next(iter(feeds.values()))) for name, feed in feeds.items()
        }
        return from_ibis(self.backend, query.expression, lambda name: rows.get(name) or self.stand_in(name))

    def _feed_rows(self, feed: Feed, groups: str | None, named_as: Feed) -> str:
        whole = self.stand_in(feed.table) or f"SELECT * FROM {self.warehouse.dialect.table(feed.table)}"
        return feed_select(self.warehouse.dialect, feed, whole, groups, named_as)

    def hidden(self, shape: Shape) -> list[str]:
        """The kit's bookkeeping would make a distinct, a union or a join depend on when rows were loaded."""
        hidden = [name for name in shape if name.startswith(PREFIX) and name != FILE]
        return hidden if len(hidden) < len(shape) else []

    def shape(self, catalog: Catalog, table: str) -> Shape:
        if table in self.drafts:
            return self.drafts[table].pending.change.layout.shape | STAMP
        if table in self.views:
            return self.views[table].shape
        shape = catalog.shape(table)
        if shape is None:
            raise catalog.no_such(table, *self.drafts, *self.views)
        self._refuse_unordered_read(catalog.entries.get(table))
        self.reads.add(table)
        return shape

    def _refuse_unordered_read(self, entry: Entry | None) -> None:
        if entry is None or self.run is None or self.run.upstream is None:
            return
        if entry.owner not in (self.name, *self.run.upstream) and self.project.notebook(entry.owner):
            raise ConfigError(
                f"{self.name} reads {entry.name}, but its writer {entry.owner} is not upstream of it, "
                "so it could read stale rows.",
                UNCHANGED,
                f'In kit.toml, add "{entry.owner}" to `needs` under [stages."{self.name}"].',
            )

    def versions(self, catalog: Catalog, tables: set[str]) -> dict[str, int]:
        """The version at which each table is being read."""
        found = {
            table: THIS_COMMIT if table in self.drafts or table in self.views else catalog.head
            for table in tables
            if table.partition(".")[0] in self.project.layers and "." in table
        }
        return found | {self.feeds[name].table: self.feeds[name].until for name in tables & self.feeds.keys()}

    @contextmanager
    def drafting(self, name: str, kind: str) -> Iterator[tuple[Catalog, Entry]]:
        """Check that this stage may write the table. If drafting fails, no earlier draft of it stays."""
        table = table_name(name, self.project.layers)
        try:
            catalog = self.catalog()
            self._refuse_foreign(catalog, table, kind)
            yield catalog, Entry(name=table, owner=self.name, kind=kind, code=self.code)  # type: ignore[arg-type]
        except BaseException as error:
            self.discard(table)
            if isinstance(error, KitError):
                error.state = error.state or f"{table} was not drafted. {UNCHANGED}"
            raise

    def _refuse_foreign(self, catalog: Catalog, table: str, kind: str) -> None:
        stored = catalog.entries.get(table)
        if not table.startswith(f"{self.layer}."):
            raise ConfigError(
                f"{self.name} is a stage of the {self.layer} layer, and cannot write {table}.",
                next_step=f"Name the table {self.layer}.{table.partition('.')[2]}, or move the work to its layer.",
            )
        if stored and stored.owner != self.name:
            raise ConfigError(
                f"{table} belongs to the stage {stored.owner}.",
                next_step=f"Choose another name, or hand it over with `kit adopt {table} {self.name}`.",
            )
        if stored and stored.kind != kind:
            raise ConfigError(
                f"{table} is stored as a {stored.kind}, and cannot be drafted as a {kind}.",
                next_step=f"Choose another name, or remove it with `kit drop {table}`.",
            )
        # A crash before a first commit leaves an empty table of ours.
        if not stored and (found := catalog.shapes.get(table)):
            rows = f"SELECT COUNT(*) FROM {self.warehouse.dialect.table(table)}"
            if COMMIT not in found or kind == "view" or self.warehouse.value(rows):
                raise ConfigError(
                    f"The warehouse has a table {table} that the kit did not make.",
                    next_step="Choose another name, or rename that table.",
                )

    def add(self, catalog: Catalog, draft: Draft, entry: Entry, work_before: set[str]) -> Drafted:
        """Put a draft in the place of any earlier one. Work made since `work_before` goes with it."""
        if draft.append and self.run and entry.state is None:
            # With no cursor to tell, a retry or a resume would add again what an earlier try committed.
            entry = update(entry, appended=(self.run.started, len(self.run.read_outcome().commits)))
            done = catalog.entries[entry.name].appended if entry.name in catalog.entries else None
            if done and entry.appended and done[0] == self.run.started and done >= entry.appended:
                draft = replace(draft, rows=f"(SELECT * FROM {draft.rows} AS again WHERE FALSE)")
                entry = update(entry, appended=done)
        with self.warehouse.hold():
            pending = Pending(catalog, draft, entry, self.inputs)
        self.discard(draft.table)
        self.drafts[draft.table] = Drafted(pending, self.warehouse.work.keys() - work_before)
        return self.drafts[draft.table]

    def look(self, table: str) -> "ibis.Table":
        """A drafted table or view, as it will look."""
        assert self._catalog is not None
        return self.named(table, self.shape(self._catalog, table))

    def discard(self, *tables: str) -> None:
        dropped = [self.drafts.pop(table) for table in tables if table in self.drafts]
        self.warehouse.release([relation for drafted in dropped for relation in drafted.work])
        for table in tables:
            self.views.pop(table, None)
