"""`kit.stage`: the calls that a notebook makes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from kit import gates
from kit.display.blocks import Block, Shown
from kit.engines import is_remote
from kit.engines.catalog import own_columns
from kit.engines.entries import HistoryEntry, TableEntry, ViewEntry
from kit.project.config import choose_target, load_project
from kit.project.context import Notice, current_run
from kit.project.errors import ConfigError, NotPlannedError, nearest
from kit.query.lineage import through_draft
from kit.stages import following, loading, notebook, ownership, publishing, snapshots, writing
from kit.stages.drafts import Drafted, Drafting, StageOptions
from kit.stages.evaluating import Query, query_of
from kit.stages.reader import Sql
from kit.stages.workspace import Workspace
from kit.store.receipt import Receipt, table_blocks
from kit.values.names import names, stage_layer, table_name

if TYPE_CHECKING:
    from pathlib import Path

    import ibis

Names = str | Sequence[str] | None
References = Mapping[str, str] | None
Mode = Literal["replace", "merge", "append"] | None


class Stage(Shown):
    """Drafts changes to the tables of one layer, and publishes them together once their gates pass."""

    def __init__(self, workspace: Workspace) -> None:
        self.name, self.project, self.target = workspace.name, workspace.project, workspace.target
        self.warehouse, self._workspace = workspace.warehouse, workspace
        notebook.note_opened(workspace)

    def load(
        self,
        table: str,
        source: Any,
        mode: Mode = None,
        allow_empty: bool = False,
        *,
        key: Names = None,
        types: Mapping[str, str] | None = None,
        duplicates: Literal["refuse", "last"] | None = None,
        on_schema_change: Literal["evolve", "fail"] | None = None,
        transient: bool = False,
        cluster_by: Names = None,
    ) -> "ibis.Table":
        """Draft what a source gives, and return the table as it will look. Threads may load tables at once.

        A null key is an error, and an append of a stored key fails the gate, but a row that a cursor or a retry
        reads again is not added twice. NaN and Infinity are doubles, or strings when nested or among text; in
        dicts, a NaN in a column that is not of numbers is null, as in pandas. When a column widens to text, 4.0
        becomes 4. Half a surrogate pair is kept as its escape.

        Args:
            table: The table, as layer.table.
            source: A stream, a database table, files, or an iterable of dicts.
            mode: By default the load replaces what it read in full, and merges by key elsewhere. "replace"
                ignores the saved cursor and replaces the table, "merge" keeps the rows that did not come,
                unless the source marks them deleted, and "append" only adds.
            allow_empty: Let the load leave the table, or a file that had rows, with none.
            key: For dicts, the field or fields that identify a record. A source takes its own.
            types: For dicts, the types of some fields, such as {"at": "timestamp"}. A source takes its own.
            duplicates: "last" keeps the last of the differing records that share a key in one page, file,
                query or list, with no cursor to order them. By default they fail the load.
            on_schema_change: By default the table follows its source, but a column that vanishes stops the load
                if another table reads it. "evolve" accepts that too, and "fail" refuses any change of columns.
            transient: On Snowflake, make the table without Fail-safe. It holds from the table's first publish.
            cluster_by: On Snowflake, the column or columns of the table's clustering key.

        Example:
            stage.load("raw.orders", [{"id": 1, "cents": 250}], key="id")
        """
        _one_of("mode", mode, "replace", "merge", "append")
        _one_of("duplicates", duplicates, "refuse", "last")
        on_schema_change = on_schema_change or getattr(source, "on_schema_change", None)
        _one_of("on_schema_change", on_schema_change, "evolve", "fail")
        workspace = self._workspace
        with workspace.drafting(table, "table") as drafting:
            entry = TableEntry(
                **self._fields(drafting, None),
                **self._table_fields(drafting, allow_empty, transient, cluster_by),
            )
            given = loading.as_source(source, key, types)
            if given is source and workspace.run and not workspace.run.fetch:
                raise NotPlannedError(
                    f"It fetches the source of {drafting.table}. Name the stage to allow that."
                )
            feeds = [] if given is source else workspace.followed(None)
            if given is not source:  # plain records may have come from other tables
                mode = following.mode_for(workspace, drafting, None, mode)  # type: ignore[assignment]
                entry = following.with_positions(workspace, drafting, entry, None, feeds, mode == "append")
            drafted = loading.load(
                workspace, drafting, entry, given, mode, duplicates, given is not source, on_schema_change
            )
            workspace.add(replace(drafted, follows={feed.table for feed in feeds}))
        return workspace.look(drafting)

    def write(
        self,
        table: str,
        data: Any,
        key: Names = None,
        mode: Mode = None,
        by: Names = None,
        allow_empty: bool = False,
        *,
        references: References = None,
        transient: bool = False,
        cluster_by: Names = None,
    ) -> "ibis.Table":
        """Draft a table from a query or a DataFrame, and return it as it will look.

        Write the plain query for the whole table: the kit computes only the rows that may have changed.

        A replace gives the table exactly the data's columns, but keeps one that a held row's old version needs.
        Other modes only add and widen columns. A name in lower case stays as written, and any other goes to
        snake case, unless the table already has it. A named pandas index is a column, and incoming `_kit_`
        columns are dropped. Zoned times are stored in UTC. Arrays, structs and maps become JSON, in which NaN
        and times are text and bytes are base64. Intervals and nanoseconds are refused.

        Args:
            table: The table, as layer.table.
            data: An Ibis, pandas, Polars, Arrow or Snowpark table, or a list of dicts.
            key: The column or columns that identify a row. The gate refuses a null or a repeat.
            mode: "replace", the default, gives the table exactly these rows and columns. "merge" updates and
                adds rows by key, and keeps the stored values of columns that the data lacks. "append" only adds.
            by: Replace only the groups of these columns that the data has, such as its days.
            allow_empty: Let the write leave a table that had rows with none.
            references: For a column, the column that must hold each of its values, as layer.table.column.
            transient: On Snowflake, make the table without Fail-safe. It holds from the table's first publish.
            cluster_by: On Snowflake, the column or columns of the table's clustering key.

        Example:
            stage.write("staging.orders", stage.table("raw.orders").filter(_.cents > 0), key="id")
        """
        _one_of("mode", mode, "replace", "merge", "append")

        def draft(drafting: Drafting, query: Query) -> Drafted:
            entry = TableEntry(
                **self._fields(drafting, references),
                **self._table_fields(drafting, allow_empty, transient, cluster_by),
            )
            return writing.write(self._workspace, drafting, entry, query, key, mode, by)

        return self._look(self._derive(table, "table", data, draft), data)

    def history(
        self,
        table: str,
        data: Any,
        key: str | Sequence[str],
        track: Names = None,
        at: str | date | datetime | None = None,
        deletes: bool | None = None,
        allow_empty: bool = False,
        *,
        references: References = None,
        transient: bool = False,
        cluster_by: Names = None,
    ) -> "ibis.Table":
        """Draft SCD2 versions from a snapshot, and return the history as it will look.

        Args:
            table: The table, as layer.table.
            data: The snapshot, in any form that `write` takes.
            key: The column or columns that identify an entity within a snapshot.
            track: The columns whose change opens a version; by default all. The others are updated in place.
            at: The snapshot's time, by default now; or the column that dates several, which is not stored.
            deletes: By default a key that a snapshot lacks is closed. False lets the data leave out keys and
                columns, as when each row has its own time. True closes keys even if most of them are absent
                from one date of the `at` column to the next, which is otherwise refused.
            allow_empty: Let an empty snapshot close every key.
            references: For a column, the column that must hold each of its values, as layer.table.column.
            transient: On Snowflake, make the table without Fail-safe. It holds from the table's first publish.
            cluster_by: On Snowflake, the column or columns of the table's clustering key.

        Example:
            stage.history("curated.customers", stage.table("staging.customers"), key="id", track="city")
        """

        def draft(drafting: Drafting, query: Query) -> Drafted:
            entry = HistoryEntry(
                **self._fields(drafting, references),
                **self._table_fields(drafting, allow_empty, transient, cluster_by),
            )
            return snapshots.history(self._workspace, drafting, entry, query, key, track, at, deletes)

        return self._look(self._derive(table, "history", data, draft), data)

    def view(self, table: str, expression: "ibis.Table", *, references: References = None) -> "ibis.Table":
        """Draft a view, and return it as it will look.

        Args:
            table: The view, as layer.table.
            expression: An Ibis table from `table` or `sql`, over tables that the kit publishes.
            references: For a column, the column that must hold each of its values, as layer.table.column.

        Example:
            stage.view("staging.large_orders", stage.sql("select * from staging.orders where cents > 9999"))
        """
        workspace = self._workspace
        with workspace.drafting(table, "view") as drafting, workspace.lock:
            entry = ViewEntry(**self._fields(drafting, references))
            workspace.add_view(writing.view(workspace, drafting.catalog, entry, expression))
        return self._look(drafting, expression)

    def _look(self, drafting: Drafting, data: Any) -> "ibis.Table":
        """For a SQL model, just the names of its columns: a run of models need not import Ibis."""
        if isinstance(data, Sql):
            return list(own_columns(self._workspace.shape(drafting.catalog, drafting.table)))
        return self._workspace.look(drafting)

    def _parse(self, query: str, dialect: str | None, params: Mapping[str, Any]) -> Sql:
        return self._workspace.parse(query, dialect, params)

    def _fields(self, drafting: Drafting, references: References) -> dict[str, Any]:
        """What entries of every kind have."""
        if not isinstance(references, Mapping | None):
            raise ConfigError('references= maps columns to others, such as {"shop_id": "staging.shops.id"}.')
        return {
            "name": drafting.table,
            "owner": self.name,
            "in_project": ownership.is_declared(self.project, self.name, drafting.table),
            "references": dict(references or {}),
        }

    def _table_fields(
        self, drafting: Drafting, allow_empty: bool, transient: bool, cluster_by: Any
    ) -> dict[str, Any]:
        stored = drafting.catalog.stored(drafting.table)
        if stored and stored.transient != transient and is_remote(self._workspace.target):
            message = (
                f"stays {'transient' if stored.transient else 'permanent'}, which Snowflake cannot change. "
                f"Pass transient={stored.transient}, or drop the table and make it again"
            )
            self._workspace.add_notice(Notice("warning", stored.name, message))
        return {"allow_empty": allow_empty, "transient": transient, "cluster_by": names(cluster_by)}

    def _derive(
        self, table: str, kind: str, data: Any, draft: Callable[[Drafting, Query], Drafted]
    ) -> Drafting:
        workspace = self._workspace
        with workspace.lock, workspace.drafting(table, kind) as drafting:
            query = self._query(drafting, data)
            with workspace.working(drafting.work):
                again = partial(self._derive, table, kind, data, draft)
                drafted = workspace.with_inputs(drafting.catalog, draft(drafting, query), query, again)
                read = workspace.bases(drafting.catalog, query.reads)
                if drafting.table in workspace.drafts.keys() & (read if query.traced else workspace.fetched):
                    drafted = _built_on(drafted, workspace.drafts[drafting.table])
                workspace.add(drafted)
        return drafting

    def _query(self, drafting: Drafting, data: Any) -> Query:
        workspace, stored = self._workspace, drafting.catalog.stored(drafting.table)
        given = workspace, data, stored.shape if stored else (), drafting.work.new_folder()
        query = query_of(*given, workspace.unfiltered)
        if query.reads & workspace.feeds.keys() and following.may_be_partial(workspace, query):
            query = query_of(*given)  # it joins rows that Python made from just the changes
        if query.spooled:
            drafting.work.adopt(query.select)
        return query

    def table(self, name: str) -> "ibis.Table":
        """A table as it will look after `publish()`. It follows later drafts, and still works afterwards.

        It hides `_kit_` columns other than `_kit_file`, unless a query names them. JSON is parsed by
        `to_pandas()`, and is text in `to_polars()`, `to_pyarrow()` and `to_pyarrow_batches()`. Wrap your own
        rows in `ibis.memtable` to join them.

        Args:
            name: The table, as layer.table.

        Example:
            stage.table("raw.orders").head().to_pandas()
        """
        return self._workspace.table(name)

    def sql(
        self, query: str, dialect: str | None = None, params: Mapping[str, Any] | None = None
    ) -> "ibis.Table":
        """One SELECT over tables as they will look, as an Ibis table.

        Args:
            query: The SQL, which names tables as layer.table.
            dialect: "duckdb" or "snowflake". By default the project's sql_dialect.
            params: A value for each `:name` in the query. It is bound as a value, never pasted as text.

        Example:
            stage.write("staging.orders", stage.sql("select id, cents from raw.orders"), key="id")
        """
        return self._workspace.sql(query, dialect, params)

    def changes(self, name: str, by: Names = None) -> "ibis.Table":
        """The rows of each group that had an insert, an update or a delete since this stage last wrote them.

        It is for work that leaves the warehouse, such as pandas or an API. A query needs none of it.

        The rows may be only a part of their table, so `write` and `load` need a `mode`, and `history` needs
        `deletes`. An Ibis expression over them means the same as one over the whole table, unless it is appended.

        Args:
            name: The table, as layer.table.
            by: The columns that form a group. By default the table's key.

        Example:
            changed = stage.changes("staging.reviews").to_pandas()
            stage.write("curated.moods", score(changed), key="id", mode="merge")
        """
        with self._workspace.lock:
            return self._workspace.changes(table_name(name, self.project.layers), names(by))

    def describe(self, table: str, text: str | None = None, /, **columns: str) -> None:
        """Describe a table and its columns, in the next publish. A column that is passed on unchanged inherits.

        Args:
            table: A table or view of this stage, drafted or published.
            text: What one row of it is.
            columns: What each column means. Empty text removes a description.

        Example:
            stage.describe("staging.orders", "One row for each order.", cents="The total, with tax.")
        """
        given = columns | ({} if text is None else {"": text})
        self._workspace.describe(table_name(table, self.project.layers), given)

    def check(self) -> "gates.Report":
        """Run the drafts' gates, and publish nothing.

        Example:
            stage.check().failing("staging.orders").to_pandas()
        """
        return publishing.check(self._workspace)

    def publish(self, confirm: str | None = None) -> Receipt:
        """Gate every draft, and commit them all in one transaction. After Ctrl-C, call it again.

        Args:
            confirm: The target's name, to publish to a protected one outside `kit run`.

        Example:
            stage.publish()["staging.orders"].inserted
        """
        return publishing.publish(self._workspace, confirm)

    def send(self, sink: Any, table: str, preview: bool = False) -> Any:
        """Send a table's new and changed rows to an API, once `publish()` has succeeded.

        Args:
            sink: Where to, from `api.sink`.
            table: A table that has a key.
            preview: Return the first request's body, and send nothing.

        Example:
            stage.send(crm.sink("contacts"), "analytics.contacts")
        """
        return publishing.send(self._workspace, sink, table_name(table, self.project.layers), preview)

    def save_suite(self, table: str, suite: Any) -> "Path":
        """Save a table's gate under expectations/, and return the file's path.

        Args:
            table: The table, as layer.table.
            suite: A Great Expectations suite, or a list of expectations.

        Example:
            stage.save_suite("staging.orders", [gxe.ExpectColumnValuesToNotBeNull(column="city")])
        """
        self._workspace.note_suite(table_name(table, self.project.layers))
        return gates.save_suite(self.project, table, suite)

    @property
    def session(self) -> Any:
        """The Snowpark session, on Snowflake."""
        return self.warehouse.session

    def blocks(self) -> Iterator[Block]:
        self._workspace.recover()
        drafted = publishing.receipts(self._workspace)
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
    session: Any = None,
) -> Stage:
    """Open a stage, which drafts the tables of one layer and publishes them together.

    Args:
        name: The stage, as layer/name. Under `kit run` it is the notebook's, and may be left out.
        target: Its name in kit.toml. By default the run's, else KIT_TARGET, else default_target.
        params: Values for the parameters of suites.
        full_refresh: Read every source in full, and replace its table.
        backfill: Read the range that each cursor declares, and leave the saved cursor where it is.
        reset_cursor: Start again where a source's definition has changed.
        keep_cursor: Carry on from the saved cursor although a source's definition has changed.
        session: A Snowpark session to work in, as in Snowflake's own notebooks. The kit never closes it.

    Example:
        stage = kit.stage("raw/shop")
        stage.load("raw.orders", [{"id": 1}], key="id")
        stage.publish()
    """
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
    options = StageOptions(
        params={**chosen.params, **(run.params if run else {}), **(params or {})},
        full_refresh=full_refresh,
        backfill=backfill,
        on_new_definition="reset" if reset_cursor else "keep" if keep_cursor else "stop",
        session=session,
    )
    return Stage(Workspace(project, chosen, name, run, options))


def _built_on(drafted: Drafted, earlier: Drafted) -> Drafted:
    """A draft that is made from the one that it replaces also depends on all that that one did."""
    entry = through_draft(drafted.pending.entry, earlier.pending.entry)
    return replace(
        drafted,
        pending=drafted.pending.with_entry(query=entry.query, reads=entry.reads),
        inputs={**drafted.inputs, **earlier.inputs},
        shapes={**drafted.shapes, **earlier.shapes},
    )


def _one_of(argument: str, value: str | None, *valid: str) -> None:
    if value is not None and value not in valid:
        raise ConfigError(f"{argument}={value!r} is not known. {nearest(str(value), valid)}")
