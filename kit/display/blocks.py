"""One description of a result, shown as text in a terminal and as HTML in Jupyter."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kit.project.secrets import scrub

CELL_WIDTH = 90


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


Block = str | Grid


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
    parts = []
    for block in blocks:
        if isinstance(block, Grid):
            head = "".join(_element("th", name, "left") for name in block.header)
            body = "".join(
                f"<tr>{''.join(_element('td', _cell(v), 'right' if _is_number(v) else 'left') for v in row)}</tr>"
                for row in block.rows
            )
            parts.append(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
        else:
            parts.append(_element("p" if parts else "strong", block, "left"))
    # The classes keep MathJax from reading dollar signs in data as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{"".join(parts)}</div>'


def _element(tag: str, text: str, align: str) -> str:
    return f'<{tag} style="text-align:{align};white-space:pre-wrap">{html.escape(scrub(text))}</{tag}>'


def _grid_text(grid: Grid) -> str:
    lines = [[_cell(value) for value in row] for row in (grid.header, *grid.rows)]
    columns = range(len(grid.header))
    widths = [max(len(line[at]) for line in lines) for at in columns]
    pads = [str.rjust if any(_is_number(row[at]) for row in grid.rows) else str.ljust for at in columns]
    return "\n".join(
        "  " + "  ".join(pads[at](line[at], widths[at]) for at in columns).rstrip() for line in lines
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: Any) -> str:
    text = _printable("" if value is None else str(value)).replace("\n", "\\n")
    return text if len(text) <= CELL_WIDTH else text[: CELL_WIDTH - 3] + "..."


def _printable(text: str) -> str:
    """Without secrets, and without control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in scrub(text))
