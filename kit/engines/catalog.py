"""The `_kit` schema: what the kit knows of each table, version by version."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from kit.engines import states
from kit.engines.base import Shape, Warehouse, physical
from kit.engines.entries import CatalogEntry, TableEntry, ViewEntry, decode_entry
from kit.project.context import command
from kit.project.errors import ConfigError, WarehouseError, nearest
from kit.values import types
from kit.values.names import COMMIT, PREFIX

FORMAT = 2  # an older one opens as it is, and is marked with this by its next commit
HEAD, VERSIONS, COMMITS = "_kit.head", "_kit.versions", "_kit.commits"
REMOVED = "_kit_removed"  # in an undo table: the commit that updated or deleted the row
STAMP = {COMMIT: types.INTEGER}
STATE_TABLES = {
    VERSIONS: {"name": types.TEXT, "commit_id": types.INTEGER, "entry": types.TEXT},
    COMMITS: {
        "commit_id": types.INTEGER,
        "token": types.TEXT,
        "committed_at": types.INSTANT,
        "run_id": types.TEXT,
        "stage": types.TEXT,
        "tables": types.TEXT,
    },
}


def side_table(kind: str, table: str) -> str:
    """Where the kit keeps a table's `undo` log, or its `held`, `seen`, `rejected` or `sent` rows."""
    return f"_kit.{kind}__{table.removeprefix('_kit.').replace('.', '__')}"


def companions(table: str) -> list[str]:
    """Every table of `_kit` that can hold a copy of a table's rows."""
    sides = [side_table(kind, table) for kind in ("held", "seen", "rejected", "sent")]
    return [*sides, *(side_table("undo", name) for name in (table, *sides[:2]))]


def own_columns(shape: Shape) -> Shape:
    """Without the kit's."""
    return {name: type_ for name, type_ in shape.items() if not name.startswith(PREFIX)}


@dataclass(frozen=True)
class _Known:
    """The entries up to a commit."""

    head: int = -1
    token: str | None = None  # that commit's; it is another once the target has been replaced
    entries: dict[str, CatalogEntry] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    epoch: object | None = None  # the warehouse's, when they were read


_known = WeakKeyDictionary[Warehouse, _Known]()


def _later_than(warehouse: Warehouse, known: _Known) -> str:
    """The one statement that fetches the entries of later commits."""
    head, versions, commits = map(warehouse.dialect.table, (HEAD, VERSIONS, COMMITS))
    return (
        "SELECT h.format_version, h.commit_id, c.token, k.token, n.kit_names, v.entry "
        f"FROM {head} AS h CROSS JOIN (SELECT COUNT(DISTINCT name) AS kit_names FROM {versions}) AS n "
        f"LEFT JOIN {commits} AS c ON c.commit_id = h.commit_id "
        f"LEFT JOIN (SELECT token FROM {commits} WHERE commit_id = {known.head}) AS k ON TRUE "
        f"LEFT JOIN ({_newest(warehouse, f'commit_id > {known.head}')}) AS v ON TRUE"
    )


def _catch_up(warehouse: Warehouse, known: _Known) -> _Known:
    found = warehouse.rows(_later_than(warehouse, known))
    format_, commit, token, known_token, count, _ = found[0]
    if format_ > FORMAT:
        raise WarehouseError(
            f"The target {warehouse.target.name} is stored in format {format_}, "
            f"and this version of the kit reads format {FORMAT}.",
            "The warehouse is unchanged.",
            "Upgrade the kit.",
        )
    entries = known.entries | {
        entry.name: entry for *_, text in found if text for entry in [decode_entry(text)]
    }
    # A dropped table leaves fewer names than are known.
    if known.head >= 0 and (known_token != known.token or count != len(entries)):
        return _catch_up(warehouse, _Known())
    return _Known(commit, token, entries)


