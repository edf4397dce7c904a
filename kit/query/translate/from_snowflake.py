"""Snowflake's SQL, for DuckDB. Every VARIANT, ARRAY and OBJECT is JSON there."""

import re

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from kit.query.translate.binder import Bridge, UnknownError
from kit.query.translate.nodes import Node, sql
from kit.query.translate.snowflake_bridges import TIME_ELEMENTS, spread_windows
from kit.values import types

_Type = exp.DataType.Type
_DAYS_OR_MORE = {"DAY", "WEEK", "MONTH", "QUARTER", "YEAR"}
_STRFTIME = {element: code for code, element in TIME_ELEMENTS.items()} | {"HH": "%H", "PM": "%p"}
# Snowflake's default output formats, which the kit's sessions pin.
_AS_TEXT = {
    types.JSON: "{0} ->> '$'",
    types.TIME: "strftime(DATE '2000-01-01' + {0}, '%H:%M:%S')",
    types.TIMESTAMP: "strftime({0}, '%Y-%m-%d %H:%M:%S.%g')",
    types.INSTANT: "strftime({0}, '%Y-%m-%d %H:%M:%S.%g Z')",
    types.BINARY: "hex({0})",
}
_NOT_ZERO = "CASE WHEN {1} = 0 THEN error('Division by zero') ELSE {1} END"


