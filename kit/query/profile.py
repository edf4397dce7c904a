"""What a table's columns hold: how many nulls, and which fields its JSON has."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from kit.engines.base import Warehouse

DOCUMENTS = 500_000  # of one column that are read for its fields
FIELDS = 200  # an object whose keys are ids has no end of them
_TYPES = {str: "string", int: "int", float: "float", bool: "boolean", dict: "object", list: "list"}
Path = tuple[str, ...]


@dataclass(frozen=True)
class Field:
    path: str  # as `kit.pick` takes it
    type: str
    rows: int  # in which it is not null


def count_nulls(warehouse: Warehouse, select: str, columns: Iterable[str]) -> tuple[int, dict[str, int]]:
    """The number of rows, and of each column's nulls."""
    counts = {name: f"COUNT({warehouse.dialect.name(name)})" for name in columns}
    listed = ", ".join(["COUNT(*)", *counts.values()])
    [(total, *filled)] = warehouse.rows(f"SELECT {listed} FROM ({select}) AS profiled")
    return total, {name: total - values for name, values in zip(counts, filled, strict=True)}


def json_fields(warehouse: Warehouse, select: str, column: str) -> tuple[list[Field], list[str]]:
    """A JSON column's fields, and a note for each limit that was met. Any item of a list counts as item 0."""
    sql, name = warehouse.dialect, warehouse.dialect.name(column)
    texts = f"SELECT {sql.json_source(name)} AS doc FROM ({select}) AS t WHERE {name} IS NOT NULL"
    distinct = f"SELECT doc, COUNT(*) AS copies FROM ({texts} LIMIT {DOCUMENTS}) AS d GROUP BY doc"
    layouts, places = Counter[Hashable](), dict[Hashable, set[tuple[Path, type]]]()
    for batch in warehouse.batches(distinct):
        for text, copies in zip(*batch.to_pydict().values(), strict=True):
            layout = _layout(document := _decode(text))
            if layout not in places:
                places[layout] = set(_places(document, (column,)))
            layouts[layout] += int(copies)
    rows, kinds = Counter[Path](), defaultdict[Path, set[str]](set)
    for layout, copies in layouts.items():
        rows.update({path: copies for path, _ in places[layout]})
        for path, kind in places[layout]:
            kinds[path].add(_TYPES[kind])
    kept = sorted(sorted(rows, key=lambda path: (-rows[path], path))[:FIELDS])
    notes = [f"{column}: fields were counted in {DOCUMENTS:,} rows only."] * (layouts.total() == DOCUMENTS)
    notes += [f"{column}: these are the commonest {FIELDS} of {len(rows):,} fields."] * (len(rows) > FIELDS)
    return [Field(_spelt(path), " or ".join(sorted(kinds[path])), rows[path]) for path in kept], notes


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # the slower parser also takes NaN and half a surrogate pair
        return json.loads(text)


def _layout(value: Any, depth: int = 0) -> Hashable:
    """Equal for documents that have the same fields and types, and far quicker to find than their paths."""
    kind: Any = type(value)
    if kind is not dict and kind is not list:
        return kind
    if depth > 50:
        return object()
    items = value.values() if kind is dict else value
    inner: tuple[Hashable, ...] = tuple(map(type, items))
    if dict in inner or list in inner:
        inner = tuple([_layout(item, depth + 1) for item in items])
    return (tuple(value), inner) if kind is dict else frozenset(inner)


def _places(document: Any, root: Path) -> Iterator[tuple[Path, type]]:
    waiting = [(root, document)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [((*path, key), inner) for key, inner in value.items()]
        elif isinstance(value, list):
            waiting += [((*path, "0"), inner) for inner in value]
        if value is not None and (path != root or not isinstance(value, dict | list)):
            yield path, type(value)


def _spelt(path: Path) -> str:
    return json.dumps([path], ensure_ascii=False) if any("." in key for key in path) else ".".join(path)