@dataclass(frozen=True)
class Catalog:
    """The warehouse at one moment. After a crash a table can be wider than its entry; reads hide that."""

    warehouse: Warehouse
    shapes: dict[str, Shape]
    entries: dict[str, CatalogEntry]
    head: int = 0
    stamp: object | None = None

    @classmethod
    def read(cls, warehouse: Warehouse, as_last_read: bool = False) -> "Catalog":
        """It costs no statement while the warehouse's `epoch` lasts."""
        with warehouse.hold():
            known, epoch = _known.get(warehouse, _Known()), warehouse.epoch
            if not (known.shapes and (as_last_read or (epoch and epoch is known.epoch))):
                was_empty = warehouse in _known and HEAD not in known.shapes
                with nullcontext() if was_empty else warehouse.ahead(_later_than(warehouse, known)):
                    shapes = warehouse.shapes()
                    known = _catch_up(warehouse, known) if HEAD in shapes else _Known()
                if not warehouse.hold_is_snapshot and any(
                    entry.shape.keys() - shapes.get(name, {}).keys() for name, entry in known.entries.items()
                ):
                    shapes = warehouse.shapes()  # a commit landed between the two reads
                known = _known[warehouse] = replace(known, shapes=shapes, epoch=epoch)
            stamp = warehouse.stamp() if HEAD in known.shapes else None
            return cls(warehouse, dict(known.shapes), known.entries, max(known.head, 0), stamp)

    def is_current(self) -> bool:
        return self.stamp is not None and self.stamp == self.warehouse.stamp()

    def state(self, entry: TableEntry | None) -> Any:
        """The cursor that a version was published with."""
        return states.load(self.warehouse, entry) if entry else None

    def create_state_tables(self, entries: Iterable[CatalogEntry] = ()) -> None:
        """Make the tables of `_kit` that are missing, and that saving these entries needs."""
        if states.STATES not in self.shapes and any(map(states.is_large, entries)):
            self.warehouse.reshape(states.STATES, None, states.SHAPE)
        if HEAD in self.shapes:
            return
        for table, shape in STATE_TABLES.items():
            self.warehouse.reshape(table, None, shape)
        # Last, and with its row: two first runs must meet at one row.
        self.warehouse.rows(
            f"CREATE TABLE IF NOT EXISTS {self.warehouse.dialect.table(HEAD)} AS "
            f"SELECT CAST({FORMAT} AS BIGINT) AS format_version, CAST(0 AS BIGINT) AS commit_id"
        )

    def tables(self) -> dict[str, TableEntry | ViewEntry]:
        """The tables and views that stages published, in layer order."""
        names, layers = sorted(self.entries), [f"{layer}." for layer in self.warehouse.project.layers]
        return {name: self.entry(name) for layer in layers for name in names if name.startswith(layer)}

    def entry(self, table: str) -> TableEntry | ViewEntry:
        entry = self.stored(table) or self.view(table)
        if entry is None:
            raise self.no_such(table)
        return entry

    def stored(self, table: str) -> TableEntry | None:
        """The entry of a table or a history."""
        entry = self.entries.get(table)
        return entry if isinstance(entry, TableEntry) else None

    def view(self, name: str) -> ViewEntry | None:
        entry = self.entries.get(name)
        return entry if isinstance(entry, ViewEntry) else None

    def no_such(self, table: str, *drafted: str) -> ConfigError:
        return ConfigError(
            f"The target {self.warehouse.target.name} has no table {table}. "
            + nearest(table, {*self.tables(), *drafted}),
            next_step="Check the name, or run the stage that makes it.",
        )

    def shape(self, table: str) -> Shape | None:
        """The columns that a reader sees, of the kit's tables and of others in its schemas."""
        if entry := self.entries.get(table):
            return entry.shape | ({} if entry.kind == "view" else STAMP)
        shape = self.shapes.get(table)
        unborn = (
            shape is not None and COMMIT in shape and HEAD in self.shapes and not table.startswith("_kit.")
        )
        return None if unborn else shape

    def is_untidy(self, table: str) -> bool:
        entry = self.stored(table)
        return entry is not None and self.shapes.get(table) != physical(entry.shape | STAMP)

    def select(self, table: str, wanted: Shape | None = None) -> str:
        """The table's rows, by default in its entry's columns, with `_kit_commit`."""
        if table not in self.shapes:
            drop = command("drop", table, target=self.warehouse.target.name)
            raise WarehouseError(
                f"{table} was published, but is gone from the warehouse or hidden from this role.",
                next_step=f"Restore it, or run {drop} and load it again.",
            )
        sql = self.warehouse.dialect
        wanted = self.entries[table].shape if wanted is None else wanted
        return sql.project(sql.table(table), self.shapes[table], wanted | STAMP)

    def undo_select(self, table: str, wanted: Shape) -> str | None:
        """The table's replaced and deleted rows, with `_kit_commit` and `_kit_removed`."""
        sql, undo = self.warehouse.dialect, side_table("undo", table)
        if undo not in self.shapes:
            return None
        return sql.project(sql.table(undo), self.shapes[undo], wanted | STAMP | {REMOVED: types.INTEGER})

    def changed_since(self, table: str, commit: int) -> bool:
        return any(
            name not in self.entries or self.entries[name].changed > commit for name in self.bases(table)
        )

    def changed_inputs(self, entry: CatalogEntry) -> list[str]:
        """The tables that it is directly behind. A view's rows never are."""
        reads = {} if entry.kind == "view" else entry.reads
        return [
            name
            for name, version in reads.items()
            if name != entry.name and name in self.entries and self.changed_since(name, version)
        ]

    def versions(self) -> dict[str, list[CatalogEntry]]:
        """Every version that is kept, oldest first."""
        found: dict[str, list[CatalogEntry]] = {}
        select = f"SELECT name, entry FROM {self.warehouse.dialect.table(VERSIONS)} ORDER BY commit_id"
        for name, entry in self.warehouse.rows(select) if self.entries else ():
            found.setdefault(name, []).append(decode_entry(entry))
        return found

    def bases(self, table: str) -> set[str]:
        """The table itself; for a view, the tables under it too."""
        view = self.view(table)
        return {table}.union(*map(self.bases, view.reads if view else ()))

    def views_using(self, table: str, columns: Collection[str]) -> Iterator[tuple[ViewEntry, list[str]]]:
        """Each view of a table that names some of these columns, with those that it names."""
        for view in self.entries.values() if columns else ():
            if isinstance(view, ViewEntry) and table in view.reads:
                used = [name for name in columns if self.warehouse.dialect.name(name) in view.definition]
                if used:
                    yield view, used

    def entries_at(self, commit: int) -> dict[str, CatalogEntry]:
        found = (
            self.warehouse.rows(_newest(self.warehouse, f"commit_id <= {commit:d}")) if self.entries else ()
        )
        return {name: decode_entry(entry) for name, entry in found}

    def commits(self, where: str = "TRUE") -> list["CommitRecord"]:
        if HEAD not in self.shapes:
            return []
        found = self.warehouse.rows(
            "SELECT commit_id, committed_at, run_id, stage "
            f"FROM {self.warehouse.dialect.table(COMMITS)} WHERE {where} ORDER BY commit_id"
        )
        return [CommitRecord(*row) for row in found]


