"""Rows that a suite sets aside. They live in a table of their own, which goes the one write path too."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog, side_table
from kit.engines.entries import HistoryEntry, TableEntry
from kit.engines.slices import Matching, Ranges, Slice, Whole, slice_test
from kit.store.columns import lay_out
from kit.store.draft import AT, Draft, Snapshots
from kit.store.history import TICK
from kit.store.keys import any_null, equal, without
from kit.store.newest import supersedes
from kit.values import types
from kit.values.names import REASON, SEQUENCE
from kit.values.types import Column


def held_count(catalog: Catalog, table: str) -> int:
    held = catalog.stored(side_table("held", table))
    return held.rows if held else 0


def count_reasons(warehouse: Warehouse, marked: str) -> dict[str, int]:
    reason = warehouse.dialect.name(REASON)
    return dict(
        warehouse.rows(
            f"SELECT {reason}, COUNT(*) FROM {marked} AS m WHERE {reason} IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
        )
    )


def failing(warehouse: Warehouse, marked: str) -> str:
    return f"SELECT * FROM {marked} AS m WHERE {warehouse.dialect.name(REASON)} IS NOT NULL"


def the_rest(catalog: Catalog, draft: Draft, marked: str) -> Draft:
    """The draft without its failing rows, whose stored versions must not be taken for deleted."""
    sql = catalog.warehouse.dialect
    reason, identity = sql.name(REASON), draft.identity
    spare = (
        f"(SELECT {sql.names(identity)} FROM {marked} AS m GROUP BY {sql.names(identity)} "
        f"HAVING COUNT({reason}) = COUNT(*))"
    )
    rows = f"(SELECT {sql.names(draft.shape)} FROM {marked} AS m WHERE {reason} IS NULL)"
    return replace(draft, rows=rows, spare=spare if draft.key else None)


def splits_a_key(catalog: Catalog, incoming: Draft, rest: Draft) -> bool:
    """Whether a key came in on a row that passed and on one that is held."""
    sql, key = catalog.warehouse.dialect, rest.identity
    passed = f"(SELECT {sql.names(key)}, COUNT(*) AS kit_n FROM {rest.rows} AS r GROUP BY {sql.names(key)})"
    return bool(
        catalog.warehouse.rows(
            f"SELECT 1 FROM {incoming.rows} AS i JOIN {passed} AS p ON {equal(sql, key, 'i', 'p')} "
            f"GROUP BY {sql.names(key, 'p')} HAVING COUNT(*) > MAX(p.kit_n) LIMIT 1"
        )
    )


def with_null_keys_held(catalog: Catalog, draft: Draft, marked: str | None) -> str:
    """Nobody can filter a replay, so a row that has no key stays held whatever the suite says now."""
    sql = catalog.warehouse.dialect
    reason, rows = (sql.name(REASON), f"({marked})") if marked else ("NULL", draft.rows)
    keyless = f"CASE WHEN {any_null(sql, draft.key, draft.shape)} THEN 'the key is null' END"
    return f"SELECT {sql.names(draft.shape)}, COALESCE({reason}, {keyless}) AS {sql.name(REASON)} FROM {rows} AS m"


def held_draft(catalog: Catalog, draft: Draft, failed: str | None, times: Sequence[datetime]) -> Draft:
    """What is held after `draft`: its failing rows, and the earlier ones that it does not supersede.
    So a held row is always the newest for its key, or for its key and date, and none is held twice."""
    sql, table = catalog.warehouse.dialect, side_table("held", draft.table)
    has = draft.shape | {REASON: types.TEXT}
    failed = f"({failed or sql.project(f'{draft.rows} AS m WHERE FALSE', draft.shape, has)})"
    # The draft's good rows count too: the join below compares keys in one type.
    probed = f"({sql.project(f'{draft.rows} AS m', draft.shape, has)})"
    wide = lay_out(catalog, table, probed, [Column(*item) for item in has.items()], exact=False).wide
    select = sql.project(f"{failed} AS f", has, wide)
    if held_count(catalog, draft.table) and not draft.replay:
        covered, identity, order = _reach(draft, times)
        held, (join, inside) = f"({catalog.select(table, wide)})", slice_test(sql, wide, covered)
        stays = f"NOT COALESCE({inside}, FALSE)"
        if identity and set(identity) <= catalog.entries[table].shape.keys():
            incoming = sql.project(f"{draft.rows} AS m", draft.shape, wide)
            if tombstones := draft.deletions(sql, wide):
                incoming += f" UNION ALL SELECT * FROM {tombstones} AS t"
            limit = draft.order_limit if order and wide[order] == draft.shape[order] else None
            join += f" LEFT JOIN ({incoming}) AS n ON {equal(sql, identity, 's', 'n')}"
            # As with a stored row, an older record takes its place neither inside the slice nor outside.
            stays = (
                f"CASE WHEN n.{sql.name(identity[0])} IS NULL THEN {stays} "
                f"ELSE NOT ({supersedes(sql, order, 'n', 's', limit)}) END"
            )
        else:
            identity = ()
        earlier = f"SELECT {sql.names(wide, 's')} FROM {held} AS s{join} WHERE {stays}"
        if identity:  # a null key matches nothing, so it needs the DISTINCT
            newest = without(sql, f"({select})", f"({earlier})", identity)
            select = f"SELECT DISTINCT * FROM (SELECT * FROM {newest} AS f UNION ALL {earlier}) AS u"
        else:
            select += f" UNION ALL {earlier}"
    rows = catalog.warehouse.materialize(select)
    return Draft(table=table, rows=rows, columns=[Column(*item) for item in wide.items()], slice=Whole())


def _reach(draft: Draft, times: Sequence[datetime]) -> tuple[Slice | Matching, Sequence[str], str | None]:
    """Which held rows a draft supersedes: those in a slice, and those that match a newer row in some columns."""
    snapshots = draft.snapshots
    if snapshots is None:
        return draft.slice, draft.key, None if isinstance(draft.slice, Whole) else draft.order
    if snapshots.discard:
        return Whole(), (), None
    full = times if snapshots.deletes else ()
    if snapshots.dated:  # a row of another date still has its own period to fill
        return Ranges(AT, [(time, time + TICK) for time in full]), draft.identity, None
    return Ranges(AT, [(None, time + TICK) for time in full]), draft.key, AT


def replay_draft(catalog: Catalog, entry: TableEntry) -> Draft:
    """The held rows, as if they had just come in."""
    sql, held = catalog.warehouse.dialect, catalog.entries[side_table("held", entry.name)]
    columns = [Column(name, type_) for name, type_ in held.shape.items() if name in (*entry.shape, AT)]
    rows = catalog.warehouse.materialize(
        f"SELECT {sql.names(column.name for column in columns)}, "
        f"ROW_NUMBER() OVER (ORDER BY _kit_commit) AS {sql.name(SEQUENCE)} FROM ({catalog.select(held.name)}) AS h"
    )
    draft = Draft(table=entry.name, rows=rows, columns=columns, replay=True)
    if isinstance(entry, HistoryEntry):
        return replace(draft, key=entry.key[:-1], snapshots=Snapshots(track=entry.track, deletes=False))
    return replace(draft, key=entry.key, order=entry.order, collapse=True, last_wins=True)
