"""Catalog entries: what the kit knows of one version of a table, a history, a view or a stage."""

from datetime import datetime
from typing import Any, ClassVar, Literal

import msgspec

from kit.engines.base import Shape
from kit.values.types import Column

update = msgspec.structs.replace


class Definition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of the query behind a table or a view. Its text is not kept: it may hold a secret."""

    digest: str | None = None  # of the query and how it is written; None where it has no version
    source: str | None = None  # of its very text, and the columns of its tables
    published: datetime | None = None
    reads: dict[str, list[str]] = {}  # the columns that it needs of each table, through any views
    origins: dict[str, list[str]] = {}  # the `layer.table.column`s that each column is computed from
    unchanged: tuple[str, ...] = ()  # the columns that are plain copies of their one origin
    gate: str | None = None  # the fingerprint of the suite that it passed
    snapshot: int | None = None  # the time of a history's snapshot, in microseconds since 1970


class CatalogEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    kind: ClassVar[str]
    name: str
    owner: str
    commit: int = 0  # that wrote this version
    created: int = 0  # the commit that wrote its first version
    restores: int | None = None  # after a rollback or an adoption: the version that this one stands for
    changed: int = 0  # the last commit that changed its rows or columns
    columns: tuple[Column, ...] = ()
    reads: dict[str, int] = {}  # the version of each table that it was computed from
    code: str | None = None  # a hash of the code that followed `changes`
    lookups: tuple[str, ...] = ()  # the tables that such code read in full
    query: Definition | None = None
    in_project: bool | None = None  # its owner was one of the project's files; format 1 does not say
    built_with: dict[str, str] = {}  # hashes of the files and settings of the run that published it
    references: dict[str, str] = {}  # for a column, the `layer.table.column` that holds its values
    descriptions: dict[str, str] = {}  # as given for its columns, and under "" for itself
    inherited: dict[str, str] = {}  # from upstream, for its columns that are plain copies
    memo: Any = None  # what lets the gate check only changed rows next time, and whether checks were deferred
    replaced: bool = False  # each write gives all its rows, so none is left of an earlier query
    earlier: dict[str, list[str]] = {}  # the origins that its columns had under earlier queries

    @property
    def origin(self) -> int:
        """The commit whose work this version holds."""
        return self.commit if self.restores is None else self.restores

    @property
    def shape(self) -> Shape:
        return {column.name: column.type for column in self.columns}


class TableEntry(CatalogEntry, frozen=True, kw_only=True, tag="table"):
    kind: ClassVar[Literal["table", "history"]] = "table"
    reshaped: int = 0  # the last commit that changed its columns or its key
    horizon: int = 0  # the earliest commit whose rows can still be read
    key: tuple[str, ...] = ()
    order: str | None = None  # the column whose lower values never overwrite higher ones
    cursor: str | None = None  # the column that its source's cursor follows, and `_kit_cursor` copies
    rows: int = 0
    allow_empty: bool = False
    transient: bool = False
    cluster_by: tuple[str, ...] = ()
    state: Any = None  # the source's cursor
    vanished: tuple[str, ...] = ()  # stored columns that its source no longer sends
    keys_overlap: bool = False  # two files have held one key
    appended: tuple[datetime, int] | None = None  # the run's start, and which of its publishes last appended
    by: tuple[str, ...] = ()  # the groups in which `write` replaces it


class HistoryEntry(TableEntry, frozen=True, kw_only=True, tag="history"):
    kind: ClassVar[Literal["history"]] = "history"
    track: tuple[str, ...] | None = None
    clocked: bool = False  # some periods were stamped by the clock
    snapshots: tuple[int, ...] = ()  # the times of the full snapshots, in microseconds since 1970


class ViewEntry(CatalogEntry, frozen=True, kw_only=True, tag="view"):
    kind: ClassVar[Literal["view"]] = "view"
    key: ClassVar[tuple[str, ...]] = ()
    allow_empty: ClassVar[bool] = False
    definition: str = ""  # its SELECT


class StageEntry(CatalogEntry, frozen=True, kw_only=True, tag="stage"):
    """In `reads`, how far a stage has followed each table's changes."""

    kind: ClassVar[Literal["stage"]] = "stage"
    # For each such table, those that are written from its changes, with the runs that each has missed.
    followers: dict[str, dict[str, int]] = {}


class _Kind(msgspec.Struct):
    kind: str = "table"  # the first release left it out for a table


_CLASSES: dict[str, type[CatalogEntry]] = {
    entry.kind: entry for entry in (TableEntry, HistoryEntry, ViewEntry, StageEntry)
}


def decode_entry(text: str) -> CatalogEntry:
    return msgspec.json.decode(text, type=_CLASSES[msgspec.json.decode(text, type=_Kind).kind])
