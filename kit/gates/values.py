"""A suite's values in a column's type, and a column's values as JSON."""

import math
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from kit.gates.checks import ExpectationError
from kit.values import types
from kit.values.casts import BOOLEANS
from kit.values.times import in_utc

TIMES = (types.DATE, types.TIMESTAMP, types.INSTANT)
TEXTS = (types.TEXT, types.JSON)


def coerce(value: Any, type_: str) -> Any:
    """A value that compares exactly with those of a column, so that no engine's own casting decides."""
    try:
        if type_ == types.DOUBLE:
            return float(value)
        if types.is_number(type_):
            number = Decimal(int(value) if isinstance(value, bool) else str(value))
            return int(number) if number.is_finite() and number == number.to_integral_value() else number
        if type_ in TIMES:
            moment = instant(value)
            if type_ == types.DATE and moment.time() == time.min:
                return moment.date()
            return moment if type_ == types.INSTANT else moment.replace(tzinfo=None)
        if type_ == types.TIME:
            return value if isinstance(value, time) else time.fromisoformat(value)
        if type_ == types.BOOLEAN:
            return BOOLEANS[str(value).lower()]
        if type_ == types.BINARY:
            return value.encode()
        if isinstance(value, list | dict):
            raise TypeError
        return value if type_ == types.NULL else str(plain(value))
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
        raise ExpectationError(
            f"the suite gives a value that cannot be compared with a {type_} column."
        ) from None


def refuse_number_bounds(type_: str, *bounds: Any) -> None:
    if type_ in TEXTS and any(isinstance(bound, int | float) for bound in bounds):
        raise ExpectationError(
            f"its bounds are numbers, and the column is {type_}.\n"
            "Cast it. If a stray value made a raw column text, mend the source, then declare the column "
            "with types= and run with --full-refresh."
        )


def instant(value: Any) -> datetime:
    """A date, a time or the text of one, in UTC. A date is its midnight."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            from dateutil.parser import parse

            value = parse(value)
    return in_utc(value)


def plain(value: Any) -> Any:
    """A value in JSON's types."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
        case Decimal():
            whole = value.is_finite() and value == value.to_integral_value()
            return int(value) if whole else plain(float(value))
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray():
            return value.hex()
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)
