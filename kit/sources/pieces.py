"""Exact typing. A column of one batch becomes a piece for each type of value that it holds.

Arrays are built from buffers and text, because `pyarrow.array` would import pandas.
"""

import json
import math
import re
from array import array
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from kit.sources import paths
from kit.sources.batch import SEPARATOR, as_column
from kit.values import types
from kit.values.arrow import arrow_type, plain_type

Pieces = dict[str, pa.Array]  # by type; in each row at most one of them is not null
NUMERAL = "numeral"  # a number that no number type holds, as text
SURE_DIGITS = 15  # a double holds any number of this many digits

_CASTS = {int: types.INTEGER, bool: types.BOOLEAN, date: types.DATE, datetime: types.TIMESTAMP}
_NOT_FINITE = {spelt: float(name) for name, spelt in paths.NOT_FINITE.items()}


def texts(values: Sequence[Any], type_: str = types.TEXT) -> pa.Array:
    """An array of text or binary from bytes and Nones."""
    present = [b"" if value is None else value for value in values]
    offsets = array("q", accumulate(map(len, present), initial=0))
    flags = pa.py_buffer(bytes([value is not None for value in values]))
    valid = pa.Array.from_buffers(pa.uint8(), len(values), [None, flags]).cast(pa.bool_()).buffers()[1]
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(present))]
    return pa.Array.from_buffers(arrow_type(type_), len(values), buffers)


def cast(text: pa.Array, type_: str) -> pa.Array:
    """Text in a type's own spelling, as that type."""
    if type_ == types.TIME:
        dated = pc.binary_replace_slice(text, 0, 0, "1970-01-01 ")
        return dated.cast(arrow_type(types.TIMESTAMP)).cast(arrow_type(type_))
    return text.cast(arrow_type(type_))


def every(flags: pa.Array) -> bool:
    return not flags.false_count


def longest(text: pa.Array) -> int:
    return pc.max(pc.binary_length(text)).as_py() or 0


def split(joined: bytes) -> pa.Array:
    """A batch's column as an array of JSON texts, with its JSON nulls as nulls."""
    text = pc.split_pattern(texts([joined]), SEPARATOR).values
    nulls = pc.starts_with(text, "n")
    return pc.if_else(nulls, pa.nulls(1, text.type)[0], text) if nulls.true_count else text


def from_json(joined: bytes) -> Pieces:
    text = split(joined)
    if text.null_count == len(text):
        return {}
    first = text[pc.indices_nonzero(text.is_valid())[0].as_py() if text.null_count else 0].as_py()[0]
    if first == '"':
        if b"\\" not in joined and every(pc.starts_with(text, '"')):
            return {types.TEXT: pc.binary_slice(text.view(pa.large_binary()), 1, -1).view(text.type)}
    elif first in "{[":
        if every(pc.or_(pc.starts_with(text, "{"), pc.starts_with(text, "["))):
            return {types.JSON: checked_depth(text)}
    elif first in "tf":
        if every(pc.or_(pc.starts_with(text, "t"), pc.starts_with(text, "f"))):
            return {types.BOOLEAN: text.cast(pa.bool_())}
    elif numbers := _plain_numbers(joined, text):
        return numbers
    with suppress(msgspec.ValidationError):
        if not any(spelt in joined for spelt in _NOT_FINITE):
            listed = b"[%b]" % joined.replace(SEPARATOR, b",")
            return from_python(msgspec.json.decode(listed, type=list[str | None]))
    return from_python([_exact(value) for value in joined.split(SEPARATOR)])


def _plain_numbers(joined: bytes, text: pa.Array) -> Pieces:
    with suppress(pa.ArrowInvalid):
        if b"." not in joined:
            return {types.INTEGER: text.cast(pa.int64())}
        doubles = text.cast(pa.float64())
        if longest(text) <= SURE_DIGITS and b"e" not in joined and b"E" not in joined:
            return {types.DOUBLE: doubles}
        unsure = text.filter(pc.not_equal(doubles.cast(text.type), text)).to_pylist()
        short = pc.match_substring_regex(text, r"^-?\d{16,}$|[eE][+-]?\d{4}").true_count == 0
        if short and all(isinstance(exact_number(number), float) for number in unsure):
            return {types.DOUBLE: doubles}
    return {}


def _exact(value: bytes) -> Any:
    if value[0] in b"{[":
        return Raw(value)
    if value[0] in b'"tfn':
        return _NOT_FINITE.get(value) or msgspec.json.decode(value)
    if len(value) > 100 or re.search(rb"[eE][+-]?\d{4}", value):
        return _Numeral(value.decode())
    if value.lstrip(b"-").isdigit():
        return int(value)
    return exact_number(value.decode())


