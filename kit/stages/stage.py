"""`kit.stage`: the calls that a notebook makes."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from kit import gates
from kit.display.blocks import Block, Shown
from kit.project.config import choose_target, load_project
from kit.project.context import current_run
from kit.project.errors import ConfigError, GateError, nearest
from kit.stages import snapshots, writing
from kit.stages.loading import Loader, as_source
from kit.stages.publishing import Publisher
from kit.stages.workspace import Workspace
from kit.store.pending import update
from kit.store.receipt import Receipt, table_blocks
from kit.values.names import names, stage_layer, table_name

if TYPE_CHECKING:
    from pathlib import Path

    import ibis

Names = str | Sequence[str] | None


class Stage(Shown):
    """Drafts changes to the tables of one layer, and publishes them together once their gates pass."""

    def __init__(self, workspace: Workspace, loader: Loader) -> None:
        self.name, self.project, self.target = workspace.name, workspace.project, workspace.target
        self.warehouse = workspace.warehouse
        self._workspace, self._loader = workspace, loader
        self._publisher = Publisher(workspace, loader)

    def load(
        self,
        table: str,
        source: Any,
        mode: str | None = None,
        allow_empty: bool = False,
        *,
        key: Names = None,
        types: Mapping[str, str] | None = None,
        on_schema_change: str | None = None,
    ) -> "ibis.Table":
        """Draft what a source gives. `key` and `types` are for a plain iterable of dicts."""
        _one_of("mode", mode, "replace", "merge", "append")
        on_schema_change = on_schema_change or getattr(source, "on_schema_change", None)
        _one_of("on_schema_change", on_schema_change, "evolve", "fail")
        with self._publisher.drafting(table, "table") as (catalog, entry):
            entry = update(entry, allow_empty=allow_empty)
            drafted = self._loader.load(catalog, entry, as_source(source, key, types), mode)
            change = drafted.pending.change
            if on_schema_change == "fail" and change.stored and change.stored.rows and change.layout.changes:
                raise GateError(
                    f"The source of {entry.name} changed its schema: {'; '.join(change.layout.changes)}.",
                    next_step='To accept that, load once with on_schema_change="evolve"; or drop the new fields.',
                )
        return self._workspace.look(entry.name)

    def write(
        self,
        table: str,
        data: Any,
        key: Names = None,
        mode: str | None = None,
        by: Names = None,
        allow_empty: bool = False,
    ) -> "ibis.Table":
        """Draft an Ibis, pandas, Polars, Arrow or Snowpark table, by default as a replace."""
        _one_of("mode", mode, "replace", "merge", "append")
        with self._publisher.drafting(table, "table") as (catalog, entry):
            query, entry = self._loader.query(entry.name, data), update(entry, allow_empty=allow_empty)
            with self.warehouse.hold():
                writing.write(self._workspace, catalog, entry, query, key, mode, by)
        return self._workspace.look(entry.name)

    def history(
        self,
        table: str,
        data: Any,
        key: str | Sequence[str],
        track: Names = None,
        at: str | date | datetime | None = None,
        deletes: bool = True,
        allow_empty: bool = False,
    ) -> "ibis.Table":
        """Draft SCD2 versions from a snapshot. `at` is its time, or the column that dates several."""
        with self._publisher.drafting(table, "history") as (catalog, entry):
            query, entry = self._loader.query(entry.name, data), update(entry, allow_empty=allow_empty)
            with self.warehouse.hold():
                snapshots.history(self._workspace, catalog, entry, query, key, track, at, deletes)
        return self._workspace.look(entry.name)

    def view(self, table: str, expression: "ibis.Table") -> "ibis.Table":
        """Draft a view over gated tables."""
        with self._publisher.drafting(table, "view") as (catalog, entry):
            writing.view(self._workspace, catalog, entry, expression)
        return self._workspace.look(entry.name)

    def table(self, name: str) -> "ibis.Table":
        """A table as it will look after `publish()`."""
        return self._workspace.table(name)

    def sql(self, query: str, dialect: str | None = None) -> "ibis.Table":
        """A SELECT over tables as they will look. `dialect` overrides the project's sql_dialect."""
        return self._workspace.sql(query, dialect)

    def changes(self, name: str, by: Names = None) -> "ibis.Table":
        """The rows of each group (default: each key) that changed since this stage last read the table."""
        return self._workspace.changes(
            table_name(name, self.project.layers), names(by), self._loader.full_refresh
        )

    def check(self) -> "gates.Report":
        """Run the gates, and publish nothing."""
        return self._publisher.check()

    def publish(self, confirm: str | None = None) -> Receipt:
        """Gate every draft, and commit them in one transaction. `confirm` names a protected target."""
        return self._publisher.publish(confirm)

    def send(self, sink: Any, table: str, preview: bool = False) -> Any:
        """Send a keyed table's changed rows once `publish()` has succeeded. A preview sends nothing."""
        return self._publisher.send(sink, table_name(table, self.project.layers), preview)

    def save_suite(self, table: str, suite: Any) -> "Path":
        """Save a Great Expectations suite, or a list of expectations, as the table's gate."""
        self._workspace.saved_suites.add(table_name(table, self.project.layers))
        return gates.save_suite(self.project, table, suite)

    @property
    def session(self) -> Any:
        """The Snowpark session, on Snowflake."""
        return self.warehouse.session

    def blocks(self) -> Iterator[Block]:
        drafted = self._publisher.receipts()
        state = "drafted, not yet published" if drafted else "nothing drafted"
        yield f"Stage {self.name} on {self.target.name} ({self.target.engine}): {state}"
        yield from table_blocks(drafted)


def stage(
    name: str | None = None,
    target: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    full_refresh: bool = False,
    backfill: bool = False,
    reset_cursor: bool = False,
    keep_cursor: bool = False,
) -> Stage:
    """The stage "layer/name". The keywords do what the flags of `kit run` do; `params` fill suite parameters."""
    project, run = load_project(), current_run()
    if run and target not in (None, run.target):
        raise ConfigError(
            f"The notebook asks for the target {target}, but this run is on {run.target}.",
            next_step="Leave target= out of kit.stage, and choose it with --target.",
        )
    name = run.stage if run else name or ""
    stage_layer(name, project.layers)
    chosen = project.target(run.target if run else target)
    choose_target(project, chosen)
    if run:
        full_refresh = full_refresh or run.full_refresh or run.reconcile is not None
        backfill = backfill or run.backfill
        reset_cursor, keep_cursor = reset_cursor or run.reset_cursor, keep_cursor or run.keep_cursor
    workspace = Workspace(
        project, chosen, name, run, {**chosen.params, **(run.params if run else {}), **(params or {})}
    )
    on_new_definition = "reset" if reset_cursor else "keep" if keep_cursor else "stop"
    return Stage(workspace, Loader(workspace, full_refresh, backfill, on_new_definition))


def _one_of(argument: str, value: str | None, *valid: str) -> None:
    if value is not None and value not in valid:
        raise ConfigError(f"{argument}={value!r} is not known. {nearest(str(value), valid)}")
