"""A worksheet of an xlsx file as batches of text, which is then typed as CSV is.

This is the adapter for openpyxl. Of its private API it uses `_get_source` and `ExcelReader.read_strings`.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS
from openpyxl.xml.functions import iterparse

from kit.project.errors import SourceError, nearest
from kit.sources.formats.grid import SAMPLE_ROWS, Row, Table, find_table, refuse_late_table
from kit.sources.formats.options import Options
from kit.sources.formats.unpack import SizeCheck, check_archive

# A formula that a program wrote and nothing calculated, which openpyxl would give as an empty cell.
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")  # read-only sheets do not list them
_CODE_FORMAT = re.compile(r"0[0 -]*0")  # as for postal codes: 00000, 00000-0000


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        # openpyxl undoes one escape here, after which the text "_x000D_" would pass for a line break.
        if part := self.package.find(SHARED_STRINGS):
            for _, node in iterparse(self.archive.open(part.PartName[1:])):
                if node.tag.endswith("}si"):
                    self.shared_strings.append(Text.from_tree(node).content)
                    node.clear()


@contextmanager
def open_sheet(
    path: Path, file: str, options: Options, check: SizeCheck
) -> Iterator[tuple[Table, Iterator[pa.Table]] | None]:
    """The table in a workbook and its rows, or None for an empty one."""
    with path.open("rb") as stream, closing(_open_book(stream, check)) as book:
        sheet = _choose(book.worksheets, file, options, check)
        with sheet._get_source() as source:
            xml = source.read()
        if formula := _NO_RESULT.search(xml):
            raise SourceError(
                f"{file}: the formula in {formula[1].decode()} has no saved result.",
                next_step="Open the file in a spreadsheet program and save it, or export values.",
            )
        merged, dated = _MERGED.findall(xml), set[int]()
        del xml
        rows = _rows(sheet, options, check, dated, merged)
        head = list(islice(rows, (options.skip or 0) + SAMPLE_ROWS))
        width = max((len(row.cells) for row in head), default=0)
        if not (table := find_table(file, [_padded(row, width) for row in head], options)):
            refuse_late_table(file, (row.filled for row in rows))
            yield None
            return
        table.dated = dated
        body = (_padded(row, width) for row in chain(head, rows) if row.cells)
        yield table, table.batches(body, options.footer)


def _open_book(stream: IO[bytes], check: SizeCheck) -> Any:
    check_archive(zipfile.ZipFile(stream), check)
    reader = _Reader(stream, read_only=True, data_only=True)
    reader.read()
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    return reader.wb


def _choose(sheets: list[Any], file: str, options: Options, check: SizeCheck) -> Any:
    if options.sheet is not None:
        named, wanted = {sheet.title.casefold(): sheet for sheet in sheets}, str(options.sheet)
        if wanted.casefold() not in named:
            raise SourceError(f"{file} has no sheet {wanted!r}. {nearest(wanted, named)}")
        return named[wanted.casefold()]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if len(visible) == 1:
        return visible[0]
    used = {}
    for sheet in visible:
        rows = (row for row in _rows(sheet, options, check, set(), []) if row.cells)
        if head := list(islice(rows, SAMPLE_ROWS)):
            used[sheet] = [[row.cells[at] for at in row.filled] for row in head]
    tables = [sheet for sheet, head in used.items() if not _are_notes(head)] or list(used)
    if len(tables) > 1:
        raise SourceError(
            f"{file} has content on several sheets: {', '.join(sheet.title for sheet in tables)}.",
            next_step="Pass the one to load as sheet=.",
        )
    return (tables or sheets)[0]


def _are_notes(rows: list[list[str]]) -> bool:
    """One cell, or a few lines of prose. Any other column could be a list."""
    is_prose = len(rows) < 10 and all(len("".join(row).split()) > 2 for row in rows)
    return all(len(row) == 1 for row in rows) and (len(rows) == 1 or is_prose)


def _padded(row: Row, width: int) -> Row:
    return row._replace(cells=[*row.cells, *[""] * (width - len(row.cells))])


def _rows(
    sheet: Any, options: Options, check: SizeCheck, dated: set[int], merged: list[bytes]
) -> Iterator[Row]:
    """A cell that is merged down a column gives its value to each of its rows."""
    merges = defaultdict(list)  # by first line: the column and the last line
    for column, first, _, last in (range_boundaries(cells.decode()) for cells in merged):
        merges[first].append((column - 1, last))
    above: dict[int, tuple[str, int]] = {}  # by column: the text and the last line
    size = widest = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        filled = {}
        for at, cell in enumerate(row):
            if cell is not EMPTY_CELL and (text := _text(cell, options.decimal)):
                filled[at] = text
                if cell.data_type == "d" and isinstance(cell.value, date | time):
                    dated.add(at)
        if dated and (options.date_format or "").startswith("%Y-%d"):  # such cells become ISO text
            raise SourceError(
                f"Row {line} of the worksheet has a date cell, whose day and month date_format would swap.",
                next_step="Leave date_format out, or save all the dates as text.",
            )
        if filled and merged:
            above |= {at: (filled[at], last) for at, last in merges.get(line, ()) if at in filled}
            filled |= {at: text for at, (text, last) in above.items() if line <= last}
        cells = [filled.get(at, "") for at in range(max(filled, default=-1) + 1)]
        # The archive's sizes count a shared string once, and the gap before a far cell not at all.
        widest = max(widest, len(cells))
        check(size := size + 96 + 2 * len(row) + (16 * widest + sum(map(len, cells)) if cells else 0))
        yield Row(line, cells, line + 1)


def _text(cell: Any, decimal: str | None) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value) if "_x" in value else value
        case bool():
            return str(value).lower()
        case int() | float():
            text = repr(value).removesuffix(".0")
            if text.isdigit() and cell.has_style:
                return _as_code(text, cell.number_format.replace("\\", ""))
            return text.replace(".", decimal or ".")
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case timedelta():
            return f"PT{value.total_seconds():f}".rstrip("0").rstrip(".") + "S"
    return str(value)


def _as_code(digits: str, format: str) -> str:
    """501 in the format 00000 shows as 00501."""
    if not _CODE_FORMAT.fullmatch(format) or len(digits) > format.count("0"):
        return digits
    return format.replace("0", "{}").format(*digits.zfill(format.count("0")))