def exact_number(text: str) -> float | Decimal:
    """A double where its shortest spelling has the same value."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


class _Numeral(str):
    pass


def checked_depth(text: pa.Array) -> pa.Array:
    """JSON texts, refused if one is nested too deeply."""
    if longest(text) > 2 * paths.MAX_NESTING:
        brackets = pc.add(pc.count_substring(text, "{"), pc.count_substring(text, "["))
        for at, count in enumerate(brackets.to_pylist()):
            if count and count > paths.MAX_NESTING:
                bare = re.sub(paths.STRING, b"", text[at].as_buffer().to_pybytes())
                if max(accumulate(array("b", bare.translate(_RISE, _LEVEL)))) > paths.MAX_NESTING:
                    raise paths.too_deep()
    return text


_RISE = bytes.maketrans(b"{[]}", b"\x01\x01\xff\xff")
_LEVEL = bytes(set(range(256)) - set(b"{[]}"))


def from_python(values: Sequence[Any]) -> Pieces:
    """Raises TypeError for a value that no column holds."""
    classes = set(map(type, values))
    if classes == {str}:
        joined = "\0".join(values).encode(errors="backslashreplace")
        if len(text := pc.split_pattern(texts([joined]), SEPARATOR).values) == len(values):
            return {types.TEXT: text}
    if classes in ({int}, {float}):
        number, code = (types.INTEGER, "q") if int in classes else (types.DOUBLE, "d")
        with suppress(OverflowError):
            buffers = [None, pa.py_buffer(array(code, values))]
            return {number: pa.Array.from_buffers(arrow_type(number), len(values), buffers)}
    classes.discard(type(None))
    if classes == {str}:
        return {types.TEXT: texts([v if v is None else v.encode(errors="backslashreplace") for v in values])}
    if classes == {Raw}:
        return {types.JSON: checked_depth(texts(values))}
    if classes and classes <= {dict, list}:
        with suppress(TypeError, UnicodeEncodeError, RecursionError):
            lines = _ENCODER.encode_lines(values)[:-1]
            if _is_finite(values, lines, values.count(None)) and lines.count(b"\n") == len(values) - 1:
                return {types.JSON: checked_depth(split(lines.replace(b"\n", SEPARATOR)))}
        return {types.JSON: checked_depth(texts([v if v is None else to_json(v) for v in values]))}
    if len(classes) == 1 and (type_ := _CASTS.get(next(iter(classes)))):
        if getattr(next(value for value in values if value is not None), "tzinfo", None):
            type_ = types.INSTANT
        with suppress(pa.ArrowInvalid):
            return {type_: cast(split(as_column(values).replace(b'"', b"")), type_)}
    if classes == {float} and (joined := as_column(values)).count(b"null") == values.count(None):
        return {types.DOUBLE: cast(split(joined), types.DOUBLE)}
    by_type: dict[str, list[bytes | None]] = {}
    for at, value in enumerate(values):
        type_, spelt = spell(value)
        if type_ != types.NULL:
            if type_ not in by_type:
                by_type[type_] = [None] * len(values)
            by_type[type_][at] = spelt
    return dict(_piece(type_, spelt) for type_, spelt in by_type.items())


def _piece(type_: str, spelt: list[Any]) -> tuple[str, pa.Array]:
    if type_ == types.BINARY:
        return type_, texts(spelt, type_)
    if type_ == "decimal":
        sizes = [value.lstrip(b"-0").partition(b".") for value in spelt if value is not None]
        scale = max(len(fraction) for _, _, fraction in sizes)
        fits = max(len(whole) for whole, _, _ in sizes) + scale <= types.MAX_DIGITS
        type_ = types.decimal(types.MAX_DIGITS, scale) if fits else NUMERAL
    if type_ == types.JSON:
        return type_, checked_depth(texts(spelt))
    return type_, texts(spelt) if type_ == NUMERAL else cast(texts(spelt), type_)


def spell(value: Any) -> tuple[str, bytes]:
    """A Python value's type, and text that `cast` reads back exactly."""
    match value:
        case None:
            return types.NULL, b""
        case _Numeral():
            return NUMERAL, value.encode()
        case Enum():
            return spell(value.value)
        case str():
            return types.TEXT, value.encode(errors="backslashreplace")
        case bool():
            return types.BOOLEAN, b"true" if value else b"false"
        case int():
            return types.INTEGER if -(2**63) <= value < 2**63 else "decimal", b"%d" % value
        case float():
            return types.DOUBLE, b"%r" % float(value)
        case Raw():
            return types.JSON, bytes(value)
        case Mapping() | list() | tuple() | set() | frozenset():
            return types.JSON, to_json(value)
        case Decimal() if not value.is_finite():
            return spell(float(value))
        case Decimal():
            return (
                ("decimal", f"{value:f}".encode()) if abs(value.adjusted()) < 99 else spell(_Numeral(value))
            )
        case bytes() | bytearray() | memoryview():
            return types.BINARY, bytes(value)
        case _ if type(value).__name__ in ("NAType", "NaTType"):  # pandas' nulls
            return spell(None)
        case datetime() if getattr(value, "nanosecond", 0):
            return spell(fine_time(value))
        case datetime() if value.tzinfo:
            return types.INSTANT, value.astimezone(UTC).isoformat().encode()
        case datetime():
            return types.TIMESTAMP, value.isoformat().encode()
        case date():
            return types.DATE, value.isoformat().encode()
        case time():
            return types.TEXT if value.tzinfo else types.TIME, value.isoformat().encode()
        case timedelta():
            return spell(msgspec.to_builtins(value))
    return spell(_plainer(value))


