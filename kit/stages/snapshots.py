"""`stage.history`: from a user's snapshots to a draft."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from kit.engines.base import Warehouse
from kit.engines.entries import HistoryEntry, update
from kit.project.context import command
from kit.project.errors import ConfigError
from kit.stages.evaluating import Query
from kit.stages.workspace import Drafted, Drafting, Workspace
from kit.store.draft import AT, Draft, Snapshots
from kit.store.keys import equal
from kit.values import types
from kit.values.times import instant
from kit.values.types import PERIOD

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
    full = deletes is None or bool(deletes)
    if full or stored is None:  # what is absent from a snapshot counts as deleted, so changes will not do
        query = workspace.over_groups(query, None)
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
    # DuckDB's file cannot change while the draft is made, and only the rows that differ are kept.
    in_place = query.plain and time and stored and sql.engine == "duckdb"
    in_place = in_place and all(catalog.bases(table) == {table} for table in query.reads)
    data = f"({query.select})" if in_place else query.evaluate(warehouse)
    stamp = f"CAST({sql.name(dated_by)} AS {sql.type(types.INSTANT)})" if dated_by else sql.literal(time)
    listed = "".join(f"{sql.name(column.name)}, " for column in columns)
    rows = f"(SELECT {listed}{stamp} AS {sql.name(AT)} FROM {data} AS snapshot)"
    if dated_by and warehouse.value(f"SELECT COUNT(*) - COUNT({sql.name(AT)}) FROM {rows} AS s"):
        raise ConfigError(f"Some rows have no {dated_by} to date them.", next_step="Filter or fill them.")
    if dated_by and deletes is None:
        _refuse_row_times(warehouse, rows, keyed, dated_by)
    snapshots = Snapshots(tracked, full, at=time, dated=at is not None, discard=discard)
    draft = Draft(
        table=entry.name,
        rows=rows,
        columns=columns,
        key=keyed,
        snapshots=snapshots,
        exact_columns=discard,
        partial=not (full or discard),
    )
    clocked = at is None or (isinstance(stored, HistoryEntry) and stored.clocked)
    entry = update(entry, track=tracked, clocked=clocked, reads=workspace.versions(catalog, query.reads))
    return Drafted(workspace.prepare(catalog, draft, entry), drafting.work)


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
