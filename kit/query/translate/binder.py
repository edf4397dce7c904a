"""What both directions of translation share: the types in a query, and the walk that applies bridges."""

import os
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import duckdb
from sqlglot import exp
from sqlglot.errors import SqlglotError, UnsupportedError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.resolver import Resolver
from sqlglot.optimizer.scope import Scope, find_all_in_scope, traverse_scope
from sqlglot.schema import MappingSchema

from kit.engines.base import Shape
from kit.engines.duckdb.dialect import DuckDBDialect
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
# Functions, by sqlglot's name, that mean the same on both engines or that sqlglot itself bridges.
_ALIKE = """
Abs Acos And AnyValue ArgMax ArgMin Ascii Asin Atan Atan2 Case Cbrt Ceil Chr Coalesce Contains Corr Cos Count CovarPop
CovarSamp CumeDist CurrentDate CurrentTimestamp DateDiff DateFromParts Day DayOfMonth DayOfWeek DayOfWeekIso DayOfYear
DecodeCase Degrees DenseRank EndsWith EqualNull Exists Exp FirstValue Floor Greatest Grouping Hour If Lag LastDay
LastValue Lead Least Left Length Levenshtein Ln LogicalAnd LogicalOr Lower MD5 Max Min Minute Month NthValue Ntile
Nullif Nvl2 Or Pad PercentRank PercentileDisc Pi Pow Quarter Radians Rank Repeat Replace Reverse Right Round RowNumber
SHA SHA2 Second Sign Sin SplitPart Sqrt StartsWith Stddev StddevPop StddevSamp StrPosition Substring Sum Tan Translate
Trim Trunc Upper Variance VariancePop Week WeekOfYear Year
""".split()  # noqa: SIM905
# Elsewhere DuckDB would take JSON as its text, quotes and all, and Snowflake as its value.
_TAKE_JSON = (exp.Alias, exp.Paren, exp.Is, exp.Case, exp.If, exp.Coalesce, exp.Count, exp.Lag, exp.Lead)
_TAKE_JSON += (exp.FirstValue, exp.LastValue, exp.AnyValue, exp.ArgMax, exp.ArgMin)  # type: ignore[assignment]


class UnknownError(Exception):
    """A part of a query that the kit cannot vouch for on the other engine."""


class Binder:
    """Asks DuckDB's own binder for types, so it needs no warehouse and reads no rows."""

    def __init__(self, shape_of: Callable[[str], Shape | None]) -> None:
        self.shape_of = shape_of

    def describe(self, query: Node) -> dict[str, str]:
        def empty(table: str) -> str | None:
            shape = self.shape_of(table)
            return (shape and DUCKDB.project("(SELECT 1)", {}, shape)) or None

        text = render(query.copy(), DUCKDB, empty)
        connection, lock = _connection(os.getpid())
        with lock:
            bound = connection.sql(f"FROM ({text})")
            return {name.lower(): str(type_) for name, type_ in zip(bound.columns, bound.types, strict=True)}

    def schema(self, query: Node) -> dict[str, str] | None:
        """DuckDB's name for the type of each column, or None where only the warehouse can tell."""
        if any(not pivot.args.get("unpivot") for pivot in query.find_all(exp.Pivot)):
            return None  # its columns may come from the rows
        try:
            described = self.describe(query)
        except (duckdb.Error, UnsupportedError):
            return None  # the warehouse will say what is wrong
        return {name: "BIGINT" if type_ == "HUGEINT" else type_ for name, type_ in described.items()}  # a sum


@cache
def _connection(process: int) -> tuple[duckdb.DuckDBPyConnection, threading.Lock]:
    """One for each process, since a forked child can use neither its parent's connection nor its lock."""
    connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
    connection.execute("SET python_enable_replacements = false")
    return connection, threading.Lock()


def stored_type(duckdb_type: str) -> str | None:
    """The one of `kit.values.types` for a plain type of DuckDB's; None for any other."""
    if size := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", duckdb_type):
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
    schema = MappingSchema(columns, dialect=dialect, normalize=False)
    try:
        shadowed = _set_aside_aliases(tree)
        tree = qualify(tree, dialect=dialect, schema=schema, validate_qualify_columns=False)
        if shadowed:
            _resolve_aliases(tree, schema)
    except (SqlglotError, ValueError) as error:
        raise UnknownError(f"its columns could not be told apart ({error})") from None
    for table in tree.find_all(exp.Table):
        if table.name in columns and "." in table.name:
            _rename(table, *table.name.split(".", 1))
    return tree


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
        select = scope.expression
        for name in [node for node in find_all_in_scope(select, exp.Var) if node.meta.get("alias")]:
            table = Resolver(scope, schema, infer_schema=False).get_table(name.name)
            column = table and exp.column(name.name, table.name, quoted=True)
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


def _some(duckdb_type: str) -> str:
    """A value of the type. A constant null would make a function of it lose its own type."""
    return f"(SELECT CAST(NULL AS {duckdb_type}))"


