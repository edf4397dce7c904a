"""One description of a result, shown as text in a terminal and as HTML in Jupyter."""

import html
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from kit.project.secrets import scrub

CELL_WIDTH = 90
UNWRAPPED = 24  # a cell of up to so many characters stays on one line
Tone = Literal["good", "warning", "bad"] | None
# Translucent, and under the theme's own text colour, so that they suit a light and a dark page.
TINTS = {"good": "46,160,67", "warning": "230,160,0", "bad": "240,60,50"}
FAINT = "opacity:0.7"
COLOURS = {"good": "green", "warning": "yellow", "bad": "bold red"}


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    wrap: bool = True  # else a wide one scrolls in Jupyter


class Prose(str):
    """A cell that is never cut short, and in Jupyter keeps its lines."""


class Status(str):
    """A line or a cell that is coloured by how things stand."""

    tone: Tone

    def __new__(cls, text: str, tone: Tone) -> "Status":
        status = super().__new__(cls, text)
        status.tone = tone
        return status


Block = str | Grid
NULL = Status("null", None)  # in Jupyter it looks unlike the text "null"


def with_nulls(rows: Iterable[Iterable[Any]]) -> list[list[Any]]:
    """Rows of data for a grid, which would leave a null blank."""
    return [[NULL if value is None else value for value in row] for row in rows]


class Shown:
    """Gives a class its text and HTML displays. The first block is the title."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(_grid_text(block) if isinstance(block, Grid) else _printable(block) for block in blocks)


def as_html(blocks: Iterable[Block]) -> str:
    parts: list[str] = []
    for block in blocks:
        if isinstance(block, Grid):
            parts.append(_grid_html(block))
        else:
            tag = "p" if parts else "strong"
            style = "display:block;margin:6px 0;text-align:left;white-space:pre-wrap"
            parts.append(f'<{tag} style="{style}">{_marked(block, scrub(block))}</{tag}>')
    # The classes keep MathJax from reading dollar signs in data as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{"".join(parts)}</div>'


def _grid_html(grid: Grid) -> str:
    sides = ["right" if numeric else "left" for numeric in _numeric(grid)]

    def heading(name: str, side: str) -> str:
        title, _, detail = scrub(name).partition("\n")
        below = detail and f'<br><span style="font-weight:normal;{FAINT}">{html.escape(detail)}</span>'
        return f'<th style="text-align:{side};white-space:pre">{html.escape(title)}{below}</th>'

    def cell(value: Any, side: str) -> str:
        text = _printable(value) if isinstance(value, Prose) else _cell(value)
        space = "pre-wrap" if grid.wrap and len(text) > UNWRAPPED else "pre"
        return f'<td style="text-align:{side};white-space:{space}">{_marked(value, text)}</td>'

    head = "".join(map(heading, grid.header, sides))
    body = "".join(f"<tr>{''.join(map(cell, row, sides))}</tr>" for row in grid.rows)
    return f'<table style="margin:4px 0 10px"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _marked(value: Any, text: str) -> str:
    if value is NULL:
        return f'<i style="{FAINT}">{NULL}</i>'
    if isinstance(value, Status) and value.tone:
        tint = f"background-color:rgba({TINTS[value.tone]},0.3)"
        return f'<span style="{tint};font-weight:bold;padding:2px 6px">{html.escape(text)}</span>'
    return html.escape(text)


def show(blocks: Iterable[Block]) -> None:
    """Print blocks. A terminal gets colours, and tables that fit its width; a log gets plain lines."""
    if not sys.stdout.isatty():
        print(as_text(blocks))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def styled(text: str, value: Any) -> Text:  # as Text, so that brackets in data are not markup
        return Text(text, COLOURS[value.tone] if isinstance(value, Status) and value.tone else "")

    console = Console()
    for block in blocks:
        if not isinstance(block, Grid):
            console.print(styled(_printable(block), block), soft_wrap=True)
            continue
        table = Table(box=None, padding=(0, 0, 0, 2))
        for name, numeric in zip(block.header, _numeric(block), strict=True):
            table.add_column(Text(_cell(name)), justify="right" if numeric else "left", overflow="fold")
        for row in block.rows:
            table.add_row(*(styled(_cell(value), value) for value in row))
        console.print(table)


def _grid_text(grid: Grid) -> str:
    lines = [[_cell(value) for value in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
    pads = [str.rjust if numeric else str.ljust for numeric in _numeric(grid)]
    return "\n".join(
        "  " + "  ".join(pad(line[at], widths[at]) for at, pad in enumerate(pads)).rstrip() for line in lines
    )


def _numeric(grid: Grid) -> list[bool]:
    return [any(_is_number(row[at]) for row in grid.rows) for at in range(len(grid.header))]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: Any) -> str:
    if isinstance(value, Prose):
        return _printable(value).replace("\n", " ")
    text = _printable("" if value is None else str(value)).replace("\n", "\\n")
    return text if len(text) <= CELL_WIDTH else text[: CELL_WIDTH - 3] + "..."


def _printable(text: str) -> str:
    """Without secrets, and without control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in scrub(text))
