"""Writing rows that were made from `stage.changes`, and so may be only a part of their table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from kit.engines.entries import TableEntry, update
from kit.project.context import command
from kit.project.errors import ConfigError
from kit.stages.drafts import Drafting
from kit.stages.evaluating import Query, from_ibis
from kit.stages.feeds import Feed, is_follower
from kit.stages.workspace import Workspace
from kit.store.changelog import is_logged

Entry = TypeVar("Entry", bound=TableEntry)
SAY_MODE = (
    'Say which: mode="merge" for a part, or mode="replace" for the whole table, or whole groups with by=.'
)


def may_be_partial(workspace: Workspace, query: Query | None) -> bool:
    """A query over changes stands for the whole table. Rows that went through Python have lost that link."""
    return not (query and query.traced) and bool(workspace.followed(None))


def mode_for(
    workspace: Workspace, drafting: Drafting, query: Query | None, mode: str | None, advice: str = SAY_MODE
) -> str | None:
    """The mode in which to write rows, once it is known that none would be lost."""
    table = drafting.table
    if not may_be_partial(workspace, query):
        return mode
    if mode is None:
        raise ConfigError(
            f"This stage reads changes, so the rows for {table} may be only a part of the table.",
            next_step=advice,
        )
    for feed in workspace.followed(None) if mode == "merge" else ():
        if not is_follower(drafting.catalog, workspace.name, table, feed):
            again = command("run", workspace.name, "--full-refresh", target=workspace.target.name)
            raise ConfigError(
                f"{table} has not had the earlier rows of {feed.table}, and was given only the latest changes.",
                next_step=f"Give it all of them once, with {again} or kit.stage(full_refresh=True).",
            )
    # A full refresh gives every row, so the others were deleted upstream.
    starts_again = workspace.options.full_refresh and table not in workspace.committed
    return "replace" if mode == "merge" and starts_again else mode


def rows_to_append(workspace: Workspace, drafting: Drafting, query: Query) -> tuple[Query, bool]:
    """The query over the changes that its own table has not had, and whether some may be there already."""
    catalog, stored = drafting.catalog, drafting.catalog.stored(drafting.table)
    feeds, repeats = {}, False
    for name, feed in workspace.feeds.items():
        had, upstream = stored.reads.get(feed.table) if stored else None, catalog.stored(feed.table)
        if query.traced:
            logged = had is not None and upstream and is_logged(upstream, had)
            everything = workspace.options.full_refresh or workspace.drafted_change(feed.table)
            feed = replace(feed, since=had if logged and not everything else None)
        feeds[name] = feed
        behind = feed.since is None or (had is not None and feed.since < had)
        repeats |= (
            behind and stored is not None and feed.table in {f.table for f in workspace.followed(query)}
        )
    if not query.traced:
        return query, repeats

    def stand_in(name: str) -> str | None:
        feed = feeds.get(name)
        return feed.select(catalog, workspace.rows_of(feed.table)) if feed else workspace.stand_in(name)

    return from_ibis(workspace.backend, query.expression, stand_in).named_like(
        workspace.warehouse, query.shape
    ), repeats


def with_positions(
    workspace: Workspace,
    drafting: Drafting,
    entry: Entry,
    query: Query | None,
    feeds: Sequence[Feed],
    appends: bool = False,
) -> Entry:
    """The entry, with all that its rows may have come from, and how far it has followed each feed."""
    reads = dict(entry.reads)
    if not (query and query.traced):
        reads = workspace.versions(drafting.catalog, workspace.fetched) | reads
        reads |= {feed.table: feed.until for feed in reversed(feeds)}
        followed = {feed.table for feed in feeds}
        others = (drafting.catalog.entries.get(name) for name in reads if name not in followed)
        if feeds and not appends:
            entry = update(
                entry, lookups=tuple(one.name for one in others if one and one.owner != entry.owner)
            )
    return update(entry, reads=reads, code=workspace.code if feeds else None)
