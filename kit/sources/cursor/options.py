"""`kit.cursor`: what to read next, worked out from the ranges that earlier loads covered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta

from kit.project.errors import ConfigError
from kit.sources.base import Duplicates
from kit.sources.calls import checked
from kit.sources.cursor import points
from kit.sources.cursor.points import Point
from kit.values.times import duration


@dataclass(frozen=True)
class Cursor:
    field: Any
    param: str | None
    end_param: str | None
    start: Point | None
    end: Point | None  # not included
    step: Any  # a timedelta or a number, like `lookback` and `granularity`; or Months
    lookback: Any
    granularity: Any
    format: str | None
    into: str
    like: Any  # how the user wrote `start`
    zoned: bool  # whether that, or the format, gives a time zone


@dataclass(frozen=True)
class Months:
    count: int


# The arguments of any source that say how its records are ordered.
CursorOption = Annotated[Cursor | None, Meta(description="a kit.cursor(...)")]
DuplicatesOption = Annotated[Duplicates, Meta(description='"refuse" or "last"')]


@checked
def cursor(
    field: str | Sequence[str | int] | None = None,
    param: str | None = None,
    start: Any = None,
    end: Any = None,
    end_param: str | None = None,
    step: Any = None,
    lookback: Any = None,
    format: Annotated[str | None, Meta(description="text")] = None,
    granularity: Any = None,
    into: Annotated[
        Literal["query", "header", "body"], Meta(description='"query", "header" or "body"')
    ] = "query",
) -> Cursor:
    """Read only what is new, by a field of the records or, with `step`, window by window.

    The cursor commits with the rows. Times are compared as instants, and one with no zone counts as UTC.
    A duration is a timedelta or text such as "90s", "1h30m" or "7d"; a cursor over numbers takes numbers.

    Args:
        field: The field or column to follow, which holds times or numbers. A dotted path reaches inside one.
        param: The API's parameter for the lower bound. Without it, the kit filters the records itself.
        start: Where the first load begins: a date, a time, a number, or text for one.
        end: Where to stop. It is not included, but a date includes its day. By default, now.
        end_param: The API's parameter for the upper bound.
        step: Read half-open windows of this length from `start`. "1mo" is a calendar month. An API's
            windows need no `field`.
        lookback: How far behind the saved value to read again, for rows that were committed late. For times
            it is one hour by default, in a database or with a key. 0 turns it off.
        format: How the source writes times: strftime codes, or "epoch", "epoch_ms", "epoch_us" or
            "epoch_ns". By default ISO 8601, in the style of the source's own values or of `start`.
        granularity: For an API whose end is inclusive: the end is sent this much earlier, such as "1s".
        into: Where the bounds go in a request: "query", "header" or "body".

    Example:
        changed = kit.cursor("updated_at", param="since", start="2024-01-01", lookback="2h")
        by_day = kit.cursor(param="from", end_param="to", start="2024-01-01", step="1d")
    """
    if field is None and step is None:
        raise ConfigError("A cursor needs a `field` to follow, or a `step` to walk windows.")
    if step is not None and start in (None, ""):
        raise ConfigError("A cursor with a `step` needs a `start`.")
    if format is not None and not points.is_format(format):
        raise ConfigError(
            f"{format!r} is not a cursor's format.",
            next_step='Use strftime codes such as "%Y-%m-%d", or epoch, epoch_ms, epoch_us or epoch_ns.',
        )
    first, last = _bound("start", start, format), _bound("end", end, format)
    if points.is_day(end, format):
        last += timedelta(days=1)
    months = re.fullmatch(r"([1-9]\d*)\s*(?:mo|months?)", step) if isinstance(step, str) else None
    spans = [Months(int(months[1])) if months else _span(step), _span(lookback), _span(granularity)]
    if step is not None and not spans[0]:
        raise ConfigError("A cursor's `step` must be more than zero.")
    given = [value for value in (first, last, *filter(None, spans)) if value is not None]
    if len({isinstance(value, datetime | timedelta | Months) for value in given}) > 1:
        raise ConfigError(
            "The cursor mixes times and numbers.",
            next_step='Give durations such as "7d" with times. For epochs, set format="epoch" or "epoch_ms".',
        )
    if step is not None and last is None and not isinstance(first, datetime):
        raise ConfigError("Windows over numbers need an `end`.")
    if first is not None and last is not None and first >= last:
        raise ConfigError(f"The cursor's end ({end}) is not after its start ({start}).")
    like = str(start) if isinstance(start, str) or points.is_day(start) else None
    if points.is_day(like) and isinstance(spans[0], timedelta) and spans[0] % timedelta(days=1):
        like = None
    zoned = points.has_zone(start, format)
    return Cursor(
        field, param, end_param, first, last, spans[0], spans[1], spans[2], format, into, like, zoned
    )


def _bound(name: str, value: Any, format: str | None) -> Point:
    try:
        return None if value in (None, "") else points.point(value, format)
    except ValueError:
        raise ConfigError(
            f"The cursor's {name}, {value!r}, is neither a time nor a number.",
            next_step="Write an ISO date or time, such as 2024-01-31, or give its `format`.",
        ) from None


def _span(given: Any) -> Any:
    if isinstance(given, int | float | Decimal) and given >= 0:
        return points.point(given)
    return None if given is None else duration(given)
