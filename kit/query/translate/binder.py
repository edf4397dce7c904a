"""What both directions of translation share: the types in a query, and the walk that applies bridges."""

from collections.abc import Callable
from typing import Any

import duckdb
from sqlglot import exp
from sqlglot.errors import SqlglotError, UnsupportedError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.schema import MappingSchema

from kit.engines.base import Shape
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.query.translate.compiler import Node, render, table_of
from kit.values import types

DUCKDB = DuckDBDialect()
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
        self.connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})

    def describe(self, query: Node) -> dict[str, str]:
        def empty(table: str) -> str | None:
            shape = self.shape_of(table)
            return (shape and DUCKDB.project("(SELECT 1)", {}, shape)) or None

        described = self.connection.execute(
            f"DESCRIBE FROM ({render(query.copy(), DUCKDB, empty)})"
        ).fetchall()
        return {name.lower(): type_ for name, type_, *_ in described}

    def schema(self, query: Node) -> dict[str, Any] | None:
        try:
            return {name: _ibis_type(type_) for name, type_ in self.describe(query).items()}
        except (duckdb.Error, UnsupportedError):
            return None  # the warehouse will say what is wrong

    def close(self) -> None:
        self.connection.close()


def qualified(tree: Node, dialect: str, shape_of: Callable[[str], Shape | None]) -> Node:
    """With each star and alias expanded, and each column named by its table."""
    for name in list(tree.find_all(exp.Identifier)):
        if isinstance(name.parent, exp.PropertyEQ) and name.arg_key == "this":
            name.replace(exp.Literal.string(name.name))  # an object's key keeps its case
        else:
            name.args.update(this=name.name.lower(), quoted=True)
    columns: dict[str, object] = {}
    common = {cte.alias for cte in tree.find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        if (name := table_of(table)) and name not in common and (shape := shape_of(name)):
            columns[name] = dict.fromkeys(shape, "unknown")
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            _rename(table, None, name)  # sqlglot's schema cannot mix names with a layer and without
    for column in tree.find_all(exp.Column):
        column.set("db", None)
    for values in tree.find_all(exp.Values) if dialect == "snowflake" else ():
        if not values.alias_column_names:
            names = [f"column{place + 1}" for place in range(len(values.expressions[0].expressions))]
            exp.alias_(values, values.alias or "kit_values", table=names, quoted=True, copy=False)
    schema = MappingSchema(columns, dialect=dialect, normalize=False)
    try:
        tree = qualify(tree, dialect=dialect, schema=schema, validate_qualify_columns=False)
    except (SqlglotError, ValueError) as error:
        raise UnknownError(f"its columns could not be told apart ({error})") from None
    for table in tree.find_all(exp.Table):
        if table.name in columns and "." in table.name:
            _rename(table, *table.name.split(".", 1))
    return tree


def _rename(table: Node, layer: str | None, name: str) -> None:
    table.set("db", exp.to_identifier(layer, quoted=True))
    table.set("this", exp.to_identifier(name, quoted=True))


def _some(duckdb_type: str) -> str:
    """A value of the type. A constant null would make a function of it lose its own type."""
    return f"(SELECT CAST(NULL AS {duckdb_type}))"


def _ibis_type(duckdb_type: str) -> Any:
    from kit.engines.ibis_internals import DuckDBType

    return DuckDBType.from_string("BIGINT" if duckdb_type == "HUGEINT" else duckdb_type)  # a sum, as in Ibis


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
            self.refuse_json_operands(node)
            if isinstance(node, exp.Func) and type(node).__name__ not in _ALIKE:
                raise UnknownError(
                    f"the function {node.name if isinstance(node, exp.Anonymous) else node.sql_name()}"
                )
        elif (stand_in := method(node)) is not None:
            self.swap(node, stand_in)

    def swap(self, node: Node, stand_in: Node) -> None:
        node.replace(stand_in)

    def on_typeof(self, node: Node) -> None:
        raise UnsupportedError("each engine has its own names for types")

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
        dtype = _ibis_type(self.duckdb_type(node))
        return "interval" if dtype.is_interval() else types.stored_type(dtype)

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
