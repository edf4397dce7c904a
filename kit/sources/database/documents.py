"""MongoDB's documents as columns of plain values."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, islice
from operator import itemgetter
from types import NoneType
from typing import Any
from uuid import UUID

import bson
import msgspec
import pyarrow as pa
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion

from kit.project.system import collector_paused
from kit.sources import pieces
from kit.sources.batch import refuse_wide
from kit.sources.spool import Spool, Values
from kit.values import types
from kit.values.times import EPOCH

# Converting while decoding would cost a look-up for every value, so it is done by column afterwards.
CODEC: CodecOptions[Any] = CodecOptions(
    uuid_representation=bson.UuidRepresentation.STANDARD, datetime_conversion=DatetimeConversion.DATETIME_MS
)
_STORABLE = range(-62_135_596_800_000, 253_402_300_800_000)  # the milliseconds of the years 1 to 9999
_ALREADY_PLAIN = {NoneType, bool, int, float, str, bytes}


def add_reply(spool: Spool, cursor: Any) -> bool:
    """Spool the documents of a cursor's next reply, if there is one. It holds 16 MB at most."""
    with collector_paused():
        before = cursor.retrieved
        documents = list(islice(cursor, 1))
        if waiting := cursor.retrieved - before - len(documents):
            documents += cursor.to_list(waiting)
        if count := len(documents):
            add_documents(spool, documents)
        del documents  # before the collector is back
    return bool(count)


def add_documents(spool: Spool, documents: list[Any]) -> None:
    columns = {name: _column(values) for name, values in _by_field(documents).items()}
    spool.add_columns(columns, len(documents))


def _by_field(documents: list[Any]) -> dict[str, list[Any]]:
    with suppress(KeyError):  # most often they all have the same fields
        if set(map(len, documents)) == {len(documents[0])} and len(documents[0]) <= types.MAX_COLUMNS:
            return {name: list(map(itemgetter(name), documents)) for name in documents[0]}
    fields = dict.fromkeys(chain.from_iterable(documents))
    refuse_wide(len(fields))
    return {name: [one.get(name) for one in documents] for name in fields}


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
