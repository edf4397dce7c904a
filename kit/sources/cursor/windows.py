"""One read under a cursor: the windows to fetch, and the state to save once they have arrived."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from dateutil.relativedelta import relativedelta

from kit.engines.slices import Ranges, Slice, Whole
from kit.project.errors import ConfigError, SourceError
from kit.sources.base import Reading
from kit.sources.cursor import points
from kit.sources.cursor.options import Cursor, Months
from kit.sources.cursor.points import Point

MAX_WINDOWS = 1_000_000
LOOKBACK = timedelta(hours=1)  # a transaction's rows carry the time at which it began, not its commit
WESTMOST = timedelta(hours=12)  # how far a local clock can be behind UTC


class Window(NamedTuple):
    """Half-open. None leaves an end open."""

    start: Point
    end: Point


class WindowPlan:
    """`state` is what `state()` gave in the last published load. Set `whole_windows` where rows are
    replaced by the window that fetched them, and not by a value of their own. Set `keyed` where a row that
    is read again is known for the same one, so that the plan can look back by default."""

    def __init__(
        self,
        cursor: Cursor,
        reading: Reading,
        state: Mapping[str, Any] | None,
        whole_windows: bool = False,
        keyed: bool = False,
    ) -> None:
        self.cursor, self.reading, self._saved = cursor, reading, dict(state or {})
        self.now = points.point(reading.started)
        self.lowest: Point | None = None  # of the values seen
        self.highest: Point | None = None  # of those that are not in the future
        self.nulls = False
        self.like = self._saved.get("like", cursor.like)
        self._keyed, self._zoned = keyed, self._saved.get("zoned", cursor.zoned)
        self._covered, self._backfilled = (
            [Window(*(end and points.point(end) for end in pair)) for pair in self._saved.get(name, ())]
            for name in ("covered", "backfilled")
        )
        self.before = points.save(self._covered[-1].end) if self._covered else None
        self._sample = next(
            (v for v in (cursor.start, cursor.end, cursor.lookback or None) if v is not None), None
        )
        for window in (*self._covered[-1:], *self._backfilled[-1:]) if reading.scope != "all" else ():
            self._same_kind(window.end)
        if reading.full_refresh and (held := _merged([*self._covered, *self._backfilled])):
            self._refuse_less(held[0].start, held[-1].end)
        self._known = self._covered if reading.scope == "new" else []
        self._origin, self._whole_windows = cursor.start, whole_windows
        self.windows = self._planned(self._settled())

    def read_again(self) -> None:
        """Plan the ranges that are covered too."""
        self.windows = self._planned([])

    def _planned(self, settled: list[Window]) -> list[Window]:
        return self._stepped(settled) if self.cursor.step else self._single(settled)

    def see(self, values: Iterable[Any]) -> list[Point | None]:
        """The cursor field's values as points. Tell `note` of those that are loaded."""
        format, found, value = self.cursor.format, [], None
        try:
            for value in values:
                found.append(None if value is None or value == "" else points.point(value, format))
            present = [one for one in found if one is not None]
            if present:
                self._same_kind(max(present))
        except (ValueError, TypeError, OverflowError):
            raise SourceError(
                f"The cursor field {self.cursor.field} holds {value!r:.200}, which does not read as a time "
                "or a number like the others.",
                next_step="Give the cursor a `format`, or follow another field.",
            ) from None
        return found

    def marks(self, found: Sequence[Point | None]) -> list[Point | None]:
        """The points that decide the state: the lowest, the highest that is not in the future, any null."""
        present = [one for one in found if one is not None]
        marks = [min(present), max(present)] if present else []
        if marks and (now := self.present(marks[0])) is not None and marks[1] > now:
            marks[1] = max((one for one in present if one <= now), default=marks[0])
        return marks + [None] * (len(present) < len(found))

    def note(self, values: Sequence[Any]) -> None:
        """Move the cursor over the values of loaded records, or over their `marks` alone."""
        found = self.see(values)
        for mark in self.marks(found):
            if mark is None:
                self.nulls = True
                continue
            self.lowest = mark if self.lowest is None else min(mark, self.lowest)
            now = self.present(self.lowest)
            if (now is None or mark <= now) and (self.highest is None or mark > self.highest):
                self.highest = mark
                written = values[found.index(mark)]
                self.like = written if isinstance(written, str) else self.like
                self._zoned = points.has_zone(written, self.cursor.format)

    def present(self, lowest: Point) -> Point | None:
        """The value past which a row is dated in the future, and moves no cursor. Numbers have one where they
        look like past epochs; a counter that is taken for one is only read again."""
        if isinstance(lowest, datetime):
            return self.now
        sample = self._covered[-1].end if self._known else lowest
        units = (unit for unit in (1, 1000) if 10**9 <= sample / unit <= self.now.timestamp())
        return next((int(self.now.timestamp() * unit) for unit in units), None)

    def state(self) -> dict[str, Any]:
        if self.reading.scope == "backfill":
            # It moves no cursor, but a full refresh must know of its rows.
            return self._saved | {"backfilled": _saved([*self._backfilled, *self._newly_covered()])}
        state: dict[str, Any] = {"covered": _saved([*self._known, *self._newly_covered()])}
        if self._backfilled and self.reading.scope == "new":
            state["backfilled"] = self._saved["backfilled"]
        if self.cursor.step:
            state |= {"origin": points.save(self._origin), "step": str(self.cursor.step)}
            return state | {"zoned": self._zoned, "complete_until": points.save(self._complete_until())}
        return state | ({"like": self.like} if self.like else {})

    @property
    def after(self) -> Any:
        covered = self.state().get("covered")
        return covered[-1][1] if covered else None

    @property
    def order_limit(self) -> Point | None:
        """A stored row beyond the saved cursor was dated in the future, so a correction must replace it."""
        if not isinstance(self._sample, datetime | timedelta):
            return self._covered[-1].end if self._known and self.present(0) else None
        return self._covered[-1].end if self._known else self.now

    def slice(self, column: str, keyed: bool) -> Slice:
        """What the read replaces, where `column` holds the cursor's values."""
        if self.reading.scope == "all":
            return Whole()
        if keyed:
            return None
        if self.cursor.step:
            return Ranges(column, self.windows, self.nulls)
        ranges = [] if self.lowest is None else [(self.lowest, self.cursor.end)]
        return Ranges(column, ranges, self.nulls) if ranges or self.nulls else None

    def _same_kind(self, value: Point) -> None:
        self._sample = value if self._sample is None else self._sample
        if isinstance(value, datetime) != isinstance(self._sample, datetime | timedelta):
            raise SourceError(
                f"The cursor mixes times and numbers: '{points.save(value)}' and '{points.save(self._sample)}'.",
                next_step='For epochs, set format="epoch". If the field changed, reset the cursor.',
            )

    def _refuse_less(self, low: Point, high: Point) -> None:
        start, end = self.cursor.start, self.cursor.end
        if isinstance(high, datetime) != isinstance(self._sample, datetime | timedelta):
            return
        if (start is not None and (low is None or start > low)) or (end is not None and end < high):
            raise ConfigError(
                f"A full refresh from {points.save(start)} to {points.save(end) or 'now'} would cover "
                f"less than {self.reading.table} does: {points.save(low) or 'all'} up to "
                f"{points.save(high)}.",
                next_step="Widen `start` and `end`, or add --reset-cursor to give up the other rows.",
            )

    def _settled(self) -> list[Window]:
        """The covered ranges, less the part in which rows may still appear."""
        if not self._known:
            return []
        limit, lookback = self._known[-1].end, self.cursor.lookback
        if lookback is None and self._keyed and not self.cursor.step:
            lookback = _default_lookback(limit)
        if lookback:
            limit -= lookback
        if self.cursor.step and isinstance(limit, datetime):
            limit = min(limit, self._was_complete_until())
        return [Window(start, min(end, limit)) for start, end in self._known]

    def _margin(self) -> timedelta:
        """Windows follow the kit's clock. For this long, the source may still add rows to one that is over."""
        late = LOOKBACK if self.cursor.lookback is None else timedelta()
        return late if self._zoned else late + WESTMOST

    def _was_complete_until(self) -> datetime:
        saved = self._saved.get("complete_until")  # the first release did not save it
        return points.point(saved) if saved else self._known[-1].end - self._margin()

    def _complete_until(self) -> datetime | None:
        if not isinstance(self.cursor.start, datetime):
            return None
        stops_short = self._known and self.cursor.end is not None and self.cursor.end < self._known[-1].end
        return self._was_complete_until() if stops_short else self.now - self._margin()

    def _single(self, settled: list[Window]) -> list[Window]:
        start, end = self.cursor.start, self.cursor.end
        for low, high in settled:
            if low is None or (start is not None and low <= start):
                start = high if start is None else max(start, high)
        return [] if start is not None and end is not None and start >= end else [Window(start, end)]

    def _edge(self, origin: Point, number: int) -> Point:
        step = self.cursor.step
        return origin + (
            relativedelta(months=step.count * number) if isinstance(step, Months) else step * number
        )

    def _number(self, origin: Point, value: Point) -> int:
        """The number of the window that holds a value."""
        step = self.cursor.step
        if isinstance(step, Months):
            number = ((value.year - origin.year) * 12 + value.month - origin.month) // step.count
        else:
            number = int((value - origin) // step)
        return number - (self._edge(origin, number) > value)

    def _stepped(self, settled: list[Window]) -> list[Window]:
        start, end = self.cursor.start, self.now if self.cursor.end is None else self.cursor.end
        if self._covered and self.reading.scope != "all" and "origin" in self._saved:
            saved = points.point(self._saved["origin"])
            low, high = self._covered[0].start, self._covered[-1].end
            same_step = self._saved["step"] == str(self.cursor.step)
            unfinished = self._edge(saved, self._number(saved, high))
            if same_step and self._known and unfinished < start <= high:
                self._origin = start = unfinished
            if self._whole_windows and not (
                same_step and self._edge(saved, self._number(saved, start)) == start
            ):
                if (low is not None and start > low) or end < high:
                    raise ConfigError(
                        f"{self.reading.table} has no key, so its rows are replaced window by window, "
                        f"and these windows do not line up with those loaded from {points.save(saved)}.",
                        next_step="Move `start` by whole steps, read the whole range, or declare a key.",
                    )
                settled = []
            if self._whole_windows and end < high:  # a shorter read would replace the whole window's rows
                number = self._number(start, end)
                end = end if self._edge(start, number) == end else min(high, self._edge(start, number + 1))
        windows: list[Window] = []
        at = start
        while at < end:
            number = self._number(start, at)
            window = Window(self._edge(start, number), min(self._edge(start, number + 1), end))
            reach = [
                high for low, high in settled if (low is None or low <= window.start) and high >= window.end
            ]
            if not reach:
                windows.append(window)
            at = max([window.end, *reach])
            if len(windows) > MAX_WINDOWS:
                raise ConfigError(f"The cursor has more than {MAX_WINDOWS:,} windows. Use a longer `step`.")
        return windows

    def _newly_covered(self) -> list[Window]:
        if self.cursor.step:
            limit: Point = self.now if isinstance(self.cursor.start, datetime) else self.cursor.end
            return [Window(start, min(end, limit)) for start, end in self.windows if start < limit]
        if not self.windows or self.highest is None:
            return []
        start = self.windows[0].start
        high = self.highest if self.cursor.end is None else min(self.highest, self.cursor.end)
        return [Window(start, high)] if start is None or start <= high else []


def _default_lookback(saved: Point) -> Any:
    """An hour. A number of the size of an epoch may be one, and reading more of a counter does no harm."""
    if isinstance(saved, datetime):
        return LOOKBACK
    units = (per_second for per_second in (1, 10**3, 10**6, 10**9) if 10**9 <= saved / per_second < 10**10)
    return LOOKBACK.seconds * next(units, 0)


def _merged(windows: Iterable[Window]) -> list[Window]:
    merged: list[Window] = []
    for start, end in sorted(windows, key=lambda window: (window.start is not None, window.start)):
        if merged and (start is None or start <= merged[-1].end):
            merged[-1] = Window(merged[-1].start, max(end, merged[-1].end))
        else:
            merged.append(Window(start, end))
    return merged


def _saved(windows: Iterable[Window]) -> list[list[Any]]:
    return [[points.save(end) for end in window] for window in _merged(windows)]
