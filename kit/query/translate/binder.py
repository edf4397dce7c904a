"""The names and types in a query."""

import os
import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache

import duckdb
from sqlglot import exp
from sqlglot.errors import SqlglotError, UnsupportedError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.resolver import Resolver
from sqlglot.optimizer.scope import find_all_in_scope, traverse_scope
from sqlglot.schema import MappingSchema

from kit.engines.base import Shape
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.project.errors import nearest
from kit.query.translate.compiler import render
from kit.query.translate.nodes import Node, drop_layers, table_of
from kit.values import types

DUCKDB = DuckDBDialect()
_STORED = {
    "JSON": types.JSON,
    "UBIGINT": types.decimal(20, 0),
    "U?(TINY|SMALL)INT|U?INTEGER|BIGINT|HUGEINT": types.INTEGER,
    "DOUBLE": types.DOUBLE,
    "VARCHAR": types.TEXT,
    "TIMESTAMP": types.TIMESTAMP,
    "TIMESTAMP WITH TIME ZONE": types.INSTANT,
    "BOOLEAN": types.BOOLEAN,
    "BLOB": types.BINARY,
    "DATE": types.DATE,
    "TIME": types.TIME,
    '"NULL"': types.NULL,
}


class UnknownError(Exception):
    """A part of a query that the kit cannot vouch for on the other engine."""


class NoColumnError(UnknownError):
    """The query names a column that its table does not have."""


class Binder:
    """Asks DuckDB's own binder for types, so it needs no warehouse and reads no rows."""

    def __init__(self, shape_of: Callable[[str], Shape | None]) -> None:
        self.shape_of = shape_of

    def describe(self, query: Node) -> dict[str, str]:
        def empty(table: str) -> str | None:
            shape = self.shape_of(table)
            return (shape and DUCKDB.project("(SELECT 1)", {}, shape)) or None

        return _described(render(query.copy(), DUCKDB, empty))

    def schema(self, query: Node) -> dict[str, str] | None:
        """DuckDB's name for the type of each column, or None where only the warehouse can tell."""
        if any(not pivot.args.get("unpivot") for pivot in query.find_all(exp.Pivot)):
            return None  # its columns may come from the rows
        try:
            described = self.describe(query)
        except (duckdb.Error, UnsupportedError):
            return None  # the warehouse will say what is wrong
        wide = self._asked_wide(query, described)
        return {
            name: type_ if type_ != "HUGEINT" else "DECIMAL(38,0)" if name in wide else "BIGINT"  # a sum
            for name, type_ in described.items()
        }

    def _asked_wide(self, query: Node, described: dict[str, str]) -> set[str]:
        """The columns whose type follows from a cast to HUGEINT."""
        if not any(type_.is_type("int128") for type_ in query.find_all(exp.DataType)):
            return set()
        wide = exp.DataType.build("decimal(38, 0)")
        probe = query.transform(
            lambda node: wide.copy() if isinstance(node, exp.DataType) and node.is_type("int128") else node
        )
        try:
            return {name for name, type_ in self.describe(probe).items() if type_ != "HUGEINT"}
        except duckdb.Error:  # as for a shift, which takes no decimal
            return set(described)


def column_names(select: str) -> list[str] | None:
    """Of DuckDB's SQL that reads no table; None where only the warehouse can tell."""
    try:
        return list(_described(select))
    except duckdb.Error:
        return None


@lru_cache(maxsize=1024)
def _described(select: str) -> dict[str, str]:
    connection, lock = _connection(os.getpid())
    with lock:
        bound = connection.sql(f"FROM ({select})")
        return {name.lower(): str(type_) for name, type_ in zip(bound.columns, bound.types, strict=True)}


@cache
def _connection(process: int) -> tuple[duckdb.DuckDBPyConnection, threading.Lock]:
    """One for each process, since a forked child can use neither its parent's connection nor its lock."""
    connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
    connection.execute("SET python_enable_replacements = false")
    return connection, threading.Lock()


def stored_type(duckdb_type: str) -> str | None:
    """The one of `kit.values.types` for a plain type of DuckDB's; None for any other."""
    if size := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", duckdb_type):
        return types.decimal(int(size[1]), int(size[2]))
    return next((type_ for names, type_ in _STORED.items() if re.fullmatch(names, duckdb_type)), None)


