"""The one thing that loads, writes, history, quarantine, replay and rollback all produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.engines.slices import Matching, Slice
from kit.values.types import Column

AT = "_kit_at"  # the time of the snapshot that a row is from


@dataclass(frozen=True)
class Snapshots:
    """Says that a draft's rows are snapshots, dated by `_kit_at`, from which to make SCD2 versions."""

    track: tuple[str, ...] | None
    deletes: bool
    at: datetime | None = None  # where all rows have one time
    dated: bool = True  # False where that time is just the clock's
    discard: bool = False  # start the history again
    keys: Matching | None = None  # the snapshot speaks only of these; the others are as in the last one


@dataclass(frozen=True, kw_only=True)
class Draft:
    """Rows replace their slice of the table, and merge by key elsewhere."""

    table: str
    rows: str  # a work relation, or a SELECT in brackets
    columns: Sequence[Column]
    key: tuple[str, ...] = ()
    order: str | None = None  # a lower value never overwrites a higher one
    order_limit: Any = None  # unless the higher one is above this
    slice: Slice | Matching = None
    append: bool = False  # add the rows even where their keys exist, for the gate to judge
    rereads: bool = False  # but not those that are stored already, just as they are
    collapse: bool = False  # rows carry `_kit_seq`, and of those with one key the newest wins
    parts: Sequence[int] = ()  # the `_kit_seq` at which each page starts
    last_wins: bool = False  # even among differing rows of one page, which are otherwise refused
    tombstones: Matching | None = None  # keys to delete, each with its `order`
    partial: bool = False  # a column that the rows lack keeps its stored values
    exact_columns: bool = False  # the table takes just these columns, instead of growing to hold them
    exact_types: Sequence[str] = ()  # or takes just the types of these
    spare: str | None = None  # a relation of keys whose stored rows stay, whatever the slice
    within: str | None = None  # a copy of the only stored rows that the draft can touch
    snapshots: Snapshots | None = None
    replay: bool = False  # the rows are all those that quarantine holds

    @property
    def shape(self) -> Shape:
        return {column.name: column.type for column in self.columns}

    @property
    def identity(self) -> tuple[str, ...]:
        """The columns that tell its rows apart: a key recurs in each snapshot."""
        return (*self.key, AT) if self.snapshots else self.key

    def deletions(self, sql: Dialect, shape: Shape) -> str | None:
        """The relation of its tombstones in these columns, all null but for the key and `order`."""
        if self.tombstones is None:
            return None
        return f"({sql.project(f'{self.tombstones.relation} AS t', self.tombstones.shape, shape)})"