def fine_time(value: datetime, separator: str = "T") -> str:
    """One of `fine_times`, from pandas."""
    return (value.astimezone(UTC) if value.tzinfo else value).isoformat(separator).replace("+00:00", "Z")


def fine_times(values: pa.Array, separator: str = "T") -> pa.Array:
    """Times in nanoseconds, spelt as `Dialect.text` spells the coarser ones that may share their column."""
    in_utc = values.cast(pa.timestamp("ns", "UTC")) if getattr(values.type, "tz", None) else values
    text = pc.replace_substring(in_utc.cast(pa.large_string()), " ", separator)
    return pc.replace_substring_regex(text, "000(Z?)$", r"\1")


def _plainer(value: Any) -> Any:
    if isinstance(value, datetime) and getattr(value, "nanosecond", None):
        return value.isoformat()
    if isinstance(value, UUID | PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's
        if value.dtype.kind == "f" and value.dtype.itemsize < 8:  # by its shortest spelling: 0.1 stays 0.1
            value = value.astype("float32").astype(str).astype(float)
        return value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
    if isinstance(value, str | float | datetime):  # a subclass
        type_, spelt = spell(value)
        return float(spelt) if type_ == types.DOUBLE else None if type_ == types.NULL else spelt.decode()
    raise TypeError(f"a {type(value).__name__} cannot be stored")


_ENCODER = msgspec.json.Encoder(enc_hook=_plainer, decimal_format="number")


def to_json(value: Any) -> bytes:
    """A Python value as JSON text. Dates are ISO text and bytes are base64."""
    try:
        with suppress(TypeError, UnicodeEncodeError):
            text = _ENCODER.encode(value)
            if _is_finite(value, text):
                return text
        return _ENCODER.encode(_encodable(value))
    except RecursionError:
        raise paths.too_deep() from None


def _no_float(value: Any) -> None:
    if not isinstance(value, date | time | Decimal | UUID | bytes | Raw):
        raise TypeError("it may hold a float")


_STRICT = json.JSONEncoder(allow_nan=False, check_circular=False, default=_no_float)


def _is_finite(value: Any, text: bytes, nulls: int = 0) -> bool:
    """Whether a value surely holds no NaN or infinity. In `text`, its encoding, a float's reads null."""
    with suppress(TypeError, ValueError):
        is_unnamed = b"NaN" not in text and b"Infinity" not in text
        return is_unnamed and (text.count(b"null") == nulls or bool(_STRICT.encode(value)))
    return False


def _encodable(value: Any) -> Any:
    """The encoder would write a NaN as null, and refuses lone surrogates and some keys."""
    if isinstance(value, Mapping):
        return {_encodable(str(key)): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_encodable(item) for item in value]
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return Raw(paths.NOT_FINITE[b"NaN" if math.isnan(value) else str(Decimal(value)).encode()])
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return spell(value)[1].decode() if isinstance(value, str) else value


def from_arrow(values: pa.Array, is_json: bool = False) -> Pieces:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "arrow.uuid":
        return from_arrow(values.storage, is_json or kind.extension_name == "arrow.json")
    if pa.types.is_dictionary(kind):
        return from_arrow(values.dictionary_decode(), is_json)
    if is_json:
        return {types.JSON: checked_depth(values.cast(pa.large_string()))}
    if pa.types.is_floating(kind) and kind != pa.float64():  # through its shortest spelling: 0.1 stays 0.1
        return {types.DOUBLE: values.cast(pa.float32()).cast(pa.string()).cast(pa.float64())}
    if pa.types.is_null(kind):
        return {}
    if type_ := plain_type(kind):
        try:
            return {type_: values.cast(arrow_type(type_))}
        except pa.ArrowInvalid:  # nanoseconds
            return {types.TEXT: fine_times(values)}
    return from_python(values.to_pylist(maps_as_pydicts="strict"))
