"""How a table that the kit returns is shown: its first rows in Jupyter, and a few lines in a log."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import ibis
import ibis.expr.operations as ops

from kit.display.blocks import Block, Grid, Status, as_html, as_text, with_nulls
from kit.project.context import current_run
from kit.project.errors import KitError

ROWS, LISTED_COLUMNS = 5, 20
WHOLE = 20  # up to so many rows are all shown, as a reader of head(10) expects
Caption = Callable[[], Sequence[str]]


class Table(ibis.Table):
    """An Ibis table that differs only in its display."""

    __slots__ = ("_caption",)
    _caption: Caption

    def __init__(self, op: Any, caption: Caption = tuple) -> None:
        super().__init__(op)
        object.__setattr__(self, "_caption", caption)

    def __repr__(self) -> str:
        return super().__repr__() if ibis.options.interactive else _summary(self, self._caption())

    def _repr_mimebundle_(self, *arguments: Any, **options: Any) -> dict[str, str]:
        return _bundle(self, self._caption())


def previewed(table: ibis.Table, caption: Caption = tuple) -> ibis.Table:
    """`caption` gives the lines above the rows, when they are shown."""
    return Table(table.op(), caption)


def preview_expressions() -> None:
    """Have Jupyter show in the same way whatever is made from the kit's tables."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell and hasattr(shell, "kernel"):
        shell.display_formatter.mimebundle_formatter.for_type(ibis.Expr, _expression_bundle)


def _expression_bundle(expr: ibis.Expr) -> Any:
    tables = expr.op().find((ops.DatabaseTable, ops.SQLQueryResult))
    ours = {table.source.name for table in tables} == {"kit"}
    if ours and not (isinstance(expr, Table) or ibis.options.interactive):
        # A sort key or an open parameter has no rows, and each fails in its own way.
        with suppress(Exception):
            return _bundle(expr.as_table(), ())
    return expr._repr_mimebundle_(None, None)


def _bundle(table: ibis.Table, caption: Sequence[str]) -> dict[str, str]:
    """A run keeps its notebooks and nobody watches it, so there it costs no query and shows no row."""
    text = {"text/plain": _summary(table, caption)}
    return text if current_run() else text | {"text/html": as_html([*caption, *_first_rows(table)])}


def _summary(table: ibis.Table, caption: Sequence[str]) -> str:
    fields = [f"{name} {dtype}" for name, dtype in table.schema().items()]
    listed = ", ".join(fields[:LISTED_COLUMNS]) + (", ..." if fields[LISTED_COLUMNS:] else "")
    return as_text([*caption, f"Columns ({len(fields)}): {listed}"])


def _first_rows(table: ibis.Table) -> Iterator[Block]:
    head = table.head(WHOLE + 1)
    try:
        # Not through the user's own fetch, which tells a stage that Python has these rows.
        rows = getattr(table.get_backend(), "peek", ibis.Table.to_pyarrow)(head).to_pylist()
    except KitError as error:
        yield Status(f"Its rows cannot be read: {error}", "bad")
        return
    header = [f"{name}\n{dtype}" for name, dtype in table.schema().items()]
    shown = rows[:ROWS] if rows[WHOLE:] else rows
    yield Grid(header, with_nulls(row.values() for row in shown), wrap=False)
    if rows[WHOLE:] or not rows:
        yield f"The first {ROWS} rows. to_pandas() gives them all." if rows else "No rows."
