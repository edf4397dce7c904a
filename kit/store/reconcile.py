"""How a table differs from a full read of its source, or from a rebuild."""

from dataclasses import replace
from typing import Any

from kit.engines.catalog import Catalog
from kit.engines.entries import TableEntry, update
from kit.query.personal import Marks
from kit.store.change import Change
from kit.store.keys import count_keys

EXAMPLES = 5
_KINDS = {"missing": "kit_old = 0", "stale": "kit_old > 0 AND kit_new > 0", "deleted": "kit_new = 0"}


def as_it_is(catalog: Catalog, stored: TableEntry) -> Catalog:
    """The catalog, with a table's rows counted and its key checked: an edit outside the kit changes both."""
    count = count_keys(catalog.warehouse, f"({catalog.select(stored.name)})", stored.key, stored.shape)
    entry = update(stored, rows=count.rows, key=stored.key if count.sound else ())
    return replace(catalog, entries=catalog.entries | {stored.name: entry})


def differences(change: Change, mode: str | None, marks: Marks) -> dict[str, Any]:
    """Counts of rows that are missing, stale or deleted at the source, and the keys of a few of each."""
    if mode == "append":
        return dict.fromkeys(_KINDS, 0) | {"examples": {}, "note": 'not compared: mode="append" only adds'}
    warehouse, key = change.catalog.warehouse, change.draft.key
    found: dict[str, Any] = {"missing": change.inserted, "stale": change.updated, "deleted": change.deleted}
    examples = {}
    for kind in (kind for kind, count in found.items() if count and key):
        rows = f"{change.delta} AS d WHERE {_KINDS[kind]}" if change.delta else f"{change.added()} AS d"
        keys = warehouse.rows(
            f"SELECT {warehouse.dialect.names(key)} FROM {rows} ORDER BY 1 LIMIT {EXAMPLES}"
        )
        examples[kind] = [", ".join(map(str, row)) for row in marks.mask_rows(change.draft.table, key, keys)]
    if mode == "merge":
        found["note"] = 'deletions are not looked for: mode="merge" keeps rows that left the source'
    return found | {"examples": examples}
