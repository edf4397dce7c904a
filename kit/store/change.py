"""What a draft would do to its table: the rows to add and the rows to remove."""

from dataclasses import dataclass, replace

from kit.engines import is_remote
from kit.engines.base import Shape, TryAgainError
from kit.engines.catalog import STAMP, Catalog
from kit.engines.dialect import Dialect
from kit.engines.entries import TableEntry
from kit.engines.slices import NULL_SAFE, Matching, Whole, in_slice
from kit.project.errors import GateError
from kit.store.columns import Layout
from kit.store.delta import delta_with_old_rows, keyed_delta, unkeyed_delta
from kit.store.draft import Draft
from kit.store.keys import KeyCount, count_keys, describe_fault, equal, key_counts, with_keys, without

LARGE, SMALL_SHARE = 1_000_000, 20  # past this many rows, and this many times the draft's
_BY_KEY = (
    "SUM(kit_new * (1 - kit_old)) AS kit_inserted, SUM(kit_new * kit_old) AS kit_updated, "
    "SUM((1 - kit_new) * kit_old) AS kit_deleted"
)


@dataclass(frozen=True, kw_only=True)
class Change:
    catalog: Catalog  # as it was when the change was computed
    draft: Draft  # its rows are in the layout's wide columns
    layout: Layout
    incoming: int
    key_proven: bool
    delta: str | None = None  # which rows change; None where all the draft's are added and none removed
    by_key: bool = False  # the delta lists keys, not whole rows
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    @property
    def stored(self) -> TableEntry | None:
        return self.catalog.stored(self.draft.table)

    @property
    def rows(self) -> int:
        if isinstance(self.draft.slice, Whole) and not self.draft.spare:
            return self.incoming  # this also mends the count after an edit outside the kit
        return (self.stored.rows if self.stored else 0) + self.inserted - self.deleted

    def matches(self, alias: str) -> str:
        """The condition that joins a row to its line, `d`, of the delta."""
        sql = self.catalog.warehouse.dialect
        if self.by_key:
            return equal(sql, self.draft.key, alias, "d")
        return equal(sql, list(self.layout.wide), alias, "d", NULL_SAFE)

    def added(self) -> str:
        """The relation of inserted and updated rows, in the wide columns."""
        if self.delta is None:
            return self.draft.rows
        joined = f"{self.draft.rows} AS n JOIN {self.delta} AS d ON {self.matches('n')}"
        return f"(SELECT n.* FROM {joined} WHERE d.kit_new > 0)"

    def narrowed(self, relation: str) -> str:
        """A SELECT of wide rows in the table's final columns, with no commit yet."""
        return self.catalog.warehouse.dialect.project(relation, self.layout.wide, self.layout.shape | STAMP)

    def result(self) -> str:
        """A SELECT of the table as it would look."""
        if not (self.stored and self.stored.rows) or (
            isinstance(self.draft.slice, Whole) and not self.draft.spare
        ):
            return self.narrowed(f"{self.draft.rows} AS incoming")
        sql, wide = self.catalog.warehouse.dialect, self.layout.wide
        kept = f"({self.catalog.select(self.draft.table, wide)})"
        if self.updated or self.deleted:
            kept = (
                f"(SELECT o.* FROM {kept} AS o LEFT JOIN (SELECT * FROM {self.delta} AS x WHERE kit_old > 0) AS d "
                f"ON {self.matches('o')} WHERE d.kit_old IS NULL)"
            )
        stored = sql.project(f"{kept} AS kept", wide | STAMP, self.layout.shape | STAMP)
        return f"{stored} UNION ALL {self.narrowed(f'{self.added()} AS added')}"


@dataclass(frozen=True)
class Write:
    """A change, and the entry that the table has after it."""

    change: Change
    entry: TableEntry


