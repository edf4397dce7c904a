"""The walk that both directions of translation share. It holds each node of a query to the allow-list."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import duckdb
from sqlglot import exp
from sqlglot.errors import UnsupportedError
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.transforms import eliminate_window_clause

from kit.query.translate.binder import DUCKDB, Binder, UnknownError, stored_type, table_function_columns
from kit.query.translate.nodes import Node, is_splice, sql, table_of
from kit.query.translate.precedence import UNRANKED
from kit.query.translate.rules import KINDS, SYNTAX, Rules
from kit.values import types

_SYNTAX = frozenset(SYNTAX)
_NULL = '"NULL"'
_NEVER_ALIKE = {
    "hash": "each engine has its own hash; use md5 or sha1",
    "Typeof": "each engine has its own names for types",
    "JSONFormat": "TO_JSON gives an object's keys in no fixed order",
}
UNITS = ("YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND")


class Rule(NamedTuple):
    name: str
    kinds: tuple[str, ...]
    template: str | None


def by_name(rules: Rules) -> dict[str, list[Rule]]:
    found: dict[str, dict[str, Rule]] = defaultdict(dict)
    for key, template in rules.items():
        names, kinds = key.rstrip(")").split("(")
        for name in names.split():
            found[name].setdefault(kinds, Rule(name, tuple(kinds.replace(",", "").split()), template))
    return {name: list(forms.values()) for name, forms in found.items()}


def arguments(node: Node) -> list[Node]:
    """A call's arguments or an operator's operands, in sqlglot's order."""
    parts = (node.args.get(key) for key in node.arg_types)
    listed = (one for part in parts for one in (part if isinstance(part, list) else [part]))
    return [one for one in listed if isinstance(one, exp.Expr)]


def aggregated(value: Node) -> Node:
    """An aggregate's argument, without its DISTINCT and ORDER BY."""
    value = value.this if isinstance(value, exp.Order) else value
    return value.expressions[0] if isinstance(value, exp.Distinct) else value


def unit_of(node: Node) -> str:
    """The unit of an interval or a date function."""
    if (unit := node.text("unit").upper().removesuffix("S")) not in UNITS:
        raise UnknownError(f"the unit of time {node.text('unit') or node.name}")
    return unit


def _some(duckdb_type: str) -> str:
    """A value of the type. A constant null would make a function of it lose its own type."""
    return "NULL" if duckdb_type == _NULL else f"(SELECT CAST(NULL AS {duckdb_type}))"


