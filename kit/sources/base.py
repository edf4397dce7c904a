"""What a stage gives a source, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from kit.engines.base import Warehouse
from kit.engines.slices import Slice, Whole
from kit.project.config import Project, Target
from kit.project.context import Notice, TableReceipt
from kit.project.errors import SourceError
from kit.values.types import Column

DELETED = "_kit_deleted"  # a boolean column of an Extract: true makes the row a tombstone
LANDED = ".load.json"  # how the name of a load's record ends, in a landing folder

Duplicates = Literal["refuse", "last"]
Deleted = Callable[[Sequence[str]], list[tuple[Any, ...]]]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One `stage.load` call, as its source sees it."""

    project: Project
    target: Target
    table: str
    folder: Path  # for the spool; it holds an earlier try's files only when `resume` is set
    started: datetime  # "now" for every cursor of the stage
    columns: Sequence[Column] = ()  # as stored
    state: Any = None  # what the last published Extract saved
    # "all" reads everything and ignores `state`, but for refusing a full refresh that would cover less.
    # "backfill" reads the range as declared and hands `state` back as it was.
    scope: Literal["new", "all", "backfill"] = "new"
    full_refresh: bool = False  # "all" through --full-refresh or a reconcile that fixes
    on_new_definition: Literal["stop", "keep", "reset"] = "stop"
    append: bool = False  # mode="append": the slice is ignored, so nothing may be read twice
    merge: bool = False  # mode="merge": the slice is ignored, so no row is deleted
    resume: bool = False
    shared: dict[Any, Any] = field(default_factory=dict)  # lives until the stage publishes
    progress: Callable[[int, int], None] = lambda requests, records: None  # totals so far
    warehouse: Warehouse | None = None  # only for a source that loads inside the warehouse
    keys_overlap: bool = False  # since the table was last read whole, two files have held one key
    # Given an open store and the files of a landing folder, gives the table that its loads built.
    replay: Callable[[Any, Sequence[Any]], "Extract"] | None = None


@dataclass(kw_only=True)
class Extract:
    """Everything that one read gave.

    Of the rows with one key the newest wins: the highest `order`, and then the last. Where `columns` has
    `_kit_deleted`, a row with true there is a tombstone: if it wins, the key's stored row is deleted. A
    tombstone needs only the key and `order`. It is never stored, and is ignored without a key or in an append.
    """

    # A DuckDB SELECT over Parquet files in the spool, which never fails and is cheap to scan again.
    # It gives `columns`, in their types, and the integer `_kit_seq`, which rises in request order.
    select: str
    columns: Sequence[Column]  # typed by this read's values alone; the stage widens against the table
    has_schema: bool = False  # `columns` are all that the source has, not just the fields of these records
    in_warehouse: bool = False  # `select` is instead a query in the warehouse's own SQL
    key: Sequence[str] = ()
    declared: Sequence[str] = ()  # the columns whose types the user gave
    # The column by which a lower value never overwrites a higher one. Where the field itself does not
    # sort (times as text), the source adds a typed `_kit_cursor` column and names that.
    order: str | None = None
    cursor: str | None = None  # the column that its cursor follows; "" where it reads under a parent's cursor
    order_limit: Any = None  # a stored `order` above this, such as one dated in the future, holds no row back
    # The `_kit_seq` at which each page or query starts. Each `_kit_file` is a part of its own too.
    parts: Sequence[int] = ()
    # Rows of one part that differ, but tie in key and `order`, fail the load unless this is "last".
    duplicates: Duplicates = "refuse"
    slice: Slice = field(default_factory=Whole)
    incomplete: SourceError | None = None  # why rows may be missing; raised if the draft would delete any
    # Called if the draft would delete rows, with a function that gives the distinct values of columns in
    # those rows. Gives a new Extract if this one proves to have skipped records.
    confirm: Callable[["Deleted"], "Extract | None"] | None = None
    not_text: dict[str, SourceError] = field(default_factory=dict)  # raised if that column does become text
    files: Sequence[str] = ()  # each `_kit_file` that was read, even if it gave no row
    state: Any = None  # JSON; commits with the rows
    keys_overlap: bool = False  # carries `Reading.keys_overlap` over from a landing folder
    rereads: bool = False  # a cursor gives some rows again, which an append must not add again
    # The source fills requests, retries, declared_total, received, filtered, the cursors and `source`.
    receipt: TableReceipt = field(default_factory=TableReceipt)
    notices: list[Notice] = field(default_factory=list)
    parent: "Source | None" = None


class Source(ABC):
    """Something that `stage.load` reads."""

    @abstractmethod
    def read(self, reading: Reading) -> Extract:
        """Spool the records. Raises SourceError unless they all arrived."""
