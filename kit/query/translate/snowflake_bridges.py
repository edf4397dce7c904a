"""Snowflake SQL that gives DuckDB's answer where Snowflake's own would silently differ. Ibis expressions
and DuckDB-dialect queries share it."""

import re
from itertools import combinations

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from kit.engines.snowflake.dialect import SnowflakeDialect, readable
from kit.query.translate.nodes import Node, sql
from kit.values import types

SNOWFLAKE = SnowflakeDialect()
TIME_ELEMENTS = {
    "%Y": "YYYY",
    "%y": "YY",
    "%m": "MM",
    "%B": "MMMM",
    "%b": "MON",
    "%d": "DD",
    "%a": "DY",
    "%H": "HH24",
    "%I": "HH12",
    "%M": "MI",
    "%S": "SS",
    "%f": "FF6",
    "%g": "FF3",
    "%p": "AM",
}
# What RE2 has and POSIX lacks, then the escapes and sets inside which that means nothing.
_BEYOND_POSIX = re.compile(
    r"(?P<lazy>[*+?]|\{\d+,?\d*\})\?|(?P<group>\()\?:|(?P<other>\(\?.|\\[ApPQz]|\\x\{|\A\Z)"
    r"|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]"
)
_WHOLE_PARTITION = (exp.Median, exp.PercentileCont, exp.PercentileDisc, exp.ApproxQuantile, exp.Mode)
_WHOLE_PARTITION += (exp.GroupConcat, exp.Corr, exp.CovarPop, exp.CovarSamp)  # type: ignore[assignment]
_RANKING = (
    exp.RowNumber,
    exp.Rank,
    exp.DenseRank,
    exp.Ntile,
    exp.Lag,
    exp.Lead,
    exp.FirstValue,
    exp.LastValue,
)


def double(value: Node) -> Node:
    if isinstance(value, exp.Distinct):
        return exp.Distinct(expressions=[double(one) for one in value.expressions])
    return exp.Cast(this=value, to=exp.DataType.build("double"))


def divide(left: Node, right: Node) -> Node:
    """Snowflake divides exact numbers to six places, and fails on zero."""
    return sql("CASE WHEN {1} = 0 THEN {0} * CAST('inf' AS DOUBLE) ELSE {0} / {1} END", double(left), right)


def as_text(value: Node, type_: str) -> Node:
    moment = "RTRIM(RTRIM(TO_VARCHAR({0}, '%sHH24:MI:SS.FF6'), '0'), '.')"
    templates = {
        types.DOUBLE: f"REGEXP_REPLACE({SNOWFLAKE.text('{0}', types.DOUBLE)}, '^(-?[0-9]+)$', '\\\\1.0')",
        types.DATE: SNOWFLAKE.text("{0}", types.DATE),
        types.TIME: moment % "",
        types.TIMESTAMP: moment % "YYYY-MM-DD ",
        types.INSTANT: moment % "YYYY-MM-DD " + " || '+00'",
        types.JSON: "TO_JSON({0})",
    }
    if type_ == types.BINARY:
        raise UnsupportedError("binary values are spelt differently as text on DuckDB and Snowflake")
    return sql(templates.get(type_, "CAST({0} AS VARCHAR)"), value)


def cast(value: Node, old: str, new: str, lenient: bool = False) -> Node:
    if new == types.TEXT:
        return value if old == new else as_text(value, old)
    if new == types.JSON:
        parse = "TRY_PARSE_JSON" if lenient else "PARSE_JSON"
        return sql(parse + "({0})" if old == types.TEXT else "TO_VARIANT({0})", value)
    if (old, new) == (types.DOUBLE, types.INTEGER):  # DuckDB rounds a half to the even side
        value = sql("CASE WHEN ABS(MOD({0}, 1)) = 0.5 THEN 2 * ROUND({0} / 2) ELSE {0} END", value)
    if lenient and (old in (types.TEXT, types.JSON) or (types.is_number(old) and types.is_number(new))):
        text = (
            SNOWFLAKE.text("{0}", old) if old == types.DOUBLE else "CAST({0} AS VARCHAR)"
        )  # it takes only text
        return sql(f"TRY_CAST({readable(text, new)} AS {SNOWFLAKE.type(new)})", value)
    return sql(
        f"CAST({readable('{0}', new) if old == types.TEXT else '{0}'} AS {SNOWFLAKE.type(new)})", value
    )


def weeks_between(start: Node, end: Node) -> Node:
    """DuckDB counts whole weeks, and Snowflake Mondays."""
    return sql("CAST(TRUNC(DATEDIFF(day, {0}, {1}) / 7) AS BIGINT)", start, end)


