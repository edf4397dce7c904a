"""The table in a grid of text cells, as CSV files and worksheets hold it."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

import pyarrow as pa

from kit.project.errors import SourceError
from kit.sources.formats.options import Options
from kit.values.types import MAX_COLUMNS

SAMPLE_ROWS = 100  # the header is among these
BATCH_CELLS = 500_000
PADDING = ' "\ufeff'  # around a name in a repeated header, where a byte-order mark hides the quotes
GROUPED_OR_WHOLE = r"-?([1-9]\d{0,2}[.]\d{3}|\d+)"  # a number by either decimal mark: 1.500, 12

_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")  # numbers, dates and times
_PERIOD = re.compile(r"\s*((19|20)\d\d([-/.].*)?|\d\d?[-/.](\d\d?[-/.]\d\d|\d{4}).*)")  # a year or a date
_MISSING = re.compile(r"\s*(#?n/?a|nan|null|none|\\N|[-?.]+)\s*", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?(\d[\d. ]*,(\d\d?|\d{4,})|0,\d+)")
_DECIMAL_POINT = re.compile(rf"(?!{GROUPED_OR_WHOLE}$)-?\d+\.\d+")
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
        """Whether every cell could be a column's name."""
        return not any(_NUMERIC.fullmatch(cell) or _MISSING.fullmatch(cell) for cell in self.cells)


