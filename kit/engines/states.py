"""Large cursors, such as the list of 50,000 loaded files.

Their JSON is cut into chunks that are kept once, by hash, and an entry holds only the hashes. So the catalog
stays quick to read, a state that grows at its end stores little more, and no statement is long.
"""

import hashlib
import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import msgspec

from kit.engines.base import Warehouse
from kit.engines.entries import CatalogEntry, TableEntry, update
from kit.project.errors import WarehouseError
from kit.values import types

STATES = "_kit.states"
SHAPE = {"name": types.TEXT, "digest": types.TEXT, "chunk": types.TEXT}
CHUNK = 16_384  # characters; a shorter state stays in its entry
_CHUNKS_PER_INSERT = 12
_MARK = "_kit_chunks"


def is_large(entry: CatalogEntry) -> bool:
    return (
        isinstance(entry, TableEntry)
        and not _digests(entry)
        and len(msgspec.json.encode(entry.state)) > CHUNK
    )


def store(warehouse: Warehouse, entry: TableEntry, kept: Iterable[CatalogEntry]) -> TableEntry:
    """Save a state's new chunks, and delete those that neither it nor a `kept` version needs."""
    sql, text = warehouse.dialect, json.dumps(msgspec.to_builtins(entry.state), separators=(",", ":"))
    chunks = [text[start : start + CHUNK] for start in range(0, len(text), CHUNK)]
    digests = [hashlib.sha256(chunk.encode()).hexdigest()[:24] for chunk in chunks]
    own = f"{sql.table(STATES)} WHERE name = {sql.string(entry.name)}"
    there = {digest for (digest,) in warehouse.rows(f"SELECT digest FROM {own}")}
    by_digest = dict(zip(digests, chunks, strict=True))
    new = [(entry.name, digest, chunk) for digest, chunk in by_digest.items() if digest not in there]
    for start in range(0, len(new), _CHUNKS_PER_INSERT):
        warehouse.insert(STATES, new[start : start + _CHUNKS_PER_INSERT])
    if unused := there.difference(digests, *map(_digests, kept)):
        warehouse.rows(f"DELETE FROM {own} AND digest IN ({', '.join(map(sql.string, unused))})")
    return update(entry, state={_MARK: digests})


def load(warehouse: Warehouse, entry: TableEntry) -> Any:
    if not (digests := _digests(entry)):
        return deepcopy(entry.state)  # entries are cached, and a source may change what it is given
    sql = warehouse.dialect
    chunks = dict(
        warehouse.rows(
            f"SELECT digest, chunk FROM {sql.table(STATES)} WHERE name = {sql.string(entry.name)} "
            f"AND digest IN ({', '.join(map(sql.string, digests))})"
        )
    )
    if chunks.keys() != set(digests):
        raise WarehouseError(
            f"A part of the cursor of {entry.name} is missing from {STATES}.",
            next_step=f"Restore {STATES}, or drop the table and load it again.",
        )
    return msgspec.json.decode("".join(chunks[digest] for digest in digests))


def _digests(entry: CatalogEntry) -> list[str]:
    state = entry.state if isinstance(entry, TableEntry) else None
    return state.get(_MARK, []) if isinstance(state, dict) else []
