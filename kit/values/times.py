"""Times and durations that users pass."""

import re
from datetime import UTC, date, datetime, time, timedelta

from kit.project.errors import ConfigError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "week": "w"}
_PART = r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhdw]|(?:sec|second|min|minute|hour|day|week)s?)(?![a-z])\s*"


def in_utc(moment: date) -> datetime:
    """A date is its midnight, and a time with no zone is taken as UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def instant(given: object) -> datetime:
    """A date, a time or the ISO text of one, in UTC."""
    try:
        moment = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        moment = None
    if not isinstance(moment, date):
        raise ConfigError(
            f"{given!r} is not a time.", next_step="Write it like 2024-03-01 or 2024-03-01T06:00Z."
        )
    return in_utc(moment)


def duration(given: str | timedelta | float) -> timedelta:
    """A timedelta, a number of seconds, or text such as "90s", "1h30m" or "7d"."""
    if isinstance(given, str) and re.fullmatch(f"(?:{_PART})+", given):
        parts = re.findall(_PART, given)
        given = sum(
            float(count) * _SECONDS[_UNITS.get(unit.removesuffix("s"), unit)] for count, unit in parts
        )
    if isinstance(given, int | float) and not isinstance(given, bool) and 0 <= given < 1e12:
        return timedelta(seconds=given)
    if isinstance(given, timedelta) and given >= timedelta():
        return given
    raise ConfigError(
        f"{given!r} is not a duration.",
        next_step='Write a timedelta, or text such as "30s", "15m", "2h" or "7d".',
    )
