"""Parquet files: how large their values are, and whether DuckDB reads them exactly."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kit.engines.duckdb.warehouse import ROW_GROUP
from kit.project.errors import SourceError
from kit.values.arrow import plain_type

LONG_VALUE = 2**10
# Constant columns are ordinary, so short values get multiples of the size limit: in a file, and in the
# rows that DuckDB holds at once.
IN_ALL, AT_ONCE = 20, 4
BATCH_BYTES, BATCH_ROWS = 2**24, 2**17
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI"}  # DuckDB lacks one of the two LZ4s
_HIDDEN = {"file_index", "file_row_number"}  # DuckDB's own columns, which a file's would hide


def open_parquet(path: Path, file: str, check: Callable[[int], float]) -> tuple[pq.ParquetFile, list[int]]:
    """The file, and how many rows of each row group to read at once."""
    source = _open(path, "us")  # in nanoseconds, an INT96 after the year 2262 wraps around
    sizes = list(_batch_rows(path, source.metadata, check))
    times = [column.path for column in source.schema if column.physical_type == "INT96"]
    if not (flat := [name for name in times if name in source.schema_arrow.names]):
        return source, sizes
    finer, has_nanos, has_far = _open(path, "ns"), False, False
    for both in zip(source.iter_batches(columns=flat), finer.iter_batches(columns=flat), strict=True):
        for micros, nanos in zip(*(batch.columns for batch in both), strict=True):
            micros, nanos = micros.cast(pa.int64()), nanos.cast(pa.int64())
            has_nanos |= bool(pc.not_equal(pc.multiply(micros, 1000), nanos).true_count)  # both wrap alike
            has_far |= bool(pc.greater(pc.abs(micros), 2**63 // 1000).true_count)
    if has_nanos and has_far:
        raise SourceError(
            f"{file} has INT96 times with nanoseconds beside times outside the years 1678 to 2262.",
            next_step="Write the file with its times in microseconds, or as text.",
        )
    (source if has_nanos else finer).close()
    return finer if has_nanos else source, sizes


def _open(path: Path, int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(path, arrow_extensions_enabled=True, coerce_int96_timestamp_unit=int96_unit)


def _batch_rows(path: Path, about: pq.FileMetaData, check: Callable[[int], float]) -> Iterator[int]:
    """The metadata's sizes leave out repeats, so those are counted too. Each count must pass `check`
    before the reading that it makes safe."""
    groups, total, long = [about.row_group(at) for at in range(about.num_row_groups)], 0, 0
    limit = check(sum(group.total_byte_size for group in groups))
    for at, group in enumerate(groups):
        before, items, row, parents = total, 0, 0.0, set()  # all the lists' items could be in one row
        for place in range(group.num_columns):
            chunk, column = group.column(place), about.schema.column(place)
            # Nested values become Python's, where a struct is a dict.
            depth, parent = column.path.count("."), column.path.rpartition(".")[0]
            structs = 0 if parent in parents else max(depth - 2 * column.max_repetition_level, 0)
            parents.add(parent)
            width = 8 + column.length + 12 * depth + 64 * structs
            firsts = group.num_rows if column.max_repetition_level else 0  # each row has one item or a null
            total += width * firsts
            fixed = [(width * (chunk.num_values - firsts), width > LONG_VALUE)]
            for size, is_long in chain(fixed, _text_sizes(path, about, at, place, limit)):
                total += size
                if is_long:
                    long += size
                elif column.max_repetition_level:
                    items += size
                else:
                    row += size / max(group.num_rows, 1)
                held = int(row * min(about.num_rows, ROW_GROUP))
                check(max(long + items, total // IN_ALL, held // AT_ONCE))
        rows = BATCH_BYTES * group.num_rows // (total - before + group.total_byte_size + 1)
        yield min(rows + 1, BATCH_ROWS)


def _text_sizes(
    path: Path, about: pq.FileMetaData, at: int, place: int, limit: float
) -> Iterator[tuple[int, bool]]:
    """The bytes of a chunk that may repeat its values, and whether any of those is long."""
    chunk, is_flat = about.row_group(at).column(place), not about.schema.column(place).max_repetition_level
    may_repeat = chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
    if not (may_repeat and chunk.physical_type == "BYTE_ARRAY" and chunk.num_values):
        return
    coded = [] if "DELTA" in str(chunk.encodings) else [place]  # Arrow reads no delta as a dictionary
    with pq.ParquetFile(path, metadata=about, read_dictionary=coded) as source:
        if coded and is_flat:  # one row brings the whole dictionary
            _, lengths = _lengths(next(source.reader.iter_batches(1, [at], [place], False))[0])
            if (longest := pc.max(lengths).as_py() or 0) <= LONG_VALUE:
                yield longest * chunk.num_values, False
                return
        rows = 2**14 if coded else min(limit // chunk.total_uncompressed_size + 1, 2**14)
        for batch in source.reader.iter_batches(int(rows), [at], [place], False):
            lengths, _ = _lengths(batch[0])
            yield pc.sum(lengths).as_py() or 0, (pc.max(lengths).as_py() or 0) > LONG_VALUE


def _lengths(values: Any) -> tuple[pa.Array, pa.Array]:
    """Of the innermost values, and of their dictionary's."""
    if isinstance(values, pa.ExtensionArray):
        return _lengths(values.storage)
    if pa.types.is_nested(values.type):
        return _lengths(values.field(0) if pa.types.is_struct(values.type) else values.values)
    if pa.types.is_dictionary(values.type):
        return (lengths := _lengths(values.dictionary)[0]).take(values.indices), lengths
    text = values.cast(pa.string()) if pa.types.is_decimal(values.type) else values
    return (pc.binary_length(text.cast(pa.large_binary())),) * 2


def plain_types(source: pq.ParquetFile) -> tuple[str, ...] | None:
    """The stored types, where DuckDB reads the file and a cast gives each exactly. Others go through Arrow."""
    about, schema = source.metadata, source.schema_arrow
    groups = map(about.row_group, range(about.num_row_groups))
    codecs = {group.column(at).compression for group in groups for at in range(about.num_columns)}
    # DuckDB would decode a geometry, which is to stay the binary that it is.
    shapes = [column for column in source.schema if str(column.logical_type).startswith("Geo")]
    if codecs - _CODECS or shapes or b"geo" in (about.metadata or ()):
        return None
    names = {name.lower() for name in schema.names}
    if len(names) < len(schema) or names & _HIDDEN or "" in names:
        return None
    found = [_plain_type(kind) for kind in schema.types]
    return None if None in found else tuple(map(str, found))


def _plain_type(kind: pa.DataType) -> str | None:
    inexact = getattr(kind, "unit", None) == "ns" or kind in (pa.float16(), pa.float32())
    return None if inexact else plain_type(kind.value_type if pa.types.is_dictionary(kind) else kind)
