"""The parent values that a child stream's requests use."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa

from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources import paths, pieces
from kit.sources.batch import Batch, Splitter
from kit.sources.calls import call
from kit.sources.naming import Names, own, spellings
from kit.sources.rest import template
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.messages import exact

CHUNK = 10_000


def parent_field(name: str) -> str:
    """The field in which a child keeps one of its parent's."""
    return own(spellings(f"parent_{name.lstrip('_')}")[1])


def listed(stream: Endpoint) -> Iterator[tuple[int, Batch]]:
    """A list of dicts or an Ibis table, as batches with their places."""
    rows = _table_rows(stream.parent) if hasattr(stream.parent, "to_pyarrow_batches") else stream.parent
    if hasattr(rows, "__arrow_c_stream__"):  # pandas, Polars or Arrow
        rows = pa.table(rows).to_pylist()
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise ConfigError("`parent` takes a stream, a list of dicts or an Ibis table.")
    rest, splitter, place = iter(rows), Splitter(), 0
    while chunk := list(islice(rest, CHUNK)):
        yield place, splitter.split(call("parent", pieces.to_json, [chunk])[0])
        place += len(chunk)


def _table_rows(table: Any) -> Iterator[dict[str, Any]]:
    nested = [name for name, type_ in table.schema().items() if type_.is_json()]
    for batch in table.to_pyarrow_batches(chunk_size=CHUNK):
        for row in batch.to_pylist():
            yield row | {name: paths.Raw(row[name]) for name in nested if row[name]}


def distinct(stream: Endpoint, batches: Iterable[tuple[int, Batch]]) -> list[dict[str, Any]]:
    """One set of values for each request, in the order in which the parents were requested."""
    names = template.names([stream.sent, stream.add], "parent")
    found: dict[str, tuple[int, dict[str, Any]]] = {}
    for place, batch in batches:
        if stream.parent_where and batch.count:
            batch = batch.keep(call("parent_where", stream.parent_where, _records(batch)))
        columns = {name: _values(stream, batch, name) for name in names} if batch.count else {}
        for row in range(batch.count):
            values = {name: column[row] for name, column in columns.items()}
            identity = repr([values[name] for name in stream.parent_fields])
            if identity not in found or found[identity][0] < place + row:
                found[identity] = place + row, values
    return [values for _, values in sorted(found.values(), key=lambda pair: pair[0])]


def keys(stream: Endpoint, tombstones: Batch) -> list[dict[str, Any]]:
    """The values of deleted parents, if the child asks by the parent's key. Any others may be shared."""
    parent, names = stream.parent, stream.parent_fields
    asked, key = ({spellings(parent.renamed(name))[1] for name in one} for one in (names, parent.key))
    if parent.parent is not None or asked != key:
        return []
    rows = zip(*(_values(stream, tombstones, name) for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _records(batch: Batch) -> list[dict[str, Any]]:
    columns = {spellings(field)[0]: json.loads(batch.array(field)) for field in reversed(batch.columns)}
    return [{name: values[row] for name, values in columns.items()} for row in range(batch.count)]


def _values(stream: Endpoint, batch: Batch, name: str) -> list[Any]:
    wanted = stream.parent.renamed(name) if isinstance(stream.parent, Endpoint) else name
    head, dot, rest = wanted.partition(".")
    ways = (wanted, spellings(head)[1] + dot + rest, spellings(wanted)[1])
    place = next(filter(None, (Names().locate(way, batch.columns) for way in ways)), None)
    values = exact(batch.array(*place)) if place else [None] * batch.count
    if name in stream.parent_fields and any(value in (None, "") for value in values):
        known = "" if place else " " + nearest(name, (spellings(field)[1] for field in batch.columns))
        raise SourceError(
            f"A parent of {stream.path} has no {name}, which the request needs.{known}",
            next_step="Correct the placeholder, or pass over such parents with `parent_where`.",
        )
    return values