@dataclass
class Table:
    """Where a file's rows start, and what their cells are called. A name may be empty."""

    file: str
    names: Sequence[str]
    first_line: int  # rows start on this line or later
    may_group_by_point: bool  # 1.500 may mean 1500 here
    has_title: bool = False
    keeps_empty: bool = False  # a row of empty cells is a record
    dated: set[int] = field(default_factory=set)  # a worksheet's columns with cells of dates or times

    def batches(self, rows: Iterable[Row], footer: int | None) -> Iterator[pa.Table]:
        body = (row for row in rows if row.line >= self.first_line and self._is_record(row))
        fitted = map(self._fit, _without_last(body, footer or 0))
        while batch := list(islice(fitted, BATCH_CELLS // len(self.names))):
            columns = [_text_array(column) for column in zip(*batch, strict=True)]
            yield pa.table(columns, names=[str(at) for at in range(len(columns))])

    def _is_record(self, row: Row) -> bool:
        return not row.is_blank or (self.keeps_empty and len(row.cells) == len(self.names))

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


def unclear_number(file: str, name: str, value: str) -> SourceError:
    return SourceError(
        f"{file}: {name} holds {value}, which is {value.replace('.', '')} if the decimal mark is a comma.",
        next_step='Pass decimal="," or decimal=".". If it is no number, declare the column as a string.',
    )


def refuse_total(file: str, label: str) -> None:
    """`label` is the first value in a file's last row."""
    if _TOTAL.fullmatch(label):
        raise SourceError(
            f"The last row of {file} starts with {label!r}, so it may be a total and no record.",
            next_step="Pass footer=1 to leave it out, or footer=0 to load it.",
        )


def find_table(file: str, sample: Sequence[Row], options: Options, separator: str = "") -> Table | None:
    """The table that a file's first rows start, or None for an empty file."""
    rows = [row for row in sample if row.line > (options.skip or 0) and not row.is_blank]
    if not rows:
        return None
    # Decimal commas suggest that points group digits. So do semicolons, unless a 12.5 tells otherwise.
    cells = [cell for row in rows for cell in row.cells]
    may_group = not options.decimal and (
        any(map(_DECIMAL_COMMA.fullmatch, cells))
        or (separator == ";" and not any(map(_DECIMAL_POINT.fullmatch, cells)))
    )
    if options.header:
        return Table(file, options.header, rows[0].line, may_group)
    at = 0 if options.skip is not None else _header_place(file, rows)
    header = rows[at]
    if len(header.cells) > MAX_COLUMNS:
        raise SourceError(f"{file} has {len(header.cells):,} columns; the limit is {MAX_COLUMNS:,}.")
    if options.skip is None:
        _refuse_record(file, header, rows[at + 1 :])
        _refuse_second_header(file, header, rows[at + 1 :])
    return Table(file, [name.strip() for name in header.cells], header.next_line, may_group, has_title=at > 0)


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


def _header_place(file: str, rows: Sequence[Row]) -> int:
    """The first row is the header, unless it is a comment or ends short of the table's last column."""
    width = usual_width(rows)[1]
    last = max(row.filled[-1] for row in rows if len(row.cells) <= width)
    wide = (row for row in rows if row.filled[-1] >= last and not row.cells[0].startswith(("# ", "##")))
    if not (at := rows.index(next(wide, rows[0]))):
        return 0
    header, above = rows[at], rows[:at]
    is_title = all(len(row.filled) == 1 for row in above)
    is_narrower = all(len(row.cells) != width for row in above)
    is_comment = all(row.cells[0].startswith("#") for row in above)
    if _follows_gap(above[-1], header) and (header.is_wordy or is_title):
        return at
    if not header.is_wordy and len(rows[0].cells) == width and len(rows[0].filled) > 1:
        return 0
    # One word could as well name a single column whose values hold the separator.
    if header.is_wordy and (
        (is_title and not rows[0].cells[0].isidentifier())
        or ((is_title or is_narrower or is_comment) and _heads_numbers(header, rows[at + 1 :]))
    ):
        return at
    raise _ambiguous(file, rows[0], header)


def _refuse_record(file: str, header: Row, below: Sequence[Row]) -> None:
    """A number is no name, but for a year or a date above other values."""
    numbers = [at for at in header.filled if _NUMERIC.fullmatch(header.cells[at])]
    if numbers == header.filled or any(
        not _PERIOD.fullmatch(header.cells[at]) or _all(_PERIOD, below, at) for at in numbers
    ):
        raise SourceError(
            f"{file}, line {header.line}: the row holds numbers, so the file may have no header.",
            next_step=f"Name the columns with header=[...], or pass skip={header.line - 1} if this is it.",
        )


def _refuse_second_header(file: str, header: Row, below: Sequence[Row]) -> None:
    # Details above a narrow table can be as wide as its header.
    for at, (before, row) in enumerate(pairwise([header, *below[:9]]), 1):
        if _follows_gap(before, row) and _is_heading(row, header, below[at:]):
            raise _ambiguous(file, header, row)
    if len(below) < 2:
        return
    second, rest = below[0], below[1:]
    names_the_rest = set(second.filled) - {0, *header.filled} and len(second.filled) == len(second.cells)
    lacks_id = not second.cells[0].strip() and all(row.cells[0].strip() for row in rest)
    has_labels = lacks_id and (_all(_NUMERIC, rest, 0) or len({*second.cells}) < len(second.cells))
    if _is_heading(second, header, rest) or (second.is_wordy and (names_the_rest or has_labels)):
        raise SourceError(
            f"{file}: line {second.line} could be a record, or part of the header, as units or labels are.",
            next_step=f"Pass skip={header.line - 1} if it is a record, or skip={second.line - 1} if it has "
            f"the names. To leave it out, name the columns with header=[...] and pass skip={second.line}.",
        )


def _follows_gap(before: Row, row: Row) -> bool:
    return row.line > before.next_line


def _is_heading(row: Row, header: Row, below: Sequence[Row]) -> bool:
    is_repeat = [cell.strip(PADDING) for cell in row.cells] == [cell.strip() for cell in header.cells]
    return not (is_repeat or any(map(_NUMERIC.fullmatch, row.cells))) and _heads_numbers(row, below)


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    return any(_all(_NUMERIC, below, at) for at in row.filled if not _MISSING.fullmatch(row.cells[at]))


def _all(pattern: re.Pattern[str], rows: Sequence[Row], at: int) -> bool:
    """Whether a column has values, and each matches."""
    cells = (cell for row in rows for cell in row.cells[at : at + 1])
    values = [cell for cell in cells if cell.strip() and not _MISSING.fullmatch(cell)]
    return bool(values) and all(map(pattern.fullmatch, values))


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
