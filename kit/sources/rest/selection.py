"""Finding a page's records, and the `meta` values that stand around them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from kit.project.errors import ConfigError, SourceError, nearest
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.batch import Splitter
from kit.sources.naming import added
from kit.sources.rest.messages import Page

# At each step of the path: the members there, and the key taken.
Trail = dict[int, tuple[dict[str, Raw], str]]


def meta_paths(meta: Any) -> dict[str, paths.Keys]:
    """Each `meta` column's name and path."""
    if isinstance(meta, Mapping):
        return {name: paths.keys(path) for name, path in meta.items()}
    listed = [paths.keys(path) for path in ([meta] if isinstance(meta, str) else meta or ())]
    named = {path[-1]: path for path in listed if path and path[-1] != "*"}
    if len(named) < len(listed):
        raise ConfigError(
            "Each `meta` path needs a last key of its own, to name its column.",
            next_step='Name them yourself: meta={"day": "days.*.date"}.',
        )
    return named


class Selector:
    def __init__(self, records: paths.JsonPath | None, meta: Any, optional: bool) -> None:
        self._path, self._meta, self._optional = paths.keys(records), meta_paths(meta), optional
        self._splitter = Splitter()

    def select(self, page: Page) -> None:
        """Set the page's `array` and `batch`."""
        misses: list[tuple[str, Sequence[str]]] = []
        found = list(self._walk(page, page.document, 0, {}, misses))
        if misses and not found and not self._optional and _holds_data(page.document):
            (missing, present), said = misses[0], _error_in(page)
            raise SourceError(
                f"{page!r} with data, but with nothing at the records path {'.'.join(self._path)}. "
                + (f"It says: {scrub(str(said))[:2000]}" if said else nearest(missing, present)),
                next_step="Correct `records`; preview() without it suggests one. If the API leaves the path "
                "out when it has no records, set optional=True.",
            )
        if len(found) == 1 and paths.opening(found[0][0]) == b"[":
            page.array = found[0][0]
            page.batch = self._splitter.split(page.array)
            counts = [page.count]
        else:
            groups = [
                paths.elements(value) if paths.opening(value) == b"[" else [value] for value, _ in found
            ]
            page.array = b"[%b]" % b",".join(record for group in groups for record in group)
            page.batch = self._splitter.split(page.array)
            counts = list(map(len, groups))
            page.lists = counts if all(paths.opening(value) == b"[" for value, _ in found) else ()
        for name, path in self._meta.items() if page.count else ():
            values = (self._around(page, trail, path) for _, trail in found)
            page.batch.put(added(name), [v for v, n in zip(values, counts, strict=True) for _ in range(n)])

    def _walk(
        self, page: Page, value: Raw, depth: int, trail: Trail, misses: list[tuple[str, Sequence[str]]]
    ) -> Iterator[tuple[Raw, Trail]]:
        rest, kind = self._path[depth:], paths.opening(value)
        if kind == b"n":
            if depth and _error_in(page):
                misses.append(("", list(page.members)))
        elif not rest:
            if kind not in b"[{" and "*" not in self._path:
                misses.append(("", list(page.members)))
            elif "*" in self._path or kind == b"[" or len(value) > 2:
                yield value, trail
        else:
            inside = paths.members(value) if depth else page.members
            steps = list(paths.step(inside, rest))
            if not steps and (inside or kind not in b"[{" or (kind == b"{" and rest[0] != "*")):
                misses.append((rest[0], list(inside)))
            for key, after in steps:
                onward = trail | {depth: (inside, key)} if self._meta else trail
                yield from self._walk(page, inside[key], len(self._path) - len(after), onward, misses)

    def _around(self, page: Page, trail: Trail, path: paths.Keys) -> Raw:
        """A `*` that the path shares with the records path stands for the same match."""
        shared = [depth for depth in trail if depth < len(path) and path[:depth] == self._path[:depth]]
        depth = max(shared, default=0)
        inside, key = trail.get(depth, (page.members, ""))
        if path[depth:] == ("*",) and path == self._path[: depth + 1]:
            return paths.encode(key)
        if path[depth:][:1] == ("*",) and path[: depth + 1] == self._path[: depth + 1]:
            return paths.at(inside[key], path[depth + 1 :])
        found = [paths.at(inside[one], rest) for one, rest in paths.step(inside, path[depth:])]
        return paths.encode(found) if path[depth] == "*" else next(iter(found), paths.NULL)


def _error_in(page: Page) -> Any:
    return page.get("error") or page.get("errors")


def _holds_data(document: Raw) -> bool:
    """Whether any value is other than null, false, 0 or empty."""
    tokens = re.finditer(rb"(%b)(\s*:)?|true|[1-9]" % paths.STRING, bytes(document))
    return any(not token[2] and token[1] != b'""' for token in tokens)
