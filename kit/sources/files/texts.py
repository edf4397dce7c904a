"""A CSV file or a worksheet, spooled as Parquet. Columns without a declared type stay text for now."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kit.project.errors import SourceError
from kit.sources.declared import Declared
from kit.sources.files.survey import Survey, survey
from kit.sources.formats.grid import GROUPED_OR_WHOLE, PADDING, Table, refuse_total, unclear_number
from kit.sources.formats.options import Options
from kit.sources.row_groups import RowGroups
from kit.values import types
from kit.values.arrow import arrow_type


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
                typed = [self._typed(text, one).cast(type_) if one else text for text, one, type_ in columns]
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

    def _typed(self, column: pa.ChunkedArray, declared: Declared) -> pa.Array:
        try:
            return declared.from_pieces({types.TEXT: column.combine_chunks().cast(pa.large_string())})[
                declared.type
            ]
        except SourceError as error:
            raise SourceError(f"{self.table.file}: {error.cause}", next_step=error.next_step) from None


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
