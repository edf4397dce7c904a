"""SCD2: from snapshots and the stored versions to a draft.

Each key has a timeline. A snapshot says what the key was at its time, and that holds until the next time
at which the key was observed, so a late or corrected snapshot rewrites its own period and no other.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.engines.dialect import Dialect
from kit.engines.entries import HistoryEntry
from kit.engines.slices import Matching, Whole, in_slice
from kit.store.draft import AT, Draft, Snapshots
from kit.store.keys import differs, equal, without
from kit.store.seen import Seen
from kit.values import types
from kit.values.times import EPOCH
from kit.values.types import PERIOD, Column

PERIOD_COLUMNS = [Column(name, type_) for name, type_ in PERIOD.items()]
TICK = timedelta(microseconds=1)


def to_ticks(time: datetime) -> int:
    return (time - EPOCH) // TICK


def valid_then(sql: Dialect, version: str, row: str) -> str:
    """The join condition that a version was valid at a row's `_kit_at`."""
    at, never = f"{row}.{sql.name(AT)}", sql.literal(datetime.max.replace(tzinfo=UTC))
    # Each test compares one side with the other: an OR here would make DuckDB loop over pairs.
    return f"{version}.valid_from <= {at} AND {at} < COALESCE({version}.valid_to, {never})"


def checksum(sql: Dialect, tracked: Shape, alias: str) -> str:
    """SHA1 of `name=text;` for each non-null plain value in order of name, with a `;` inside doubled."""
    parts = [sql.string("")]
    for name, type_ in sorted(tracked.items()):
        if type_ not in (types.JSON, types.NULL):
            value = f"{alias}.{sql.name(name)}"
            text = sql.text(value, type_)
            if type_ == types.TEXT:
                text = f"CASE WHEN CONTAINS({text}, ';') THEN REPLACE({text}, ';', ';;') ELSE {text} END"
            before, after = (
                f"CASE WHEN {value} IS NULL THEN '' ELSE {sql.string(mark)} END"
                for mark in (name.replace(";", ";;") + "=", ";")
            )
            parts += [before, f"COALESCE({text}, '')", after]  # in one CONCAT, each value is copied once
    return f"SHA1(CONCAT({', '.join(parts)}))"


