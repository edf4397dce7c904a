"""`where`, `add`, `drop` and `rename`, applied in that order before anything is written."""

import json
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import compress
from typing import Any

from kit.project.errors import ConfigError
from kit.sources import paths, pieces
from kit.sources.batch import SEPARATOR, Batch, as_column
from kit.sources.calls import call
from kit.sources.naming import Names, own, spellings
from kit.sources.rest import template
from kit.sources.rest.messages import Page, exact

Patterns = frozenset[paths.Keys]
LIST = own("_kit_list")  # which of a page's lists held the record


class Shaper:
    def __init__(
        self, where: Callable[[Any], Any] | None, add: Mapping[str, Any], drop: Any, rename: Mapping[str, str]
    ) -> None:
        self._where, self._add, self._rename = where, add, rename
        self._drop = frozenset(map(paths.keys, [drop] if isinstance(drop, str) else drop or ()))
        self._advance = lru_cache(2**16)(_advance)

    def shape(self, page: Page, lookup: template.Lookup, wanted: Sequence[str]) -> tuple[Batch, Batch]:
        """The records that pass `where`; and, if any fields are `wanted` of them, those that do not."""
        batch, records, none = page.batch, [], Batch(0, {})
        if batch.count and (self._where or any(map(callable, self._add.values()))):
            records = _with_meta(page)
        if page.lists:
            numbers = (b"%d" % number for number, length in enumerate(page.lists) for _ in range(length))
            batch = Batch(batch.count, batch.columns | {LIST: SEPARATOR.join(numbers)})
        if not (self._where and batch.count):
            return self._changed(batch, records, lookup, self._add), none
        passes = call("where", self._where, records)
        kept = self._changed(batch.keep(passes), list(compress(records, passes)), lookup, self._add)
        if not wanted or all(passes):
            return kept, none
        fails, names = [not one for one in passes], {spellings(name.partition(".")[0])[1] for name in wanted}
        add = {
            name: partial(_or_none, value) if callable(value) else value
            for name, value in self._add.items()
            if spellings(self._rename.get(name, name))[1] in names
        }
        return kept, self._changed(batch.keep(fails), list(compress(records, fails)), lookup, add)

    def _changed(
        self, source: Batch, records: list[Any], lookup: template.Lookup, add: Mapping[str, Any]
    ) -> Batch:
        if not source.count:
            return Batch(0, {})
        batch = Batch(source.count, dict(source.columns))
        for name, value in add.items():
            if callable(value):
                batch.put(name, call("add", lambda one: pieces.to_json(value(one)), records))  # noqa: B023
            else:
                batch.put(name, _filled(value, source, lookup))
        for field in list(batch.columns) if self._drop else ():
            self._drop_in(batch, field)
        return self._renamed(batch) if self._rename else batch

    def _drop_in(self, batch: Batch, field: str) -> None:
        reached = [self._advance(self._drop, spelling) for spelling in spellings(field)]
        if any(inside is None for inside in reached):
            del batch.columns[field]
            return
        patterns, column = frozenset().union(*filter(None, reached)), batch.columns[field]
        if any(_may_match(pattern[-1], column) for pattern in patterns):
            pieces.checked_depth(pieces.split(column))
            values = paths.verbatim(batch.array(field))
            self._prune(values, patterns, top=True)
            batch.columns[field] = as_column(values)

    def _prune(self, value: Any, patterns: Patterns, top: bool = False) -> None:
        if type(value) is dict:
            for key, item in list(value.items()):
                if (inside := self._advance(patterns, key)) is None:
                    del value[key]
                elif inside and type(item) in (dict, list):
                    self._prune(item, inside)
        elif type(value) is list:
            if not top:  # a pattern may name a list's elements with *, or pass through them
                patterns |= {pattern[1:] for pattern in patterns if pattern[0] == "*" and pattern[1:]}
            for item in value:
                self._prune(item, patterns)

    def _renamed(self, batch: Batch) -> Batch:
        new = {Names().field(old, batch.columns): name for old, name in self._rename.items()}
        renamed = {new.get(field, field): values for field, values in batch.columns.items()}
        if len(renamed) < len(batch.columns):
            raise ConfigError(
                "`rename` gives a field the name of another one.",
                next_step="Choose a new name, or drop the other field.",
            )
        for old, name in self._rename.items():
            if (place := Names().locate(old, batch.columns)) and place[1]:
                raise ConfigError(
                    f"`rename` takes top-level fields, and {old} is nested.",
                    next_step=f'Use add={{"{name}": "{{record.{old}}}"}}.',
                )
        return Batch(batch.count, renamed)


def _or_none(function: Callable[[Any], Any], record: Any) -> Any:
    """A function in `add` was written for the records that pass `where`, and may fail on another."""
    try:
        return function(record)
    except Exception:
        return None


def _with_meta(page: Page) -> list[Any]:
    records = page.records
    for field in page.batch.columns:
        if (name := spellings(field)[0]) != field:
            for record, value in zip(records, json.loads(page.batch.array(field)), strict=True):
                if isinstance(record, dict):
                    record.setdefault(name, value)
    return records


def _filled(value: Any, batch: Batch, lookup: template.Lookup) -> list[Any]:
    places = {
        name: Names().locate(name, batch.columns) or (name, ()) for name in template.names(value, "record")
    }
    if not places:
        return [pieces.to_json(template.fill(value, lookup))] * batch.count
    if isinstance(value, str) and (whole := template.PLACEHOLDER.fullmatch(value)) and not whole[3]:
        return batch.raw(*places[whole[2]])
    columns = {name: exact(batch.array(*place)) for name, place in places.items()}

    def in_row(row: int) -> template.Lookup:
        return lambda scope, name, spec: (
            template.formatted(columns[name][row], spec) if scope == "record" else lookup(scope, name, spec)
        )

    return [pieces.to_json(template.fill(value, in_row(row))) for row in range(batch.count)]


def _may_match(last: str, column: bytes) -> bool:
    """False only where a column's text cannot hold such a key."""
    return b"{" in column and ("*" in last or b"\\" in column or last.encode() in column)


def _advance(patterns: Patterns, key: str) -> Patterns | None:
    """The patterns that apply inside a key, or None where the key is dropped."""
    inside = set()
    for pattern in patterns:
        while pattern[0] == "**" and pattern[1:]:
            inside.add(pattern)
            pattern = pattern[1:]
        for length in {1, key.count(".") + 1}:
            if fnmatchcase(key, ".".join(pattern[:length]).replace("[", "[[]").replace("?", "[?]")):
                if not pattern[length:]:
                    return None
                inside.add(pattern[length:])
    return frozenset(inside)
