"""Parquet files that DuckDB can read where they lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kit.schema.arrow import plain_type
from kit.schema.names import FILE
from kit.sources import pieces
from kit.sources.widening import SQL
from kit.warehouse.duckdb_dialect import read_parquet

FILES_PER_SCAN = 256  # each file's rows pay for the length of the lists below
LONG_VALUE = 2**14  # a shorter one may repeat as often as it likes
_HIDDEN = {"file_index", "file_row_number"}  # DuckDB's own columns, which a file's would hide


@dataclass(frozen=True)
class Placed:
    path: Path
    file: str
    first: int  # its first row's place in the load


def scan(listed: Sequence[str], files: Sequence[Placed]) -> str:
    """A SELECT of these expressions over files of one shape, then of each row's file and its place."""
    if len(files) > FILES_PER_SCAN:
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        return f"FROM ({' UNION ALL '.join(scan(listed, half) for half in halves)})"
    names = ", ".join(SQL.string(one.file) for one in files)
    firsts = ", ".join(str(one.first) for one in files)
    index = "[CAST(file_index AS BIGINT) + 1]"
    own = [f"[{names}]{index} AS {FILE}", f"[{firsts}]{index} + file_row_number AS place"]
    return f"SELECT {', '.join([*listed, *own])} FROM {read_parquet([one.path for one in files])}"


def unpacked_sizes(path: Path, about: pq.FileMetaData) -> Iterator[int]:
    """Ever better counts of a file's bytes, each safe to take once the last has passed the limit.
    Its metadata counts a value of a dictionary once, however many rows repeat it."""
    groups = [about.row_group(at) for at in range(about.num_row_groups)]
    yield (size := sum(group.total_byte_size for group in groups))
    for at, group in enumerate(groups):
        chunks = [group.column(place) for place in range(group.num_columns)]
        # A column's chunk is at least as large as its longest value.
        names = [
            chunk.path_in_schema
            for chunk in chunks
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size > LONG_VALUE
            and "." not in chunk.path_in_schema
        ]
        with pq.ParquetFile(path, metadata=about, read_dictionary=names) as source:
            first = next(source.iter_batches(1, [at], names, use_threads=False), None) if names else None
            for name, column in zip(first.schema.names, first.columns, strict=True) if first else ():
                if pa.types.is_dictionary(column.type) and pieces.longest(column.dictionary) > LONG_VALUE:
                    for part in source.read_row_group(at, [name])[name].chunks:
                        size += pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0
                    yield size


def plain_types(schema: pa.Schema) -> tuple[str, ...] | None:
    """The stored types, where a cast gives each exactly. Other files go through Arrow."""
    names = {name.lower() for name in schema.names}
    if len(names) < len(schema) or names & _HIDDEN or "" in names:
        return None
    found = [_plain_type(kind) for kind in schema.types]
    return None if None in found else tuple(map(str, found))


def _plain_type(kind: pa.DataType) -> str | None:
    inexact = getattr(kind, "unit", None) == "ns" or kind in (pa.float16(), pa.float32())
    return None if inexact else plain_type(kind.value_type if pa.types.is_dictionary(kind) else kind)
