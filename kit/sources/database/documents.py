"""A batch of BSON as columns of plain values."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain
from struct import unpack_from
from types import NoneType
from typing import Any
from uuid import UUID

import bson
import msgspec
import pyarrow as pa
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion

from kit.schema import types
from kit.schema.times import EPOCH
from kit.sources import pieces
from kit.sources.batch import refuse_wide
from kit.sources.spool import Spool, Values
from kit.system.memory import collector_paused

PART_BYTES = 2**18  # its objects fit in the processor's cache, which halves the time
# Converting while decoding would cost a look-up for every value, so it is done by column afterwards.
_CODEC: CodecOptions[Any] = CodecOptions(
    uuid_representation=bson.UuidRepresentation.STANDARD, datetime_conversion=DatetimeConversion.DATETIME_MS
)
_STORABLE = range(-62_135_596_800_000, 253_402_300_800_000)  # the milliseconds of the years 1 to 9999
_ALREADY_PLAIN = {NoneType, bool, int, float, str, bytes}


def add_documents(spool: Spool, batch: bytes) -> None:
    with collector_paused():
        for part in _parts(batch):
            spool.add_columns(*_columns(bson.decode_all(part, _CODEC)))


def _parts(batch: bytes) -> Iterator[bytes]:
    start = end = 0
    while end < len(batch):
        end += unpack_from("<i", batch, end)[0]  # a document starts with its length
        if end - start > PART_BYTES or end == len(batch):
            yield batch[start:end]
            start = end


def _columns(documents: list[dict[str, Any]]) -> tuple[dict[str, Values], int]:
    fields = dict.fromkeys(chain.from_iterable(documents))
    refuse_wide(len(fields))
    return {name: _column([one.get(name) for one in documents]) for name in fields}, len(documents)


def _column(values: list[Any]) -> Values:
    classes = set(map(type, values))
    if classes <= _ALREADY_PLAIN:
        return values
    if classes == {bson.ObjectId}:
        return list(map(str, values))
    if classes == {bson.DatetimeMS}:
        times = list(map(int, values))
        if min(times) in _STORABLE and max(times) in _STORABLE:
            return pieces.from_python(times)[types.INTEGER].cast(pa.timestamp("ms", "UTC"))
    return msgspec.to_builtins(values, builtin_types=(bytes, datetime, Decimal, UUID), enc_hook=_plain)


def _extended_json(value: Any) -> Any:
    return json_util.default(value, json_util.RELAXED_JSON_OPTIONS)


def _time(value: bson.DatetimeMS) -> Any:
    return EPOCH + timedelta(milliseconds=int(value)) if int(value) in _STORABLE else _extended_json(value)


_PLAIN: dict[type, Callable[[Any], Any]] = {
    bson.ObjectId: str,
    bson.DatetimeMS: _time,
    bson.Int64: int,
    bson.Decimal128: bson.Decimal128.to_decimal,
    bson.Binary: bytes,
    bson.DBRef: lambda reference: dict(reference.as_doc()),
}


def _plain(value: Any) -> Any:
    return _PLAIN.get(type(value), _extended_json)(value)
