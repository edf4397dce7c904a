"""`stage.write` and `stage.view`: from a user's table to a draft."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kit import gates
from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog
from kit.engines.entries import TableEntry, ViewEntry, update
from kit.engines.slices import Matching, Whole
from kit.project.context import Notice
from kit.project.errors import ConfigError
from kit.query.inputs import UnprovenError
from kit.stages import evaluating, following
from kit.stages.derived import Computed, Derivation, definition_of
from kit.stages.drafts import Drafted, Drafting
from kit.stages.evaluating import Query
from kit.stages.loading import key_for
from kit.stages.reader import Sql
from kit.stages.workspace import Workspace
from kit.store.draft import Draft
from kit.store.reconcile import as_it_is

if TYPE_CHECKING:
    import ibis

    from kit.stages.replacement import Part, Replacement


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
    feeds = workspace.followed(query)
    grouped = (
        () if feeds and query.traced else query.resolve(by, "by")
    )  # a query over changes is the whole table's
    keyed = key_for(mode, query.resolve(key, "key"), entry.name, stored, partial=bool(grouped))
    mode = following.mode_for(workspace, drafting, query, mode) or "replace"
    grouped, rereads = grouped if mode == "replace" else (), False
    if feeds and mode == "append":
        query, rereads = following.rows_to_append(workspace, drafting, query)
    if workspace.run and workspace.run.reconcile and stored:
        catalog = as_it_is(catalog, stored)
    entry = update(entry, by=grouped, replaced=mode == "replace" and not grouped)
    derivation = Derivation(workspace, catalog, entry, query, (keyed, mode, grouped))

    def part(changed: "Replacement") -> "Part | None":
        if grouped:
            raise UnprovenError("it replaces the groups that it has")
        return changed.by_columns(keyed) if mode == "merge" else changed.of_table(keyed)

    if mode == "append":
        computed = Computed("rebuilt", "it appends", query.evaluate(warehouse))
    else:
        computed = derivation.compute(part)
    entry = following.with_positions(workspace, drafting, derivation.entry, query, feeds, mode == "append")
    if computed.refresh == "skipped":
        return derivation.skipped(drafting, entry, computed, feeds)
    slice_: Whole | Matching | None = computed.slice if mode == "replace" else None
    if grouped:
        present = f"SELECT DISTINCT {warehouse.dialect.names(grouped)} FROM {computed.rows} AS r"
        slice_ = Matching(
            grouped, warehouse.materialize(present), {name: query.shape[name] for name in grouped}
        )
    elif mode == "replace" and computed.refresh == "rebuilt":
        slice_ = Whole()
    draft = Draft(
        table=entry.name,
        rows=computed.rows,
        columns=query.stored_columns(),
        key=keyed,
        slice=slice_,
        append=mode == "append",
        rereads=rereads,
        partial=mode == "merge",
        exact_columns=isinstance(slice_, Whole) and bool(query.columns),
    )
    doubts = _empty_picks(warehouse, query, computed.rows, stored)
    drafted = derivation.drafted(drafting, workspace.prepare(catalog, draft, entry), computed, feeds)
    return replace(drafted, notices=[Notice("info", entry.name, doubt) for doubt in doubts])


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


def view(workspace: Workspace, catalog: Catalog, entry: ViewEntry, expression: "ibis.Table") -> ViewEntry:
    gates.load_suite(workspace.project, entry.name, entry.references)  # to refuse a wrong one now
    query = Query("", [], traced=False)
    if evaluating.is_ibis(expression) or isinstance(expression, Sql):
        stored = catalog.entries.get(entry.name, entry).shape
        query = evaluating.query_of(workspace, expression, stored, stand_in=lambda name: None)
    reads = workspace.versions(catalog, query.reads)
    ungated = reads.keys() - {*catalog.tables(), *workspace.drafts, *workspace.views}
    circular = any(entry.name in catalog.bases(name) for name in reads)
    if not query.traced or ungated or circular or query.reads & workspace.feeds.keys():
        raise ConfigError(
            f"The view {entry.name} must be an Ibis expression over other tables that the kit has gated.",
            next_step="Build it from stage.table or stage.sql, or store the rows with stage.write.",
        )
    if query.holds_secret:
        raise ConfigError(
            f"The view {entry.name} holds a secret, which anyone who may read its definition would see.",
            next_step="Store the rows with stage.write, which keeps no query's text.",
        )
    plan = workspace.plan(catalog, query)
    return update(
        entry,
        query=definition_of(plan, query) if plan else None,
        commit=catalog.entries.get(entry.name, entry).commit,
        columns=tuple(query.stored_columns()),
        definition=query.select,
        reads=dict.fromkeys(reads, 0),
    )
