"""A worksheet of an xlsx file as batches of text, which is then typed as CSV is."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.formats.grid import SAMPLE_ROWS, Row, Table, find_table, refuse_late_table
from kit.sources.formats.options import Options
from kit.sources.formats.unpack import check_archive, check_size

# A formula that a program wrote and nothing calculated, which openpyxl would give as an empty cell.
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


@contextmanager
def open_sheet(path: Path, file: str, options: Options, dated: set[int]) -> Iterator[Iterator[Row]]:
    """A sheet's rows. `dated` collects the columns that have cells of dates or times."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise ConfigError(f"{file} needs openpyxl.", next_step="Install layerkit[excel].") from None
    with zipfile.ZipFile(path) as archive:
        check_archive(archive, path, file, options.max_ratio)
    with path.open("rb") as stream, closing(load_workbook(stream, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
        sheet = _choose(
            book.worksheets, file, options.sheet, lambda one: _rows(one, path, file, options, set())
        )
        with sheet._get_source() as xml:
            if formula := _NO_RESULT.search(xml.read()):
                raise SourceError(
                    f"{file}: the formula in {formula[1].decode()} has no saved result.",
                    next_step="Open the file in a spreadsheet program and save it, or export values.",
                )
        yield _rows(sheet, path, file, options, dated)


def _choose(sheets: list[Any], file: str, wanted: str | None, rows: Callable[[Any], Iterator[Row]]) -> Any:
    named = {sheet.title.casefold(): sheet for sheet in sheets}
    if wanted is not None:
        if str(wanted).casefold() not in named:
            raise SourceError(f"{file} has no sheet {wanted!r}. {nearest(str(wanted), named)}")
        return named[str(wanted).casefold()]
    widths = {
        sheet: max((len(row.filled) for row in islice(rows(sheet), SAMPLE_ROWS)), default=0)
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    # Beside a table, a sheet of one column is notes.
    tables = [s for s, width in widths.items() if width > 1] or [s for s, width in widths.items() if width]
    if len(tables) > 1:
        raise SourceError(
            f"{file} has tables on several sheets: {', '.join(sheet.title for sheet in tables)}.",
            next_step="Pass the one to load as sheet=.",
        )
    return (tables or sheets)[0]


def read_sheet(rows: Iterator[Row], file: str, options: Options) -> tuple[Table, Iterator[pa.Table]] | None:
    head = list(islice(rows, (options.skip or 0) + SAMPLE_ROWS))
    width = max((len(row.cells) for row in head), default=0)
    if not (table := find_table(file, [_padded(row, width) for row in head], options)):
        refuse_late_table(file, (row.filled for row in rows))
        return None
    return table, table.batches(
        (_padded(row, width) for row in chain(head, rows) if row.cells), options.footer
    )


def _padded(row: Row, width: int) -> Row:
    return row._replace(cells=[*row.cells, *[""] * (width - len(row.cells))])


def _rows(sheet: Any, path: Path, file: str, options: Options, dated: set[int]) -> Iterator[Row]:
    size, widest, limit = 0, 0, 0.0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        filled = {at: value for at, value in enumerate(values) if value is not None and value != ""}
        dated.update(at for at, value in filled.items() if isinstance(value, date | time))
        cells = [_text(filled.get(at), options.decimal) for at in range(max(filled, default=-1) + 1)]
        # The archive's sizes count a shared string once, and the gap before a far cell not at all.
        widest = max(widest, len(cells))
        size += 96 + 2 * len(values) + (16 * widest + sum(map(len, cells)) if cells else 0)
        if size > limit:
            limit = check_size(size, path, file, options.max_ratio)
        yield Row(line, cells, line + 1)


def _text(value: Any, decimal: str | None) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0").replace(".", decimal or ".")
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case timedelta():
            return f"PT{value.total_seconds():f}".rstrip("0").rstrip(".") + "S"
    return str(value)
