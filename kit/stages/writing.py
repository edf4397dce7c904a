"""`stage.write` and `stage.view`: from a user's table to a draft."""

from typing import TYPE_CHECKING, Any

from kit import gates
from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog
from kit.engines.entries import TableEntry, ViewEntry, update
from kit.engines.slices import Matching, Whole
from kit.project.context import Notice
from kit.project.errors import ConfigError
from kit.stages import evaluating
from kit.stages.evaluating import Query
from kit.stages.incremental import Feed, groups_to_rewrite
from kit.stages.loading import key_for
from kit.stages.workspace import Drafted, Drafting, Workspace
from kit.store.draft import Draft
from kit.store.quarantine import held_count

if TYPE_CHECKING:
    import ibis


def write(
    workspace: Workspace,
    drafting: Drafting,
    entry: TableEntry,
    query: Query,
    key: Any,
    mode: str | None,
    by: Any,
) -> Drafted:
    warehouse, catalog, stored = workspace.warehouse, drafting.catalog, drafting.catalog.stored(entry.name)
    feeds, replaces = workspace.feeds_of(query), mode in (None, "replace")
    keyed = key_for(mode, query.resolve(key, "key"), entry.name, stored, partial=bool(by and not feeds))
    if mode is None and workspace.feeds and not feeds and not query.traced:
        raise ConfigError(
            f"This stage reads changes, so the rows for {entry.name} may be only a part of the table.",
            next_step='Say which: mode="merge" for a part, or mode="replace" for the whole table.',
        )
    entry = update(entry, reads=workspace.versions(catalog, query.reads))
    slice_: Whole | Matching | None = Whole() if replaces else None
    if feeds and replaces:
        entry = update(entry, by=_group_columns(entry.name, query, list(feeds.values()), by))
        groups = None if mode else _groups(workspace, catalog, entry, query, feeds)
        query = workspace.over_groups(query, groups)
        slice_ = Whole() if groups is None else Matching(entry.by, groups, next(iter(feeds.values())).by)
    elif feeds and stored is None:
        query = workspace.over_groups(query, None)
    rows = query.evaluate(warehouse)
    if by and replaces and not feeds:
        entry = update(entry, by=query.resolve(by, "by"))
        present = f"SELECT DISTINCT {warehouse.dialect.names(entry.by)} FROM {rows} AS r"
        slice_ = Matching(
            entry.by, warehouse.materialize(present), {name: query.shape[name] for name in entry.by}
        )
    draft = Draft(
        table=entry.name,
        rows=rows,
        columns=query.stored_columns(),
        key=keyed,
        slice=slice_,
        append=mode == "append",
        partial=mode == "merge",
        exact_columns=isinstance(slice_, Whole) and bool(query.columns),
    )
    notices = [Notice("info", entry.name, doubt) for doubt in _empty_picks(warehouse, query, rows, stored)]
    return Drafted(workspace.prepare(catalog, draft, entry), drafting.work, notices)


def _empty_picks(warehouse: Warehouse, query: Query, rows: str, stored: TableEntry | None) -> list[str]:
    """A mistyped path finds nothing, like a field that is not sent yet. It is said once, for a new column."""
    if query.expression is None:
        return []
    from kit.query.pick import Pick

    labels = {pick.output: pick.label for pick in query.expression.op().find(Pick)}
    new = [c for c in query.columns if c.field in labels and not (stored and c.name in stored.shape)]
    if not new:
        return []
    counts = ", ".join(f"COUNT({warehouse.dialect.name(column.name)})" for column in new)
    [(total, *filled)] = warehouse.rows(f"SELECT COUNT(*), {counts} FROM {rows} AS picked")
    return [
        f"kit.pick found {labels[column.field]} in no row, so check its path."
        for column, values in zip(new, filled, strict=True)
        if total and not values
    ]


def _group_columns(table: str, query: Query, feeds: list[Feed], by: Any) -> tuple[str, ...]:
    """The result's columns that hold the groups."""
    for feed in feeds:
        columns = query.resolve(by, "by") or tuple(feed.by)
        if set(columns) <= query.shape.keys():
            return columns
    raise ConfigError(
        f"{table} is built on the changes of {feeds[0].table} by {', '.join(feeds[0].by)}, "
        "but does not keep those columns, so the rows to replace cannot be found.",
        next_step="Keep them; or name the columns that hold their values with by=; or, for an aggregate, "
        "give its groups to changes(..., by=).",
    )


def _groups(
    workspace: Workspace, catalog: Catalog, entry: TableEntry, query: Query, feeds: dict[str, Feed]
) -> str | None:
    """The groups whose rewrite brings the table up to date; None where only a rebuild is sure to."""
    from kit.stages.locality import keeps_groups_apart

    stored, given = (
        catalog.stored(entry.name),
        {column.name: column.field or "" for column in query.columns},
    )
    if not query.traced or stored is None or list(stored.shape) != list(query.shape):
        return None
    # A held row's old version may be in another group, which must not take it for deleted.
    if held_count(catalog, entry.name) and not set(entry.by) <= set(stored.key):
        return None
    if any(len(feed.by) != len(entry.by) for feed in feeds.values()):
        return None
    by = {name: list(feed.by) for name, feed in feeds.items()}
    if not keeps_groups_apart(query.expression.op(), by, [given[name] for name in entry.by]):
        return None
    others = query.reads & entry.reads.keys()
    if others & {*workspace.drafts, *workspace.views}:
        return None
    return groups_to_rewrite(catalog, entry, list(feeds.values()), others)


def view(workspace: Workspace, catalog: Catalog, entry: ViewEntry, expression: "ibis.Table") -> ViewEntry:
    gates.load_suite(workspace.project, entry.name, entry.references)  # to refuse a wrong one now
    query = Query("", [], traced=False)
    if evaluating.is_ibis(expression):
        query = evaluating.from_ibis(workspace.backend, expression, lambda name: None)
        query = query.named_like(workspace.warehouse, catalog.entries.get(entry.name, entry).shape)
    reads = workspace.versions(catalog, query.reads)
    ungated = reads.keys() - {*catalog.tables(), *workspace.drafts, *workspace.views}
    circular = any(entry.name in catalog.bases(name) for name in reads)
    if not query.traced or ungated or circular or workspace.feeds_of(query):
        raise ConfigError(
            f"The view {entry.name} must be an Ibis expression over other tables that the kit has gated.",
            next_step="Build it from stage.table or stage.sql, or store the rows with stage.write.",
        )
    return update(
        entry,
        commit=catalog.entries.get(entry.name, entry).commit,
        columns=tuple(query.stored_columns()),
        definition=query.select,
        reads=dict.fromkeys(reads, 0),
    )