def compute_change(catalog: Catalog, draft: Draft, layout: Layout, count: KeyCount) -> Change:
    """Compare a draft, already in the layout's wide columns, with the stored table."""
    warehouse, sql, wide = catalog.warehouse, catalog.warehouse.dialect, layout.wide
    stored, whole = catalog.stored(draft.table), isinstance(draft.slice, Whole)
    change = Change(
        catalog=catalog,
        draft=draft,
        layout=layout,
        incoming=count.rows,
        key_proven=count.sound,
        inserted=count.rows,
    )
    if stored is None or not stored.rows:
        return change
    old = draft.within or f"({catalog.select(draft.table, wide)})"
    by_key = bool(draft.key) and count.sound and not draft.append
    if (
        by_key
        and set(draft.key) != set(stored.key)
        and not (was := count_keys(warehouse, old, draft.key, wide)).sound
    ):
        by_key = False
        if not whole:
            raise GateError(
                f"The rows stored in {draft.table} do not suit its new key: "
                + describe_fault(warehouse, old, draft.key, was),
                next_step='Keep the old key, or replace the table with mode="replace".',
            )
    if by_key and not (whole or draft.within) and stored.rows > LARGE + SMALL_SHARE * count.rows:
        old = warehouse.materialize(_within_reach(sql, draft, old, wide))
        change = replace(change, draft=replace(draft, within=old))
    elif by_key and is_remote(warehouse.target) and not (draft.within or draft.tombstones):
        return compare_in_one_scan(catalog, draft, layout, count)
    replaced = None if draft.slice is None else in_slice(sql, old, wide, draft.slice)
    if replaced and draft.spare:
        replaced = without(sql, replaced, draft.spare, draft.key)
    if by_key:
        select, tally = keyed_delta(sql, draft, old, replaced, wide), _BY_KEY
    elif replaced:
        select, tally = unkeyed_delta(sql, draft.rows, replaced, wide), "SUM(kit_new), 0, SUM(kit_old)"
    elif draft.rereads:
        select = f"SELECT * FROM ({unkeyed_delta(sql, draft.rows, old, wide)}) AS u WHERE kit_new > kit_old"
        change, tally = replace(change, key_proven=False), "SUM(kit_new), 0, SUM(kit_old)"
    else:
        return replace(change, key_proven=False)
    try:
        with warehouse.copying(min(stored.rows, count.rows), len(wide)):
            delta = warehouse.materialize(select)
    except TryAgainError:
        delta = warehouse.materialize(select)
    inserted, updated, deleted = (int(n or 0) for n in warehouse.rows(f"SELECT {tally} FROM {delta} AS d")[0])
    return replace(change, delta=delta, by_key=by_key, inserted=inserted, updated=updated, deleted=deleted)


def compare_in_one_scan(catalog: Catalog, draft: Draft, layout: Layout, count: KeyCount | None) -> Change:
    """Compare by key, where each statement and each scan is paid for. Without `count` the keys are counted
    with the delta, and the change is worthless unless `key_proven`."""
    warehouse, sql, wide = catalog.warehouse, catalog.warehouse.dialect, layout.wide
    old = f"({catalog.select(draft.table, wide)})"
    delta = warehouse.materialize(delta_with_old_rows(sql, draft, old, wide))
    tally = f"SELECT {_BY_KEY} FROM {delta} AS d"
    if count is None:
        tally = (
            f"SELECT * FROM ({tally}) AS t CROSS JOIN ({key_counts(sql, draft.rows, draft.key, wide)}) AS c"
        )
    inserted, updated, deleted, *keys = (int(n or 0) for n in warehouse.rows(tally)[0])
    count = count or KeyCount(*keys)
    going = f"(SELECT {sql.names(wide | STAMP)} FROM {delta} AS d WHERE kit_old > 0)"
    return Change(
        catalog=catalog,
        draft=replace(draft, within=going),
        layout=layout,
        incoming=count.rows,
        key_proven=count.sound,
        delta=delta,
        by_key=True,
        inserted=inserted,
        updated=updated,
        deleted=deleted,
    )


def _within_reach(sql: Dialect, draft: Draft, old: str, wide: Shape) -> str:
    """A SELECT of the stored rows that a keyed draft can touch. Scattered keys make each pass read most
    of a table's blocks, so later steps work on a copy of these."""
    part, rows = draft.slice, draft.rows
    if tombstones := draft.deletions(sql, wide):
        key = sql.names(draft.key)
        rows = f"(SELECT {key} FROM {rows} AS n UNION ALL SELECT {key} FROM {tombstones} AS t)"
    if isinstance(part, Matching) and not part.outside and set(part.columns) <= set(draft.key):
        typed = zip(part.shape.items(), part.columns, strict=True)
        groups = ", ".join(sql.convert(sql.name(own), type_, wide[name]) for (own, type_), name in typed)
        incoming = f"SELECT {sql.names(part.columns)} FROM {rows} AS n"
        pooled = f"{incoming} UNION SELECT {groups} FROM {part.relation} AS m"
        return with_keys(sql, old, f"({pooled})", part.columns)
    keyed = f"({with_keys(sql, old, rows, draft.key)})"
    parts = in_slice(sql, old, wide, part), in_slice(sql, keyed, wide, part, inside=False)
    return " UNION ALL ".join(f"SELECT * FROM {one} AS p" for one in parts)
