"""Ibis expressions and sqlglot trees as the warehouse's SQL."""

import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import sqlglot
from sqlglot import ErrorLevel, UnsupportedError, exp

from kit.engines.dialect import Dialect
from kit.query.translate.nodes import (
    SPLICE,
    Node,
    drop_layers,
    list_tuples,
    spell_lambdas,
    spliced,
    sql,
    table_of,
)
from kit.query.translate.precedence import bracket_tests

_DRAWN = re.compile(r"ibis_(x|table_unnest\w*)_[a-z0-9]{26}")
_IN_UTC = "due to timezone handling"  # sqlglot's warning does not apply: every session is in UTC


def make_compiler(dialect: Dialect, queries: Mapping[str, exp.Query], portable: bool = True) -> Any:
    """Ibis's compiler for the engine, taught `kit.pick` and the queries that were already translated.

    With `portable`, it refuses what would give other values on the other engine.
    """
    import ibis.expr.datatypes as dt
    from ibis.common.exceptions import UnsupportedOperationError

    if dialect.engine == "snowflake":
        from kit.query.translate.snowflake_compiler import Compiler as Base
    else:
        from kit.engines.ibis_internals import DuckDBCompiler as Base

    class Compiler(Base):
        SIMPLE_OPS: ClassVar[dict[type, str]] = {}  # or Ibis would define its methods again, over ours

        class type_mapper(Base.type_mapper):  # type: ignore[name-defined]
            default_decimal_precision, default_decimal_scale = 38, 9  # as stored; DuckDB's has three places

        def to_sqlglot(self, *arguments: Any, **options: Any) -> Node:
            return _with_steady_names(super().to_sqlglot(*arguments, **options))

        def visit_Pick(self, op: Any, *, columns: list[Node], **_: Any) -> Node:
            return spliced(
                op.sql(dialect, [f"\0{place}\0" for place in range(len(columns))]).split("\0"), columns
            )

        def visit_SQLQueryResult(self, op: Any, *, query: str, **_: Any) -> Node:
            if any(common.recursive for common in queries[query].find_all(exp.With)):
                # Ibis rebuilds an outermost WITH, and loses RECURSIVE.
                return exp.select("*").from_(queries[query].subquery("recursive_rows")).subquery()
            return queries[query].subquery()

        def visit_ExtractEpochSeconds(self, op: Any, *, arg: Node) -> Node:
            """DuckDB would keep the fraction, in a column of integers."""
            return self.cast(self.f.floor(super().visit_ExtractEpochSeconds(op, arg=arg)), dt.int64)

        def visit_NonNullLiteral(self, op: Any, *, value: Any, dtype: Any) -> Node:
            if dtype.is_decimal() and dtype.precision is None and value.is_finite():
                whole, _, places = f"{value:f}".lstrip("-").partition(".")
                if len(whole + places) <= 38:  # Ibis would round it to the default size
                    return self.cast(f"{value:f}", dt.Decimal(len(whole + places), len(places)))
            return super().visit_NonNullLiteral(op, value=value, dtype=dtype)

        def visit_Floor(self, op: Any, *, arg: Node) -> Node:
            if op.arg.dtype.is_integer():  # DuckDB would take it as a double
                arg = sql("{0} + CAST(0 AS DECIMAL(38, 0))", arg)
            return self.cast(self.f[type(op).__name__.lower()](arg), op.dtype)

        visit_Ceil = visit_Floor

        def visit_Modulus(self, op: Any, *, left: Node, right: Node) -> Node:
            if _is_exact(op) and op.dtype.is_decimal():  # DuckDB takes wide ones of two scales as doubles
                left, right = (sql("{0} + ({1} - {1})", *pair) for pair in ((left, right), (right, left)))
            return super().visit_Modulus(op, left=left, right=right)

        def visit_FloorDivide(self, op: Any, *, left: Node, right: Node) -> Node:
            """Ibis divides as doubles. Here a quotient that is within one is corrected by what it leaves."""
            rough = super().visit_FloorDivide(op, left=left.copy(), right=right.copy())
            if not _is_exact(op):
                return rough
            if dialect.engine == "duckdb" and op.left.dtype.is_integer() and op.right.dtype.is_integer():
                rest = "{0} % {1}"
                near = f"CASE WHEN {{1}} = 0 THEN {{2}} ELSE ({{0}} - {rest}) // {{1}} END"  # zero must fail
            else:
                guess = "CAST({0} / {1} AS DECIMAL(38, 0))"
                near = f"({guess} + CAST(({{0}} - {guess} * {{1}}) / {{1}} AS BIGINT))"
                rest = f"{{0}} - {near} * {{1}}"
            down = f"{near} - CASE WHEN SIGN({rest}) = -SIGN({{1}}) THEN 1 ELSE 0 END"
            return self.cast(sql(down, left, right, rough), op.dtype)

        def visit_node(self, op: Any, **parts: Any) -> Node:
            if portable and (name := type(op).__name__.lower()) in ("hash", "typeof"):
                raise UnsupportedOperationError(f"{name}() differs between DuckDB and Snowflake.")
            return super().visit_node(op, **parts)

    return Compiler()


def _is_exact(op: Any) -> bool:
    return all(side.dtype.is_integer() or side.dtype.is_decimal() for side in (op.left, op.right))


def _with_steady_names(tree: Node) -> Node:
    """Ibis draws some names at random, which would make the same query a new one. It also leaves an unnested
    column as a bare name, which lineage would not follow."""
    list_tuples(tree)
    numbers: dict[str, int] = {}
    for name in [name for name in tree.find_all(exp.Identifier) if _DRAWN.fullmatch(name.name)]:
        is_column = "unnest_column" in name.name and not isinstance(name.parent, exp.TableAlias | exp.Column)
        name.set("this", f"kit_n{numbers.setdefault(name.name, len(numbers))}")
        if is_column:
            name.replace(exp.column(name.name, quoted=True))
    return tree


def render(tree: Node, dialect: Dialect, stand_in: Callable[[str], str | None]) -> str:
    """The SQL of `tree`, which is used up. Each table for which `stand_in` has a SELECT gives way to it."""
    list_tuples(tree)
    drop_layers(tree)
    bracket_tests(tree)
    if dialect.engine == "duckdb":
        spell_lambdas(tree)
    own = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    for table in list(tree.find_all(exp.Table)):
        name = table_of(table)
        if name and name not in own and (select := stand_in(name)) is not None:
            if not table.alias:
                table.set("alias", exp.TableAlias(this=table.this.copy()))
            table.set("db", None)
            table.set("this", exp.var(f"({select})"))
    if dialect.engine == "snowflake":
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("this", identifier.name.upper())
        for call in list(tree.find_all(exp.Explode)):
            if isinstance(call.parent, exp.Lateral | exp.TableFromRows):
                # In a subquery among a SELECT's columns, sqlglot would take it for an UNNEST to rewrite.
                call.replace(exp.Anonymous(this="FLATTEN", expressions=list(call.iter_expressions())))
    generator = sqlglot.Dialect.get_or_raise(dialect.engine).generator(unsupported_level=ErrorLevel.IGNORE)

    def text(node: Node) -> str:
        written = generator.generate(node, copy=False)
        for message in generator.unsupported_messages:
            if _IN_UTC not in message:
                raise UnsupportedError(message)
        return written

    for splice in reversed([call for call in tree.find_all(exp.Anonymous) if call.this == SPLICE]):
        parts = [
            part.name if isinstance(part, exp.Var) else f"({text(part.copy())})"
            for part in splice.expressions
        ]
        splice.replace(exp.var("".join(parts)))
    return text(tree)
