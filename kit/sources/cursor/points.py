"""A cursor's values: times and numbers, read from a source's spelling and written in it."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from kit.values.times import EPOCH, in_utc

Point = Any  # a datetime with a zone, an int or a Decimal

_MICROSECONDS: dict[str, Any] = {
    "epoch": 10**6,
    "%s": 10**6,
    "epoch_ms": 1000,
    "epoch_us": 1,
    "epoch_ns": Decimal("0.001"),
}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?::\d\d)?(?:\.(\d+))?(Z|[+-][\d:]+)?)?")


def is_format(format: str) -> bool:
    return is_epoch(format) or "%" in format


def is_epoch(format: str | None) -> bool:
    return format in _MICROSECONDS


def sorts_as_text(format: str | None) -> bool:
    """Whether times in this format start with their ISO date."""
    return not format or format.startswith("%Y-%m-%d")


def point(value: Any, format: str | None = None) -> Point:
    """Raises ValueError for a value that is neither a time nor a number. A time with no zone is UTC."""
    if isinstance(value, str):
        if format and format not in _MICROSECONDS:
            with suppress(ValueError):
                return point(datetime.strptime(value, format))
        if value[4:5] == "-" or not _NUMBER.fullmatch(value):
            value = datetime.fromisoformat(value)
        elif format and format not in _MICROSECONDS:
            raise ValueError(value)
        else:
            value = Decimal(value) if "." in value else int(value)
    if isinstance(value, date):
        return in_utc(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(value)
    number = Decimal(repr(value)) if isinstance(value, float) else value
    if isinstance(number, Decimal) and not number.is_finite():
        raise ValueError(value)
    if format not in _MICROSECONDS:
        return point(str(number), format) if format else number
    try:
        return EPOCH + timedelta(microseconds=int(number * _MICROSECONDS[format]))
    except OverflowError:
        raise ValueError(value) from None


def has_zone(value: Any, format: str | None = None) -> bool:
    """Whether a time, as it was written, names one instant wherever it is read."""
    if format in _MICROSECONDS or (format and "%z" in format):
        return True
    if isinstance(value, str):
        return bool((style := _ISO.fullmatch(value)) and style[3])
    return isinstance(value, datetime) and value.tzinfo is not None


def is_day(value: Any, format: str | None = None) -> bool:
    """Whether a bound names a whole day."""
    if not isinstance(value, str):
        return isinstance(value, date) and not isinstance(value, datetime)
    with suppress(ValueError):
        if format and "%d" in format and not re.search("%[HIMSTXc]", format):
            return bool(datetime.strptime(value, format))
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", value))


def spell(value: Point, format: str | None = None, like: Any = None) -> Any:
    """A bound in `format`, else in the style of `like`, a time that the source or the user wrote."""
    if not isinstance(value, datetime):
        return value
    if format in _MICROSECONDS:
        return int((value - EPOCH) // timedelta(microseconds=1) // _MICROSECONDS[format])
    if format:
        return value.strftime(format)
    style = _ISO.fullmatch(like) if isinstance(like, str) else None
    separator, fraction, zone = style.groups() if style else ("T", None, "Z")
    if not separator:
        if value == point(value.date()):
            return value.date().isoformat()
        separator, zone = "T", "Z"
    local = value.astimezone(datetime.fromisoformat(like).tzinfo if zone and zone != "Z" else UTC)
    digits = f"{local.microsecond:06d}".rstrip("0").ljust(len(fraction or ""), "0")
    clock = local.replace(tzinfo=None).isoformat(separator, "seconds")
    return clock + (f".{digits}" if digits else "") + (zone or "")


def save(value: Point | None) -> Any:
    """A point as JSON, which `point` reads back."""
    return str(value) if isinstance(value, Decimal) else spell(value)
