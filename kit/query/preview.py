"""How a table that the kit returns is shown: its first rows in Jupyter, and a few lines in a log."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ibis

from kit.display.blocks import Block, Grid, Status, as_html, as_text
from kit.project.context import current_run
from kit.project.errors import KitError

ROWS, LISTED_COLUMNS = 5, 20
Caption = Callable[[], Sequence[str]]


class Table(ibis.Table):
    """An Ibis table that differs only in its display. What is made from it is a plain one."""

    __slots__ = ("_caption",)
    _caption: Caption

    def __init__(self, op: Any, caption: Caption = tuple) -> None:
        super().__init__(op)
        object.__setattr__(self, "_caption", caption)

    def __repr__(self) -> str:
        return super().__repr__() if ibis.options.interactive else _summary(self)

    def _repr_mimebundle_(self, *arguments: Any, **options: Any) -> dict[str, str]:
        """A run keeps its notebooks and nobody watches it, so there it costs no query and shows no row."""
        text = {"text/plain": _summary(self)}
        return text if current_run() else text | {"text/html": as_html(_first_rows(self))}


def previewed(table: ibis.Table, caption: Caption = tuple) -> ibis.Table:
    """`caption` gives the lines above the rows, when they are shown."""
    return Table(table.op(), caption)


def _summary(table: Table) -> str:
    fields = [f"{name} {dtype}" for name, dtype in table.schema().items()]
    listed = ", ".join(fields[:LISTED_COLUMNS]) + (", ..." if fields[LISTED_COLUMNS:] else "")
    return as_text([*table._caption(), f"Columns ({len(fields)}): {listed}"])


def _first_rows(table: Table) -> Iterator[Block]:
    head = table.head(ROWS + 1)
    try:
        # Not through the user's own fetch, which tells a stage that Python has these rows.
        rows = getattr(table.get_backend(), "peek", ibis.Table.to_pyarrow)(head).to_pylist()
    except KitError as error:
        yield from (*table._caption(), Status(f"Its rows cannot be read: {error}", "bad"))
        return
    yield from table._caption() or [f"{len(table.columns)} columns"]
    header = [f"{name}\n{dtype}" for name, dtype in table.schema().items()]
    yield Grid(
        header, [["null" if v is None else v for v in row.values()] for row in rows[:ROWS]], wrap=False
    )
    if rows[ROWS:] or not rows:
        yield f"The first {ROWS} rows. to_pandas() gives them all." if rows else "No rows."