def time_model(pattern: Node, parsing: bool = False) -> Node:
    """A strftime pattern as Snowflake's format."""

    def element(found: re.Match[str]) -> str:
        if not found[0].startswith("%"):
            return f'"{found[0]}"' if re.search(r"\w", found[0]) else found[0]
        if found[0] not in TIME_ELEMENTS:
            raise UnsupportedError(f"Snowflake has no match for {found[0]} in a time format")
        return TIME_ELEMENTS[found[0]]

    if not pattern.is_string:
        raise UnsupportedError("a time format must be a constant")
    if parsing and "%Y" not in pattern.name:
        raise UnsupportedError("a time is parsed without a four-digit year, and each engine assumes its own")
    return exp.Literal.string(re.sub("%.?|[^%]+", element, pattern.name))


def posix(pattern: Node, only_tested: bool = False) -> Node:
    """A constant pattern for Snowflake. Greed and the numbers of groups do not change whether it matches."""

    def part(found: re.Match[str]) -> str:
        if found.lastgroup == "other" or (found.lastgroup and not only_tested):
            what = found[0] or "empty pattern"
            raise UnsupportedError(f"Snowflake's regular expressions have no {what}, as in '{pattern.name}'")
        return found[found.lastgroup or 0]

    if not pattern.is_string:
        return pattern
    for choice in () if only_tested else re.findall(r"[^()]*\|[^()]*", pattern.name):
        # POSIX takes the longest choice that matches, and RE2 the first.
        if any(short and long.startswith(short) for short, long in combinations(choice.split("|"), 2)):
            raise UnsupportedError(f"the longer choice must come first in '{pattern.name}'")
    return exp.Literal.string(_BEYOND_POSIX.sub(part, pattern.name))


def has_groups(pattern: Node) -> bool:
    return "(" in _BEYOND_POSIX.sub("", pattern.name)


def search(text: Node, pattern: Node) -> Node:
    """REGEXP_LIKE would match only the whole text."""
    return sql("REGEXP_COUNT({0}, {1}) > 0", text, posix(pattern, only_tested=True))


def extract(text: Node, pattern: Node, group: Node) -> Node:
    return sql(
        "COALESCE(REGEXP_SUBSTR({0}, {1}, 1, 1, 'ce', {2}), LEFT({0}, 0))", text, posix(pattern), group
    )


def joined(separator: Node, parts: list[Node]) -> Node:
    """CONCAT_WS would be null if any part is."""
    present = exp.Anonymous(this="ARRAY_CONSTRUCT_COMPACT", expressions=parts)
    return sql("ARRAY_TO_STRING({0}, {1})", present, separator)


def element(value: Node) -> Node:
    """A value for an array, in which SQL's null would be dropped or spelt `undefined`."""
    return sql("COALESCE(TO_VARIANT({0}), PARSE_JSON('null'))", value)


def spread(window: Node) -> Node:
    """Where a bridge wrapped a windowed aggregate, the same with OVER on the aggregates themselves."""
    if not isinstance(window.this, exp.Tuple | exp.Cast | exp.Case | exp.If | exp.Paren):
        return None
    bare = window.copy()
    body = bare.this.pop()
    outermost = body.walk(prune=lambda node: isinstance(node, exp.AggFunc | exp.WithinGroup))
    for aggregate in [node for node in outermost if isinstance(node, exp.AggFunc | exp.WithinGroup)]:
        aggregate.replace(over := bare.copy())
        over.set("this", aggregate)
    return body


def check_window(window: Node) -> None:
    """Snowflake computes some aggregates only over a whole partition."""
    call = window.this.this if isinstance(window.this, exp.WithinGroup) else window.this
    whole_only = isinstance(call, _WHOLE_PARTITION) or isinstance(call.this, exp.Distinct)
    if isinstance(call, exp.ArgMax | exp.ArgMin):
        raise UnsupportedError("Snowflake has no arg_max or arg_min over a window")
    if whole_only and (window.args.get("order") or window.args.get("spec")):
        distinct = "DISTINCT " * isinstance(call.this, exp.Distinct)
        raise UnsupportedError(f"Snowflake has no running or rolling {distinct}{call.sql_name()}")
    if not window.args.get("order") and (window.args.get("spec") or isinstance(call, _RANKING)):
        window.set("order", exp.Order(expressions=[exp.null()]))  # any order will do, but it wants one