@dataclass(frozen=True)
class History:
    catalog: Catalog
    draft: Draft  # snapshots, in the columns of `data` and `_kit_at`
    snapshots: Snapshots
    data: Shape
    times: Sequence[datetime]  # of the draft's full snapshots in order; of partial ones, the first and last

    @property
    def sql(self) -> Dialect:
        return self.catalog.warehouse.dialect

    @property
    def tracked(self) -> Shape:
        track = self.data if self.snapshots.track is None else self.snapshots.track
        return {name: self.data[name] for name in track if name in self.data and name not in self.draft.key}

    @property
    def stored(self) -> HistoryEntry | None:
        entry = self.catalog.entries.get(self.draft.table)
        return entry if isinstance(entry, HistoryEntry) and not self.snapshots.discard else None

    def full_snapshots(self) -> tuple[int, ...]:
        """The times of all the full snapshots seen, these included."""
        earlier = self.stored.snapshots if self.stored else ()
        return tuple(sorted({*earlier, *(map(to_ticks, self.times) if self.snapshots.deletes else ())}))

    def versions(self) -> Draft:
        """The versions that take the place of the stored ones which these snapshots bear on."""
        sql, draft, shape = self.sql, self.draft, self.data | PERIOD
        result = Draft(
            table=draft.table, rows=draft.rows, columns=draft.columns, key=(*draft.key, "valid_from")
        )
        fresh = self.stored is None or not self.stored.rows
        first_versions = (
            f"SELECT {sql.names(self.data, 'n')}, n.{sql.name(AT)} AS valid_from, "
            f"{sql.null(types.INSTANT)} AS valid_to, TRUE AS is_current, "
            f"{checksum(sql, self.tracked, 'n')} AS checksum FROM {draft.rows} AS n"
        )
        if not self.times or (self.stored is None and len(self.times) == 1):
            return replace(result, rows=f"({first_versions})", slice=Whole() if fresh else None)
        old = f"({first_versions} WHERE FALSE)"
        if self.stored:
            since, stored = sql.literal(self.times[0]), self.catalog.select(draft.table, shape)
            old = f"(SELECT * FROM ({stored}) AS h WHERE valid_to IS NULL OR valid_to >= {since})"
            if only := self.snapshots.keys:  # copied, so that the table is scanned once
                part = in_slice(sql, old, shape, replace(only, operator="="))
                old = self.catalog.warehouse.materialize(f"SELECT * FROM {part} AS h")
        keys, new, old = self._differing(old) if len(self.times) == 1 else self._everything(old)
        rows = self.catalog.warehouse.materialize(
            self._collapse(self._states(self._points(keys, new, old), new, old))
        )
        if fresh:
            return replace(result, rows=rows, slice=Whole())
        replaced = Matching(result.key, old, {name: shape[name] for name in result.key})
        return replace(result, rows=rows, slice=replaced, within=old)

    def _everything(self, old: str) -> tuple[str, str, str]:
        """The keys that the snapshots bear on, with their incoming rows and stored versions."""
        listed, new = self.sql.names(self.draft.key), self.draft.rows
        others = f" UNION ALL SELECT {listed} FROM {old} AS o" if self.snapshots.deletes else ""
        keys = self.catalog.warehouse.materialize(
            f"SELECT DISTINCT {listed} FROM (SELECT {listed} FROM {new} AS n{others}) AS k"
        )
        return keys, new, self._of_keys(old, keys)

    def _differing(self, old: str) -> tuple[str, str, str]:
        """The same for one snapshot, which bears only on keys where it differs from what was valid then."""
        sql, key, at = self.sql, self.draft.key, self.sql.literal(self.times[0])
        valid = (
            f"(SELECT * FROM {old} AS v WHERE valid_from <= {at} AND (valid_to IS NULL OR valid_to > {at}))"
        )
        gone, arrived = (f"{side}.{sql.name(key[0])} IS NULL" for side in "no")
        values = [
            (f"n.{sql.name(c)}", f"o.{sql.name(c)}", type_) for c, type_ in self.data.items() if c not in key
        ]
        fields = (f"COALESCE(n.{c}, o.{c}) AS {c}" for c in map(sql.name, key))
        differing = self.catalog.warehouse.materialize(
            f"SELECT {', '.join([*fields, *(new for new, _, _ in values)])}, {gone} AS kit_gone "
            f"FROM {self.draft.rows} AS n {'FULL' if self.snapshots.deletes else 'LEFT'} JOIN {valid} AS o "
            f"ON {equal(sql, key, 'n', 'o')} WHERE {gone} OR {arrived} OR {differs(sql, values)}"
        )
        keys = f"(SELECT {sql.names(key)} FROM {differing} AS d)"
        new = f"(SELECT {sql.names(self.data)}, {at} AS {sql.name(AT)} FROM {differing} AS d WHERE NOT kit_gone)"
        return keys, new, self._of_keys(old, keys)

    def _of_keys(self, rows: str, keys: str) -> str:
        return self.catalog.warehouse.materialize(
            f"SELECT r.* FROM {rows} AS r JOIN {keys} AS k ON {equal(self.sql, self.draft.key, 'r', 'k')}"
        )

    def _points(self, keys: str, new: str, old: str) -> str:
        """Each (key, time) at which something is known, and whether these snapshots say it."""
        sql, key = self.sql, self.draft.key
        listed, at = sql.names(key), sql.name(AT)
        full, own = self.full_snapshots(), [to_ticks(time) for time in self.times]
        if self.snapshots.deletes:
            observed = self._every_key_at(keys, own)
            later = {full[after] for time in own if (after := bisect_right(full, time)) < len(full)} - set(
                own
            )
        else:
            observed, later = new, {time for time in full if time > own[0]}
        if self.draft.spare:  # a held row says nothing, and is no deletion
            observed = without(sql, observed, self.draft.spare, (*key, AT))
        parts = [
            f"SELECT {listed}, {at}, 1 AS kit_said FROM {observed} AS p",
            f"SELECT {listed}, valid_from, 0 FROM {old} AS p",
            f"SELECT {listed}, valid_to, 0 FROM {old} AS p WHERE valid_to IS NOT NULL",
        ]
        if later:
            parts.append(f"SELECT {listed}, {at}, 0 FROM {self._every_key_at(keys, sorted(later))} AS p")
        if seen := Seen(self.catalog, self.draft).between(self.times[0]):
            parts.append(
                f"SELECT {sql.names(key, 'p')}, p.{at}, 0 FROM {seen} AS p JOIN {keys} AS k "
                f"ON {equal(sql, key, 'p', 'k')} WHERE p.{at} > {sql.literal(self.times[0])}"
            )
        points = " UNION ALL ".join(parts)
        return (
            f"(SELECT {listed}, {at}, MAX(kit_said) AS kit_said FROM ({points}) AS u GROUP BY {listed}, {at})"
        )

    def _every_key_at(self, keys: str, ticks: Sequence[int]) -> str:
        sql = self.sql
        times = ", ".join(f"({sql.literal(EPOCH + tick * TICK)})" for tick in ticks)
        return f"(SELECT k.*, t.{sql.name(AT)} FROM {keys} AS k CROSS JOIN (VALUES {times}) AS t({sql.name(AT)}))"

    def _states(self, points: str, new: str, old: str) -> str:
        """What each key is at each point: as the snapshot says, else as stored. No checksum means absent."""
        sql, key, at = self.sql, self.draft.key, self.sql.name(AT)
        values = "".join(
            f"CASE WHEN p.kit_said = 1 THEN n.{c} ELSE o.{c} END AS {c}, "
            for c in (sql.name(name) for name in self.data if name not in key)
        )
        return (
            f"(SELECT {sql.names(key, 'p')}, p.{at}, {values}"
            "CASE WHEN p.kit_said = 0 THEN o.valid_from END AS kit_origin, CASE WHEN p.kit_said = 0 THEN o.checksum "
            f"WHEN n.{at} IS NOT NULL THEN {checksum(sql, self.tracked, 'n')} END AS checksum "
            f"FROM {points} AS p LEFT JOIN {new} AS n ON {equal(sql, (*key, AT), 'p', 'n')} "
            f"LEFT JOIN {old} AS o ON {equal(sql, key, 'p', 'o')} "
            f"AND {valid_then(sql, 'o', 'p')})"
        )

    def _collapse(self, states: str) -> str:
        """One version for each run of equal states. Its last state gives the untracked values."""
        sql, at = self.sql, self.sql.name(AT)
        timeline = f"PARTITION BY {sql.names(self.draft.key)} ORDER BY {at}"
        pairs = [
            (sql.name(name), f"kit_was_{n}", type_) for n, (name, type_) in enumerate(self.tracked.items())
        ]
        lags = [*pairs, ("checksum", "kit_was_checksum", ""), ("kit_origin", "kit_was_origin", "")]
        before = ", ".join(f"LAG({now}) OVER ({timeline}) AS {was}" for now, was, _ in lags)
        # Two stored versions stay two, even if the tracked columns are fewer now.
        opens = (
            "CASE WHEN checksum IS NULL OR kit_was_checksum IS NULL OR kit_origin <> kit_was_origin THEN TRUE "
            f"ELSE {differs(sql, pairs)} END"
        )
        runs = (
            f"SELECT f.*, MAX(CASE WHEN kit_opens THEN {at} END) OVER ({timeline} "
            "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS valid_from, "
            f"LEAD({at}) OVER ({timeline}) AS valid_to, LEAD(kit_opens) OVER ({timeline}) AS kit_closes "
            f"FROM (SELECT l.*, {opens} AS kit_opens FROM (SELECT s.*, {before} FROM {states} AS s) AS l) AS f"
        )
        return (
            f"SELECT {sql.names(self.data)}, valid_from, valid_to, valid_to IS NULL AS is_current, checksum "
            f"FROM ({runs}) AS r WHERE checksum IS NOT NULL AND COALESCE(kit_closes, TRUE)"
        )


def snapshot_times(catalog: Catalog, rows: str, snapshots: Snapshots) -> list[datetime]:
    if snapshots.at is not None:
        return [snapshots.at]
    at = catalog.warehouse.dialect.name(AT)
    wanted = f"DISTINCT {at}" if snapshots.deletes else f"MIN({at}), MAX({at})"
    return sorted(
        {time for row in catalog.warehouse.rows(f"SELECT {wanted} FROM {rows} AS s") for time in row if time}
    )
