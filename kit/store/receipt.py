"""What a publish did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kit.display.blocks import Block, Grid, Shown, Status
from kit.project.context import Notice, TableReceipt

_COUNTS = ("requests", "retries", "received", "filtered", "duplicate", "quarantined")
_EFFECTS = ("inserted", "updated", "unchanged", "deleted", "rows")


@dataclass(repr=False)
class Receipt(Shown):
    stage: str
    target: str
    commit: int | None  # None where there was nothing to commit
    tables: dict[str, TableReceipt] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    sent: list[dict[str, Any]] = field(default_factory=list)

    def __getitem__(self, table: str) -> TableReceipt:
        return self.tables[table]

    def blocks(self) -> Iterator[Block]:
        done = "published nothing new" if self.commit is None else f"published commit {self.commit}"
        if self.commit is None and not (self.tables or self.sent):
            yield f"{self.stage} has nothing drafted, so {self.target} is unchanged."
        else:
            yield f"{self.stage} {done} to {self.target}"
        yield from table_blocks(self.tables)
        for notice in self.notices:
            yield Status(f"{notice.table}: {notice.message}", None if notice.kind == "info" else "warning")
        for sent in self.sent:
            yield Grid(list(sent), [list(sent.values())])


def draft_lines(name: str, draft: TableReceipt) -> list[str]:
    """What publishing a draft will change."""
    counts = {what: getattr(draft, what) for what in ("inserted", "updated", "deleted", "quarantined")}
    changes = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "no row changes"
    columns = [f"Its columns change: {'; '.join(draft.schema_changes)}."] if draft.schema_changes else []
    return [f"{name}, drafted: {changes}. Rows once published: {draft.rows:,}.", *columns]


def table_blocks(tables: Mapping[str, TableReceipt]) -> Iterator[Block]:
    stored = {name: table for name, table in tables.items() if table.kind != "view"}
    shown = [*(name for name in _COUNTS if any(getattr(table, name) for table in stored.values())), *_EFFECTS]
    if stored:
        yield Grid(
            ["table", *shown], [[name, *(getattr(t, count) for count in shown)] for name, t in stored.items()]
        )
    if views := [name for name in tables if name not in stored]:
        yield f"Views: {', '.join(views)}"
    for name, table in stored.items():
        if table.refresh:
            yield f"{name}: {table.refresh} ({table.reason})"
        if table.cursor_after is not None and table.cursor_after == table.cursor_before:
            yield f"{name}: cursor stays at {table.cursor_after}"
        elif table.cursor_after is not None:
            before = "the start" if table.cursor_before is None else table.cursor_before
            yield f"{name}: cursor from {before} to {table.cursor_after}"
