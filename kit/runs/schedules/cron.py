"""Cron lines: which ones every scheduler reads alike, and when they are due."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from kit.project.config import Schedule

_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
# Only what every cron understands, so that an export means the same.
_VALUE = r"(\d+|[a-z]{3})"
_PART = rf"((\*|{_VALUE}-{_VALUE})(/\d+)?|{_VALUE})"
_FIELD = rf"{_PART}(,{_PART})*"
_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(8))
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NUMBERS = {name: n for names, first in ((_MONTHS, 1), (_WEEKDAYS, 0)) for n, name in enumerate(names, first)}
_LONGEST_SHIFT = timedelta(hours=3)


def cron_line(schedule: Schedule) -> str:
    return _ALIASES.get(schedule.cron, " ".join(schedule.cron.split()))


def check_line(line: str) -> None:
    """Raise a ValueError unless cron and croniter, which the scheduler and Airflow use, read a line alike."""
    if not re.fullmatch(rf"{_FIELD}( {_FIELD}){{4}}", line, re.IGNORECASE):
        raise ValueError("cron needs five fields: minute, hour, day, month and weekday")
    fields, expanded = line.lower().split(), croniter.expand(line)[0]
    complete = []
    for text, whole, listed in zip(fields, _RANGES, expanded, strict=True):
        everything, values = _values("*", whole), _values(text, whole)
        if values != (everything if listed == ["*"] else set(listed)):
            raise ValueError(
                f"schedulers differ on {text}. List the values, or write a range from low to high"
            )
        complete.append(values == everything)
    day, weekday = fields[2], fields[4]
    # Cron takes either of the two, unless one starts with *: then it wants both.
    if "*" not in (day, weekday) and ("*" in (day[0], weekday[0]) or complete[2] or complete[4]):
        raise ValueError(f"schedulers differ on the day {day} with the weekday {weekday}. Make one of them *")


def _values(field: str, whole: range) -> set[int]:
    """What a field means to cron, for which a range that runs backwards is empty."""
    found: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        ends = [whole[0], whole[-1]] if span == "*" else [_NUMBERS.get(e, e) for e in span.split("-")]
        found.update(range(int(ends[0]), int(ends[-1]) + 1, int(step or 1)))
    return {value % 7 for value in found} if whole is _RANGES[4] else found  # Sunday is 0 and 7


def next_time(schedule: Schedule, after: datetime) -> datetime:
    """The first instant that is due after `after`, in UTC.

    A set time runs once on the days when clocks change: a skipped 02:30 at 03:30, a repeated 01:30 the
    first time. A line for every hour follows real time instead, so it has no gap and no double.
    """
    zone, line = ZoneInfo(schedule.timezone), cron_line(schedule)
    every_hour = croniter.expand(line)[0][1] == ["*"]
    walls = croniter(line, after.astimezone(zone).replace(tzinfo=None) - _LONGEST_SHIFT)
    due: list[datetime] = []
    while True:
        wall = walls.get_next(datetime)
        first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if due and first > min(due) + _LONGEST_SHIFT:
            return min(due)
        skipped = second < first
        instants = [first] if not every_hour else [] if skipped else [first, second]
        due += [instant for instant in instants if instant > after]