class FromSnowflake(Bridge):
    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        tree, unknown = super().bridge(tree)
        spread_windows(tree)
        for flatten in list(tree.find_all(exp.Lateral, exp.TableFromRows)):
            if isinstance(flatten.this, exp.Explode):
                flatten.replace(_flattened(flatten))
        return tree, unknown

    def _text(self, node: Node) -> Node:
        if (type_ := self.type_of(node)) == types.DOUBLE:
            raise UnsupportedError(
                "Snowflake drops digits from a float as text; cast it to NUMBER(38, scale) first"
            )
        return sql(_AS_TEXT.get(type_, "CAST({0} AS VARCHAR)"), node)

    def _cast(self, value: Node, to: Node, lenient: bool = False) -> Node:
        if to.is_type(*exp.DataType.TEXT_TYPES):
            return self._text(value)
        if to.is_type(_Type.VARIANT, _Type.ARRAY, _Type.OBJECT):
            return sql("to_json({0})", value)
        old, whole = self.type_of(value), to.is_type(*exp.DataType.INTEGER_TYPES)
        if old == types.JSON:
            value = self._text(value)
        elif types.is_number(old) and to.is_type(*exp.DataType.TEMPORAL_TYPES):
            raise UnknownError("a number cast to a time")
        elif old == types.DOUBLE and whole:  # DuckDB's cast would round a half to the even side
            value = sql("round({0})", value)
        name = "BIGINT" if whole else to.sql("duckdb").replace("DECIMAL(38, 0)", "HUGEINT")
        return sql(f"{'TRY_CAST' if lenient else 'CAST'}({{0}} AS {name})", value)

    def on_cast(self, node: Node) -> Node:
        return self._cast(node.this, node.to, isinstance(node, exp.TryCast))

    on_trycast = on_cast

    def on_tonumber(self, node: Node) -> Node:
        if node.args.get("format"):
            raise UnknownError("a number format")
        to = exp.DataType.build(f"decimal({node.text('precision') or 38}, {node.text('scale') or 0})")
        to = exp.DataType.build("double") if isinstance(node, exp.ToDouble) else to
        return self._cast(node.this, to, bool(node.args.get("safe")))

    on_todouble = on_tonumber

    def on_tsordstodate(self, node: Node) -> Node:
        if node.args.get("format"):
            return None
        return self._cast(node.this, exp.DataType.build("date"), bool(node.args.get("safe")))

    on_date = on_tsordstodate

    def on_to_timestamp(self, node: Node) -> Node:
        return self._cast(node.expressions[0], exp.DataType.build("timestamp"))

    on_to_timestamp_ntz = on_to_timestamp

    def on_tochar(self, node: Node) -> Node:
        model = node.args.get("format")
        if not model:
            return self._text(node.this)
        if not model.is_string or types.is_number(self.type_of(node.this)):
            raise UnknownError("this format")
        return sql("strftime({0}, {1})", node.this, exp.Literal.string(_strftime(model.name)))

    def _divided(self, left: Node, right: Node) -> Node:
        """Exact numbers divide to six more places, twelve at most, rounded half away from zero."""
        sizes = [types.digits(self.type_of(side)) for side in (left, right)]
        if not (sizes[0] and sizes[1]):
            return sql(f"{{0}} / {_NOT_ZERO}", left, right)
        (_, above), (_, below) = sizes[0], sizes[1]
        scale = max(above, min(above + 6, 12))
        top = sql(f"{_units(above)} * {10 ** (scale - above + below)}", left)
        bottom = sql(_units(below), right)
        units = f"(2 * {{0}} + sign({{0}}) * abs({{1}})) // (2 * {_NOT_ZERO})"
        return sql(f"CAST({units} AS DECIMAL(38, 0)) * {10**-scale:.{scale}f}", top, bottom)

    def on_div(self, node: Node) -> Node:
        self.refuse_json_operands(node)
        return self._divided(node.left, node.right)

    def on_mod(self, node: Node) -> Node:
        return sql(f"{{0}} % {_NOT_ZERO}", node.left, node.right)

    def on_avg(self, node: Node) -> Node:
        self.refuse_json_operands(node)
        count = sql("nullif({0}, 0)", exp.Count(this=node.this.copy()))
        return self._divided(exp.Sum(this=node.this.copy()), count)

    def on_argmax(self, node: Node) -> Node:
        if node.args.get("count"):
            raise UnknownError("MAX_BY or MIN_BY with a count")
        return exp.AnonymousAggFunc(
            this=f"arg_{node.key[3:]}_null", expressions=[node.this.copy(), node.expression.copy()]
        )

    on_argmin = on_argmax

    def on_countif(self, node: Node) -> Node:
        return sql("nullif({0}, 0)", exp.Count(this=sql("CASE WHEN {0} THEN 1 END", node.this)))

    def on_groupconcat(self, node: Node) -> Node:
        listed = node.copy()
        listed.set("separator", node.args.get("separator") or exp.Literal.string(""))
        for value in [
            found for found in (listed.this, listed.this.this) if isinstance(found, exp.Column | exp.Tuple)
        ]:
            value.replace(self._text(value))
        return sql("coalesce({0}, '')", listed)

    def on_arrayagg(self, node: Node) -> Node:
        if isinstance(node.parent, exp.WithinGroup):
            return None
        return sql("to_json(list_filter(coalesce({0}, []), lambda item: item IS NOT NULL))", node)

    def on_withingroup(self, node: Node) -> Node:
        if not isinstance(node.this, exp.ArrayAgg):
            return None
        ordered = exp.Order(this=node.this.this.copy(), expressions=node.expression.copy().expressions)
        return self.on_arrayagg(exp.ArrayAgg(this=ordered))

    def on_dpipe(self, node: Node) -> Node:
        return sql("{0} || {1}", self._text(node.left), self._text(node.right))

    def on_concat(self, node: Node) -> None:
        node.set("expressions", [self._text(part) for part in node.expressions])

    on_concatws = on_concat

    def on_md5(self, node: Node) -> None:
        node.set("this", self._text(node.this))

    on_sha = on_sha2 = on_md5

    def on_regexpextract(self, node: Node) -> Node:
        return sql("CASE WHEN regexp_matches({0}, {1}) THEN {2} END", node.this, node.expression, node)

    def on_dateadd(self, node: Node) -> Node:
        """A date stays a date."""
        stays = node.unit.name.upper() in _DAYS_OR_MORE and self.type_of(node.this) == types.DATE
        return sql("CAST({0} AS DATE)", node) if stays else None

    on_timestamptrunc = on_datetrunc = on_dateadd

    def on_add(self, node: Node) -> Node:
        self.refuse_json_operands(node)
        units = (
            {node.right.text("unit").upper().rstrip("S")} if isinstance(node.right, exp.Interval) else set()
        )
        return (
            sql("CAST({0} AS DATE)", node)
            if units & _DAYS_OR_MORE and self.type_of(node.left) == types.DATE
            else None
        )

    on_sub = on_add

    def on_converttimezone(self, node: Node) -> None:
        if not node.args.get("source_tz") and not isinstance(node.parent, exp.Func):
            raise UnsupportedError(
                "DuckDB keeps no offset; cast the result of CONVERT_TIMEZONE to TIMESTAMP_NTZ"
            )

    def on_jsonextract(self, node: Node) -> Node:
        return sql("{0}", node)

    def on_bracket(self, node: Node) -> Node:
        key = node.expression if isinstance(node, exp.GetExtract) else node.expressions[0]
        path = """'$."' || replace({1}, '"', '\\"') || '"'""" if self.type_of(key) == types.TEXT else "{1}"
        return sql(f"json_extract({{0}}, {path})", node.this, key)

    on_getextract = on_bracket

    def on_parsejson(self, node: Node) -> Node:
        return sql(f"{'TRY_CAST' if node.args.get('safe') else 'CAST'}({{0}} AS JSON)", self._text(node.this))

    def on_jsonformat(self, node: Node) -> None:
        raise UnsupportedError("TO_JSON gives an object's keys in no fixed order")

    def on_tovariant(self, node: Node) -> Node:
        return sql("to_json({0})", node.this)

    def on_array(self, node: Node) -> Node:
        return sql("{0}", exp.Anonymous(this="json_array", expressions=node.copy().expressions))

    def on_split(self, node: Node) -> Node:
        return sql("to_json({0})", node)

    def on_struct(self, node: Node) -> Node:
        """OBJECT_CONSTRUCT leaves out a null value."""
        pairs = [part for pair in node.expressions for part in (pair.this, pair.expression)]
        entries = ", ".join(
            f"{{key: {{{at}}}, value: to_json({{{at + 1}}})}}" for at in range(0, len(pairs), 2)
        )
        keys = [exp.convert(part.name) if isinstance(part, exp.Identifier) else part for part in pairs]
        return sql(
            f"to_json(map_from_entries(list_filter([{entries}], lambda pair: pair.value IS NOT NULL)))", *keys
        )

    def on_arraysize(self, node: Node) -> Node:
        return sql(
            "CASE WHEN json_type({0}) = 'ARRAY' THEN CAST(json_array_length({0}) AS BIGINT) END", node.this
        )

    def on_arraycontains(self, node: Node) -> Node:
        return sql("list_contains(json_extract({0}, '$[*]'), json(to_json({1})))", node.this, node.expression)

    def on_arraytostring(self, node: Node) -> Node:
        items = "list_transform({0} ->> '$[*]', lambda item: coalesce(item, ''))"
        return sql(f"array_to_string({items}, {{1}})", node.this, node.expression)

    def on_explode(self, node: Node) -> None:
        """FLATTEN, which is replaced last: its columns' types are told by its being there."""

    on_kwarg = on_jsonobject = on_isnullvalue = on_jsonextractscalar = on_explode
    on_regexplike = on_regexpreplace = on_dayname = on_monthname = on_extract = on_log = on_explode
    on_strtotime = on_timetostr = on_median = on_percentilecont = on_initcap = on_addmonths = on_explode


