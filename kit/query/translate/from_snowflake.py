"""Snowflake's SQL, for DuckDB. Every VARIANT, ARRAY and OBJECT is JSON there."""

import re
from decimal import Context, Decimal

from sqlglot import Dialect, exp
from sqlglot.errors import UnsupportedError

from kit.query.translate import conversions
from kit.query.translate.binder import DUCKDB, UnknownError, stored_type, table_function_columns
from kit.query.translate.bridge import UNITS, Bridge, aggregated, arguments, by_name, unit_of
from kit.query.translate.nodes import Node, sql
from kit.query.translate.rules import FROM_SNOWFLAKE
from kit.query.translate.snowflake_bridges import has_groups, posix, spread
from kit.values import types

_Type = exp.DataType.Type
_DAYS_OR_MORE = UNITS[: UNITS.index("HOUR")]
_NOT_ZERO = "CASE WHEN {1} = 0 THEN error('Division by zero') ELSE {1} END"
_TARGETS = {
    "date": types.DATE,
    "time": types.TIME,
    "timestamp": types.TIMESTAMP,
    "timestamp_ntz": types.TIMESTAMP,
    "timestamp_ltz": types.INSTANT,
    "double": types.DOUBLE,
    "boolean": types.BOOLEAN,
}
_PART_NAMES = Dialect.get_or_raise("snowflake").DATE_PART_MAPPING | {"EPOCH": "EPOCH_SECOND"}
_PARTS = {part: f"{part}({{0}})" for part in (*UNITS[:8], "DAYOFWEEK", "DAYOFYEAR")} | {
    "WEEKISO": "week({0})",
    "DAYOFWEEKISO": "isodow({0})",
    "YEAROFWEEK": "isoyear({0})",
    "YEAROFWEEKISO": "isoyear({0})",
    "EPOCH_SECOND": "epoch_us(date_trunc('second', CAST({0} AS TIMESTAMP))) // 1000000",
    "EPOCH_MILLISECOND": "epoch_ms(date_trunc('millisecond', CAST({0} AS TIMESTAMP)))",
    "EPOCH_MICROSECOND": "epoch_us({0})",
}
# What reads only the clock of a time in another zone, and not its offset.
_READS_CLOCK = (exp.Year, exp.Quarter, exp.Month, exp.Day, exp.DayOfWeek, exp.Dayname, exp.Hour, exp.Minute)


