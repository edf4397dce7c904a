"""Copying one target into another, state included."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from kit.admin.masks import Masker
from kit.admin.rollback import restore
from kit.admin.stale import depends_on, to_rebuild
from kit.display.blocks import Block, Grid, Shown
from kit.engines import past
from kit.engines.base import Shape, physical
from kit.engines.catalog import (
    COMMITS,
    HEAD,
    STAMP,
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
from kit.query.personal import Marks
from kit.sources.frames import transfer
from kit.stages.connection import Connection
from kit.store.comments import save_comments
from kit.store.quarantine import held_count
from kit.values.names import table_name


@dataclass(repr=False)
class Clone(Shown):
    source: Connection
    to: Connection
    tables: Sequence[str] = ()
    limit: int | None = None
    at: str | None = None
    include: Sequence[str] = ()  # tables to copy even where lineage cannot vouch for them
    notes: list[str] = field(default_factory=list)
    _personal: dict[str, list[str]] = field(default_factory=dict, init=False)  # the columns to mask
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
        catalog = self.to.catalog()
        tables = catalog.tables() | self.source.catalog().tables()
        return [name for name in catalog.shapes if name in tables]

    def apply(self) -> None:
        with self.source.warehouse.hold(), self.to.warehouse.hold():
            catalog = self.source.catalog()
            commit = past.commit_at(catalog, self.at) if self.at else catalog.head
            marks, versions = Marks(catalog, past=commit < catalog.head), self._choose(catalog, commit)
            if marks.given:
                marks.refuse_unknown()
                versions = self._without_personal(marks, versions, commit)
            staged = self._stage(marks, versions, commit)
            if not self._zero_copy:
                self._refuse_moved(catalog)
        warehouse = self.to.warehouse
        with warehouse.hold(write=True):
            self._clear(staged)
            self._fill(catalog, staged, versions)
            for *_, entry in versions.values():
                if isinstance(entry, ViewEntry):
                    self._define(entry)
        if commit < catalog.head and not marks.given:
            copy = self.to.catalog()
            then = copy.entries_at(commit)
            moved = {
                name: (then.get(name), commit)
                for name, entry in copy.entries.items()
                if entry.commit > commit
            }
            restore(copy, moved, f"clone at {self.at}").apply()
        with warehouse.hold(write=True):
            save_comments(warehouse, self.to.catalog().tables().values(), {})
        shutil.rmtree(self.to.project.private("spool", self.to.target.name), ignore_errors=True)

    def _choose(self, catalog: Catalog, commit: int) -> dict[str, list[CatalogEntry]]:
        """The versions to copy. A table that is cut short loses whatever would claim the missing rows."""
        asked = [catalog.entry(table_name(name, self.source.project.layers)).name for name in self.tables]
        asked += [catalog.entry(name.lower()).name for name in self.include] if asked else []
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

    def _without_personal(
        self, marks: Marks, versions: dict[str, list[CatalogEntry]], commit: int
    ) -> dict[str, list[CatalogEntry]]:
        """One version of each table that can be vouched for, with no past and no held rows."""
        catalog = marks.catalog
        named = {catalog.entry(name.lower()).name for name in (*self.tables, *self.include)}
        then = (
            catalog.entries_at(commit) if commit < catalog.head else {n: v[-1] for n, v in versions.items()}
        )
        tables = {name: then[name] for name in versions if name in then and not name.startswith("_kit.")}
        doubted = {name for name in tables if catalog.stored(name) and marks.is_untraced(name)}
        left_out = {name for name in tables if catalog.bases(name) & doubted - named}
        self._personal = {
            name: [column for column in entry.shape if marks.is_personal(name, column)]
            for name, entry in tables.items()
            if name not in left_out and catalog.stored(name)
        }
        masked = {name for name, columns in self._personal.items() if columns}
        held = {name for name in self._personal if held_count(catalog, name)}
        kept: list[CatalogEntry] = []
        for name, entry in tables.items():
            if name in left_out:
                continue
            if isinstance(entry, TableEntry):
                entry = update(entry, horizon=catalog.head)
                entry = update(entry, state=None, memo=None) if name in masked | doubted else entry
                if name in held or depends_on(catalog, entry, masked | left_out):
                    entry = to_rebuild(entry)
                if (seen := side_table("seen", name)) in versions and seen in then:
                    kept.append(update(then[seen], horizon=catalog.head))
                    self._personal[seen] = [c for c in self._personal[name] if c in then[seen].shape]
            kept.append(entry)
        self.notes += [f"Masked in {name}: {', '.join(self._personal[name])}." for name in sorted(masked)]
        self.notes.append("Undo logs, held and rejected rows, and masked tables' cursors were left out.")
        if doubted & named:
            self.notes.append(
                f"Copied as named, and may hold personal values: {', '.join(sorted(doubted & named))}."
            )
        if left_out:
            self.notes.append(
                f"Left out, as lineage cannot vouch for them: {', '.join(sorted(left_out))}. "
                "Run their stages on the copy, or name them in --include."
            )
        return {entry.name: [entry] for entry in kept}

    def _stage(
        self, marks: Marks, versions: dict[str, list[CatalogEntry]], commit: int
    ) -> dict[str, tuple[Shape, str | None]]:
        """Each table to make: its columns, and the work relation with its rows or None for a zero-copy clone."""
        catalog, masker, sql = marks.catalog, Masker(), marks.catalog.warehouse.dialect
        shapes, whole, selects = dict(catalog.shapes), [COMMITS], dict[str, str]()
        for name, (*_, entry) in versions.items():
            if not (isinstance(entry, TableEntry) and name in shapes and (stored := catalog.stored(name))):
                continue
            cut = entry.commit == stored.commit and entry.rows < stored.rows
            if cut or self._personal.get(name) or (marks.given and (self.at or catalog.is_untidy(name))):
                shapes[name] = physical(entry.shape | STAMP)
                order = f" ORDER BY {sql.names(entry.key)}" if entry.key else ""
                rows = past.rows_at(catalog, entry, commit) if self.at else catalog.select(name)
                selects[name] = rows + f"{order} LIMIT {entry.rows}" * cut
                continue
            whole += [name] if marks.given else [name, side_table("undo", name)]
            if not (self.at or marks.touches([name])):
                whole.append(side_table("sent", name))
        if STATES in shapes:
            owners = [n for n, history in versions.items() if any(getattr(e, "state", None) for e in history)]
            listed = ", ".join(map(sql.string, owners)) or "NULL"
            selects[STATES] = (
                f"SELECT {sql.names(shapes[STATES])} FROM {sql.table(STATES)} WHERE name IN ({listed})"
            )
        whole = [name for name in whole if name in shapes]
        self._zero_copy = self.to.warehouse.can_clone(catalog.warehouse, whole)
        for name in () if self._zero_copy else whole:
            selects[name] = f"SELECT {sql.names(shapes[name])} FROM {sql.table(name)}"
        staged: dict[str, tuple[Shape, str | None]] = {name: (shapes[name], None) for name in whole}
        computed = {n: [c for c in self._personal.get(n, ()) if marks.is_computed(n, c)] for n in selects}
        for name in sorted(selects, key=lambda name: bool(computed[name])):  # loaded documents come first
            columns = {column: shapes[name][column] for column in self._personal.get(name, ())}
            key = getattr(catalog.stored(name), "key", ())
            mask = partial(masker.table, columns=columns, key=key, computed=computed[name])
            staged[name] = (
                shapes[name],
                transfer(catalog.warehouse, selects[name], shapes[name], self.to.warehouse, mask),
            )
        return staged

    def _refuse_moved(self, catalog: Catalog) -> None:
        if self.source.catalog().head != catalog.head:
            state = "holds no published table" if self._zero_copy else "is unchanged"
            raise ConflictError(
                f"A run published to {self.source.target.name} during the copy.",
                f"{self.to.target.name} {state}.",
                "Clone again once that run has ended.",
            )

    def _clear(self, staged: Collection[str]) -> None:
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
        self,
        catalog: Catalog,
        staged: dict[str, tuple[Shape, str | None]],
        versions: dict[str, list[CatalogEntry]],
    ) -> None:
        """The entries land last and at once, so a copy that is cut short shows no table as published."""
        warehouse, sql = self.to.warehouse, self.to.warehouse.dialect
        for name, (shape, rows) in staged.items():
            if not rows:
                warehouse.clone_table(catalog.warehouse, name)
                continue
            stored = catalog.stored(name)
            warehouse.reshape(name, None, shape, transient=bool(stored and stored.transient))
            if stored and stored.cluster_by and set(stored.cluster_by) <= shape.keys():
                warehouse.cluster(name, stored.cluster_by)
        self.to.catalog().create_state_tables(entry for history in versions.values() for entry in history)
        if self._zero_copy:
            self._refuse_moved(catalog)
        same_engine = self.source.target.engine == self.to.target.engine
        entries = [
            entry for history in versions.values() for entry in history if same_engine or entry.kind != "view"
        ]
        with warehouse.transaction():
            warehouse.rows(f"UPDATE {sql.table(HEAD)} SET commit_id = {catalog.head}")
            for name, (shape, rows) in staged.items():
                if rows:
                    listed = sql.names(shape)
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
