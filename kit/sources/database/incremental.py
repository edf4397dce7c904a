"""A cursor on a column: the bounds that the database is sent, and the state that the rows leave."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from kit.engines.slices import within
from kit.project.errors import SourceError, nearest
from kit.sources.base import Extract, Reading
from kit.sources.cursor import points
from kit.sources.cursor.column import TIMES, order_by
from kit.sources.cursor.options import Cursor
from kit.sources.cursor.windows import Window, WindowPlan
from kit.sources.widening import SQL, local_rows
from kit.values import types
from kit.values.names import ORDER

_DAY = timedelta(days=1)
_EVERYTHING = [Window(None, None)]


class Incremental:
    """Where the database cannot compare exactly, as with times in text, it is sent wider bounds, and the
    rows beyond the true ones are left out here."""

    def __init__(
        self,
        cursor: Cursor,
        field: str,
        zone: str,
        reading: Reading,
        state: Mapping[str, Any],
        keyed: bool,
        read_again: bool,
    ) -> None:
        self.cursor, self.field, self.reading = cursor, field, reading
        self._zone, self._keyed = ZoneInfo(zone), keyed
        # It can look back without a key too, since a database gives every row of the range to replace.
        self._plan = WindowPlan(cursor, reading, state.get("cursor"), keyed=True)
        if read_again:
            self._plan.read_again()
        self.windows: list[Window] = []
        for window in self._plan.windows:
            joins = self.windows and self.windows[-1].end == window.start
            self.windows.append(Window(self.windows.pop().start, window.end) if joins else window)
        self.reads_all = self.windows == _EVERYTHING
        self.by_time = any(isinstance(end, datetime) for window in self.windows for end in window)
        self._widened = False

    def bounds(self, type_: str) -> list[Window]:
        """The windows, in values that compare with a column of this type."""
        format, is_number = self.cursor.format, types.is_number(type_)
        if type_ == types.TEXT or (is_number and format and not points.is_epoch(format)):
            self._widened = True
            if is_number or not (self.by_time and points.sorts_as_text(format)):
                return _EVERYTHING if self.windows else []
        elif self.windows and not (
            bool(format) == self.by_time if is_number else type_ in TIMES and self.by_time
        ):
            raise self._unfit(f"is of the type {type_}, which its bounds do not compare with")
        return [
            Window(self._bound(low, type_, min), self._bound(high, type_, max)) for low, high in self.windows
        ]

    def _bound(self, point: Any, type_: str, outer: Callable[..., Any]) -> Any:
        if point is None or type_ == types.INSTANT:
            return point
        if types.is_number(type_):
            return points.spell(point, self.cursor.format)
        if type_ == types.TEXT:  # ISO text in any offset sorts rightly to within a day
            return outer(point - _DAY, point + 2 * _DAY).date().isoformat()
        # Near a change of the clocks, one instant has no single local time to compare with.
        near = [(point + timedelta(hours=hours)).astimezone(self._zone).utcoffset() for hours in (-3, 3)]
        local = (point + outer(near)).replace(tzinfo=None)
        return outer(local, local + _DAY).date() if type_ == types.DATE else local

    def finish(self, extract: Extract, name: str | None, allows_invalid_dates: bool) -> None:
        """Give the extract its order, slice and state, from the cursor's column `name`."""
        plan, column = self._plan, next(one for one in extract.columns if one.name == name)
        if extract.receipt.received and column.field is None:
            others = [one.name for one in extract.columns if one is not column]
            raise self._unfit(f"is in no record. {nearest(self.field, others)[:-1]}")
        copy = not self._keyed or any(one.name == ORDER for one in self.reading.columns)
        type_, unreadable = order_by(extract, column, self.cursor.format, self.reading.folder, copy)
        for value in unreadable:
            if not (allows_invalid_dates and re.match(r"\d{4}-\d\d-\d\d", value)):
                raise self._unfit(f"holds {value!r:.200}, which does not read as a time like the others")
        if type_ != types.NULL:
            plan.see([plan.now if type_ == types.INSTANT else 0])  # before the bounds meet the values
        exact = self.cursor.step or (not self._keyed and (self._widened or column.type == types.TEXT))
        marks = self._filter(
            extract, type_, self.windows if exact else [Window(self.cursor.start, self.cursor.end)]
        )
        if column.type == types.INSTANT:
            marks = [mark and mark.replace(tzinfo=UTC) for mark in marks]
        plan.note([*marks, None])  # rows without a value are read every time, so replace them too
        extract.slice, extract.rereads = plan.slice(ORDER, self._keyed), True
        # A read with no end shows each key's newest row as it is now, even if its time was set back.
        extract.order_limit = plan.lowest if self.cursor.end is None else plan.order_limit
        extract.state = {"cursor": plan.state()}
        extract.receipt.cursor_before, extract.receipt.cursor_after = plan.before, plan.after

    def _filter(self, extract: Extract, type_: str, windows: list[Window]) -> list[Any]:
        """Leave out the rows beyond the windows. Gives the lowest value, and the highest that is past."""
        if type_ == types.NULL:
            return []
        value = SQL.name(str(extract.order))
        kept = within(value, windows, SQL.literal)
        now = self._plan.now
        if type_ != types.INSTANT:
            [(lowest,)] = local_rows(self.reading.folder, f"SELECT min({value}) FROM ({extract.select})")
            now = None if lowest is None else self._plan.present(points.point(lowest))
        past = "TRUE" if now is None else f"{value} <= {SQL.literal(now)}"
        found = [f"min({value}) FILTER ({kept})", f"max({value}) FILTER ({kept} AND {past})"]
        if type_ == types.INSTANT:
            found = [f"CAST({one} AS TIMESTAMP)" for one in found]
        query = f"SELECT {', '.join(found)}, count(*) FILTER (NOT {kept}) FROM ({extract.select})"
        [(*marks, extract.receipt.filtered)] = local_rows(self.reading.folder, query)
        if extract.receipt.filtered:
            extract.select = f"SELECT * FROM ({extract.select}) WHERE {kept}"
        return marks

    def _unfit(self, fault: str) -> SourceError:
        return SourceError(
            f"The cursor field {self.field} {fault}.",
            next_step="Follow a column of times or numbers, or give the cursor a `format`.",
        )
