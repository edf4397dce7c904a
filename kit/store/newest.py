"""The newest record wins: the one with the highest cursor, and of those the one that arrived last.

The rule holds within a read, and between a read and the rows that are stored or held. Only two records of
one page that tie in their cursor have no order, and if they differ the load is refused.
"""

from typing import Any

from kit.engines.base import Warehouse
from kit.engines.dialect import Dialect
from kit.engines.slices import Groups, as_matching
from kit.project.errors import GateError
from kit.sources.base import DELETED
from kit.store.draft import Draft
from kit.store.keys import differs, equal, without
from kit.values import types
from kit.values.names import FILE, PREFIX, SEQUENCE


def supersedes(sql: Dialect, order: str | None, later: str, earlier: str, limit: Any = None) -> str:
    """The condition that a row of a later read takes the place of an earlier one with its key.
    A null cursor on either side, or an earlier one above `limit`, proves nothing, so the later row wins."""
    if order is None:
        return "TRUE"
    was = f"{earlier}.{sql.name(order)}"
    credible = "" if limit is None else f" AND {was} <= {sql.literal(limit)}"
    return f"NOT COALESCE({later}.{sql.name(order)} < {was}{credible}, FALSE)"


def newest_rows(warehouse: Warehouse, draft: Draft) -> str:
    """The relation of a draft's rows, with only the newest of each key."""
    sql, key, sequence = warehouse.dialect, draft.key, warehouse.dialect.name(SEQUENCE)
    rank = [f"r.{sql.name(draft.order)} DESC NULLS LAST"] if draft.order else []
    if DELETED in draft.shape and not draft.last_wins:
        # A key may be unique only among the records that pass a filter.
        rank.append(f"COALESCE(r.{sql.name(DELETED)}, FALSE)")
    by_key = f"PARTITION BY {sql.names(key, 'r')} ORDER BY"
    tier = f"RANK() OVER ({by_key} {', '.join(rank)})" if rank else "1"
    peers = [name for name in (*key, draft.order, FILE) if name and name in draft.shape]
    ranked = warehouse.materialize(
        f"SELECT r.{sequence}, ROW_NUMBER() OVER ({by_key} {', '.join([*rank, f'r.{sequence} DESC'])}) AS kit_place, "
        f"COUNT(*) OVER (PARTITION BY {sql.names(peers, 'r')}) AS kit_peers, "
        f"{tier} AS kit_rank FROM {draft.rows} AS r JOIN "
        f"(SELECT {sql.names(key)} FROM {draft.rows} AS a GROUP BY {sql.names(key)} HAVING COUNT(*) > 1) AS repeated "
        f"ON {equal(sql, key, 'r', 'repeated')}"
    )
    tied = f"SELECT {sequence} FROM {ranked} AS k WHERE kit_rank = 1 AND kit_peers > 1"
    if not draft.last_wins and warehouse.rows(f"{tied} LIMIT 1"):
        _refuse_differing_ties(warehouse, draft, f"({tied})")
    losers = f"(SELECT {sequence} FROM {ranked} AS k WHERE kit_place > 1)"
    return without(sql, draft.rows, losers, [SEQUENCE])


def _refuse_differing_ties(warehouse: Warehouse, draft: Draft, tied: str) -> None:
    sql, sequence = warehouse.dialect, warehouse.dialect.name(SEQUENCE)
    part = [*draft.key, *([FILE] if FILE in draft.shape else [])]
    live = f"WHERE NOT COALESCE(r.{sql.name(DELETED)}, FALSE)" if DELETED in draft.shape else ""
    rows = warehouse.materialize(
        f"SELECT r.*, MAX(r.{sequence}) OVER (PARTITION BY {sql.names(part, 'r')}, p.kit_page) AS kit_last "
        f"FROM {draft.rows} AS r JOIN {_with_pages(warehouse, draft, tied)} AS p ON r.{sequence} = p.{sequence} {live}"
    )
    values = {
        name: (f"a.{sql.name(name)}", f"b.{sql.name(name)}", type_)
        for name, type_ in draft.shape.items()
        if name not in draft.key and not name.startswith(PREFIX)
    }
    pairs = (
        f"FROM {rows} AS a JOIN {rows} AS b ON a.kit_last = b.{sequence} "
        f"WHERE a.{sequence} < a.kit_last AND {differs(sql, list(values.values()))}"
    )
    if not (count := warehouse.value(f"SELECT COUNT(*) {pairs}")):
        return
    flags = ", ".join(differs(sql, [pair]) for pair in values.values())
    [row] = warehouse.rows(f"SELECT {sql.names(part, 'a')}, {flags} {pairs} ORDER BY a.{sequence} LIMIT 1")
    example = ", ".join(f"{name} = {value}" for name, value in zip(part, row, strict=False))
    columns = [name for name, flag in zip(values, row[len(part) :], strict=True) if flag]
    summary = (
        f"{draft.table} cannot be drafted: {count:,} records would be lost, as each has the key "
        f"({', '.join(draft.key)}) of a different record, and no cursor says which is newer."
    )
    raise GateError(
        f"{summary}\nFor example, two records with {example} differ in {', '.join(columns[:5])}.",
        next_step='Choose a key that tells the records apart, or pass duplicates="last" to keep the last of each.',
        summary=summary,
    )


def _with_pages(warehouse: Warehouse, draft: Draft, places: str) -> str:
    """Each `_kit_seq` of `places` with `kit_page`, the number of pages that start at it or before."""
    sequence = warehouse.dialect.name(SEQUENCE)
    if len(draft.parts) < 2:
        return f"(SELECT {sequence}, 0 AS kit_page FROM {places} AS t)"
    starts = Groups([SEQUENCE], [(int(start),) for start in draft.parts])
    marks = (
        f"SELECT {sequence}, 0 AS kit_start FROM {places} AS t UNION ALL "
        f"SELECT {sequence}, 1 FROM {as_matching(warehouse, starts, {SEQUENCE: types.INTEGER}).relation} AS s"
    )
    return (
        f"(SELECT {sequence}, SUM(kit_start) OVER (ORDER BY {sequence}, kit_start DESC "
        f"ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS kit_page FROM ({marks}) AS m QUALIFY kit_start = 0)"
    )
