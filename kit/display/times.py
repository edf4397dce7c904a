"""Times and durations as people read them."""

from datetime import UTC, datetime


def span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.{int(seconds < 10)}f} s"


def moment(when: datetime) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M %Z}"


def ago(when: datetime) -> str:
    return f"{span((datetime.now(UTC) - when).total_seconds())} ago"
