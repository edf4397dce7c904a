"""`stage.changes`: the groups that changed upstream, and when rewriting them equals a rebuild."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kit.engines.base import Shape
from kit.engines.catalog import REMOVED, Catalog
from kit.engines.dialect import Dialect
from kit.engines.entries import TableEntry
from kit.engines.slices import Matching, in_slice
from kit.values.names import COMMIT


@dataclass(frozen=True)
class Feed:
    """One call of `changes`."""

    table: str
    by: Shape
    since: int | None  # the version that the stage last read
    until: int
    groups: str | None  # a work relation; None where every row counts as changed
    by_key: bool  # so each row of a changed group was itself written after `since`


def code_hash(notebook: Path | None) -> str | None:
    if notebook is None:
        return None
    code = notebook.read_text(encoding="utf-8")
    if notebook.suffix == ".ipynb":
        cells = json.loads(code)["cells"]
        code = json.dumps(["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"])
    return hashlib.sha1(code.encode()).hexdigest()


def changed_groups(catalog: Catalog, table: str, by: Shape, since: int | None) -> str | None:
    """A work relation of the groups with an insert, update or delete; None where the log cannot tell."""
    entry, sql = catalog.stored(table), catalog.warehouse.dialect
    if entry is None or since is None or since < entry.reshaped:
        return None
    if since < min(entry.horizon, entry.changed):
        return None
    listed = sql.names(by)
    select = f"SELECT {listed} FROM ({catalog.select(table, by)}) AS t WHERE {sql.name(COMMIT)} > {since}"
    if undo := catalog.undo_select(table, by):
        select += f" UNION ALL SELECT {listed} FROM ({undo}) AS u WHERE {sql.name(REMOVED)} > {since}"
    return catalog.warehouse.materialize(f"SELECT DISTINCT {listed} FROM ({select}) AS changed")


def feed_select(sql: Dialect, feed: Feed, whole: str, groups: str | None, named_as: Feed) -> str:
    """The rows of `whole`, a SELECT of the feed's table, that are in `groups`, which has the
    columns of the feed `named_as`."""
    if groups is None:
        return whole
    if feed.by_key and groups == feed.groups:
        # Such rows lie together at the table's end. A drafted one has no commit yet.
        newer = f"{sql.name(COMMIT)} > {feed.since} OR {sql.name(COMMIT)} IS NULL"
        whole = f"SELECT * FROM ({whole}) AS whole WHERE {newer}"
    matching = Matching(list(feed.by), groups, named_as.by)
    return f"SELECT * FROM {in_slice(sql, f'({whole})', feed.by, matching)} AS changes"


def groups_to_rewrite(
    catalog: Catalog, entry: TableEntry, feeds: Sequence[Feed], others: Collection[str]
) -> str | None:
    """The feeds' groups, pooled; None unless the stored table is just those changes behind.
    `entry` is the table's next one, and `others` are the tables that it reads in full."""
    stored, first = catalog.stored(entry.name), feeds[0]
    if stored is None or (stored.code, stored.by) != (entry.code, entry.by):
        return None
    if any(feed.groups is None or stored.reads.get(feed.table) != feed.since for feed in feeds):
        return None
    if any(catalog.changed_since(other, stored.reads.get(other, 0)) for other in others):
        return None
    if any(list(feed.by.values()) != list(first.by.values()) for feed in feeds):
        return None
    if len(feeds) == 1:
        return first.groups
    names = catalog.warehouse.dialect.names
    return catalog.warehouse.materialize(
        " UNION ".join(f"SELECT {names(f.by)} FROM {f.groups}" for f in feeds)
    )