@dataclass(frozen=True)
class CommitRecord:
    id: int
    at: datetime
    run: str | None
    stage: str


def take_lock(warehouse: Warehouse) -> None:
    """Wait for any commit under way, and keep others out until this transaction ends."""
    warehouse.rows(f"UPDATE {warehouse.dialect.table(HEAD)} SET commit_id = commit_id")


def save_entries(warehouse: Warehouse, entries: list[CatalogEntry]) -> None:
    entries = [_with_state_stored(warehouse, entry) for entry in entries]
    warehouse.insert(VERSIONS, [(e.name, e.commit, msgspec.json.encode(e).decode()) for e in entries])


def _with_state_stored(warehouse: Warehouse, entry: CatalogEntry) -> CatalogEntry:
    if not (isinstance(entry, TableEntry) and states.is_large(entry)):
        return entry
    sql = warehouse.dialect
    kept = warehouse.rows(f"SELECT entry FROM {sql.table(VERSIONS)} WHERE name = {sql.string(entry.name)}")
    return states.store(warehouse, entry, [decode_entry(text) for (text,) in kept])


def _newest(warehouse: Warehouse, where: str) -> str:
    return (
        f"SELECT name, entry FROM {warehouse.dialect.table(VERSIONS)} WHERE {where} "
        "QUALIFY commit_id = MAX(commit_id) OVER (PARTITION BY name)"
    )
