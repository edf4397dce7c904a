"""Reading tables as Ibis expressions: what a stage and a connection share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from kit.engines import open_warehouse
from kit.engines.base import Shape, Warehouse
from kit.engines.catalog import Catalog
from kit.engines.entries import ViewEntry
from kit.project.config import Project, Target
from kit.project.errors import ConfigError
from kit.project.system import collector_paused
from kit.query.rendering import compile_tree, is_portable
from kit.values.names import table_name
from kit.values.types import stored_type

if TYPE_CHECKING:
    import ibis

    from kit.query.backend import Backend


@dataclass(frozen=True)
class Sql:
    """A translated query, which a stage can write without importing Ibis."""

    tree: Any


class Reader:
    def __init__(self, project: Project, target: Target, warehouse: Warehouse | None = None) -> None:
        self.project, self.target = project, target
        self.warehouse = warehouse or open_warehouse(project, target)
        self._catalog: Catalog | None = None

    @cached_property
    def backend(self) -> "Backend":
        with collector_paused():
            from kit.query.backend import Backend

        return Backend(self.warehouse, self.stand_in, self.note_fetch)

    def catalog(self) -> Catalog:
        """The warehouse as it is now."""
        catalog = self._catalog
        if catalog is None or not catalog.is_current():
            catalog = self._catalog = Catalog.read(self.warehouse)
        return catalog

    def stand_in(self, table: str) -> str | None:
        """The SELECT to read in a table's place, where a crash left it wider than it was published."""
        catalog = self._catalog
        return catalog.select(table) if catalog and catalog.is_untidy(table) else None

    def render_view(self, view: ViewEntry, stand_in: Callable[[str], str | None]) -> str:
        """A view's SELECT, with other SELECTs in the place of some of its tables."""
        from kit.query.translate.parsing import parse

        [tree] = parse(view.definition, self.warehouse.dialect.engine)
        return compile_tree(tree, self.warehouse, stand_in).select

    def note_read(self, catalog: Catalog, table: str) -> None:
        """Called when a user's query names a table."""

    def note_fetch(self, tables: set[str]) -> None:
        """Called when rows that come from these tables leave the warehouse."""

    def shape(self, catalog: Catalog, table: str) -> Shape:
        shape = catalog.shape(table)
        if shape is None:
            raise catalog.no_such(table)
        return shape

    def table(self, name: str) -> "ibis.Table":
        """A table as an Ibis expression."""
        table = name.lower() if str(name).startswith("_kit.") else table_name(name, self.project.layers)
        catalog = self.catalog()
        shape: dict[str, Any] = self.shape(catalog, table)
        self.note_read(catalog, table)
        if table not in catalog.entries and not self.stand_in(table):  # not the kit's, so of any type
            shape = self.warehouse.describe(f"SELECT * FROM {self.warehouse.dialect.table(table)}")
        return self.named(table, shape)

    def hidden(self, shape: Shape) -> list[str]:
        """The columns to leave out of a table."""
        return []

    def named(self, table: str, shape: Shape) -> "ibis.Table":
        whole, hidden = self.backend.named(table, shape), self.hidden(shape)
        from kit.query.preview import previewed  # once `backend` has imported Ibis

        return previewed(whole.drop(*hidden) if hidden else whole, lambda: self.caption(table))

    def caption(self, table: str) -> list[str]:
        """The lines above a table's rows in a notebook."""
        return [table] if "." in table else []

    def sql(
        self, query: str, dialect: str | None = None, params: Mapping[str, Any] | None = None
    ) -> "ibis.Table":
        """One SELECT as an Ibis table.

        Args:
            query: The SQL, which names tables as layer.table.
            dialect: "duckdb" or "snowflake". By default the project's sql_dialect.
            params: A value for each `:name` in the query.

        Example:
            kit.connect().sql("select count(*) as orders from raw.orders").to_pandas()
        """
        return self.backend.from_query(self._parse(query, dialect, params=params))

    def parse(self, query: str, dialect: str | None = None, params: Mapping[str, Any] | None = None) -> Sql:
        return Sql(self._parse(query, dialect, params=params))

    def translate(self, query: str, given: Mapping[str, str]) -> str:
        """A user's query in the warehouse's SQL, where each name in `given` stands for a SELECT."""
        given = {name.lower(): select for name, select in given.items()}
        tree = self._parse(query, given=given)
        return compile_tree(tree, self.warehouse, lambda name: given.get(name) or self.stand_in(name)).select

    def table_of(self, select: str) -> "ibis.Table":
        return self.backend.from_select(select)

    def _parse(
        self,
        query: str,
        dialect: str | None = None,
        given: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Any:
        from kit.query.translate.sql import translate

        if not isinstance(query, str):
            raise ConfigError(f"A query is text, not a {type(query).__name__}.")
        catalog, hidden = cache(self.catalog), dict[str, list[str]]()

        @cache
        def shape_of(table: str) -> Shape | None:
            if given and table in given:
                return {c: stored_type(dtype) for c, dtype in self.warehouse.describe(given[table]).items()}
            if "." in table and table.partition(".")[0] in self.project.layers:
                shape = self.shape(catalog(), table)
                if given is None:  # what a suite reads is no input of the stage
                    self.note_read(catalog(), table)
                hidden[table] = [name for name in self.hidden(shape) if name not in query.lower()]
                return {name: type_ for name, type_ in shape.items() if name not in hidden[table]}
            return catalog().shape(table)

        written_in = dialect or self.project.settings.sql_dialect
        engine, portable = self.warehouse.dialect.engine, is_portable(self.project)
        database = self.warehouse.target.database
        return _without(
            translate(str(query), written_in, engine, shape_of, params, portable, database), hidden
        )


def _without(tree: Any, hidden: Mapping[str, list[str]]) -> Any:
    """The query, with each table in it rid of its hidden columns."""
    from sqlglot import exp

    from kit.query.translate.nodes import table_of

    for table in list(tree.find_all(exp.Table)):
        if columns := hidden.get(table_of(table) or ""):
            whole = exp.Table(this=table.this.copy(), db=table.args["db"].copy())
            visible = exp.select(exp.Star(except_=[exp.column(name) for name in columns])).from_(whole)
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            table.set("db", None)
            table.set("this", visible.subquery())
    return tree
