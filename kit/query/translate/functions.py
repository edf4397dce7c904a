"""What a function call depends on: its row, its group, or something outside the query."""

import re
from collections import defaultdict
from functools import cache
from typing import Literal

from sqlglot import exp

from kit.engines.dialect import Dialect
from kit.query.translate.nodes import SPLICE, Node

Kind = Literal[
    "row", "rows", "aggregate", "clock", "random", "outside"
]  # "rows" gives several, as unnest does

_CLOCK = re.compile(
    r"(get_?)?current_?(date|time|local)\w*|now|today|(sys|get|local|utc_?|transaction_)(date|time|timestamp)|age"
)
_RANDOM = re.compile(
    r"rand(om|n|str)?|uuid(_string|v\d)?|gen_random_uuid|normal|uniform|zipf|seq\d|next_?val\w*"
)
_OUTSIDE = re.compile(r"current\w*|session_?user|read_?\w+|\w+_scan|get_?(env|variable)|ai_?\w+|glob")
_ROWS = {
    "explode",
    "unnest",
    "flatten",
    "range",
    "generateseries",
    "explodinggenerateseries",
    "generate_series",
}
_ROWS |= {"json_each", "json_tree", "split_to_table", "strtok_split_to_table", "generator"}
# Snowflake's row-wise functions that sqlglot has no class for. Any other may be a user's own.
_SNOWFLAKE = re.compile(
    r"(try_)?(to|as|is)_\w+|array_(?!\w*agg)\w+|object_(?!agg)\w+|regexp_\w+|\w+_ignore_nulls|(date|time)\w*"
    r"|get(_path)?|strip_null_value|iff|mod|lpad|rpad|[lr]?trim|sha\d|md5|charindex|position|substr|editdistance"
)


def kind_of(call: Node, dialect: Dialect) -> Kind:
    if not isinstance(call, exp.Anonymous):
        return "aggregate" if isinstance(call, exp.AggFunc) else _by_name(call.key) or "row"
    if call.this == SPLICE:  # the kit's own text; the calls that matter are nodes inside it
        return "row"
    name = call.name.lower()
    if dialect.engine == "duckdb":
        return _in_duckdb(name)
    parsed = exp.FUNCTION_BY_NAME.get(name.upper())
    if parsed and issubclass(parsed, exp.AggFunc):
        return "aggregate"
    return _by_name(name) or ("row" if parsed or _SNOWFLAKE.fullmatch(name) else "outside")


def _by_name(name: str) -> Kind | None:
    if name in _ROWS:
        return "rows"
    patterns: dict[Kind, re.Pattern[str]] = {"clock": _CLOCK, "random": _RANDOM, "outside": _OUTSIDE}
    return next((kind for kind, pattern in patterns.items() if pattern.fullmatch(name)), None)


@cache
def _in_duckdb(name: str) -> Kind:
    if found := _by_name(name):
        return found
    if name.startswith(("json_extract", "list_", "array_", "regexp_", "date_", "to_")) and "_agg" not in name:
        return "rows" if name.endswith("_to_table") else "row"  # common, and reading the catalog is slow
    kinds: set[Kind] = set()
    for type_, body in _duckdb_functions().get(name, [("unknown", None)]):
        if type_ == "macro" and body:
            called = set(re.findall(r'(\w+)"?\(', body.lower())) - {name}
            kinds |= {
                _in_duckdb(other) for other in called if other in _duckdb_functions() or _by_name(other)
            }
        elif type_ != "scalar":
            kinds.add("aggregate" if type_ in ("aggregate", "window") else "outside")
    worst_first: tuple[Kind, ...] = ("outside", "random", "clock", "aggregate", "rows")
    return next((kind for kind in worst_first if kind in kinds), "row")


@cache
def _duckdb_functions() -> dict[str, list[tuple[str, str]]]:
    import duckdb

    found = defaultdict(list)
    with duckdb.connect(config={"threads": 1}) as connection:
        listed = "SELECT DISTINCT function_name, function_type, macro_definition FROM duckdb_functions()"
        for name, type_, body in connection.execute(listed).fetchall():
            found[name].append((type_, body))
    return dict(found)


def impurity(tree: Node, dialect: Dialect) -> str | None:
    """Why a query may give other rows although its tables are the same."""
    for node in tree.walk():
        kind = kind_of(node, dialect) if isinstance(node, exp.Func) else None
        if isinstance(node, exp.Column) and not node.table and not node.this.args.get("quoted"):
            # These need no brackets.
            kind = "clock" if re.fullmatch("localtime(stamp)?|sysdate", node.name.lower()) else None
        if kind == "clock":
            return "it reads the clock"
        if kind == "random" or isinstance(node, exp.TableSample):
            return "it is random"
        if kind == "outside":
            name = node.name if isinstance(node, exp.Anonymous) else node.sql_name()
            return f"{name.lower()}() has no version"
        if isinstance(node, exp.Table) and (node.catalog or node.args.get("when") or node.this.is_string):
            return f"{node.name.lower()} has no version"
        if isinstance(node, exp.Parameter | exp.SessionParameter | exp.Placeholder):
            return "it reads a session's variable"
    return None
