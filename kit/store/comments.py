"""Descriptions as the warehouse's own comments."""

from collections.abc import Iterable, Mapping

from kit.engines.base import Warehouse
from kit.engines.entries import CatalogEntry, ViewEntry


def save_comments(
    warehouse: Warehouse, entries: Iterable[CatalogEntry], before: Mapping[str, CatalogEntry]
) -> None:
    """Send only the comments that differ from those of the versions `before`."""
    for entry in entries:
        was, wanted = before.get(entry.name), _comments(entry)
        had = _comments(was) if was and not _replaced(warehouse, was, entry) else {}
        names = ("", *entry.shape)
        if changed := {name: wanted.get(name, "") for name in names if wanted.get(name) != had.get(name)}:
            for statement in warehouse.dialect.comments(entry.name, entry.kind == "view", changed):
                warehouse.rows(statement)


def _comments(entry: CatalogEntry) -> dict[str, str]:
    return {name: text.replace("\0", "") for name, text in (entry.inherited | entry.descriptions).items()}


def _replaced(warehouse: Warehouse, was: CatalogEntry, entry: CatalogEntry) -> bool:
    """What is replaced loses its comments. Where DDL is transactional, every publish replaces a view."""
    if isinstance(was, ViewEntry) and isinstance(entry, ViewEntry):
        return warehouse.transactional_ddl or (was.definition, was.shape) != (entry.definition, entry.shape)
    return not was.shape.items() <= entry.shape.items()
