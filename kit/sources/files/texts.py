"""A CSV file or a worksheet, spooled as Parquet. Columns without a declared type stay text for now."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kit.engines.inference import GROUPING, local_number
from kit.project.errors import SourceError
from kit.sources import pieces
from kit.sources.declared import Declared
from kit.sources.files.survey import Survey, survey
from kit.sources.formats.grid import GROUPED_OR_WHOLE, PADDING, Table, refuse_total, unclear_number
from kit.sources.formats.options import Options
from kit.sources.row_groups import RowGroups
from kit.values import types
from kit.values.arrow import arrow_type

_CLEAR_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")


@dataclass
class Texts:
    """Its columns are named by their places in the header."""

    path: Path
    table: Table
    declared: Sequence[Declared | None]
    may_group: Sequence[bool]  # for each column, whether its 1.500 may mean 1500
    surveys: dict[int, list[Survey]]  # for the columns to survey, one for each row group
    rows: int = 0
    repeats: int = 0  # of the header, among the rows
    filled: set[int] = field(default_factory=set)

    def write(self, batches: Iterator[pa.Table], options: Options) -> None:
        kinds = [arrow_type(one.type) if one else pa.string() for one in self.declared]
        schema = pa.schema([(str(at), kind) for at, kind in enumerate(kinds)])
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(self.path, schema, store_schema=False, **plain) as writer:
            batches = map(self._without_headers, batches)
            groups = RowGroups(lambda group: writer.write_table(self._surveyed(group)))
            for batch in _without_total(batches, self.table) if options.footer is None else batches:
                self._refuse_unclear_numbers(batch)
                columns = zip(batch.columns, self.declared, kinds, strict=True)
                typed = [
                    self._typed(text, one, options).cast(type_) if one else text
                    for text, one, type_ in columns
                ]
                groups.add(pa.Table.from_arrays(typed, schema=schema))
                self.rows += len(batch)
                self.filled.update(at for at, text in enumerate(batch.columns) if text.null_count < len(text))
            groups.flush()

    def _surveyed(self, group: pa.Table) -> pa.Table:
        for at, found in self.surveys.items():
            if all(found):
                found.append(survey(group[at]))
        return group

    def _without_headers(self, batch: pa.Table) -> pa.Table:
        repeats = None
        for at, name in self.table.heading():
            if not pc.any(pc.match_substring(batch[at], name)).as_py():  # far quicker than the next line
                return batch
            same = pc.match_substring_regex(batch[at], f"^[{PADDING}]*{re.escape(name)}[{PADDING}]*$")
            same = pc.and_kleene(same, same.is_valid())
            repeats = same if repeats is None else pc.and_(repeats, same)
        kept = batch if repeats is None else batch.filter(pc.invert(repeats))
        self.repeats += len(batch) - len(kept)
        return kept

    def _refuse_unclear_numbers(self, batch: pa.Table) -> None:
        for name, text in compress(zip(self.table.names, batch.columns, strict=True), self.may_group):
            parts = (text[:100], text)  # the first few rule out most columns
            if all(
                pc.all(pc.match_substring_regex(p, f"^{GROUPED_OR_WHOLE}$"), min_count=0).as_py()
                for p in parts
            ):
                for value in text.filter(pc.match_substring(text, "."))[:1]:
                    raise unclear_number(self.table.file, name, value.as_py())

    def _typed(self, column: pa.ChunkedArray, declared: Declared, options: Options) -> pa.Array:
        text = column.combine_chunks().cast(pa.large_string())
        is_dated = declared.type in (types.DATE, types.TIMESTAMP, types.INSTANT)
        if is_dated and not options.date_format:
            with suppress(SourceError):  # most dates are ISO 8601 already
                return declared.from_pieces({types.TEXT: text})[declared.type]
        if is_dated:
            text = _respelt(text, lambda value: _iso(value, options.date_format))
        if options.decimal and types.is_number(declared.type):
            text = _respelt(text, lambda value: _plain_number(value, str(options.decimal)))
        try:
            found = declared.from_pieces({types.TEXT: text})
        except SourceError as error:
            hint = ' For dates such as 01/02/2024, pass date_format="%d/%m/%Y" or "%m/%d/%Y".' * is_dated
            hint += ' For numbers such as 1.234,5, pass decimal=",".' * types.is_number(declared.type)
            raise SourceError(f"{self.table.file}: {error.cause}", next_step=error.next_step + hint) from None
        return found[declared.type]


def _without_total(batches: Iterator[pa.Table], table: Table) -> Iterator[pa.Table]:
    """The batches, refused at one that ends in a total. Only the last one can."""
    held = None
    for batch in filter(len, batches):
        if held is not None:
            yield held
        held = batch
    if held is not None:
        refuse_total(table.file, next(filter(None, (column[-1].as_py() for column in held.columns)), ""))
        yield held


def _respelt(text: pa.Array, respell: Callable[[str], str]) -> pa.Array:
    distinct = text.dictionary_encode()
    return pieces.texts([respell(value).encode() for value in distinct.dictionary.to_pylist()]).take(
        distinct.indices
    )


def _iso(value: str, format: str | None) -> str:
    spellings = (
        [format] if format else [day + clock for day in _CLEAR_DATES for clock in ("", " %H:%M:%S", " %H:%M")]
    )
    for spelling in spellings:
        with suppress(ValueError):
            return datetime.strptime(value.strip(), spelling).isoformat()
    return value


def _plain_number(value: str, mark: str) -> str:
    if re.fullmatch(local_number(mark), value.strip()):
        return value.translate(str.maketrans(mark, ".", GROUPING[mark]))
    return f"{value} (with a point)" if mark == "," and "." in value else value
