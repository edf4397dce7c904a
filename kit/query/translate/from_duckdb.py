"""DuckDB's SQL, for Snowflake."""

from collections.abc import Callable, Iterator

from sqlglot import exp
from sqlglot.errors import UnsupportedError
from sqlglot.jsonpath import parse as parse_path

from kit.query.translate import snowflake_bridges as bridges
from kit.query.translate.binder import Binder, Bridge, UnknownError
from kit.query.translate.nodes import Node, sql
from kit.values import types

_WHOLE_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
_PARTS = {part: part for part in _WHOLE_PARTS} | {
    "dow": "dayofweek",
    "isodow": "dayofweekiso",
    "doy": "dayofyear",
}
_PARTS |= {part: part for part in _PARTS.values()} | {"isoyear": "yearofweekiso"}


class FromDuckDB(Bridge):
    def __init__(self, binder: Binder) -> None:
        super().__init__(binder)
        self.originals: list[Node] = []

    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        tree, unknown = super().bridge(tree)
        bridges.spread_windows(tree)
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
        return bridges.cast(node.this, old, new, lenient=isinstance(node, exp.TryCast))

    on_trycast = on_cast

    def on_div(self, node: Node) -> Node:
        self.refuse_json_operands(node)
        return bridges.divide(node.left.copy(), node.right)

    def on_intdiv(self, node: Node) -> Node:
        if self.type_of(node) != types.INTEGER:
            return sql("{0} / NULLIF({1}, 0)", bridges.double(node.left.copy()), node.right)
        return sql("CAST(({0} - MOD({0}, NULLIF({1}, 0))) / NULLIF({1}, 0) AS BIGINT)", node.left, node.right)

    def on_mod(self, node: Node) -> Node:
        return sql("MOD({0}, NULLIF({1}, 0))", node.left, node.right)

    def on_avg(self, node: Node) -> Node:
        if isinstance(node, exp.PercentileCont) and isinstance(node.parent, exp.WithinGroup):
            for ordered in node.parent.expression.expressions:
                ordered.set("this", bridges.double(ordered.this))
            return None
        node = node.copy()
        node.set("this", bridges.double(node.this))
        return node

    on_stddev = on_stddevpop = on_stddevsamp = on_variance = on_variancepop = on_percentilecont = on_avg

    def on_median(self, node: Node) -> Node:
        return self.on_avg(node) if self.type_of(node) == types.DOUBLE else None

    def on_log(self, node: Node) -> Node:
        return None if node.expression else sql("LOG(10, {0})", node.this)

    def on_is(self, node: Node) -> Node:
        if isinstance(node.expression, exp.Boolean):
            return sql("{0} IS NOT DISTINCT FROM {1}", node.this, node.expression)
        return None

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
        value = _aggregated(listed)
        counted = exp.Count(this=value.copy())
        value.replace(self._text(value).copy())
        return sql("CASE WHEN {0} > 0 THEN {1} END", counted, listed)

    def on_arrayagg(self, node: Node) -> Node:
        listed = node.copy()
        value = _aggregated(listed)
        if not isinstance(value.parent, exp.Distinct):
            value.replace(bridges.element(value))
            return listed
        raise UnknownError("a list of distinct values")

    def on_window(self, node: Node) -> None:
        """For these functions Snowflake's default frame is the whole partition."""
        if (
            node.args.get("order")
            and not node.args.get("spec")
            and node.find(exp.LastValue, exp.NthValue, exp.FirstValue)
        ):
            frame = exp.WindowSpec(kind="RANGE", start="UNBOUNDED", start_side="PRECEDING", end="CURRENT ROW")
            node.set("spec", frame)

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

    def on_substring(self, node: Node) -> None:
        if node.text("start") == "0" or isinstance(node.args.get("length"), exp.Neg):
            raise UnsupportedError("a substring starts at 1 and has no negative length")

    def on_left(self, node: Node) -> None:
        if isinstance(node.expression, exp.Neg):
            raise UnsupportedError("left and right take no negative length")

    on_right = on_left

    def on_regexplike(self, node: Node) -> Node:
        _without(node, "flag")
        return _known(bridges.search, node.this, node.expression)

    def on_regexpfullmatch(self, node: Node) -> Node:
        _without(node, "options")
        return sql("REGEXP_LIKE({0}, {1})", node.this, _known(bridges.posix, node.expression, True))

    def on_regexpextract(self, node: Node) -> Node:
        _without(node, "parameters")
        group = node.args.get("group") or exp.Literal.number(0)
        return _known(bridges.extract, node.this, node.expression, group)

    def on_regexpreplace(self, node: Node) -> Node:
        flags = node.text("modifiers")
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
        return sql("TO_TIMESTAMP_NTZ({0}, {1})", node.this, _known(bridges.time_model, node.args["format"]))

    def on_monthname(self, node: Node) -> Node:
        return sql("TO_VARCHAR({0}, 'MMMM')", node.this)

    def on_dayname(self, node: Node) -> Node:
        endings = "'Tue', 'sday', 'Wed', 'nesday', 'Thu', 'rsday', 'Sat', 'urday', 'day'"
        return sql(f"DAYNAME({{0}}) || DECODE(DAYNAME({{0}}), {endings})", node.this)

    def on_extract(self, node: Node) -> Node:
        part, moment = (node.this, node.expression) if isinstance(node, exp.Extract) else node.expressions
        if part.name.lower() == "epoch":
            return self.on_timetounix(exp.TimeToUnix(this=moment.copy()))
        if part.name.lower() not in _PARTS:
            raise UnknownError(f"the date part {part.name}")
        return sql(f"DATE_PART({_PARTS[part.name.lower()]}, {{0}})", moment)

    on_date_part = on_datepart = on_extract

    def on_timetounix(self, node: Node) -> Node:
        return sql(
            "CAST(DATE_PART(epoch_microsecond, CAST({0} AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000000", node.this
        )

    def on_add(self, node: Node) -> Node:
        """A date with an interval added, or truncated, is a timestamp."""
        self.refuse_json_operands(node)
        if isinstance(node, exp.Add | exp.Sub) and not node.find(exp.Interval):
            return None
        return sql("CAST({0} AS TIMESTAMP_NTZ)", node) if self.type_of(node) == types.TIMESTAMP else None

    on_sub = on_timestamptrunc = on_datetrunc = on_add

    def on_datediff(self, node: Node) -> Node:
        weeks = node.text("unit").upper().startswith("WEEK")
        return bridges.weeks_between(node.expression, node.this) if weeks else None

    def on_argmax(self, node: Node) -> Node:
        """DuckDB's passes over a row whose value is null."""
        if isinstance((node.parent if isinstance(node.parent, exp.Filter) else node).parent, exp.Window):
            raise UnknownError("arg_max or arg_min over a window")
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

    def on_to_json(self, node: Node) -> Node:
        return sql("TO_VARIANT({0})", node.expressions[0])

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

    def on_split(self, node: Node) -> None:
        """The same on both."""

    def on_length(self, node: Node) -> Node:
        self.refuse_json_operands(node)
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

    def on_dot(self, node: Node) -> None:
        raise UnknownError("a field or method after a dot")


def _counted(condition: Node) -> Node:
    return exp.Count(this=sql("CASE WHEN {0} THEN 1 END", condition))


def _aggregated(call: Node) -> Node:
    value = call.this.this if isinstance(call.this, exp.Order) else call.this
    return value.expressions[0] if isinstance(value, exp.Distinct) else value


def _without(node: Node, option: str) -> None:
    if node.args.get(option):
        raise UnknownError("a regular expression with options")


def _known(bridge: Callable[..., Node], *arguments: Node) -> Node:
    """What only Snowflake lacks still runs on DuckDB."""
    try:
        return bridge(*arguments)
    except UnsupportedError as error:
        raise UnknownError(str(error)) from None


def _keys(path: Node) -> Iterator[str | int]:
    if path.is_string and path.name.startswith("$"):
        path = parse_path(path.name)
    if not isinstance(path, exp.JSONPath):
        raise UnknownError("a JSON path that is not written as '$.a[0]'")
    for step in path.expressions[1:]:
        if not isinstance(step, exp.JSONPathKey | exp.JSONPathSubscript) or not isinstance(
            step.this, str | int
        ):
            raise UnknownError("a JSON path with a wildcard")
        yield step.this
