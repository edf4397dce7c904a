"""When each key of a history's partial, dated snapshots was observed. A late snapshot ends at the next such time.

A row of the `seen` table says that its key was observed at `_kit_at`. The times that many keys share are also
listed in the table's entry, and a row with `_kit_until` stands for each listed time before that too. So a key
that comes every night keeps one row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from kit.engines.base import Shape
from kit.engines.catalog import Catalog, side_table
from kit.engines.slices import Whole
from kit.store.draft import AT, Draft
from kit.store.keys import without
from kit.values import types
from kit.values.types import Column

UNTIL = "_kit_until"
OPEN = datetime(9999, 1, 1, tzinfo=UTC)  # the key was observed at the last listed time
MIN_SHARED, MAX_LISTED = 10, 64  # the keys that a listed time needs; the times that one draft may list


@dataclass(frozen=True)
class Seen:
    catalog: Catalog
    snapshots: Draft

    @property
    def table(self) -> str:
        return side_table("seen", self.snapshots.table)

    @property
    def shape(self) -> Shape:
        given = self.snapshots
        return {name: given.shape[name] for name in given.identity} | {UNTIL: types.INSTANT}

    @property
    def discards(self) -> bool:
        return bool(self.snapshots.snapshots and self.snapshots.snapshots.discard)

    @property
    def stored(self) -> str | None:
        if self.discards or not self.catalog.stored(self.table):
            return None
        return f"({self.catalog.select(self.table, self.shape)})"

    @cached_property
    def listed(self) -> list[datetime]:
        saved = self.stored and self.catalog.state(self.catalog.stored(self.table))
        return list(map(datetime.fromisoformat, saved or ()))

    def between(self, first: datetime, last: datetime | None = None) -> str | None:
        """The relation of the stored observations in a closed period, as keys with `_kit_at`."""
        if not (stored := self.stored):
            return None
        sql = self.catalog.warehouse.dialect
        key, at = sql.names(self.snapshots.key, "s"), sql.name(AT)
        select = f"SELECT {key}, s.{at} FROM {stored} AS s WHERE s.{at} >= {sql.literal(first)}"
        select += f" AND s.{at} <= {sql.literal(last)}" if last else ""
        if times := [f"({sql.literal(time)})" for time in self.listed if first <= time <= (last or OPEN)]:
            select += (
                f" UNION ALL SELECT {key}, t.kit_time FROM {stored} AS s JOIN (VALUES {', '.join(times)}) "
                f"AS t(kit_time) ON s.{at} < t.kit_time AND t.kit_time < s.{sql.name(UNTIL)}"
            )
        return f"({select})"

    def draft(self, times: Sequence[datetime], count: int) -> tuple[Draft, list[str] | None]:
        """The rows and the state to store, given the snapshots' first and last times and their count of rows."""
        sql, identity = self.catalog.warehouse.dialect, self.snapshots.identity
        rows, shared = self.snapshots.rows, self._shared(count)
        if times and (known := self.between(times[0], times[-1])):
            rows = without(sql, rows, known, identity)
        select = (
            f"SELECT {sql.names(identity)}, {sql.null(types.INSTANT)} AS {sql.name(UNTIL)} FROM {rows} AS r"
        )
        if shared:
            listed = ", ".join(map(sql.literal, shared))
            select += f" WHERE {sql.name(AT)} NOT IN ({listed}) UNION ALL {self._runs(shared)}"
        draft = Draft(
            table=self.table,
            rows=self.catalog.warehouse.materialize(select),
            columns=[Column(*column) for column in self.shape.items()],
            key=identity,
            slice=Whole() if self.discards else None,
        )
        return draft, [time.isoformat() for time in (*self.listed, *shared)] or None

    def _shared(self, count: int) -> list[datetime]:
        """The times to list. One before the last that is listed would fall inside other keys' runs."""
        if count < MIN_SHARED:
            return []
        sql = self.catalog.warehouse.dialect
        at, least = sql.name(AT), max(MIN_SHARED, -(-count // MAX_LISTED))
        found = self.catalog.warehouse.rows(
            f"SELECT {at} FROM {self.snapshots.rows} AS r WHERE {at} < {sql.literal(OPEN)} "
            f"GROUP BY {at} HAVING COUNT(*) >= {least} ORDER BY 1"
        )
        return [time for (time,) in found if not self.listed or time > self.listed[-1]]

    def _runs(self, shared: Sequence[datetime]) -> str:
        """A row for each key's unbroken run of these times. A stored run that is open goes on or ends."""
        sql = self.catalog.warehouse.dialect
        key, at, until = sql.names(self.snapshots.key), sql.name(AT), sql.name(UNTIL)
        times = list(map(sql.literal, shared))
        places = " ".join(f"WHEN {at} = {time} THEN {place}" for place, time in enumerate(times, 1))
        ends = " ".join(f"WHEN MAX(kit_place) = {place} THEN {time}" for place, time in enumerate(times))
        marks = f"SELECT {key}, {at}, CASE {places} END AS kit_place FROM {self.snapshots.rows} AS r"
        if self.stored:
            marks += f" UNION ALL SELECT {key}, {at}, 0 FROM {self.stored} AS s WHERE {until} = {sql.literal(OPEN)}"
        return (
            f"SELECT {key}, MIN({at}), CASE {ends} ELSE {sql.literal(OPEN)} END FROM (SELECT m.*, kit_place - "
            f"ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY kit_place) AS kit_run FROM ({marks}) AS m "
            f"WHERE kit_place IS NOT NULL) AS n GROUP BY {key}, kit_run"
        )