class Bridge:
    """`on_<name in the rules>` gives a node's stand-in on the other engine, or None to keep it."""

    rules: ClassVar[dict[str, list[Rule]]]

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.known: dict[tuple[int, str, str], str] = {}  # columns' types, by scope, table and name
        self.scopes: list[Scope] = []
        self.scope: Any = None

    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        """A qualified query for the other engine, and the parts of it that are not known to be right there."""
        unknown: list[str] = []
        around_unknown: set[int] = set()
        for select in list(tree.find_all(exp.Select)):
            eliminate_window_clause(select)
        self.scopes = [scope for scope in traverse_scope(tree) if not scope.is_udtf]
        for number, scope in enumerate(self.scopes):
            self.scope = scope
            scope.expression.meta["scope"] = number  # copies of the node keep it
            for node in reversed(list(self.scope.walk())):  # children first
                try:
                    self._visit(node)
                except UnknownError as error:
                    if id(node) not in around_unknown or _name(node) not in self.rules:
                        unknown.append(str(error))
                    while node := node.parent:
                        around_unknown.add(id(node))
        return tree, unknown

    def _visit(self, node: Node) -> None:
        name = _name(node)
        if UNRANKED in node.meta:  # without such a NOT, it can at least go to Snowflake as it was written
            raise (UnsupportedError if node.meta[UNRANKED] else UnknownError)(
                "two tests need brackets to say which comes first, as in `(a = b) IS NULL`"
            )
        if name in _NEVER_ALIKE:
            raise UnsupportedError(_NEVER_ALIKE[name])
        if name not in _SYNTAX and (template := self.rule_for(node).template):
            self.swap(node, sql(template, *arguments(node)))
        elif (method := getattr(self, f"on_{name.lower()}", None)) and (stand_in := method(node)) is not None:
            self.swap(node, stand_in)

    def swap(self, node: Node, stand_in: Node) -> None:
        node.replace(stand_in)

    def rule_for(self, node: Node) -> Rule:
        name, given = _name(node), [aggregated(value) for value in arguments(node)]
        is_call = isinstance(node, exp.Func) and not isinstance(node, exp.Anonymous)
        shown = node.sql_name() if is_call else name if name.islower() else name.upper()
        if name not in self.rules:
            raise UnknownError(f"the function {shown}" if isinstance(node, exp.Func) else shown)
        for rule in self.rules[name]:
            if self._fits(given, rule.kinds):
                return rule
        values = [value for value in given if not isinstance(value, exp.Var | exp.JSONPath)]
        self.refuse_json(values, node)
        raise UnknownError(f"{shown} of ({', '.join(map(self.type_of, values))})")

    def _fits(self, given: list[Node], kinds: tuple[str, ...]) -> bool:
        if kinds and kinds[-1].endswith("*"):
            kinds = (*kinds[:-1], *[kinds[-1][:-1]] * (len(given) - len(kinds) + 1))
        if not sum(not kind.endswith("?") for kind in kinds) <= len(given) <= len(kinds):
            return False
        return all(self.is_a(value, kind.rstrip("?")) for value, kind in zip(given, kinds, strict=False))

    def is_a(self, value: Node, kind: str) -> bool:
        match kind:
            case "any":
                return True
            case "count":
                return value.is_int and value.to_py() > 0
            case "word":
                return (value.is_string or isinstance(value, exp.RawString)) and value.name != ""
        type_ = self.type_of(value)
        return type_ == types.NULL or ("decimal" if type_.startswith("decimal") else type_) in KINDS[kind]

    def refuse_json(self, values: Iterable[Node], node: Node) -> None:
        """DuckDB would take JSON as its text, quotes and all, and Snowflake as its value."""
        for value in values:
            with suppress(UnknownError):
                if not isinstance(value, exp.Literal) and self.duckdb_type(value) == "JSON":
                    raise UnsupportedError(
                        f"JSON is compared, sorted or computed with ({node.key}); cast it to a plain type first"
                    )

    def require_alike(self, values: Iterable[Node | None], node: Node) -> None:
        """Each engine has its own way to bring two kinds of value to one type. A constant may spell a value."""
        found, spelt = set(), []
        for value in filter(None, values):
            if value.is_string:
                spelt.append(value.name)
            elif (is_splice(value) or not isinstance(value, exp.Tuple)) and not self._is_empty(value):
                with suppress(UnknownError):  # the engine names a column that does not exist
                    kind = next((kind for kind in ("number", "moment") if self.is_a(value, kind)), None)
                    found.add(kind or self.type_of(value))
        if (spelt and types.JSON in found) or ("number" in found and not all(map(str.isdigit, spelt))):
            found.add(types.TEXT)
        if len(found) > 1:
            raise UnknownError(f"{node.key.upper()} of {' and '.join(sorted(found))} without a cast")

    def _is_empty(self, value: Node) -> bool:
        """Whether it is a null, or a stored column that has had only nulls and so has no type yet."""
        source = self.scope.sources.get(value.table) if isinstance(value, exp.Column) else None
        if isinstance(source, exp.Table):
            return (self.binder.shape_of(table_of(source) or "") or {}).get(value.name) == types.NULL
        with suppress(UnknownError):
            return self.type_of(value) == types.NULL
        return False

    def on_eq(self, node: Node) -> Node:
        values = [value for value in arguments(node) if not isinstance(value, exp.Any | exp.All)]
        self.refuse_json(values, node)
        self.require_alike(values, node)

    on_neq = on_gt = on_gte = on_lt = on_lte = on_nullsafeeq = on_nullsafeneq = on_between = on_in = on_eq
    on_nullif = on_greatest = on_least = on_equalnull = on_eq

    def on_ordered(self, node: Node) -> None:
        self.refuse_json([node.this], node)

    def on_coalesce(self, node: Node) -> None:
        self.require_alike(arguments(node), node)

    def on_if(self, node: Node) -> None:
        self.require_alike(arguments(node)[1:], node)

    on_nvl2 = on_if

    def on_case(self, node: Node) -> None:
        branches = node.args["ifs"]
        tests = [node.this, *(branch.this for branch in branches)] if node.this else []
        self.refuse_json(tests, node)
        self.require_alike(tests, node)
        self.require_alike([*(branch.args["true"] for branch in branches), node.args.get("default")], node)

    def on_join(self, node: Node) -> None:
        if node.method not in ("", "NATURAL"):
            raise UnknownError(f"{node.method} JOIN")

    def on_windowspec(self, node: Node) -> None:
        if node.args.get("exclude") or node.text("kind").upper() == "GROUPS":
            raise UnknownError("GROUPS or EXCLUDE in a window's frame")

    def scale_of(self, node: Node) -> int | None:
        """An exact number's decimal places."""
        size = types.digits(self.type_of(node))
        return size[1] if size else None

    def product_scale(self, node: Node) -> int | None:
        """The places to which Snowflake rounds a product, if it does."""
        left, right = self.scale_of(node.left) or 0, self.scale_of(node.right) or 0
        return kept if left + right > (kept := max(left, right, 12)) else None

    def type_of(self, node: Node) -> str:
        """One of `kit.values.types`."""
        found = "VARCHAR" if node.is_string else self.duckdb_type(node)
        if found.endswith("]") or found.startswith(("STRUCT(", "MAP(")):
            return types.JSON
        if type_ := stored_type(found) or {"INTERVAL": "interval", "UUID": types.TEXT}.get(found):
            return type_
        raise UnknownError(f"a value of the type {found}")

    def duckdb_type(self, node: Node, scope: Scope | None = None) -> str:
        """Bind the expression alone, with a value of its type for each column and subquery in it."""
        scope = scope or self.scope
        if isinstance(node, exp.Null):
            return _NULL  # DuckDB 1 would say INTEGER
        if isinstance(node, exp.Column):
            return self._column_type(node, scope)

        def typed(part: Node) -> Node:
            if isinstance(part, exp.Column):
                return exp.var(_some(self._column_type(part, scope)))
            if isinstance(part, exp.Grouping):
                return exp.var(_some("BIGINT"))
            if isinstance(part, exp.Select):
                inner = self.scopes[part.meta["scope"]]
                return exp.select(exp.var(_some(self._field_type(inner, 0))))
            return part

        try:
            probe = exp.select(self.in_duckdb(node).transform(typed).as_("probe"))
            return self.binder.describe(probe)["probe"]
        except (duckdb.Error, UnsupportedError):
            raise UnknownError("an expression whose type is not known") from None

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
            return table_function_columns(made).get(name.lower())
        if isinstance(made.parent, exp.SetOperation) and "scope" in made.meta:
            source = self.scopes[made.meta["scope"]]  # a recursive query's first part
            common = made.find_ancestor(exp.CTE)
            names = (common and common.alias_column_names) or made.named_selects
            return self._field_type(source, names.index(name)) if name in names else None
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


def _name(node: Node) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else type(node).__name__
