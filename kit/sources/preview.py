"""A look at a source's first rows and their types. It leaves nothing behind."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kit.display.blocks import Block, Grid, Shown
from kit.engines.duckdb.warehouse import scratch_connection
from kit.project.config import Project, Target, current, find_root
from kit.sources.base import Extract, Reading
from kit.values.names import PREFIX, SEQUENCE


@dataclass(repr=False)
class Preview(Shown):
    title: str
    types: dict[str, str]  # by column
    rows: list[dict[str, Any]]
    details: list[Block] = field(default_factory=list)  # what the source says of how it read them
    hints: list[str] = field(default_factory=list)

    def blocks(self) -> Iterable[Block]:
        yield f"Preview of {self.title}"
        yield from self.details
        # A line for each column, since records are far more often wide than a screen is.
        header = ["column", "type", *(f"row {number + 1}" for number in range(len(self.rows)))]
        lines = [
            [name, type_, *(_short(row[name]) for row in self.rows)] for name, type_ in self.types.items()
        ]
        yield Grid(header, lines) if lines else "No records."
        yield from (f"Try {hint}" for hint in self.hints)


def _short(value: Any) -> str:
    text = "" if value is None else str(value)
    return text if len(text) <= 32 else text[:29] + "..."


def preview_of(title: str, read: Callable[[Reading], Extract], rows: int = 5) -> Preview:
    """`read` should stop after a few records."""
    project, target = current() if find_root() else (Project(), Target(engine="duckdb"))
    with TemporaryDirectory(dir=project.private("previews") if find_root() else None) as home:
        folder, now = Path(home), datetime.now(UTC)
        extract = read(Reading(project=project, target=target, table=title, folder=folder, started=now))
        with closing(scratch_connection(folder)) as connection:
            query = f"SELECT * FROM ({extract.select}) ORDER BY {SEQUENCE} LIMIT {int(rows)}"
            found = connection.execute(query).fetchall()
            names = [column[0] for column in connection.description]
    types = {column.name: column.type for column in extract.columns if not column.name.startswith(PREFIX)}
    shown = [{name: value for name, value in zip(names, row, strict=True) if name in types} for row in found]
    return Preview(title, types, shown)