def qualified(tree: Node, dialect: str, shape_of: Callable[[str], Shape | None]) -> Node:
    """With each star and alias expanded, and each column named by its table."""
    for name in list(tree.find_all(exp.Identifier)):
        if isinstance(name.parent, exp.PropertyEQ) and name.arg_key == "this":
            name.replace(exp.Literal.string(name.name))  # an object's key keeps its case
        else:
            name.args.update(this=name.name.lower(), quoted=True)
    drop_layers(tree)
    columns: dict[str, object] = {}
    common = {cte.alias for cte in tree.find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        if (name := table_of(table)) and name not in common and (shape := shape_of(name)):
            columns[name] = dict.fromkeys(shape, "unknown")
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            _rename(table, None, name)  # sqlglot's schema cannot mix names with a layer and without
    for values in tree.find_all(exp.Values) if dialect == "snowflake" else ():
        if not values.alias_column_names:
            names = [f"column{place + 1}" for place in range(len(values.expressions[0].expressions))]
            exp.alias_(values, values.alias or "kit_values", table=names, quoted=True, copy=False)
    for rows in tree.find_all(exp.Lateral, exp.TableFromRows) if dialect == "snowflake" else ():
        if (made := table_function_columns(rows)) and not rows.alias_column_names:
            exp.alias_(rows, rows.alias or "kit_items", table=list(made), quoted=True, copy=False)
    schema = MappingSchema(columns, dialect=dialect, normalize=False)
    try:
        shadowed = _set_aside_aliases(tree)
        tree = qualify(tree, dialect=dialect, schema=schema, validate_qualify_columns=False)
        if shadowed:
            _resolve_aliases(tree, schema)
    except (SqlglotError, ValueError) as error:
        if missing := re.match(r'Unknown column: "?([^"]+)', str(error)):
            known = {column for name in columns for column in shape_of(name) or ()}
            raise NoColumnError(
                f"The query's tables have no column {missing[1]}. {nearest(missing[1], known)}"
            ) from None
        raise UnknownError(f"its columns could not be told apart ({error})") from None
    for table in tree.find_all(exp.Table):
        if table.name in columns and "." in table.name:
            _rename(table, *table.name.split(".", 1))
    return tree


def table_function_columns(rows: Node) -> dict[str, str | None]:
    """The columns of Snowflake's FLATTEN or SPLIT_TO_TABLE, with DuckDB's type for those that are bridged."""
    if isinstance(rows.this, exp.Explode):
        return {
            "seq": None,
            "key": "VARCHAR",
            "path": None,
            "index": "BIGINT",
            "value": "JSON",
            "this": "JSON",
        }
    if isinstance(rows.this, exp.Anonymous) and rows.this.name.lower() == "split_to_table":
        return {"seq": None, "index": "BIGINT", "value": "VARCHAR"}
    return {}


def _set_aside_aliases(tree: Node) -> bool:
    """Hide from sqlglot each name in QUALIFY or HAVING that is an alias: it would not try a column first."""
    found = False
    for clause in tree.find_all(exp.Qualify, exp.Having):
        aliases = {field.alias for field in clause.parent.expressions}
        for column in list(find_all_in_scope(clause, exp.Column)):
            if not column.table and column.name in aliases:
                column.replace(exp.Var(this=column.name)).meta["alias"] = found = True
    return found


def _resolve_aliases(tree: Node, schema: MappingSchema) -> None:
    """A column wins over an alias, unless HAVING names it outside an aggregate and it is no key of the group."""
    for scope in traverse_scope(tree):
        select: Node = scope.expression
        for name in [node for node in find_all_in_scope(select, exp.Var) if node.meta.get("alias")]:
            table = Resolver(scope, schema, infer_schema=False).get_table(name.name)
            column: Node = table and exp.column(name.name, table.name, quoted=True)
            ungrouped = isinstance(name.find_ancestor(exp.Having, exp.Qualify, exp.AggFunc), exp.Having)
            if not column or (ungrouped and column not in _group_keys(select)):
                value = next(field.this for field in select.selects if field.alias == name.name).copy()
                column = (
                    exp.paren(value) if isinstance(value, exp.Binary | exp.Unary | exp.Predicate) else value
                )
            name.replace(column)


def _group_keys(select: Node) -> list[Node]:
    """With its bare columns, which GROUP BY ALL makes keys."""
    group = select.args.get("group") or exp.Group()
    lists = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Paren)
    return [
        *group.walk(prune=lambda node: not isinstance(node, lists)),
        *(f.unalias() for f in select.selects),
    ]


def _rename(table: Node, layer: str | None, name: str) -> None:
    table.set("db", exp.to_identifier(layer, quoted=True))
    table.set("this", exp.to_identifier(name, quoted=True))
