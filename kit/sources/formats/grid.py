"""The table in a grid of text cells, as CSV files and worksheets hold it."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

import pyarrow as pa

from kit.project.errors import SourceError
from kit.sources.formats.options import Options
from kit.values.types import MAX_COLUMNS

SAMPLE_ROWS = 100  # the header is among these
BATCH_CELLS = 500_000
PADDING = ' "\ufeff'  # around a name in a repeated header, where a byte-order mark hides the quotes

_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")  # numbers, dates and times
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", re.IGNORECASE)


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: Sequence[str]
    next_line: int

    @property
    def filled(self) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell.strip()]

    @property
    def is_blank(self) -> bool:
        return not any(cell.strip() for cell in self.cells)

    @property
    def is_wordy(self) -> bool:
        return not any(map(_NUMERIC.fullmatch, self.cells))


@dataclass(frozen=True)
class Table:
    """Where a file's rows start, and what their cells are called. A name may be empty."""

    file: str
    names: Sequence[str]
    first_line: int  # rows start on this line or later
    remarks: Sequence[str] = ()
    has_title: bool = False

    def batches(self, rows: Iterable[Row], footer: int | None) -> Iterator[pa.Table]:
        body = (row for row in rows if row.line >= self.first_line and not row.is_blank)
        fitted = map(self._fit, _without_last(body, footer or 0))
        while batch := list(islice(fitted, BATCH_CELLS // len(self.names))):
            columns = [_text_array(column) for column in zip(*batch, strict=True)]
            yield pa.table(columns, names=[str(at) for at in range(len(columns))])

    def _fit(self, row: Row) -> Sequence[str]:
        cells, width = row.cells, len(self.names)
        if len(cells) == width:
            return cells
        if any(self.names[len(cells) :]) or any(cell.strip() for cell in cells[width:]):
            raise SourceError(
                f"{self.file}, line {row.line}: the row has {len(cells)} fields, and the header has {width}.",
                next_step="Correct the row. If the file is right, pass separator=, or skip= and footer= "
                "for the rows above the header and below the table.",
            )
        return [*cells[:width], *[""] * (width - len(cells))]

    def heading(self, first: int = 0) -> list[tuple[int, str]]:
        """The cells by which a row is known as the header again, as in files that were joined. One name
        alone could as well be a value."""
        named = [(at, name) for at, name in enumerate(self.names, first) if name]
        return named if named[1:] else []

    def refuse_total(self, last: Sequence[str | None]) -> None:
        label = next((cell for cell in last if cell), "")
        if _TOTAL.fullmatch(label):
            raise SourceError(
                f"The last row of {self.file} starts with {label!r}, so it may be a total and no record.",
                next_step="Pass footer=1 to leave it out, or footer=0 to load it.",
            )


def find_table(file: str, sample: Sequence[Row], options: Options) -> Table | None:
    """The table that a file's first rows start, or None for an empty file."""
    rows = [row for row in sample if row.line > (options.skip or 0) and not row.is_blank]
    if not rows:
        return None
    if options.header:
        return Table(file, options.header, rows[0].line)
    header = rows[0] if options.skip is not None else _header(file, rows)
    if len(header.cells) > MAX_COLUMNS:
        raise SourceError(f"{file} has {len(header.cells):,} columns; the limit is {MAX_COLUMNS:,}.")
    remarks = []
    if options.skip is None and all(_NUMERIC.fullmatch(header.cells[at]) for at in header.filled):
        raise SourceError(
            f"{file}, line {header.line}: the row holds only numbers, so the file may have no header.",
            next_step=f"Name the columns with header=[...], or pass skip={header.line - 1} if this is it.",
        )
    if options.skip is None and not header.is_wordy:
        remarks.append(
            f"{file}: the header holds numbers. If it is a record, name the columns with header=[...]."
        )
    below = rows[rows.index(header) + 1 :]
    if below and below[0].is_wordy and _heads_numbers(below[0], below[1:]):
        remarks.append(
            f"{file}: line {below[0].line} has words above numbers, and loads as a record. "
            f"If it gives units, pass header=[...] and skip={below[0].line}."
        )
    return Table(
        file, [name.strip() for name in header.cells], header.next_line, remarks, header is not rows[0]
    )


def refuse_late_table(file: str, later: Iterable[object]) -> None:
    if any(later):
        raise SourceError(
            f"{file} starts with over {SAMPLE_ROWS} empty rows.",
            next_step="Pass skip=, the number of lines above the header.",
        )


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    widths = Counter(len(row.cells) for row in rows if not row.is_blank)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _header(file: str, rows: Sequence[Row]) -> Row:
    # Comments, unless they are the header or the first column holds such values.
    plain = list(dropwhile(lambda row: row.cells[0].startswith(("# ", "##")), rows))
    if plain and plain[0] is not rows[0] and plain[0].is_wordy and _heads_numbers(plain[0], plain[1:]):
        rows = plain
    width = usual_width(rows)[1]
    used = sorted({at for row in rows if len(row.cells) <= width for at in row.filled})
    # The first column may go without a name, as an index does.
    full = [row for row in rows if set(used[1:] or used) <= set(row.filled)]
    if not (full and full[0].is_wordy):
        wide = next((row for row in rows if len(row.filled) > 1), rows[0])
        is_set_off = wide is not rows[0] and _follows_gap(rows, rows.index(wide))
        if wide is rows[0] or ((wide.is_wordy or is_set_off) and len(wide.cells) == width):
            return wide
        raise _ambiguous(file, rows[0], wide)
    header, at = full[0], rows.index(full[0])
    if at == 0:
        # Details above a narrow table can be as wide as its header.
        for number, row in enumerate(rows[1:10], 1):
            if _follows_gap(rows, number) and row.is_wordy and _heads_numbers(row, rows[number + 1 :]):
                raise _ambiguous(file, header, row)
        return header
    # One word could as well name a single column whose values hold the separator.
    is_title = all(len(row.filled) == 1 for row in rows[:at]) and not rows[0].cells[0].isidentifier()
    if is_title or _follows_gap(rows, at) or _heads_numbers(header, rows[at + 1 :]):
        return header
    raise _ambiguous(file, rows[0], header)


def _follows_gap(rows: Sequence[Row], at: int) -> bool:
    return rows[at].line > rows[at - 1].next_line


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    columns = ([other.cells[at] for other in below if any(other.cells[at : at + 1])] for at in row.filled)
    return any(column and all(map(_NUMERIC.fullmatch, column)) for column in columns)


def _ambiguous(file: str, first: Row, second: Row) -> SourceError:
    return SourceError(
        f"{file}: the header could be line {first.line} ({len(first.filled)} filled fields) "
        f"or line {second.line} ({len(second.filled)}).",
        next_step=f"Pass skip={first.line - 1} or skip={second.line - 1}, the number of lines above it.",
    )


def _without_last(rows: Iterable[Row], count: int) -> Iterator[Row]:
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > count:
            yield held.popleft()


def _text_array(cells: Sequence[str]) -> pa.Array:
    return pa.array([cell or None for cell in cells], pa.string())
