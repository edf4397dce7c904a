"""The one thing that loads, writes, history, quarantine, replay and rollback all produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from kit.engines.base import Shape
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


@dataclass(frozen=True, kw_only=True)
class Draft:
    """Rows replace their slice of the table, and merge by key elsewhere."""

    table: str
    rows: str  # a work relation, or a SELECT in brackets
    columns: Sequence[Column]
    key: tuple[str, ...] = ()
    order: str | None = None  # a lower value never overwrites a higher one
    slice: Slice | Matching = None
    append: bool = False  # add the rows even where their keys exist, for the gate to judge
    rereads: bool = False  # but not those that are stored already, just as they are
    collapse: bool = False  # rows carry `_kit_seq`, and those that repeat a key give way to the last
    exact_columns: bool = False  # the table takes just these columns, instead of growing to hold them
    exact_types: Sequence[str] = ()  # or takes just the types of these
    spare: str | None = None  # a relation of keys whose stored rows stay, whatever the slice
    within: str | None = None  # a copy of the only stored rows that the draft can touch
    snapshots: Snapshots | None = None
    replay: bool = False  # the rows are all those that quarantine holds

    @property
    def shape(self) -> Shape:
        return {column.name: column.type for column in self.columns}