def _units(scale: int) -> str:
    """An exact number without its decimal point."""
    return (
        f"CAST(CAST({{0}} AS DECIMAL(38, {scale})) * {10**scale} AS HUGEINT)"
        if scale
        else "CAST({0} AS HUGEINT)"
    )


def _strftime(model: str) -> str:
    def code(found: re.Match[str]) -> str:
        if found[0].upper() in _STRFTIME:
            return _STRFTIME[found[0].upper()]
        if found[0].isalpha():
            raise UnknownError(f"the time format {model}")
        return found[0].strip('"').replace("%", "%%")

    return re.sub(
        "|".join(['"[^"]*"', *sorted(_STRFTIME, key=len, reverse=True), "."]),
        code,
        model,
        flags=re.IGNORECASE,
    )


def _flattened(flatten: Node) -> Node:
    parts = list(flatten.this.iter_expressions())
    arguments = {part.this.name.upper(): part.expression for part in parts if isinstance(part, exp.Kwarg)}
    arguments.setdefault("INPUT", parts[0])
    if not arguments.keys() <= {"INPUT", "OUTER"}:
        raise UnknownError("FLATTEN with more than INPUT and OUTER")
    outer = isinstance(arguments.get("OUTER"), exp.Boolean) and arguments["OUTER"].this
    items = sql(
        """SELECT CASE WHEN json_type({0}) = 'OBJECT' THEN "key" END AS "key", """
        """CASE WHEN json_type({0}) = 'ARRAY' THEN CAST("key" AS BIGINT) END AS "index", "value", {0} AS "this" """
        f"FROM (SELECT 1) {'LEFT' if outer else 'INNER'} JOIN "
        """(FROM json_each({0}) WHERE "key" IS NOT NULL) ON TRUE""",
        arguments["INPUT"],
    )
    return exp.Lateral(this=items, alias=exp.TableAlias(this=flatten.args["alias"].this))
