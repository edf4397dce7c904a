"""`stage.changes`: the groups that changed upstream, for work that leaves the warehouse."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kit.engines.base import Shape
from kit.engines.catalog import REMOVED, Catalog
from kit.engines.entries import StageEntry, update
from kit.engines.slices import Matching, in_slice
from kit.store.changelog import is_logged
from kit.values.names import COMMIT

GIVEN_UP = 2  # a table that was offered every row in so many runs, and not written, no longer follows


@dataclass(frozen=True)
class Feed:
    """One call of `changes`."""

    table: str
    by: Shape
    since: int | None  # the version whose changes have been read; None gives every row
    until: int

    def select(self, catalog: Catalog, whole: str) -> str:
        """The rows of `whole`, a SELECT of the table, in the groups with an insert, an update or a delete."""
        sql, stored = catalog.warehouse.dialect, catalog.stored(self.table)
        if self.since is None or stored is None or not is_logged(stored, self.since):
            return whole
        newer = f"{sql.name(COMMIT)} > {self.since} OR {sql.name(COMMIT)} IS NULL"  # a drafted row has no commit yet
        if stored.key and set(stored.key) <= set(self.by):
            return f"SELECT * FROM ({whole}) AS changes WHERE {newer}"
        listed = sql.names(self.by)
        changed = f"SELECT {listed} FROM ({catalog.select(self.table, self.by)}) AS t WHERE {newer}"
        if undo := catalog.undo_select(self.table, self.by):
            changed += (
                f" UNION ALL SELECT {listed} FROM ({undo}) AS u WHERE {sql.name(REMOVED)} > {self.since}"
            )
        groups = Matching(list(self.by), f"(SELECT DISTINCT {listed} FROM ({changed}) AS changed)", self.by)
        return f"SELECT * FROM {in_slice(sql, f'({whole})', self.by, groups)} AS changes"


def position(catalog: Catalog, stage: str, table: str, code: str | None) -> int | None:
    """How far every table that follows `table` in a stage has come with this code; None if one has not begun.
    A stage that writes none of its changes keeps a position of its own."""
    own, upstream = catalog.entries.get(stage), catalog.stored(table)
    if code is None or not isinstance(own, StageEntry) or upstream is None:
        return None
    entries = [catalog.entries.get(name) for name in own.followers.get(table, ())] or [own]
    if not all(entry and entry.code == code and table in entry.reads for entry in entries):
        return None
    if any(catalog.changed_since(name, e.reads[name]) for e in entries if e for name in e.lookups):
        return None  # any row may look up what changed
    since = min(entry.reads[table] for entry in entries if entry)
    return since if since >= upstream.reshaped and is_logged(upstream, since) else None


def is_follower(catalog: Catalog, stage: str, table: str, feed: Feed) -> bool:
    """Whether a table holds all that came before a feed's changes."""
    own = catalog.entries.get(stage)
    listed = isinstance(own, StageEntry) and table in own.followers.get(feed.table, ())
    return feed.since is None or (listed and table in catalog.entries)


def stage_entry(
    catalog: Catalog,
    stage: str,
    code: str | None,
    feeds: Collection[Feed],
    written: Mapping[str, Collection[str]],
    first: bool,
) -> StageEntry:
    """The stage's entry after a publish, which may be its run's `first`. `written` gives the tables whose
    changes each table was made from."""
    was = catalog.entries.get(stage)
    was = was if isinstance(was, StageEntry) else StageEntry(name=stage, owner=stage)
    reads, followers = dict(was.reads if was.code == code else {}), dict(was.followers)
    for feed in {feed.table: feed for feed in feeds}.values():
        if feed.table not in reads or catalog.changed_since(feed.table, reads[feed.table]):
            reads[feed.table] = feed.until
        missed = dict(followers.get(feed.table, {}))
        for name in missed if first else ():
            missed[name] += name not in catalog.entries or catalog.entries[name].code != code
        missed |= {name: 0 for name in written if feed.table in written[name]}
        followers[feed.table] = {name: runs for name, runs in missed.items() if runs < GIVEN_UP}
    return update(was, code=code, reads=reads, followers=followers)