class Bridge:
    """`on_<sqlglot class or function>` gives a node's stand-in on the other engine, or None to keep it."""

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.known: dict[tuple[int, str, str], str] = {}  # columns' types, by scope, table and name
        self.scopes: list[Scope] = []
        self.scope: Any = None

    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        """A qualified query for the other engine, and the parts of it that are not known to be right there."""
        unknown = []
        self.scopes = [scope for scope in traverse_scope(tree) if not scope.is_udtf]
        for number, scope in enumerate(self.scopes):
            self.scope = scope
            scope.expression.meta["scope"] = number  # copies of the node keep it
            for node in reversed(list(self.scope.walk())):  # children first
                try:
                    self._visit(node)
                except UnknownError as error:
                    unknown.append(str(error))
        return tree, unknown

    def _visit(self, node: Node) -> None:
        method = getattr(self, f"on_{node.key}", None)
        if isinstance(node, exp.Anonymous):
            method = getattr(self, f"on_{node.name.lower()}", None)
            if node.name.lower() in ("hash", "random"):
                raise UnsupportedError(f"each engine has its own {node.name}; use md5 or sha1")
        if method is None:
            if isinstance(node, exp.Func) and type(node).__name__ not in _ALIKE:
                raise UnknownError(
                    f"the function {node.name if isinstance(node, exp.Anonymous) else node.sql_name()}"
                )
            self.refuse_json_operands(node)
        elif (stand_in := method(node)) is not None:
            self.swap(node, stand_in)

    def swap(self, node: Node, stand_in: Node) -> None:
        node.replace(stand_in)

    def on_typeof(self, node: Node) -> None:
        raise UnsupportedError("each engine has its own names for types")

    def on_pivot(self, node: Node) -> None:
        raise UnknownError("UNPIVOT" if node.args.get("unpivot") else "PIVOT")

    def refuse_json_operands(self, node: Node) -> None:
        if isinstance(node, _TAKE_JSON) or not isinstance(
            node, exp.Func | exp.Binary | exp.Predicate | exp.Ordered
        ):
            return
        operands = [
            part for part in node.iter_expressions() if isinstance(part.unnest(), exp.Column | exp.Tuple)
        ]
        for operand in operands:
            try:
                is_json = self.duckdb_type(operand) == "JSON"
            except UnknownError:
                continue
            if is_json:
                raise UnsupportedError(
                    f"JSON is compared, sorted or computed with ({node.key}); cast it to a plain type first"
                )

    def type_of(self, node: Node) -> str:
        """One of `kit.values.types`."""
        found = self.duckdb_type(node)
        if found.endswith("]") or found.startswith(("STRUCT(", "MAP(")):
            return types.JSON
        if type_ := stored_type(found) or {"INTERVAL": "interval", "UUID": types.TEXT}.get(found):
            return type_
        raise UnknownError(f"a value of the type {found}")

    def duckdb_type(self, node: Node, scope: Scope | None = None) -> str:
        """Bind the expression alone, with a value of its type for each column and subquery in it."""
        scope = scope or self.scope
        if isinstance(node, exp.Column):
            return self._column_type(node, scope)

        def typed(part: Node) -> Node:
            if isinstance(part, exp.Column):
                return exp.var(_some(self._column_type(part, scope)))
            if isinstance(part, exp.Select):
                inner = self.scopes[part.meta["scope"]]
                return exp.select(exp.var(_some(self._field_type(inner, 0))))
            return part

        try:
            probe = exp.select(self.in_duckdb(node).transform(typed).as_("probe"))
            return self.binder.describe(probe)["probe"]
        except (duckdb.Error, UnsupportedError) as error:
            raise UnknownError(
                f"the type of an expression is not known ({str(error).splitlines()[0]})"
            ) from None

    def in_duckdb(self, node: Node) -> Node:
        return node

    def _column_type(self, column: Node, scope: Any) -> str:
        if (
            not column.table
            and column.name in scope.expression.named_selects
            and column.find_ancestor(exp.Order)
        ):
            return self._field_type(scope, scope.expression.named_selects.index(column.name))
        while scope and column.table not in scope.sources:
            scope = scope.parent
        key = (id(scope), column.table, column.name)
        if key not in self.known:
            self.known[key] = ""  # a recursive query must not lead back here
            self.known[key] = (scope and self._source_type(scope.sources[column.table], column.name)) or ""
        if not self.known[key]:
            raise UnknownError(f"the column {column.name}, whose type is not known")
        return self.known[key]

    def _source_type(self, source: Any, name: str) -> str | None:
        if isinstance(source, exp.Table):
            type_ = (self.binder.shape_of(table_of(source) or "") or {}).get(name)
            return type_ and DUCKDB.type(type_)
        made = source.expression
        if isinstance(made, exp.Lateral | exp.TableFromRows):
            return {"value": "JSON", "this": "JSON", "index": "BIGINT", "key": "VARCHAR"}.get(name.lower())
        if isinstance(made, exp.Values):
            place = made.alias_column_names.index(name) if name in made.alias_column_names else None
            values = [row.expressions[place].copy() for row in made.expressions[:100] if place is not None]
            return self.duckdb_type(exp.Coalesce(this=exp.null(), expressions=values), source)
        names = source.outer_columns or made.named_selects
        return self._field_type(source, names.index(name)) if name in names else None

    def _field_type(self, scope: Any, place: int) -> str:
        if not isinstance(scope.expression, exp.SetOperation):
            return self.duckdb_type(scope.expression.selects[place].unalias(), scope)
        sides = [_some(self._field_type(side, place)) for side in scope.union_scopes]
        return self.duckdb_type(exp.var(f"COALESCE({', '.join(sides) or 'unknown'})"), scope)
