"""`stage.history`: from a user's snapshots to a draft."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog, side_table
from kit.engines.entries import HistoryEntry, TableEntry, update
from kit.engines.slices import in_slice
from kit.project.context import command
from kit.project.errors import ConfigError
from kit.query.inputs import UnprovenError
from kit.stages import following
from kit.stages.derived import Computed, Derivation
from kit.stages.drafts import Drafted, Drafting
from kit.stages.evaluating import Query
from kit.stages.workspace import Workspace
from kit.store.draft import AT, Draft, Snapshots
from kit.store.history import to_ticks
from kit.store.keys import equal
from kit.values import types
from kit.values.times import instant
from kit.values.types import PERIOD

if TYPE_CHECKING:
    from kit.stages.replacement import Part, Replacement

FEW_KEYS = 20  # a smaller table may well lose most of its keys between two snapshots


def history(
    workspace: Workspace,
    drafting: Drafting,
    entry: HistoryEntry,
    query: Query,
    key: Any,
    track: Any,
    at: Any,
    deletes: bool | None,
) -> Drafted:
    catalog, warehouse, sql = drafting.catalog, workspace.warehouse, workspace.warehouse.dialect
    discard = bool(workspace.run and entry.name in workspace.run.discard_history)
    stored = None if discard else catalog.stored(entry.name)
    feeds, mode = workspace.followed(query), None if deletes is None else "replace" if deletes else "merge"
    advice = "Say which: deletes=False for a part, or deletes=True for a whole snapshot."
    full = following.mode_for(workspace, drafting, query, mode, advice) != "merge"
    keyed, tracked = query.resolve(key, "key"), None if track is None else query.resolve(track, "track")
    dated_by, time = _dating(query, at)
    columns = [column for column in query.stored_columns() if column.name != dated_by]
    if not keyed or dated_by in keyed:
        raise ConfigError("A history needs a key, apart from the column that dates its snapshots.")
    if stored and set(stored.key[:-1]) != set(keyed):
        again = command("run", workspace.name, "--discard-history", entry.name, target=workspace.target.name)
        raise ConfigError(
            f"The history {entry.name} has the key {', '.join(stored.key[:-1])}, not {', '.join(keyed)}.",
            next_step=f"Keep that key, or start again with {again}.",
        )
    if taken := [column.name for column in columns if column.name in PERIOD]:
        raise ConfigError(
            f"A history table makes the column {taken[0]} itself.", next_step="Rename it in the data."
        )
    derivation = Derivation(workspace, catalog, entry, query, (keyed, tracked, dated_by, at is None, full))
    ticks, was = to_ticks(time) if time else None, stored.query.snapshot if stored and stored.query else None

    def part(changed: "Replacement") -> "Part | None":
        if changed.holds_rows:
            raise UnprovenError("it has held rows")
        if not (dated_by and full):
            return _unless_emptied(changed, changed.by_columns(keyed)) if full else changed.by_columns(keyed)
        if tracked is not None or query.shape[dated_by] == types.TEXT:
            raise UnprovenError("its snapshots are read together")
        return changed.by_columns([dated_by])  # a snapshot is whole, or it would close the rest

    def whole() -> str:
        # The stored tables cannot change while the draft is made, and only the rows that differ are kept.
        in_place = (
            derivation.plan and derivation.plan.is_copy and time and stored and warehouse.hold_is_snapshot
        )
        return f"({query.select})" if in_place else derivation.everything()

    reason = "its history starts again" if discard else _why_whole(catalog, stored, ticks, at is None or full)
    computed = derivation.compute(part, whole, reason)
    entry = following.with_positions(workspace, drafting, derivation.entry, query, feeds)
    if computed.refresh == "skipped":
        if at is None or ticks == was:
            return derivation.skipped(drafting, entry, computed, feeds)
        # The snapshot's time must be kept, as it ends the period of one that arrives late.
        computed = Computed("incremental", computed.reason, *query.no_rows(warehouse, keyed))
    stamp = f"CAST({sql.name(dated_by)} AS {sql.type(types.INSTANT)})" if dated_by else sql.literal(time)
    listed = "".join(f"{sql.name(column.name)}, " for column in columns)
    rows, everything = (
        f"(SELECT {listed}{stamp} AS {sql.name(AT)} FROM {data} AS snapshot)"
        for data in (computed.rows, computed.rows if computed.refresh == "rebuilt" else f"({query.select})")
    )
    if dated_by and warehouse.value(f"SELECT COUNT(*) - COUNT({sql.name(AT)}) FROM {rows} AS s"):
        raise ConfigError(f"Some rows have no {dated_by} to date them.", next_step="Filter or fill them.")
    if dated_by and deletes is None:
        _refuse_row_times(warehouse, everything, keyed, dated_by)
    only = None if dated_by else computed.slice
    draft = Draft(
        table=entry.name,
        rows=rows,
        columns=columns,
        key=keyed,
        snapshots=Snapshots(tracked, full, at=time, dated=at is not None, discard=discard, keys=only),
        exact_columns=discard,
        partial=not (full or discard),
    )
    clocked = at is None or (isinstance(stored, HistoryEntry) and stored.clocked)
    entry = update(
        entry, track=tracked, clocked=clocked, query=entry.query and update(entry.query, snapshot=ticks)
    )
    return derivation.drafted(drafting, workspace.prepare(catalog, draft, entry), computed, feeds)


def _why_whole(
    catalog: Catalog, stored: TableEntry | None, ticks: int | None, closes_or_clocked: bool
) -> str | None:
    """A snapshot can leave out its unchanged keys only if the last one was the newest, and this one is newer."""
    was = stored.query.snapshot if stored and stored.query else None
    if ticks is None or was is None or not isinstance(stored, HistoryEntry):
        return None
    if not closes_or_clocked or side_table("seen", stored.name) in catalog.entries:
        return "it notes when each key was seen"
    return None if max(stored.snapshots, default=was) <= was <= ticks else "its snapshots are out of order"


def _unless_emptied(changed: "Replacement", part: "Part | None") -> "Part | None":
    """A snapshot with no key left goes to the gate as a whole, which refuses it."""
    warehouse = changed.warehouse
    if part and not warehouse.rows(f"SELECT 1 FROM {part[0]} AS r LIMIT 1"):
        current = f"(SELECT * FROM ({changed.catalog.select(changed.stored.name)}) AS h WHERE is_current)"
        others = in_slice(warehouse.dialect, current, changed.query.shape, part[1], inside=False)
        if not warehouse.rows(f"SELECT 1 FROM {others} AS o LIMIT 1"):
            raise UnprovenError("its snapshot is empty")
    return part


def _refuse_row_times(warehouse: Warehouse, rows: str, key: Sequence[str], column: str) -> None:
    """Most keys of a snapshot are in the next one too. Where they are not, the column dates single rows."""
    sql = warehouse.dialect
    at = sql.name(AT)
    times = f"(SELECT {at}, LEAD({at}) OVER (ORDER BY {at}) AS kit_next FROM {rows} AS r GROUP BY {at})"
    [(followed, stay)] = warehouse.rows(
        f"SELECT COUNT(*), COUNT(n.{at}) FROM {rows} AS o JOIN {times} AS t ON o.{at} = t.{at} "
        f"LEFT JOIN {rows} AS n ON {equal(sql, key, 'o', 'n')} AND n.{at} = t.kit_next "
        f"WHERE t.kit_next IS NOT NULL AND {' AND '.join(f'o.{sql.name(name)} IS NOT NULL' for name in key)}"
    )
    closed = followed - stay
    if closed > stay and (not stay or closed >= FEW_KEYS):
        raise ConfigError(
            f"at={column!r} seems to date single rows, not whole snapshots: {closed:,} of {followed:,} rows are "
            "absent at the next time, and their keys would be closed as deleted.",
            next_step="Pass deletes=False if each row has its own time, or deletes=True if those keys were deleted.",
        )


def _dating(query: Query, at: Any) -> tuple[str | None, datetime | None]:
    """The column that dates the snapshots, or the time of the only one."""
    if at is None:
        return None, datetime.now(UTC)
    if not isinstance(at, str) or (at[:1].isdigit() and at not in query.shape):
        return None, instant(at)
    if not query.columns:
        return None, None
    [name] = query.resolve(at, "at")
    if query.shape[name] not in (types.DATE, types.TIMESTAMP, types.INSTANT, types.TEXT, types.NULL):
        raise ConfigError(
            f"at= names {name}, which holds {query.shape[name]}, not times.",
            next_step="Cast it to a timestamp.",
        )
    return name, None