class FromSnowflake(Bridge):
    rules = by_name(FROM_SNOWFLAKE)

    def bridge(self, tree: Node) -> tuple[Node, list[str]]:
        tree, unknown = super().bridge(tree)
        # Last, since the types of their columns are told by their being there.
        for rows in list(tree.find_all(exp.Lateral, exp.TableFromRows)):
            if table_function_columns(rows) and not unknown:
                items = _flattened(rows.this) if isinstance(rows.this, exp.Explode) else _split(rows.this)
                rows.replace(exp.Lateral(this=items, alias=exp.TableAlias(this=rows.args["alias"].this)))
        return tree, unknown

    def on_column(self, node: Node) -> None:
        source = getattr(self.scope.sources.get(node.table), "expression", None)
        if isinstance(source, exp.UDTF) and table_function_columns(source).get(node.name.lower(), "") is None:
            raise UnknownError(f"the column {node.name.upper()} of a table function")

    def on_literal(self, node: Node) -> Node:
        """A number has no trailing zeros, and is exact even with an exponent."""
        if node.is_string or node.name.isdigit() or abs(Decimal(node.name).adjusted()) >= types.MAX_DIGITS:
            return None
        return exp.Literal.number(f"{Decimal(node.name).normalize(Context(prec=types.MAX_DIGITS)):f}")

    def on_rawstring(self, node: Node) -> Node:
        return exp.Literal.string(node.name)

    # Conversions

    def _text(self, node: Node) -> Node:
        return conversions.as_text(node, self.type_of(node))

    def _moment(self, node: Node) -> Node:
        """An argument of a function that takes text for a timestamp."""
        if self.is_a(node, "clock"):
            return node
        return conversions.convert(node, self.type_of(node), types.TIMESTAMP)

    def on_cast(self, node: Node) -> Node:
        value, to, lenient = node.this, node.to, isinstance(node, exp.TryCast)
        if to.is_type(*exp.DataType.TEXT_TYPES):
            longest = to.expressions[0].name if to.expressions else to.is_type(_Type.CHAR) and "1"
            too_long = "NULL" if lenient else "error('String is too long and would be truncated')"
            limited = f"CASE WHEN length({{0}}) > {longest} THEN {too_long} ELSE {{0}} END"
            return sql(limited if longest else "{0}", self._text(value))
        if to.is_type(_Type.VARIANT):
            return sql("to_json({0})", value)
        if to.is_type(_Type.ARRAY, _Type.OBJECT) and not to.expressions and self.is_a(value, "json"):
            other = "json_array({0})" if to.is_type(_Type.ARRAY) else "error('This value is no object')"
            kinds = f"json_type({{0}}) = '{to.this.name}' THEN {{0}} WHEN json_type({{0}}) <> 'NULL'"
            return sql(f"CASE WHEN {kinds} THEN {other} END", value)
        return conversions.convert(value, self.type_of(value), _type_named(to), lenient)

    on_trycast = on_cast

    def on_tonumber(self, node: Node) -> Node:
        if node.args.get("format"):
            raise UnknownError("a number format")
        new = types.decimal(int(node.text("precision") or types.MAX_DIGITS), int(node.text("scale") or 0))
        return conversions.convert(node.this, self.type_of(node.this), new, bool(node.args.get("safe")))

    def on_to_date(self, node: Node) -> Node:
        name = node.name.lower()
        value, option = _with_defaults(node, None, "AUTO")
        old, new = self.type_of(value), _TARGETS[re.sub("^(try_)?to_", "", name)]
        if option.is_int and types.digits(old) and not name.startswith("try_") and 0 <= option.to_py() <= 9:
            return conversions.from_epoch(value, new, option.to_py())
        if not option.is_string:
            raise UnknownError(f"this second argument of {name.upper()}")
        model = "AUTO" if option.name.upper() == "AUTO" else option.name
        return conversions.convert(value, old, new, name.startswith("try_"), model)

    on_date = on_try_to_date = on_to_time = on_try_to_time = on_to_double = on_try_to_double = on_to_date
    on_to_timestamp = on_to_timestamp_ntz = on_to_timestamp_ltz = on_to_boolean = on_to_date
    on_try_to_timestamp = on_try_to_timestamp_ntz = on_try_to_boolean = on_to_date

    def on_to_char(self, node: Node) -> Node:
        value, *model = node.expressions
        return (
            conversions.formatted(value, self.type_of(value), model[0].name) if model else self._text(value)
        )

    on_to_varchar = on_to_char

    def on_eq(self, node: Node) -> Node:
        """JSON is read as the type of the constants that it is compared with."""
        value, *others = arguments(node)
        if len(others) == 1 and _constant_kind(value):
            value, others = others[0], [value]
        kinds = {_constant_kind(other) for other in others}
        if len(kinds) == 1 and (kind := kinds.pop()) and not _constant_kind(value) and self._is_json(value):
            value.replace(sql(kind, value))
            return None
        return super().on_eq(node)

    on_neq = on_gt = on_gte = on_lt = on_lte = on_between = on_in = on_eq

    def _is_json(self, value: Node) -> bool:
        try:
            return self.duckdb_type(value) == "JSON"
        except UnknownError:
            return False

    def on_decodecase(self, node: Node) -> None:
        value, *rest = node.expressions
        tests = [value, *rest[:-1:2]]
        self.refuse_json(tests, node)
        self.require_alike(tests, node)
        self.require_alike([*rest[1::2], rest[-1]], node)

    # Numbers

    def _divided(self, left: Node, right: Node) -> Node:
        """Exact numbers divide to six more places, twelve at most, rounded half away from zero."""
        above, below = self.scale_of(left), self.scale_of(right)
        if above is None or below is None:
            return sql(f"{{0}} / {_NOT_ZERO}", left, right)
        scale = max(above, min(above + 6, 12))
        top = sql(f"{_units(above)} * {10 ** (scale - above + below)}", left)
        bottom = sql(_units(below), right)
        units = f"(2 * {{0}} + sign({{0}}) * abs({{1}})) // (2 * {_NOT_ZERO})"
        return sql(f"CAST({units} AS DECIMAL(38, 0)) * {10**-scale:.{scale}f}", top, bottom)

    def on_div(self, node: Node) -> Node:
        return self._divided(node.left, node.right)

    def on_mul(self, node: Node) -> Node:
        _widen(node)
        return (scale := self.product_scale(node)) and sql(f"round({{0}}, {scale})", node)

    def on_round(self, node: Node) -> None:
        if (places := node.args.get("decimals")) and not places.is_int and self.scale_of(node.this):
            raise UnknownError(f"{node.sql_name()} of a decimal to a computed number of places")

    on_trunc = on_round

    def on_mod(self, node: Node) -> Node:
        return sql(f"{{0}} % {_NOT_ZERO}", node.left, node.right)

    # Aggregates and windows

    def on_avg(self, node: Node) -> Node:
        count = sql("nullif({0}, 0)", exp.Count(this=node.this.copy()))
        total, window, scale = (
            exp.Sum(this=node.this.copy()),
            node.parent,
            self.scale_of(aggregated(node.this)),
        )
        if scale is None or not isinstance(window, exp.Window):
            return self._divided(total, count)
        if window.args.get("order") and not window.args.get("spec"):
            return self._divided(total, count)
        # Over a partition or a frame it has three more places, and is cut short.
        cut = f"CAST({_units(scale)} * 1000 // {{1}} AS DECIMAL(38, 0)) * {10 ** -(scale + 3):.{scale + 3}f}"
        return sql(cut, total, count)

    def on_median(self, node: Node) -> Node:
        """Of exact numbers it has three more places. DuckDB's own would cut it short."""
        if (scale := self.scale_of(node.this)) is None:
            return None
        wide = sql(f"CAST({{0}} AS DECIMAL(38, {scale}))", node.this)
        middle = [_aggregate("quantile_disc", wide, exp.Literal.number(share)) for share in (0.5, -0.5)]
        return sql("({0} + {1}) * 0.500", *middle)

    def on_withingroup(self, node: Node) -> Node:
        call, (first, *_) = node.this, node.expression.expressions
        if isinstance(call, exp.ArrayAgg):
            ordered = exp.Order(this=call.this.copy(), expressions=node.expression.copy().expressions)
            return self.on_arrayagg(exp.ArrayAgg(this=ordered))
        if not isinstance(call, exp.PercentileCont | exp.PercentileDisc) or not self.is_a(
            first.this, "number"
        ):
            raise UnknownError("this use of WITHIN GROUP")
        share = exp.Neg(this=call.this.copy()) if first.args.get("desc") else call.this
        if first.args.get("desc") and call.this.name == "0":
            return exp.Max(this=first.this.copy())
        if isinstance(call, exp.PercentileDisc):
            return _aggregate("quantile_disc", first.this, share)
        found = _aggregate("quantile_cont", sql("CAST({0} AS DOUBLE)", first.this), share)
        scale = self.scale_of(first.this)
        return found if scale is None else sql(f"CAST({{0}} AS DECIMAL(38, {scale + 3}))", found)

    def on_argmax(self, node: Node) -> Node:
        return _aggregate(f"arg_{node.key[3:]}_null", node.this, node.expression)

    on_argmin = on_argmax

    def on_countif(self, node: Node) -> Node:
        return sql("nullif({0}, 0)", exp.Count(this=sql("CASE WHEN {0} THEN 1 END", node.this)))

    def on_groupconcat(self, node: Node) -> Node:
        listed = node.copy()
        listed.set("separator", node.args.get("separator") or exp.Literal.string(""))
        value = aggregated(listed.this)
        if not self.is_a(value, "text"):
            if isinstance(value.parent, exp.Distinct) and isinstance(listed.this, exp.Order):
                self.refuse_json([value], node)
                items = exp.ArrayAgg(this=listed.this.copy())  # DuckDB orders only by what is distinct
                texts = conversions.as_text(exp.var("item"), self.type_of(value))
                joined = "array_to_string(list_transform({0}, lambda item: {1}), {2})"
                return sql(f"coalesce({joined}, '')", items, texts, listed.args["separator"])
            value.replace(self._text(value))
        return sql("coalesce({0}, '')", listed)

    def on_arrayagg(self, node: Node) -> Node:
        if isinstance(node.parent, exp.WithinGroup):
            return None
        return sql("to_json(list_filter(coalesce({0}, []), lambda item: item IS NOT NULL))", node)

    def on_window(self, node: Node) -> Node:
        if not isinstance(node.this, exp.Anonymous):
            return spread(node)
        value = node.this.expressions[0]  # of RATIO_TO_REPORT, which ignores any order
        total = exp.Window(this=exp.Sum(this=value.copy()), partition_by=node.copy().args.get("partition_by"))
        return self._divided(value, sql("nullif({0}, 0)", total))

    # Text

    def on_dpipe(self, node: Node) -> Node:
        return sql("{0} || {1}", self._text(node.left), self._text(node.right))

    def on_concat(self, node: Node) -> None:
        node.set("expressions", [self._text(part) for part in node.expressions])

    on_concatws = on_concat

    def on_md5(self, node: Node) -> None:
        node.set("this", self._text(node.this))

    on_sha = on_sha2 = on_md5

    def on_trim(self, node: Node) -> None:
        node.set("expression", node.expression or exp.Literal.string(" "))  # DuckDB's would take other spaces

    def on_substring(self, node: Node) -> Node:
        """A start before the text gives nothing."""
        if self.is_a(node.args["start"], "count"):
            return None
        return sql(
            "CASE WHEN {1} < -length({0}) THEN left({2}, 0) ELSE {2} END", node.this, node.args["start"], node
        )

    def on_pad(self, node: Node) -> None:
        count = node.expression if isinstance(node, exp.Pad) else node.expressions[0]
        count.replace(sql("CAST({0} AS INTEGER)", count))

    on_chr = on_pad

    def on_split(self, node: Node) -> Node:
        return sql("to_json(string_split({0}, {1}))", node.this, node.expression)

    def on_regexp_like(self, node: Node) -> Node:
        text, pattern, flags = _with_defaults(node, None, None, "c")
        return sql("regexp_full_match({0}, {1})", text, _pattern(pattern, flags, only_tested=True))

    on_regexplike = on_regexp_like

    def on_regexp_count(self, node: Node) -> Node:
        text, pattern, start, flags = _with_defaults(node, None, None, 1, "c")
        return sql("len(regexp_extract_all(substr({0}, {1}), {2}))", text, start, _pattern(pattern, flags))

    def on_regexp_substr(self, node: Node) -> Node:
        text, pattern, start, nth, flags, group = _with_defaults(node, None, None, 1, 1, "c", 0)
        if "e" in flags.name and len(node.expressions) < 6:
            if not pattern.is_string:
                raise UnknownError("the flag 'e' with a computed pattern and no group number")
            group = exp.convert(int(has_groups(pattern)))
        found = "regexp_extract_all(substr({0}, {1}), {2}, CAST({3} AS INTEGER))[{4}]"
        return sql(found, text, start, _pattern(pattern, flags), group, nth)

    def on_regexp_replace(self, node: Node) -> Node:
        text, pattern, new, start, nth, flags = _with_defaults(node, None, None, "", 1, 0, "c")
        if not isinstance(nth, exp.Literal) or nth.name not in ("0", "1"):
            raise UnknownError("REGEXP_REPLACE of a later occurrence than the first")
        rest = f"regexp_replace(substr({{0}}, {{1}}), {{2}}, {{3}}, '{'g' if nth.name == '0' else 'c'}')"
        return sql(f"left({{0}}, {{1}} - 1) || {rest}", text, start, _pattern(pattern, flags), new)

    # Dates and times

    def on_extract(self, node: Node) -> Node:
        part = node.name.upper()
        part = _PART_NAMES.get(part, part)
        if part not in _PARTS:
            raise UnknownError(f"the date part {node.name}")
        return sql(_PARTS[part], node.expression)

    def _same_type(self, moment: Node, like: Node, unit: str) -> Node:
        """A date stays a date, unless hours or less are added to it."""
        stays = unit in _DAYS_OR_MORE and self.type_of(like) == types.DATE
        return sql("CAST({0} AS DATE)" if stays else "{0}", moment)

    def on_dateadd(self, node: Node) -> Node:
        moment, unit = self._moment(node.this), unit_of(node)
        return self._same_type(
            sql(f"{{0}} + {{1}} * INTERVAL 1 {unit}", moment, node.expression), moment, unit
        )

    on_timeadd = on_dateadd

    def on_datediff(self, node: Node) -> Node:
        """It counts the boundaries that are passed."""
        unit, ends = unit_of(node), [self._moment(node.expression), self._moment(node.this)]
        if not all(self.is_a(end, "moment") for end in ends):
            raise UnknownError("DATEDIFF of times of day")
        starts = [sql(f"date_trunc('{unit}', CAST({{0}} AS TIMESTAMP))", end) for end in ends]
        return sql(f"date_diff('{unit}', {{0}}, {{1}})", *starts)

    def on_timestamptrunc(self, node: Node) -> Node:
        if (type_ := self.type_of(node.this)) not in conversions.MOMENTS:
            raise UnknownError(f"DATE_TRUNC of a {type_}")
        return sql(f"CAST(date_trunc('{unit_of(node)}', {{0}}) AS {DUCKDB.type(type_)})", node.this)

    on_datetrunc = on_timestamptrunc

    def on_lastday(self, node: Node) -> Node:
        unit = unit_of(node) if node.unit else "MONTH"
        return sql(f"CAST(date_trunc('{unit}', {{0}}) + INTERVAL 1 {unit} AS DATE) - 1", node.this)

    def on_addmonths(self, node: Node) -> Node:
        """The last day of a month stays the last."""
        shift = "CASE WHEN CAST({0} AS DATE) = last_day({0}) THEN INTERVAL 1 DAY ELSE INTERVAL 0 DAY END"
        later = sql(f"{{0}} + {shift} + {{1}} * INTERVAL 1 MONTH - {shift}", node.this, node.expression)
        return self._same_type(later, node.this, "MONTH")

    def on_interval(self, node: Node) -> None:
        unit_of(node)
        if not re.fullmatch(r"-?\d+", node.name) or not isinstance(
            node.parent, exp.Add | exp.Sub | exp.WindowSpec
        ):
            raise UnknownError("this use of INTERVAL")

    def on_add(self, node: Node) -> Node:
        _widen(node)
        if isinstance(node.right, exp.Interval):
            return self._same_type(node, node.left, unit_of(node.right))
        if self.type_of(node.left) == types.DATE and self.is_a(node.right, "int"):
            return sql(
                f"{{0}} {'+' if isinstance(node, exp.Add) else '-'} CAST({{1}} AS INTEGER)", *arguments(node)
            )
        return None

    on_sub = on_add

    def on_converttimezone(self, node: Node) -> Node:
        source, target, moment = map(node.args.get, ("source_tz", "target_tz", "timestamp"))
        moment, user = self._moment(moment), node.parent
        if source:
            return sql("timezone({1}, timezone({0}, CAST({2} AS TIMESTAMP)))", source, target, moment)
        if isinstance(user, exp.Cast):
            drops_offset = user.to.is_type(_Type.TIMESTAMP, _Type.TIMESTAMPNTZ, _Type.DATE, _Type.TIME)
        else:
            drops_offset = isinstance(user, _READS_CLOCK) or user.name.lower() in ("date", "to_date")
        if not drops_offset:
            raise UnsupportedError(
                "DuckDB keeps no offset; cast the result of CONVERT_TIMEZONE to TIMESTAMP_NTZ"
            )
        if not self.is_a(node.args["timestamp"], "moment"):
            raise UnknownError("CONVERT_TIMEZONE of text, which may hold an offset")
        return sql("timezone({0}, CAST({1} AS TIMESTAMPTZ))", target, moment)

    # Semi-structured values

    def on_jsonextract(self, node: Node) -> Node:
        if not isinstance(node.expression, exp.JSONPath):
            raise UnknownError("a computed JSON path")
        return sql("{0}", node)

    on_jsonextractscalar = on_jsonextract

    def on_parsejson(self, node: Node) -> Node:
        cast = "TRY_CAST" if node.args.get("safe") else "CAST"
        return sql(f"{cast}(CASE WHEN trim({{0}}) <> '' THEN {{0}} END AS JSON)", self._text(node.this))

    def on_array(self, node: Node) -> Node:
        return sql("{0}", exp.Anonymous(this="json_array", expressions=node.copy().expressions))

    def on_struct(self, node: Node) -> Node:
        """OBJECT_CONSTRUCT leaves out a null value."""
        pairs = [part for pair in node.expressions for part in (pair.this, pair.expression)]
        entries = ", ".join(
            f"{{key: {{{at}}}, value: to_json({{{at + 1}}})}}" for at in range(0, len(pairs), 2)
        )
        keys = [exp.convert(part.name) if isinstance(part, exp.Identifier) else part for part in pairs]
        kept = f"list_filter([{entries}], lambda pair: pair.value IS NOT NULL)"
        return sql(f"to_json(map_from_entries({kept}))" if pairs else "json_object()", *keys)

    def on_explode(self, node: Node) -> None:
        given = _flatten_arguments(node)
        if not given.keys() <= {"INPUT", "OUTER"} or not self.is_a(given["INPUT"], "json"):
            raise UnknownError("FLATTEN with more than INPUT and OUTER, or of a value that is not JSON")


