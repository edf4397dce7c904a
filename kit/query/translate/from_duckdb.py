"""DuckDB's SQL, for Snowflake."""

import re
from collections.abc import Callable, Iterator

from sqlglot import exp
from sqlglot.errors import UnsupportedError
from sqlglot.jsonpath import parse as parse_path

from kit.query.translate import snowflake_bridges as bridges
from kit.query.translate.binder import Binder, UnknownError
from kit.query.translate.bridge import Bridge, aggregated, by_name, unit_of
from kit.query.translate.nodes import Node, is_splice, sql
from kit.query.translate.rules import FROM_DUCKDB
from kit.values import types

_WHOLE_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
_PARTS = {part: part for part in _WHOLE_PARTS} | {
    "dow": "dayofweek",
    "isodow": "dayofweekiso",
    "doy": "dayofyear",
}
_PARTS |= {part: part for part in _PARTS.values()} | {"isoyear": "yearofweekiso"}
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))  # what DuckDB trims


class FromDuckDB(Bridge):
    rules = by_name(FROM_DUCKDB)

    def __init__(self, binder: Binder) -> None:
        super().__init__(binder)
        self.originals: list[Node] = []

    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        tree, unknown = super().bridge(tree)
        try:
            bridges.flatten_unnests(tree)
        except UnsupportedError as error:
            unknown.append(str(error))
        return tree, unknown

    def swap(self, node: Node, stand_in: Node) -> None:
        """Remember what it stands for, since types come from DuckDB's SQL."""
        original = self.in_duckdb(node)
        node.replace(stand_in)
        stand_in.meta["original"] = len(self.originals)
        self.originals.append(original)

    def in_duckdb(self, node: Node) -> Node:
        return node.transform(
            lambda part: self.originals[part.meta["original"]].copy() if "original" in part.meta else part
        )

    def _text(self, node: Node) -> Node:
        if (type_ := self.type_of(node)) in (types.JSON, "interval"):
            raise UnsupportedError(
                f"each engine spells {type_} as text in its own way; for a JSON string use ->>"
            )
        return bridges.cast(node, type_, types.TEXT)

    def on_cast(self, node: Node) -> Node:
        if node.to.is_type(*exp.DataType.TEXT_TYPES):
            return self._text(node.this).copy()
        old, new = self.type_of(node.this), self.type_of(node)
        if "interval" in (old, new) or node.to.is_type(*exp.DataType.NESTED_TYPES):
            raise UnknownError(f"a cast to {node.to.sql()}")
        new = types.decimal(types.MAX_DIGITS, 0) if node.to.is_type("int128") else new
        return bridges.cast(node.this, old, new, lenient=isinstance(node, exp.TryCast))

    on_trycast = on_cast

    def on_div(self, node: Node) -> Node:
        return bridges.divide(node.left.copy(), node.right)

    def on_intdiv(self, node: Node) -> Node:
        if self.type_of(node) != types.INTEGER:
            return sql("{0} / NULLIF({1}, 0)", bridges.double(node.left.copy()), node.right)
        return sql("CAST(({0} - MOD({0}, NULLIF({1}, 0))) / NULLIF({1}, 0) AS BIGINT)", node.left, node.right)

    def on_mul(self, node: Node) -> None:
        if scale := self.product_scale(node):
            raise UnknownError(f"a product with more than {scale} decimal places")

    def on_sum(self, node: Node) -> Node:
        if self.type_of(aggregated(node.this)) != types.BOOLEAN:
            return None
        total = node.copy()
        value = aggregated(total.this)
        value.replace(sql("CAST({0} AS BIGINT)", value))
        return total

    def on_avg(self, node: Node) -> Node:
        node = node.copy()
        node.set("this", bridges.double(node.this))
        return node

    on_stddev = on_stddevpop = on_stddevsamp = on_variance = on_variancepop = on_avg

    def _interpolated(self, value: Node) -> Node:
        if self.scale_of(value) or isinstance(
            value, exp.Distinct
        ):  # DuckDB cuts the result to the same places
            raise UnknownError("a median or percentile of decimals or distinct values")
        return bridges.double(value.copy())

    def on_median(self, node: Node) -> Node:
        return exp.Median(this=self._interpolated(node.this))

    def on_percentilecont(self, node: Node) -> Node:
        if node.expression:
            return bridges.percentile(self._interpolated(node.this), node.expression)
        return None

    def on_quantile(self, node: Node) -> Node:
        share = node.expression or node.args.get("quantile")
        return share and bridges.percentile(node.this, share, discrete=True)

    on_percentiledisc = on_quantile

    def on_withingroup(self, node: Node) -> Node:
        if not isinstance(node.this, exp.PercentileCont):
            return None
        node = node.copy()
        for ordered in node.expression.expressions:
            ordered.set("this", self._interpolated(ordered.this))
        return node

    def on_is(self, node: Node) -> Node:
        if isinstance(node.expression, exp.Boolean):
            return sql("{0} IS NOT DISTINCT FROM {1}", node.this, node.expression)
        return None

    def on_count(self, node: Node) -> None:
        if isinstance(value := aggregated(node.this), exp.Tuple) and not is_splice(value):
            raise UnknownError("a count of rows of values, of which Snowflake skips those with a null")

    def on_countif(self, node: Node) -> Node:
        return sql("CASE WHEN {0} > 0 THEN {1} END", exp.Count(this=node.this.copy()), _counted(node.this))

    def on_filter(self, node: Node) -> Node:
        call, kept = self.in_duckdb(node.this), node.expression.this
        if isinstance(call, exp.Count) and (call.this is None or isinstance(call.this, exp.Star)):
            return _counted(kept)
        if isinstance(call, exp.ArrayAgg) or not isinstance(node.this, exp.AggFunc):
            raise UnknownError(f"FILTER on {call.sql_name()}")
        call = node.this.copy()
        value = call.this.expressions[0] if isinstance(call.this, exp.Distinct) else call.this
        value.replace(sql("CASE WHEN {0} THEN {1} END", kept, value))
        return call

    def on_groupconcat(self, node: Node) -> Node:
        listed = node.copy()
        listed.set("separator", node.args.get("separator") or exp.Literal.string(","))
        value = aggregated(listed.this)
        counted = exp.Count(this=value.copy())
        value.replace(self._text(value).copy())
        return sql("CASE WHEN {0} > 0 THEN {1} END", counted, listed)

    def on_arrayagg(self, node: Node) -> Node:
        listed = node.copy()
        value = aggregated(listed.this)
        if not isinstance(value.parent, exp.Distinct):
            value.replace(bridges.element(value))
            return listed
        raise UnknownError("a list of distinct values")

    def on_window(self, node: Node) -> Node:
        window = node.copy()
        takes_whole = window.this.find(
            exp.LastValue, exp.NthValue, exp.FirstValue
        )  # by default, on Snowflake
        if takes_whole and window.args.get("order") and not window.args.get("spec"):
            frame = exp.WindowSpec(kind="RANGE", start="UNBOUNDED", start_side="PRECEDING", end="CURRENT ROW")
            window.set("spec", frame)
        window = bridges.spread(window) or window
        for part in window.find_all(exp.Window):
            _known(bridges.check_window, part)
        return window

    def on_ignorenulls(self, node: Node) -> Node:
        if isinstance(node.this, exp.AnyValue):  # Snowflake's may choose a null
            return exp.Min(this=node.this.this.copy())
        return None

    def on_dpipe(self, node: Node) -> Node:
        return sql("{0} || {1}", self._text(node.left), self._text(node.right))

    def on_concat(self, node: Node) -> Node:
        return bridges.joined(exp.Literal.string(""), [self._text(part).copy() for part in node.expressions])

    def on_concatws(self, node: Node) -> Node:
        return bridges.joined(node.expressions[0], [self._text(part).copy() for part in node.expressions[1:]])

    def on_trim(self, node: Node) -> None:
        node.set("expression", node.expression or exp.Literal.string(_SPACES))

    def on_substring(self, node: Node) -> Node:
        start, length = node.args["start"], node.args.get("length")
        if node.text("start") == "0" or isinstance(length, exp.Neg):
            raise UnsupportedError("a substring starts at 1 and has no negative length")
        if self.is_a(start, "count") and (length is None or self.is_a(length, "count")):
            return None
        return bridges.substring(node.this, start, length)

    def on_left(self, node: Node) -> Node:
        return bridges.end_of(node.this, node.expression, node.key.upper())

    on_right = on_left

    def on_datefromparts(self, node: Node) -> Node:
        return bridges.from_parts("DATE", *(node.args[part] for part in ("year", "month", "day")))

    def on_regexplike(self, node: Node) -> Node:
        return _known(bridges.search, node.this, node.expression)

    def on_regexpfullmatch(self, node: Node) -> Node:
        return sql("REGEXP_LIKE({0}, {1})", node.this, _known(bridges.posix, node.expression, True))

    def on_regexpextract(self, node: Node) -> Node:
        group = node.args.get("group") or exp.Literal.number(0)
        return _known(bridges.extract, node.this, node.expression, group)

    def on_regexpreplace(self, node: Node) -> Node:
        if set(flags := node.text("modifiers")) - set("gcis"):
            raise UnknownError(f"the options '{flags}' of a regular expression")
        rest = f"1, {int('g' not in flags)}, '{'i' if 'i' in flags else 'c'}{'s' * ('s' in flags)}'"
        return sql(
            f"REGEXP_REPLACE({{0}}, {{1}}, {{2}}, {rest})",
            node.this,
            _known(bridges.posix, node.expression),
            node.args["replacement"],
        )

    def on_timetostr(self, node: Node) -> Node:
        return sql("TO_VARCHAR({0}, {1})", node.this, _known(bridges.time_model, node.args["format"]))

    def on_strtotime(self, node: Node) -> Node:
        model = _known(bridges.time_model, node.args["format"], True)
        return sql("TO_TIMESTAMP_NTZ({0}, {1})", node.this, model)

    def on_extract(self, node: Node) -> Node:
        part, moment = (node.this, node.expression) if isinstance(node, exp.Extract) else node.expressions
        if part.name.lower() == "epoch":
            return sql(str(FROM_DUCKDB["TimeToUnix(moment)"]), moment)
        if part.name.lower() not in _PARTS:
            raise UnknownError(f"the date part {part.name}")
        return sql(f"DATE_PART({_PARTS[part.name.lower()]}, {{0}})", moment)

    on_date_part = on_datepart = on_extract

    def on_now(self, node: Node) -> Node:
        return exp.CurrentTimestamp()

    def on_interval(self, node: Node) -> None:
        unit_of(node)
        if not isinstance(node.parent, exp.Add | exp.Sub | exp.WindowSpec):
            raise UnknownError("an interval that is not added to a time")

    def on_add(self, node: Node) -> Node:
        """A date with an interval added is a timestamp."""
        if self.type_of(node.right) != "interval":
            return None
        if not isinstance(span := node.right, exp.Interval):
            raise UnknownError("a computed interval")
        whole = re.fullmatch(r"-?\d+", span.name) if span.this.is_string else self.is_a(span.this, "int")
        if not whole:
            raise UnknownError("an interval that is not a whole number of one unit")
        count = sql(f"{'-' * isinstance(node, exp.Sub)}CAST({{0}} AS BIGINT)", span.this)
        return self._as_timestamp(bridges.later(node.left, count, unit_of(span)), node)

    on_sub = on_add

    def on_timestamptrunc(self, node: Node) -> Node:
        return self._as_timestamp(sql(f"DATE_TRUNC({unit_of(node)}, {{0}})", node.this), node)

    on_datetrunc = on_timestamptrunc

    def _as_timestamp(self, moment: Node, like: Node) -> Node:
        return sql("CAST({0} AS TIMESTAMP_NTZ)", moment) if self.type_of(like) == types.TIMESTAMP else moment

    def on_datediff(self, node: Node) -> Node:
        return bridges.weeks_between(node.expression, node.this) if unit_of(node) == "WEEK" else None

    def on_argmax(self, node: Node) -> Node:
        """DuckDB's passes over a row whose value is null."""
        call = node.copy()
        call.set("expression", sql("CASE WHEN {0} IS NOT NULL THEN {1} END", node.this, node.expression))
        return call

    on_argmin = on_argmax

    def on_attimezone(self, node: Node) -> Node:
        template = "CAST(CONVERT_TIMEZONE({1}, 'UTC', {0}) AS TIMESTAMP_LTZ)"
        if self.type_of(node.this) == types.INSTANT:
            template = "CONVERT_TIMEZONE('UTC', {1}, CAST({0} AS TIMESTAMP_NTZ))"
        return sql(template, node.this, node.args["zone"])

    def _inside(self, value: Node, path: Node) -> Node:
        value = bridges.cast(value, self.type_of(value), types.JSON)
        for key in _keys(path):
            value = sql("GET({0}, {1})", value, exp.convert(key))
        return value

    def on_jsonextract(self, node: Node) -> Node:
        return self._inside(node.this, node.expression)

    def on_jsonextractscalar(self, node: Node) -> Node:
        return sql("CAST({0} AS VARCHAR)", self._inside(node.this, node.expression))

    def on_json_array_length(self, node: Node) -> Node:
        value = self._inside(*[*node.expressions, exp.JSONPath()][:2])
        return sql("CASE WHEN {0} IS NOT NULL THEN COALESCE(ARRAY_SIZE({0}), 0) END", value)

    def on_parsejson(self, node: Node) -> Node:
        return bridges.cast(node.this, self.type_of(node.this), types.JSON)

    def on_jsonobject(self, node: Node) -> Node:
        parts = [
            part
            for pair in node.expressions
            for part in (exp.convert(pair.this.name), pair.expression.copy())
        ]
        if any(isinstance(pair.this, exp.Column) for pair in node.expressions):
            raise UnknownError("an object whose keys are computed")
        return sql("{0}", exp.Anonymous(this="OBJECT_CONSTRUCT_KEEP_NULL", expressions=parts))

    on_struct = on_jsonobject

    def on_array(self, node: Node) -> Node:
        return exp.Array(expressions=[bridges.element(item) for item in node.expressions])

    def on_length(self, node: Node) -> Node:
        self.refuse_json([node.this], node)
        return sql("ARRAY_SIZE({0})", node.this) if self.type_of(node.this) == types.JSON else None

    def _typed(self, item: Node, like: Node) -> Node:
        """An array's item is a VARIANT."""
        return sql(f"CAST({{0}} AS {bridges.SNOWFLAKE.type(self.type_of(like))})", item)

    def on_explode(self, node: Node) -> Node:
        return self._typed(node, node)

    def on_bracket(self, node: Node) -> Node:
        key = node.expressions[0]
        place = key.to_py() + 1 if key.is_int else None  # as written: sqlglot took one off
        if self.duckdb_type(node.this) == "JSON" and (key.is_string or key.is_int):
            return sql("GET({0}, {1})", node.this, key if place is None else exp.convert(place))
        if place is None or not self.duckdb_type(node.this).endswith("]"):
            raise UnknownError("this use of [...]")
        item = sql(f"GET({{0}}, {place - 1 if place > 0 else f'ARRAY_SIZE({{0}}) + {place}'})", node.this)
        return self._typed(item, node)


def _counted(condition: Node) -> Node:
    return exp.Count(this=sql("CASE WHEN {0} THEN 1 END", condition))


def _known(bridge: Callable[..., Node], *arguments: Node) -> Node:
    """What only Snowflake lacks still runs on DuckDB."""
    try:
        return bridge(*arguments)
    except UnsupportedError as error:
        raise UnknownError(str(error)) from None


def _keys(path: Node) -> Iterator[str | int]:
    if path.is_string and path.name.startswith("$"):
        path = parse_path(path.name)
    elif path.is_string and re.fullmatch(r'[^/*"][^"]*', path.name):
        yield path.name
        return
    if not isinstance(path, exp.JSONPath):
        raise UnknownError("a JSON path that is not written as '$.a[0]'")
    for step in path.expressions[1:]:
        if not isinstance(step, exp.JSONPathKey | exp.JSONPathSubscript) or not isinstance(
            step.this, str | int
        ):
            raise UnknownError("a JSON path with a wildcard")
        yield step.this
