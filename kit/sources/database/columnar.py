"""Reading by Arrow batch. A type that a driver would bend is selected as text and typed here."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kit.sources import pieces
from kit.sources.database.incremental import Incremental
from kit.sources.database.sql import SqlDriver
from kit.sources.pieces import Pieces
from kit.sources.spool import Spool
from kit.values import types
from kit.values.arrow import arrow_type


@dataclass(frozen=True)
class Field:
    """How one column is selected, and how its arrays, one for each expression, become typed values."""

    type: str
    expressions: list[str]
    convert: Callable[..., Pieces] = pieces.from_arrow


class ColumnarDriver(SqlDriver):
    reads_ahead = False  # its library fills memory with batches that are not taken, so they wait on disk

    @abstractmethod
    def describe(self, fields: list[str]) -> list[Field]: ...

    @abstractmethod
    def batches(self, sql: str, limit: int | None) -> pa.RecordBatchReader: ...

    def type_of(self, incremental: Incremental) -> str:
        return self.describe([incremental.field])[0].type

    def select(self, spool: Spool, fields: list[str], condition: str, limit: int | None) -> Iterator[None]:
        described = dict(zip(fields, self.describe(fields), strict=True))
        selected = [expression for field in described.values() for expression in field.expressions]
        listed = ", ".join(f"{expression} AS c{at}" for at, expression in enumerate(selected))
        sql = f"SELECT {listed} FROM {self.relation} WHERE {condition}" + (
            f" LIMIT {limit:d}" if limit else ""
        )

        def add(batch: pa.RecordBatch) -> None:
            arrays = iter(batch.columns)
            typed: dict[str, Any] = {
                name: one.convert(*(next(arrays) for _ in one.expressions)) for name, one in described.items()
            }
            spool.add_columns(typed, batch.num_rows)

        def add_parked(file: Path, schema: pa.Schema) -> None:
            add(pa.ipc.read_record_batch(pa.py_buffer(file.read_bytes()), schema))
            file.unlink()

        # One batch is written while the server sends the next.
        with self.batches(sql, limit) as reader, ThreadPoolExecutor(1) as writer:
            writing: deque[Future[None]] = deque()
            for number, batch in enumerate(reader):
                while writing and (writing[0].done() or not self.reads_ahead):
                    yield writing.popleft().result()
                if len(writing) < 2:
                    writing.append(writer.submit(add, batch))
                else:
                    (file := spool.folder / f"{number}.arrow").write_bytes(batch.serialize())
                    writing.append(writer.submit(add_parked, file, batch.schema))
            if not writing:  # the columns exist without rows too
                add(pa.record_batch([pa.nulls(0, one.type) for one in reader.schema], reader.schema))
            yield from (one.result() for one in writing)


def as_json(text: pa.Array) -> Pieces:
    return pieces.from_arrow(text, is_json=True)


def _only(flags: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(flags, values, pa.nulls(1, values.type)[0])


def with_odd_values(values: pa.Array, odd: pa.Array) -> Pieces:
    """`odd` has the text of the values that the column's type cannot hold. With one, the column is text."""
    if odd.null_count == len(odd):
        return pieces.from_arrow(values)
    return pieces.from_arrow(_only(odd.is_null(), values)) | pieces.from_arrow(odd)


def as_times(text: pa.Array, type_: str) -> Pieces:
    """Dates and times from text without an offset. A zero date, or a time beyond a day, stays text."""

    def cast(valid: pa.Array) -> pa.Array:
        return pieces.cast(valid, types.TIMESTAMP if type_ == types.INSTANT else type_).cast(
            arrow_type(type_)
        )

    with suppress(pa.ArrowInvalid):
        if not pc.starts_with(text, "0000").true_count:
            return {type_: cast(text)}
    odd = pc.match_substring_regex(text, r"^-|^0000|-00|^(2[4-9]|[3-9]\d|\d{3}):")
    with suppress(pa.ArrowInvalid):  # the 30th of February, in a lax server
        return with_odd_values(cast(_only(pc.invert(odd), text)), _only(odd, text))
    return pieces.from_arrow(text)


def as_decimals(text: pa.Array, precision: int, scale: int) -> Pieces:
    """Exact numbers from text. Where the column's own size does not serve, the values decide."""
    with suppress(pa.ArrowInvalid):
        if 0 <= scale <= precision and 0 < precision <= types.MAX_DIGITS:
            return pieces.from_arrow(text.cast(pa.decimal128(precision, scale)))
    text = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    whole = pieces.longest(pc.replace_substring_regex(text, r"^-?0*|\..*", ""))
    scale = pieces.longest(pc.replace_substring_regex(text, r"^[^.]*\.?", ""))
    with suppress(pa.ArrowInvalid):  # NaN and Infinity
        if whole + scale <= types.MAX_DIGITS:
            return pieces.from_arrow(text.cast(pa.decimal128(types.MAX_DIGITS, scale)))
    return pieces.from_arrow(text)