def _type_named(to: Node) -> str:
    if to.is_type(*exp.DataType.INTEGER_TYPES):
        return types.INTEGER
    spelt = to.sql("duckdb").replace("TIMESTAMPTZ", DUCKDB.type(types.INSTANT))
    if to.is_type(*exp.DataType.TEMPORAL_TYPES):
        spelt = re.sub(r"\([69]\)", "", spelt)
    if not (type_ := stored_type(re.sub(r"^(DECIMAL\(\d+)\)", r"\1,0)", spelt))) or type_ == types.JSON:
        raise UnknownError(f"a cast to {to.sql('snowflake')}")
    return type_


def _constant_kind(value: Node) -> str | None:
    """How JSON is read to be compared with a constant. Snowflake does not say how another kind compares."""
    stop = (
        "WHEN {0} IS NOT NULL THEN error('JSON of another kind is compared with a constant: cast it first')"
    )
    if value.is_number:
        number = "json_type({0}) IN ('BIGINT', 'UBIGINT', 'DOUBLE') THEN CAST({0} AS DOUBLE)"
        return f"CASE WHEN {number} {stop} END" if abs(value.to_py()) < 2**53 else None
    if isinstance(value, exp.Boolean):
        return f"CASE WHEN json_type({{0}}) = 'BOOLEAN' THEN CAST({{0}} AS BOOLEAN) {stop} END"
    return "{0} ->> '$'" if value.is_string else None