def percentile(value: Node, share: Node, discrete: bool = False) -> Node:
    call = (exp.PercentileDisc if discrete else exp.PercentileCont)(this=share.copy())
    return exp.WithinGroup(this=call, expression=exp.Order(expressions=[exp.Ordered(this=value.copy())]))


def later(moment: Node, count: Node, unit: str) -> Node:
    """Snowflake's INTERVAL takes only a constant."""
    return sql(f"DATEADD({unit}, {{1}}, {{0}})", moment, count)


def substring(text: Node, start: Node, length: Node | None) -> Node:
    """DuckDB's substring may start before the text, and a negative length goes back."""
    first = sql("CASE WHEN {1} < 0 THEN LENGTH({0}) + {1} + 1 ELSE {1} END", text, start)
    if length is None:
        return sql("SUBSTR({0}, GREATEST({1}, 1))", text, first)
    low = "GREATEST(LEAST({1}, {1} + {2}), 1)"
    return sql(f"SUBSTR({{0}}, {low}, GREATEST({{1}}, {{1}} + {{2}}, 1) - {low})", text, first, length)


def sliced(text: Node, start: Node | None, end: Node | None) -> Node:
    """Ibis's `text[start:end]` as DuckDB has it: from the position `start + 1` to `end`, both included."""
    place = "CASE WHEN {1} < 0 THEN LENGTH({0}) + {1} + 1 ELSE {1} END"
    first = sql(place, text, sql("COALESCE({0} + 1, 1)", exp.null() if start is None else start))
    last = sql(place, text, sql("COALESCE({0}, -1)", exp.null() if end is None else end))
    return sql("SUBSTR(LEFT({0}, GREATEST({2}, 0)), GREATEST({1}, 1))", text, first, last)


def end_of(text: Node, count: Node, side: str) -> Node:
    """LEFT or RIGHT. On DuckDB a negative count leaves out so many, where Snowflake gives empty text."""
    if isinstance(count, exp.Literal) and not count.name.startswith("-"):
        return sql(side + "({0}, {1})", text, count)
    return sql(
        side + "({0}, CASE WHEN {1} < 0 THEN GREATEST(LENGTH({0}) + {1}, 0) ELSE {1} END)", text, count
    )


def fail_if(condition: str, message: str) -> str:
    """SQL for 0 that fails with the message on a row that meets the condition. Snowflake has no ERROR()."""
    return f"CAST(CASE WHEN {condition} THEN '{message}' ELSE '0' END AS INT)"


def from_parts(kind: str, *parts: Node) -> Node:
    """A DATE, TIME or TIMESTAMP. Snowflake would carry a 13th month into the next year, where DuckDB fails."""
    wrong = []
    if kind != "TIME":
        wrong += ["{1} NOT BETWEEN 1 AND 12", "DAY(DATE_FROM_PARTS({0}, {1}, {2})) <> {2}"]
    if kind != "DATE":
        limits = enumerate((24, 60, 60), len(parts) - 3)
        wrong += [f"{{{at}}} < 0 OR {{{at}}} >= {limit}" for at, limit in limits]
    known = " + ".join(f"{{{at}}}" for at in range(len(parts))) + " IS NOT NULL"
    stop = fail_if(f"({known}) AND ({' OR '.join(wrong)})", f"a part of a {kind.lower()} is out of range")
    rest = ", ".join(f"{{{at}}}" for at in range(1, len(parts)))
    return sql(f"{kind}_FROM_PARTS({{0}} + {stop}, {rest})", *parts)


def flattened(array: Node) -> Node:
    """A join to the array's items, as `kit_item`."""
    items = exp.Explode(this=exp.Kwarg(this=exp.var("INPUT"), expression=array.copy()))
    return exp.Join(this=exp.Lateral(this=items, alias=exp.TableAlias(this=exp.to_identifier("kit_item"))))


def flatten_unnests(tree: Node) -> None:
    """UNNEST among a SELECT's columns as a join to FLATTEN, which keeps empty text and gives no row for []."""
    for select in list(tree.find_all(exp.Select)):
        fields = (node for field in select.expressions for node in field.find_all(exp.Explode))
        unnests = [node for node in fields if node.parent_select is select]
        if len({node.this for node in unnests}) > 1:
            raise UnsupportedError("one SELECT can unnest only one array")
        if not unnests:
            continue
        if not select.args.get("from_"):
            select.from_("(SELECT 1 AS one) AS kit_one", copy=False)
        select.append("joins", flattened(unnests[0].this))
        for unnest in unnests:
            unnest.replace(
                exp.Anonymous(this="STRIP_NULL_VALUE", expressions=[exp.column("value", "kit_item")])
            )
