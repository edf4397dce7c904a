"""The types that a stored column can have, spelt as Ibis spells them, and how they widen."""

import re
from typing import Any

import msgspec

from kit.project.errors import ConfigError

NULL = "null"  # only nulls so far; stored as text
BOOLEAN = "boolean"
INTEGER = "int64"
DOUBLE = "float64"
TEXT = "string"
BINARY = "binary"
JSON = "json"
DATE = "date"
TIME = "time"
TIMESTAMP = "timestamp"  # no zone, as the source gave it
INSTANT = "timestamp('UTC')"

NAMED = (BOOLEAN, INTEGER, DOUBLE, TEXT, BINARY, JSON, DATE, TIME, TIMESTAMP, INSTANT)

# The columns that a history table adds.
PERIOD = {"valid_from": INSTANT, "valid_to": INSTANT, "is_current": BOOLEAN, "checksum": TEXT}

MAX_DIGITS = 38
MAX_COLUMNS = 2000


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    field: str | None = None  # the source field that keeps this column for good
    # For a draft, whose held rows must not decide its types. None is stored with a table.
    inferred: bool = False  # its type was inferred from text
    decimal: str | None = None  # the decimal mark of that text, where the user gave one
    narrower: tuple[str, ...] = ()  # the types of its values, where they came in several


def decimal(precision: int, scale: int) -> str:
    # On Snowflake, NUMBER(19, 0) is how an int64 is told.
    return "decimal(20, 0)" if (precision, scale) == (19, 0) else f"decimal({precision}, {scale})"


def digits(type_: str) -> tuple[int, int] | None:
    """An exact number type's precision and scale."""
    if type_ == INTEGER:
        return 19, 0
    found = re.fullmatch(r"decimal\((\d+), (\d+)\)", type_)
    return (int(found[1]), int(found[2])) if found else None


def is_number(type_: str) -> bool:
    return type_ == DOUBLE or digits(type_) is not None


def wider(*present: str) -> list[str]:
    """Types that may hold values of all these, best first. The last one holds any; the values decide."""
    found = [NULL]
    for type_ in sorted(present):
        found = list(dict.fromkeys(wide for one in found for wide in _wider(one, type_)))
    return sorted(found, key=lambda type_: type_ == TEXT)


def _wider(old: str, new: str) -> list[str]:
    if new in (old, NULL):
        return [old]
    if old == NULL:
        return [new]
    pair = {old, new}
    if JSON in pair:
        return [JSON]
    if pair <= {DATE, TIMESTAMP, INSTANT}:
        return [INSTANT if INSTANT in pair else TIMESTAMP]
    if not (is_number(old) and is_number(new)):
        return [TEXT]
    exact = [size for size in (digits(old), digits(new)) if size]
    scale = max(scale for _, scale in exact)
    if DOUBLE in pair:
        decimals = [decimal(MAX_DIGITS, max(scale, least)) for least in (18, 9, 4)]
        return list(dict.fromkeys([*([DOUBLE] if INTEGER in pair else []), *decimals, TEXT]))
    precision = max(precision - scale for precision, scale in exact) + scale
    return [decimal(precision, scale)] if precision <= MAX_DIGITS else [decimal(MAX_DIGITS, scale), TEXT]


def stored_type(dtype: Any) -> str:
    """The stored type for an Ibis type, or for the name of one."""
    import ibis.expr.datatypes as dt

    try:
        dtype = dt.dtype(dtype)
    except Exception:
        raise ConfigError(
            f"{dtype!r} is not an Ibis type name.",
            next_step="Use one such as string, int64, float64, decimal(18, 2), boolean, date, timestamp or json.",
        ) from None
    if dtype.is_decimal():
        precision, scale = (MAX_DIGITS, 9) if dtype.precision is None else (dtype.precision, dtype.scale or 0)
        return decimal(precision, scale) if precision <= MAX_DIGITS else TEXT
    if dtype.is_timestamp():
        return INSTANT if dtype.timezone else TIMESTAMP
    for matches, type_ in (
        (dtype.is_null(), NULL),
        (dtype.is_boolean(), BOOLEAN),
        (dtype.is_uint64(), decimal(20, 0)),
        (dtype.is_integer(), INTEGER),
        (dtype.is_floating(), DOUBLE),
        (dtype.is_json() or dtype.is_nested(), JSON),
        (dtype.is_string() or dtype.is_uuid(), TEXT),
        (dtype.is_binary(), BINARY),
        (dtype.is_date(), DATE),
        (dtype.is_time(), TIME),
    ):
        if matches:
            return type_
    raise ConfigError(
        f"The type {dtype} cannot be stored alike on DuckDB and Snowflake.",
        next_step="Cast it to a number or to text.",
    )