def _widen(operation: Node) -> None:
    """DuckDB would compute with two small constants in 32 bits."""
    if operation.left.is_int and operation.right.is_int:
        operation.left.replace(sql("CAST({0} AS HUGEINT)", operation.left))


def _aggregate(name: str, *values: Node) -> Node:
    return exp.AnonymousAggFunc(this=name, expressions=[value.copy() for value in values])


def _units(scale: int) -> str:
    """An exact number without its decimal point."""
    return (
        f"CAST(CAST({{0}} AS DECIMAL(38, {scale})) * {10**scale} AS HUGEINT)"
        if scale
        else "CAST({0} AS HUGEINT)"
    )


def _with_defaults(call: Node, *defaults: object) -> list[Node]:
    given = arguments(call)
    return [*given, *map(exp.convert, defaults[len(given) :])]


def _pattern(pattern: Node, flags: Node, only_tested: bool = False) -> Node:
    """A regular expression with its flags inside it. Of `c` and `i`, the last one counts."""
    if not flags.is_string or set(flags.name) - set("cimes"):
        raise UnknownError("these flags of a regular expression")
    try:
        pattern = (
            pattern if only_tested and pattern.is_string and not pattern.name else posix(pattern, only_tested)
        )
    except UnsupportedError as error:
        raise UnknownError(str(error)) from None
    modes = "i" * (flags.name.rfind("i") > flags.name.rfind("c")) + "".join(
        sorted({"m", "s"} & set(flags.name))
    )
    return sql(f"'(?{modes})' || {{0}}", pattern) if modes else pattern


def _flatten_arguments(call: Node) -> dict[str, Node]:
    parts = list(call.iter_expressions())
    named = {part.this.name.upper(): part.expression for part in parts if isinstance(part, exp.Kwarg)}
    return dict(zip(("INPUT", "PATH"), parts[: len(parts) - len(named)], strict=False)) | named


def _flattened(call: Node) -> Node:
    given = _flatten_arguments(call)
    outer = isinstance(given.get("OUTER"), exp.Boolean) and given["OUTER"].this
    return sql(
        """SELECT CASE WHEN json_type({0}) = 'OBJECT' THEN "key" END AS "key", """
        """CASE WHEN json_type({0}) = 'ARRAY' THEN CAST("key" AS BIGINT) END AS "index", "value", {0} AS "this" """
        f"FROM (SELECT 1) {'LEFT' if outer else 'INNER'} JOIN "
        """(FROM json_each({0}) WHERE "key" IS NOT NULL) ON TRUE""",
        given["INPUT"],
    )


def _split(call: Node) -> Node:
    parts = sql("string_split({0}, {1})", *call.expressions)
    return sql('SELECT generate_subscripts({0}, 1) AS "index", unnest({0}) AS "value"', parts)
