"""Copying one target into another, state included."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from kit.admin.rollback import restore
from kit.admin.stale import depends_on, to_rebuild
from kit.display.blocks import Block, Grid, Shown
from kit.engines import past
from kit.engines.catalog import (
    COMMITS,
    HEAD,
    VERSIONS,
    Catalog,
    companions,
    save_entries,
    side_table,
)
from kit.engines.entries import CatalogEntry, TableEntry, ViewEntry, update
from kit.engines.states import STATES
from kit.project.context import command
from kit.project.errors import ConfigError, ConflictError, KitError
from kit.sources.frames import transfer
from kit.stages.connection import Connection
from kit.values.names import table_name


@dataclass(repr=False)
class Clone(Shown):
    source: Connection
    to: Connection
    tables: Sequence[str] = ()
    limit: int | None = None
    at: str | None = None
    notes: list[str] = field(default_factory=list)
    _zero_copy: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.source.warehouse.identity == self.to.warehouse.identity:
            raise ConfigError(f"{self.source.target.name} and {self.to.target.name} are the same warehouse.")
        if self.limit is not None and self.at:
            raise ConfigError(
                "--limit and --at do not go together.",
                next_step="Clone with --at, then clone that with --limit.",
            )

    def overwrites(self) -> list[str]:
        """What the copy would discard: all that the kit keeps there, since its commits are numbered anew."""
        catalog, incoming = self.to.catalog(), self.source.catalog().tables()
        return [name for name in catalog.shapes if name in catalog.tables() or name in incoming]

    def apply(self) -> None:
        with self.source.warehouse.hold(), self.to.warehouse.hold():
            catalog = self.source.catalog()
            commit = past.commit_at(catalog, self.at) if self.at else catalog.head
            versions = self._choose(catalog, commit)
            staged = self._stage(catalog, versions)
            if not self._zero_copy:
                self._refuse_moved(catalog)
        warehouse = self.to.warehouse
        with warehouse.hold(write=True):
            self._clear(staged)
            self._fill(catalog, staged, versions)
            for *_, entry in versions.values():
                if isinstance(entry, ViewEntry):
                    self._define(entry)
        if commit < catalog.head:
            copy = self.to.catalog()
            then = copy.entries_at(commit)
            moved = {
                name: (then.get(name), commit)
                for name, entry in copy.entries.items()
                if entry.commit > commit
            }
            restore(copy, moved, f"clone at {self.at}").apply()
        shutil.rmtree(self.to.project.private("spool", self.to.target.name), ignore_errors=True)

    def _choose(self, catalog: Catalog, commit: int) -> dict[str, list[CatalogEntry]]:
        """The versions to copy. A table that is cut short loses whatever would claim the missing rows."""
        asked = [catalog.entry(table_name(name, self.source.project.layers)).name for name in self.tables]
        wanted = {base for name in asked or catalog.tables() for base in catalog.bases(name)}
        wanted = {
            name for name in wanted if name in catalog.entries and catalog.entries[name].created <= commit
        }
        if not wanted:
            raise ConfigError(
                f"{self.source.target.name} has no table to copy{f' at {self.at}' if self.at else ''}."
            )
        for name in wanted if commit < catalog.head else ():
            past.refuse_forgotten(catalog, name, commit)
        stored = filter(None, map(catalog.stored, wanted))
        cut = {entry.name: entry for entry in stored if self.limit is not None and entry.rows > self.limit}
        wanted |= {side for name in wanted - cut.keys() for side in companions(name)}
        wanted |= {name for name, entry in catalog.entries.items() if entry.kind == "stage"}
        versions = {name: history for name, history in catalog.versions().items() if name in wanted}
        for name, entry in cut.items():
            forgotten = update(entry, state=None, reads={}, memo=None, rows=self.limit)
            forgotten = update(forgotten, snapshots=()) if entry.kind == "history" else forgotten
            versions[name] = [update(forgotten, horizon=catalog.head, reshaped=catalog.head + 1)]
            self.notes.append(
                f"{name} has {self.limit:,} of {entry.rows:,} rows and no cursor: its next run reads everything."
            )
        for history in versions.values() if cut else ():
            history[:] = [
                to_rebuild(entry) if depends_on(catalog, entry, cut) else entry for entry in history
            ]
        # Views come after the views that they read.
        return dict(sorted(versions.items(), key=lambda item: len(catalog.bases(item[0]))))

    def _stage(self, catalog: Catalog, versions: dict[str, list[CatalogEntry]]) -> dict[str, str | None]:
        """Each table to make, and the work relation with its rows; None for a zero-copy clone."""
        sql, limits = catalog.warehouse.dialect, dict[str, str]()
        for name, (*_, entry) in versions.items():
            if not (isinstance(entry, TableEntry) and (stored := catalog.stored(name))):
                continue
            if entry.rows < stored.rows:
                order = f" ORDER BY {sql.names(entry.key)}" if entry.key else ""
                limits[name] = f"{order} LIMIT {entry.rows}"
            else:
                acknowledged = [] if self.at else [side_table("sent", name)]
                limits |= dict.fromkeys([name, side_table("undo", name), *acknowledged], "")
        limits = {
            name: limit
            for name, limit in (limits | {COMMITS: "", STATES: ""}).items()
            if name in catalog.shapes
        }
        self._zero_copy = self.to.warehouse.can_clone(catalog.warehouse, limits)
        return {
            name: None
            if self._zero_copy and not limit
            else transfer(
                catalog.warehouse,
                f"SELECT {sql.names(catalog.shapes[name])} FROM {sql.table(name)}{limit}",
                catalog.shapes[name],
                self.to.warehouse,
            )
            for name, limit in limits.items()
        }

    def _refuse_moved(self, catalog: Catalog) -> None:
        if self.source.catalog().head != catalog.head:
            state = "holds no published table" if self._zero_copy else "is unchanged"
            raise ConflictError(
                f"A run published to {self.source.target.name} during the copy.",
                f"{self.to.target.name} {state}.",
                "Clone again once that run has ended.",
            )

    def _clear(self, staged: dict[str, str | None]) -> None:
        old, warehouse = self.to.catalog(), self.to.warehouse
        for name, entry in old.entries.items():
            if name in old.shapes:
                warehouse.drop(name, view=entry.kind == "view")
        others = {side for name in old.tables() for side in companions(name)} | {
            *staged,
            HEAD,
            VERSIONS,
            STATES,
        }
        for name in (others & old.shapes.keys()) - old.entries.keys():
            warehouse.drop(name)

    def _fill(
        self, catalog: Catalog, staged: dict[str, str | None], versions: dict[str, list[CatalogEntry]]
    ) -> None:
        """The entries land last and at once, so a copy that is cut short shows no table as published."""
        warehouse, sql = self.to.warehouse, self.to.warehouse.dialect
        for name, rows in staged.items():
            if rows:
                warehouse.reshape(name, None, catalog.shapes[name])
            else:
                warehouse.clone_table(catalog.warehouse, name)
        self.to.catalog().create_state_tables(entry for history in versions.values() for entry in history)
        if self._zero_copy:
            self._refuse_moved(catalog)
        same_engine = self.source.target.engine == self.to.target.engine
        entries = [
            entry for history in versions.values() for entry in history if same_engine or entry.kind != "view"
        ]
        with warehouse.transaction():
            warehouse.rows(f"UPDATE {sql.table(HEAD)} SET commit_id = {catalog.head}")
            for name, rows in staged.items():
                if rows:
                    listed = sql.names(catalog.shapes[name])
                    warehouse.rows(
                        f"INSERT INTO {sql.table(name)} ({listed}) SELECT {listed} FROM {rows} AS copied"
                    )
            # Other tokens tell an open connection that the entries which it knows are void.
            warehouse.rows(f"UPDATE {sql.table(COMMITS)} SET token = '{uuid4().hex}'")
            save_entries(warehouse, entries)

    def _define(self, view: ViewEntry) -> None:
        warehouse, written_in = self.to.warehouse, self.source.target.engine
        try:
            if written_in == self.to.target.engine:
                return warehouse.define_view(view.name, view.definition)
            select = self.to.backend.translate(
                self.to.sql(view.definition, written_in), lambda table: None
            ).select
            warehouse.define_view(view.name, select)
            save_entries(warehouse, [update(view, definition=select, commit=view.created)])
        except KitError as error:
            reason, run = (
                error.cause.partition("\n")[0],
                command("run", view.owner, target=self.to.target.name),
            )
            self.notes.append(f"The view {view.name} was left out ({reason}); {run} makes it.")

    def blocks(self) -> Iterator[Block]:
        yield f"Cloned {self.source.target.name} into {self.to.target.name}{f' as of {self.at}' if self.at else ''}:"
        tables = self.to.catalog().tables().values()
        yield Grid(
            ["table", "rows"],
            [[entry.name, "view" if entry.kind == "view" else entry.rows] for entry in tables],
        )
        yield from self.notes
