"""Which columns hold the values that `[project] personal` marks, and keeping those out of messages."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from kit.engines.catalog import Catalog, side_table
from kit.engines.entries import CatalogEntry, TableEntry
from kit.engines.failures import in_full
from kit.project.errors import ConfigError, GateError, KitError, SourceError, WarehouseError, nearest
from kit.project.secrets import MASK
from kit.sources.naming import Names
from kit.values import types
from kit.values.names import COMMIT, ORDER, PREFIX, REASON

ANY = "*"  # as a column: some column of that table, which lineage cannot name
HIDDEN = "Values are hidden, as they may be personal."
# A quoted value, or the query of a URL, which may hold a cursor's position.
_QUOTED = re.compile(r"""(?<=\S\?)\S+=\S*|(?<=holds ).*(?=, which|, a time)|(?<!\w)b?(["']).*\1""", re.DOTALL)


class Marks:
    """The marks of a target's tables, and of the `drafts` that would take their places.
    With `past`, a column also counts for what it held in any earlier version."""

    def __init__(self, catalog: Catalog, drafts: Iterable[CatalogEntry] = (), past: bool = False) -> None:
        self.catalog, self.drafts, self.past = catalog, {entry.name: entry for entry in drafts}, past
        self.given = [mark.lower() for mark in catalog.warehouse.project.settings.personal]

    def is_personal(self, table: str, column: str) -> bool:
        """Whether lineage shows that a column carries marked values."""
        if not self.given:
            return False
        reached = self._reach(table, column)
        # Where lineage is lost, a column that has a marked one's name most likely has its values.
        return any(traced or name == column for traced, name in reached)

    def is_untraced(self, table: str) -> bool:
        """Whether marked values may have reached it by a way that lineage does not show, such as a frame."""
        entry = self._entry(table)
        if not (self.given and entry):
            return False
        dating = origins_of(entry).keys() - entry.shape.keys() - {ANY}  # what became a history's periods
        return bool(self.hidden(table, dating)) or not all(traced for traced, _ in self._reach(table, ANY))

    def is_computed(self, table: str, column: str) -> bool:
        """Whether a query made a column's values, here or upstream of its plain copies."""
        seen = set[str]()
        while table not in seen and (entry := self._entry(table)) and entry.query and entry.query.origins:
            if column not in entry.query.unchanged or column in entry.earlier:
                return True
            seen.add(table)
            table, _, column = entry.query.origins[column][0].rpartition(".")
        return table in seen

    def hidden(self, table: str, columns: Iterable[str]) -> set[str]:
        """The columns whose values no message may show."""
        return {name for name in columns if self.given and name != REASON and any(self._reach(table, name))}

    def touches(self, tables: Iterable[str]) -> bool:
        """Whether any of these tables may hold marked values."""
        return any(self.hidden(table, [ANY]) for table in tables)

    def mask_rows(self, table: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
        """Rows to show, with *** for each value of a hidden column. Nulls stay."""
        hidden = self.hidden(table, header)
        return [
            [
                MASK if n in hidden and value is not None else value
                for n, value in zip(header, row, strict=True)
            ]
            for row in rows
        ]

    def mask_error(self, error: KitError, tables: Collection[str]) -> None:
        """Take the row values out of an error that arose from reading or drafting these tables."""
        # A table that is being made holds nothing yet, but with no other in sight its rows may be any.
        known = [t for t in tables if self._entry(t) or t in self.catalog.shapes or t in self._marked]
        if not self.touches(known or tables):
            error.cause = in_full(error)
            error.args = (error.cause,)
            return
        if isinstance(error, WarehouseError) or error.cause.endswith(HIDDEN):  # an engine withholds its own
            return
        cause = error.cause
        if isinstance(error, GateError):  # its first line holds no values
            cause = cause.partition("\n")[0]
        elif isinstance(error, SourceError):
            cause = _QUOTED.sub(MASK, cause).partition("\n")[0]
        else:  # Arrow's own words about a frame, or the range that a cursor has covered
            cause = re.sub(
                r"(?s)(of one type|stored exactly|read as a table|less than \S+ does): .*", r"\1.", cause
            )
        if cause != error.cause:
            error.cause = f"{cause} {HIDDEN}"
            error.args, error.__cause__, error.__suppress_context__ = (error.cause,), None, True

    def refuse_unknown(self, table: str | None = None, columns: Iterable[str] = ()) -> None:
        """A misspelt mark would protect nothing. Checks one table's marks, with its draft's columns, or all."""
        for mark in self.given:
            owner, _, column = mark.rpartition(".")
            if table not in (None, owner):
                continue
            # A column that was dropped lives on in the undo log, and in the tables that were built from it.
            shapes = [self.catalog.shapes.get(name, {}) for name in (owner, side_table("undo", owner))]
            known = {*columns, *shapes[0], *shapes[1]}
            if column in known or mark in self._all_origins:
                continue
            everything = (f"{e.name}.{name}" for e in self.catalog.tables().values() for name in e.shape)
            valid = [f"{owner}.{name}" for name in known if not name.startswith(PREFIX)] or everything
            raise ConfigError(
                f"[project] personal names {mark}, which is no column. {nearest(mark, valid)}",
                next_step="Correct it in kit.toml. Declare a field that is not sent yet with types= in its load.",
            )

    @cached_property
    def _all_origins(self) -> set[str]:
        found = (self._origins(table, past=True).values() for table in self.catalog.entries)
        return {origin for columns in found for origins in columns for origin in origins}

    @cached_property
    def _marked(self) -> dict[str, set[str]]:
        """The marked columns and those that they are computed from, such as the JSON that holds a field."""
        marked, waiting = dict[str, set[str]](), list(self.given)
        while waiting:
            table, _, column = waiting.pop().rpartition(".")
            if column == COMMIT or column in marked.setdefault(table, set()):
                continue
            marked[table].add(column)
            origins, entry = self._origins(table, past=True), self._entry(table)
            namesakes = (name.replace(ANY, column) for name in origins.get(ANY, ()))  # where lineage is lost
            found = {*origins.get(column, ()), *filter(self._exists, namesakes)}
            if entry and entry.kind == "view" and ANY in origins:  # it has no rows of its own to mask
                reads = entry.query.reads if entry.query else entry.reads
                found = {f"{name}.{c}" for name in reads for c in self.catalog.shapes.get(name, ())}
            waiting += [*found, *(f"{table}.{name}" for name in _copies(entry, column))]
        return marked

    def _entry(self, table: str) -> CatalogEntry | None:
        return self.drafts.get(table) or self.catalog.entries.get(table)

    def _exists(self, column: str) -> bool:
        table, _, name = column.rpartition(".")
        return name in self.catalog.shapes.get(table, ())

    def _keeps_past(self, entry: CatalogEntry) -> bool:
        held = self.catalog.stored(side_table("held", entry.name))  # a held row spares its stored version
        return not (entry.kind == "view" or entry.replaced) or bool(held and held.rows)

    def _origins(self, table: str, past: bool) -> dict[str, list[str]]:
        entry = self._entry(table)
        if entry is None:
            return {}
        now, earlier = origins_of(entry), earlier_origins(self.catalog.entries.get(table), entry)
        if earlier and ANY in now and entry.kind != "view":  # its frame may have held its own old rows
            now = _union(now, {ANY: [origin for origins in earlier.values() for origin in origins]})
        return _union(now, earlier) if past or self._keeps_past(entry) else now

    def _reach(self, table: str, column: str) -> Iterator[tuple[bool, str]]:
        """For each mark upstream of a column: whether lineage leads all the way to it, and its column's name."""
        waiting = [(table, column, self.past, True)]
        seen = set(waiting)
        while waiting:
            table, column, past, traced = waiting.pop()
            entry, origins = self._entry(table), self._origins(table, past)
            whole = column == ANY or (column == "checksum" and entry is not None and entry.kind == "history")
            own = self._marked.get(table, ())
            yield from ((traced, name) for name in own if whole or name == column)
            if not own and self._is_opaque(table, entry):
                yield False, ANY
            if entry is None:
                continue
            for name in origins if whole else {column, ANY} & origins.keys():
                for source, _, field in (origin.rpartition(".") for origin in origins[name]):
                    stale = source in entry.reads and self.catalog.changed_since(source, entry.reads[source])
                    older = past or self._keeps_past(entry) or source == table
                    older = older or (stale and table not in self.drafts)
                    step = source, field, older, traced and name != ANY
                    if step not in seen:
                        seen.add(step)
                        waiting.append(step)

    def _is_opaque(self, table: str, entry: CatalogEntry | None) -> bool:
        """A table that was dropped, or one past the first layer whose rows came from nothing that the kit saw."""
        first, *later = self.catalog.warehouse.project.layers
        if entry is None:
            return table.partition(".")[0] in (first, *later) and table not in self.catalog.shapes
        return table.partition(".")[0] in later and not (entry.query or entry.reads.keys() - {table})


def origins_of(entry: CatalogEntry) -> dict[str, list[str]]:
    """Each column's direct origins. Where they are not known, any column may come from any that was read."""
    if entry.query and entry.query.origins:
        return entry.query.origins
    return {ANY: [f"{table}.{ANY}" for table in entry.reads]} if entry.reads else {}


def earlier_origins(stored: CatalogEntry | None, entry: CatalogEntry) -> dict[str, list[str]]:
    """What a table's columns once came from and no longer do. Its old rows, or copies, may have those values."""
    now, once = origins_of(entry), _union(stored.earlier, origins_of(stored)) if stored else {}
    gone = {name: [o for o in origins if o not in now.get(name, ())] for name, origins in once.items()}
    return {name: origins for name, origins in gone.items() if origins}


def _copies(entry: CatalogEntry | None, column: str) -> Iterator[str]:
    """The columns in which a load repeats another's values: a cursor's typed copy, and JSON beside a field
    of it that was given a column of its own."""
    if not isinstance(entry, TableEntry):
        return
    if column == entry.cursor and ORDER in entry.shape:
        yield ORDER
    holders = {one.field: one.name for one in entry.columns if one.field and one.type == types.JSON}
    for one in entry.columns:
        others = holders.keys() - {one.field}
        place = Names().locate(one.field, others) if one.field and others else None
        if place and place[1] and column in (pair := (one.name, holders[place[0]])):
            yield from pair


def _union(one: dict[str, list[str]], other: dict[str, list[str]]) -> dict[str, list[str]]:
    return one | {name: sorted({*origins, *one.get(name, ())}) for name, origins in other.items()}
