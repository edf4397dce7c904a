"""Derived tables whose inputs a command changes outside the undo log."""

from collections.abc import Collection

from kit.engines.catalog import Catalog
from kit.engines.entries import CatalogEntry, update


def depends_on(catalog: Catalog, entry: CatalogEntry, tables: Collection[str]) -> bool:
    """Whether it is a table that a query built, and is one of these or reads one."""
    inputs = {entry.name}.union(*map(catalog.bases, entry.reads))
    return entry.kind != "view" and entry.query is not None and not inputs.isdisjoint(tables)


def awaits_rebuild(entry: CatalogEntry) -> bool:
    """A query that has no version lacks its `source` too."""
    return bool(entry.kind != "view" and entry.query and entry.query.source and not entry.query.digest)


def to_rebuild(entry: CatalogEntry) -> CatalogEntry:
    """Without its digest the next run rebuilds it. Its lineage stays."""
    return update(entry, query=entry.query and update(entry.query, digest=None))
