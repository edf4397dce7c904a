"""A cursor on a column: the bounds that the source is sent, and the state that the rows leave."""

from collections.abc import Mapping
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.slices import within
from kit.project.errors import SourceError, nearest
from kit.sources.base import Extract, Reading
from kit.sources.cursor import points
from kit.sources.cursor.fingerprint import usable_state
from kit.sources.cursor.options import Cursor
from kit.sources.cursor.ordering import order_by, text_as_instant
from kit.sources.cursor.windows import Scan, Window
from kit.sources.widening import SQL
from kit.values import types
from kit.values.names import ORDER
from kit.values.times import EPOCH

_DAY = timedelta(days=1)
_NO_TIME = "(0000-00-00.*|-?infinity|)"  # these count as null
_OBJECT_ID = "[0-9a-f]{24}"  # its first four bytes are the second at which it was made


class Follower:
    """Where the source cannot compare exactly, as with times in text, it is sent wider bounds, and the
    rows beyond the true ones are left out here."""

    def __init__(
        self,
        cursor: Cursor,
        field: str,
        zone: str,
        reading: Reading,
        definition: Mapping[str, str],
        keyed: bool,
    ) -> None:
        self.cursor, self.field, self.reading = cursor, field, reading
        self._definition, self._keyed = definition, keyed
        self._zone = ZoneInfo(zone)
        self._scan = Scan(cursor, reading, usable_state(reading, definition).get("cursor"))
        self.windows: list[Window] = []
        for window in self._scan.windows:
            joins = self.windows and self.windows[-1].end == window.start
            self.windows.append(Window(self.windows.pop().start, window.end) if joins else window)
        self.reads_all = self.windows == [Window(None, None)]
        self.by_time = any(isinstance(end, datetime) for window in self.windows for end in window)
        self._widened = False

    def bounds(self, type_: str) -> list[Window]:
        """The windows, in values that compare with a column of this type."""
        fits = type_ in (types.INSTANT, types.TIMESTAMP, types.DATE, types.TEXT)
        if types.is_number(type_):
            fits = bool(self.cursor.format) or not self.by_time
        elif self.windows and not self.reads_all:
            fits = fits and self.by_time
        if not fits:
            raise self._unfit(f"is of the type {type_}, which its bounds do not compare with")
        self._widened = self._widened or type_ == types.TEXT
        return [
            Window(self._bound(low, type_, min), self._bound(high, type_, max)) for low, high in self.windows
        ]

    def _bound(self, point: Any, type_: str, outer: Any) -> Any:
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

    def finish(self, extract: Extract, name: str | None) -> None:
        """Give the extract its order, slice and state, from the cursor's column `name`."""
        scan, column = self._scan, next(one for one in extract.columns if one.name == name)
        if extract.receipt.received and column.field is None:
            others = [one.name for one in extract.columns if one is not column]
            raise self._unfit(f"is in no record. {nearest(self.field, others)[:-1]}")
        value, type_, unreadable = self._comparable(SQL.name(column.name), column.type)
        exact = self.cursor.step or (self._widened and not self._keyed)
        windows = self.windows if exact else [Window(self.cursor.start, self.cursor.end)]
        kept = within(value, windows, SQL.literal)
        past = f"{value} <= {SQL.literal(scan.now)}" if type_ == types.INSTANT else "TRUE"
        found = [f"min({value}) FILTER ({kept})", f"max({value}) FILTER ({kept} AND {past})"]
        if type_ == types.INSTANT:
            found = [f"CAST({one} AS TIMESTAMP)" for one in found]
        if column.type != types.NULL:
            scan.see([scan.now if type_ == types.INSTANT else 0])  # before the bounds meet the values
        with closing(scratch_connection(self.reading.folder)) as connection:
            [(lowest, highest, extract.receipt.filtered, misfit)] = connection.execute(
                f"SELECT {', '.join(found)}, count(*) FILTER (NOT {kept}), {unreadable} "
                f"FROM ({extract.select})"
            ).fetchall()
        if misfit is not None:
            raise self._unfit(f"holds {misfit!r:.200}, which is not an ISO time")
        scan.note([lowest, highest, None])  # rows without a value are read every time, so replace them too
        if extract.receipt.filtered:
            extract.select = f"SELECT * FROM ({extract.select}) WHERE {kept}"
        if (
            self._keyed
            and column.type == type_
            and not any(one.name == ORDER for one in self.reading.columns)
        ):
            extract.order = column.name
        else:
            order_by(extract, value, type_)
        extract.slice, extract.rereads = scan.slice(ORDER, self._keyed), True
        extract.state = {"definition": self._definition, "cursor": scan.state()}
        extract.receipt.cursor_before, extract.receipt.cursor_after = scan.before, scan.after

    def _comparable(self, name: str, type_: str) -> tuple[str, str, str]:
        """SQL for the column as instants or numbers, that type, and SQL for a value that is neither."""
        if type_ == types.TEXT:
            made = f"to_timestamp(CAST('0x' || left({name}, 8) AS BIGINT))"
            value = f"CASE WHEN {name} SIMILAR TO '{_OBJECT_ID}' THEN {made} ELSE {text_as_instant(name)} END"
            return (
                value,
                types.INSTANT,
                f"min({name}) FILTER ({value} IS NULL AND {name} NOT SIMILAR TO '{_NO_TIME}')",
            )
        if type_ in (types.DATE, types.TIMESTAMP, types.INSTANT):
            return SQL.convert(name, type_, types.INSTANT), types.INSTANT, "NULL"
        if type_ == types.NULL:
            return "NULL", type_, "NULL"
        if not types.is_number(type_):
            raise self._unfit(f"is of the type {type_}, and not a time or a number")
        if not self.cursor.format:
            return name, type_, "NULL"
        per_second = points.spell(EPOCH + timedelta(seconds=1), self.cursor.format)
        if isinstance(per_second, str):
            raise self._unfit("holds numbers, so its `format` must be one of the epochs")
        microseconds = f"CAST(floor(CAST({name} AS DECIMAL(30, 6)) * 1000000 / {per_second}) AS BIGINT)"
        return f"CAST(make_timestamp({microseconds}) AS TIMESTAMPTZ)", types.INSTANT, "NULL"

    def _unfit(self, fault: str) -> SourceError:
        return SourceError(
            f"The cursor field {self.field} {fault}.",
            next_step="Follow a column of times, numbers or ISO text, or convert this one in a `query`.",
        )
