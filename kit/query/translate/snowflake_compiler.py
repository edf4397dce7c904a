"""Ibis's Snowflake compiler, made to give the rows that its DuckDB compiler gives, or to refuse."""

from typing import Any, ClassVar

import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
from ibis.common.exceptions import UnsupportedOperationError
from sqlglot import exp
from sqlglot.errors import UnsupportedError

from kit.engines.ibis_internals import SnowflakeCompiler, exclude_unsupported_window_frame_from_ops
from kit.query.translate import snowflake_bridges as bridges
from kit.query.translate.nodes import Node, list_tuples, sql
from kit.query.translate.rules import FROM_DUCKDB
from kit.query.translate.snowflake_bridges import SNOWFLAKE
from kit.query.translate.snowflake_operations import ALLOWED
from kit.values import types

# Over exact numbers Snowflake rounds these to a few places.
_STATISTICS = (ops.Mean, ops.StandardDev, ops.Variance, ops.Quantile, ops.Median, ops.Kurtosis)
# These give a VARIANT whatever they hold.
_OUT_OF_ARRAYS = (ops.First, ops.Last, ops.Arbitrary, ops.ArrayIndex, ops.Unnest)
# Accents, the joiner, variation selectors, flags' letters and skin tones.
_COMBINING = "\u0300-\u036f\u200d\ufe00-\ufe0f\U0001f1e6-\U0001f1ff\U0001f3fb-\U0001f3ff"


class Compiler(SnowflakeCompiler):
    SIMPLE_OPS: ClassVar[dict[type, str]] = {}  # or Ibis would define its own methods again, over these
    LOWERED_OPS: ClassVar[dict[type, Any]] = {**SnowflakeCompiler.LOWERED_OPS, ops.StringSlice: None}

    # That rewrite makes any() and all() cumulative.
    rewrites = tuple(
        rule for rule in SnowflakeCompiler.rewrites if rule is not exclude_unsupported_window_frame_from_ops
    )

    def to_sqlglot(self, *arguments: Any, **options: Any) -> Node:
        try:
            tree = super().to_sqlglot(*arguments, **options)
            list_tuples(tree)
            for negated in tree.find_all(exp.Neg):  # Ibis subtracts an interval as DATEADD(DAY, -'1', ...)
                if negated.this.is_string:
                    negated.set("this", self.cast(negated.this, dt.int64))
            for window in list(tree.find_all(exp.Window)):
                window.replace(bridges.spread(window) or window)
            for window in tree.find_all(exp.Window):
                bridges.check_window(window)
            bridges.flatten_unnests(tree)
        except UnsupportedError as error:
            raise UnsupportedOperationError(str(error)) from None
        return tree

    def visit_node(self, op: Any, **parts: Any) -> Node:
        name = type(op).__name__
        if isinstance(op, ops.Quantile | ops.Median) and not op.dtype.is_floating():
            raise UnsupportedError(
                f"the {name.lower()} of a {op.arg.dtype} differs; cast it to float64 first"
            )
        if isinstance(op, (ops.Sum, *_STATISTICS)) and op.arg.dtype.is_boolean():
            op, parts["arg"] = op.copy(arg=ops.Cast(op.arg, dt.int64)), self.cast(parts["arg"], dt.int64)
        if isinstance(op, _STATISTICS):
            parts["arg"] = bridges.double(parts["arg"])
        if isinstance(op, ops.CountDistinctStar):
            raise UnsupportedError(
                "Snowflake's distinct count skips rows with a null; use distinct().count()"
            )
        if isinstance(op, ops.TimestampBucket) and op.interval.dtype.unit.short == "W":
            raise UnsupportedError("Snowflake starts a bucket of weeks on another day; give it in days")
        if name not in ALLOWED and not isinstance(op, ops.ScalarUDF | ops.AggUDF):
            raise UnsupportedError(f"Snowflake has no known equal of Ibis's {name}")
        if name.startswith("Map") and not getattr(op, "arg", op).dtype.key_type.is_string():
            raise UnsupportedError("a map's keys can only be text on Snowflake")
        if isinstance(op, ops.StringFind) and op.end is not None:
            raise UnsupportedError("find() takes no end; slice the text first")
        node = super().visit_node(op, **parts)
        if isinstance(op, _OUT_OF_ARRAYS) and not op.dtype.is_nested() and not op.dtype.is_json():
            return self.cast(node, op.dtype)
        return node

    def visit_NonNullLiteral(self, op: Any, *, value: Any, dtype: Any) -> Node:
        if dtype.is_temporal() or dtype.is_floating() or dtype.is_binary():
            return sql(SNOWFLAKE.literal(float(value) if dtype.is_floating() else value))
        return super().visit_NonNullLiteral(op, value=value, dtype=dtype)

    def visit_Cast(self, op: Any, *, arg: Node, to: Any) -> Node:
        given = op.arg.dtype
        if (
            to.is_nested()
            or to.is_interval()
            or given.is_interval()
            or (given.is_numeric() and to.is_timestamp())
        ):
            return super().visit_Cast(op, arg=arg, to=to)
        old, new = types.stored_type(given), types.stored_type(to)
        return bridges.cast(arg, old, new, lenient=isinstance(op, ops.TryCast))

    visit_TryCast = visit_Cast

    def visit_WindowFunction(self, op: Any, **parts: Any) -> Node:
        if isinstance(op.func, ops.ArgMax | ops.ArgMin):
            raise UnsupportedError("Snowflake has no argmax or argmin over a window")
        window = super().visit_WindowFunction(op, **parts)
        unordered = all(isinstance(key.arg, ops.Literal) for key in op.order_by)
        if isinstance(op.func, ops.Reduction) and unordered and op.start is None and op.end is None:
            # Ibis adds ORDER BY NULL and a frame, which MEDIAN and LISTAGG refuse.
            window.set("order", None)
            window.set("spec", None)
        return window

    def visit_Quantile(self, op: Any, *, arg: Node, quantile: Node, where: Node | None) -> Node:
        return bridges.percentile(arg if where is None else self.if_(where, arg, exp.null()), quantile)

    def visit_Uppercase(self, op: Any, *, arg: Node) -> Node:
        return sql(str(FROM_DUCKDB["Upper(text)"]), arg)

    def visit_StrRight(self, op: Any, *, arg: Node, nchars: Node) -> Node:
        return bridges.end_of(arg, nchars, "RIGHT")

    def visit_Substring(self, op: Any, *, arg: Node, start: Node, length: Node | None) -> Node:
        if _is_count(op.start) and _is_count(op.length):
            return super().visit_Substring(op, arg=arg, start=start, length=length)
        first = sql("CASE WHEN {1} >= 0 THEN {1} + 1 ELSE {1} + 1 + LENGTH({0}) END", arg, start)
        return bridges.substring(arg, first, length)

    def visit_StringSlice(self, op: Any, *, arg: Node, start: Node | None, end: Node | None) -> Node:
        return bridges.sliced(arg, start, end)

    def visit_LPad(self, op: Any, *, arg: Node, length: Node, pad: Node) -> Node:
        """On DuckDB, Ibis repeats the whole pad for each missing character."""
        padding = "REPEAT({2}, GREATEST({1} - LENGTH({0}), 0))"
        padded = f"{padding} || {{0}}" if isinstance(op, ops.LPad) else f"{{0}} || {padding}"
        return sql(f"CASE WHEN {{1}} <= LENGTH({{0}}) THEN {{0}} ELSE {padded} END", arg, length, pad)

    visit_RPad = visit_LPad

    def visit_Repeat(self, op: Any, *, arg: Node, times: Node) -> Node:
        return sql("REPEAT({0}, GREATEST({1}, 0))", arg, times)

    def visit_StringAscii(self, op: Any, *, arg: Node) -> Node:
        """ASCII would give the first byte."""
        return sql("CASE WHEN {0} = '' THEN 0 ELSE UNICODE({0}) END", arg)

    def visit_Levenshtein(self, op: Any, *, left: Node, right: Node) -> Node:
        """DuckDB counts edits of bytes."""
        wide = "OCTET_LENGTH(TO_BINARY({0} || {1}, 'UTF-8')) > LENGTH({0} || {1})"
        stop = bridges.fail_if(wide, "levenshtein() differs from DuckDB for text that is not ASCII")
        return self.cast(sql(f"EDITDISTANCE({{0}}, {{1}}) + {stop}", left, right), op.dtype)

    def visit_Reverse(self, op: Any, *, arg: Node) -> Node:
        """DuckDB keeps an accent or an emoji's modifier with its base."""
        joined = f"REGEXP_COUNT({{0}}, '[{_COMBINING}]') > 0"
        stop = bridges.fail_if(joined, "reverse() differs from DuckDB for combining characters")
        return sql(f"SUBSTR(REVERSE({{0}}), 1 + {stop})", arg)

    def visit_StringSplit(self, op: Any, *, arg: Node, delimiter: Node) -> Node:
        if not (delimiter.is_string and delimiter.name):
            stop = bridges.fail_if("{0} = ''", "split() differs from DuckDB for an empty delimiter")
            delimiter = sql(f"SUBSTR({{0}}, 1 + {stop})", delimiter)
        return super().visit_StringSplit(op, arg=arg, delimiter=delimiter)

    def visit_DateFromYMD(self, op: Any, *, year: Node, month: Node, day: Node) -> Node:
        return bridges.from_parts("DATE", year, month, day)

    def visit_TimeFromHMS(self, op: Any, *, hours: Node, minutes: Node, seconds: Node) -> Node:
        return bridges.from_parts("TIME", hours, minutes, seconds)

    def visit_TimestampFromYMDHMS(self, op: Any, **parts: Node) -> Node:
        names = ("year", "month", "day", "hours", "minutes", "seconds")
        return bridges.from_parts("TIMESTAMP", *(parts[name] for name in names))

    def visit_StringToTime(self, op: Any, *, arg: Node, format_str: Node) -> Node:
        return sql("CAST(TO_TIMESTAMP_NTZ({0}, {1}) AS TIME)", arg, bridges.time_model(format_str))

    def visit_Log(self, op: Any, *, arg: Node, base: Node | None) -> Node:
        return self.f.ln(arg) if base is None else super().visit_Log(op, arg=arg, base=base)

    def visit_Clip(self, op: Any, *, arg: Node, lower: Node | None, upper: Node | None) -> Node:
        """A null bound is no bound."""
        clipped = arg
        for call, bound in (("LEAST", upper), ("GREATEST", lower)):
            if bound is not None:
                clipped = exp.Anonymous(this=f"{call}_IGNORE_NULLS", expressions=[bound, clipped.copy()])
        return self.if_(arg.is_(exp.null()), exp.null(), clipped)

    def _count(self, value: Node, where: Node | None) -> Node:
        return exp.Count(this=value.copy() if where is None else self.if_(where, value, exp.null()))

    def visit_ArgMax(self, op: Any, *, arg: Node, key: Node, where: Node | None) -> Node:
        """Where every key is null the rows tie on DuckDB, and Snowflake would give null."""
        best = self.agg["max_by" if isinstance(op, ops.ArgMax) else "min_by"](arg, key, where=where)
        if op.dtype.is_nested() or op.dtype.is_json():
            return best
        return self.if_(self._count(key, where) > 0, best, self.agg.min(arg, where=where))

    visit_ArgMin = visit_ArgMax

    def visit_ArrayCollect(self, op: Any, *, arg: Node, where: Node | None, **rest: Any) -> Node:
        """With nothing to collect, Snowflake would give an empty array."""
        collected = super().visit_ArrayCollect(op, arg=arg, where=where, **rest)
        return self.if_(self._count(arg, where) > 0, collected, exp.null())

    def visit_Correlation(self, op: Any, *, left: Node, right: Node, how: str, where: Node | None) -> Node:
        """Where one side is constant DuckDB gives NaN, and Snowflake null."""
        found = super().visit_Correlation(op, left=left, right=right, how=how, where=where)
        pairs = self._count(self.if_(left.is_(exp.null()), exp.null(), right), where)
        return self.if_(pairs > 0, self.f.coalesce(found, sql("CAST('NaN' AS DOUBLE)")), exp.null())

    def visit_MapGet(self, op: Any, *, arg: Node, key: Node, default: Node) -> Node:
        found = super().visit_MapGet(op, arg=arg, key=key, default=default)
        return self.if_(arg.is_(exp.null()), exp.null(), found)

    def visit_JSONGetItem(self, op: Any, *, arg: Node, index: Node) -> Node:
        if op.index.dtype.is_integer() and not _is_count(op.index):
            return self.visit_ArrayIndex(op, arg=arg, index=index)
        return super().visit_JSONGetItem(op, arg=arg, index=index)

    def visit_TableUnnest(
        self, op: Any, *, parent: Node, column: Node, column_name: str, offset: str | None, keep_empty: bool
    ) -> Node:
        """Ibis's own gives a row for an empty array."""
        item = exp.Anonymous(this="STRIP_NULL_VALUE", expressions=[exp.column("value", "kit_item")])
        type_ = op.column.dtype.value_type
        fields: dict[str, Node] = {
            name: exp.column(name, parent.alias_or_name, quoted=True) for name in op.parent.schema
        }
        fields[column_name] = item if type_.is_nested() or type_.is_json() else self.cast(item, type_)
        if offset is not None:
            fields[offset] = sql(
                "CASE WHEN ARRAY_SIZE({0}) > 0 THEN {1} END", column, exp.column("index", "kit_item")
            )
        if keep_empty:
            column = sql("CASE WHEN ARRAY_SIZE({0}) > 0 THEN {0} ELSE PARSE_JSON('[null]') END", column)
        select = exp.select(*(fields[name].as_(name, quoted=True) for name in op.schema)).from_(parent)
        select.append("joins", bridges.flattened(column))
        return select

    def visit_Divide(self, op: Any, *, left: Node, right: Node) -> Node:
        return bridges.divide(left, right)

    def visit_FloorDivide(self, op: Any, *, left: Node, right: Node) -> Node:
        return self.cast(self.f.floor(bridges.divide(left, right)), op.dtype)

    def visit_Modulus(self, op: Any, *, left: Node, right: Node) -> Node:
        return sql("MOD({0}, NULLIF({1}, 0))", left, right)

    def visit_Greatest(self, op: Any, *, arg: list[Node]) -> Node:
        return exp.Anonymous(this=f"{type(op).__name__.upper()}_IGNORE_NULLS", expressions=list(arg))

    visit_Least = visit_Greatest

    def visit_CountStar(self, op: Any, *, arg: Node, where: Node | None) -> Node:
        """COUNT_IF would be null where no row matches."""
        return exp.Count(this=exp.Star() if where is None else self.if_(where, 1, exp.null()))

    def visit_GroupConcat(self, op: Any, *, arg: Node, where: Node | None, sep: Node, order_by: Any) -> Node:
        arg = bridges.cast(arg, types.stored_type(op.arg.dtype), types.TEXT)
        arg = arg if where is None else self.if_(where, arg, exp.null())
        listed = exp.GroupConcat(
            this=exp.Order(this=arg, expressions=order_by) if order_by else arg, separator=sep
        )
        return self.if_(exp.Count(this=arg.copy()) > 0, listed, exp.null())

    def visit_StringJoin(self, op: Any, *, arg: list[Node], sep: Node) -> Node:
        return bridges.joined(sep, list(arg))

    def visit_RegexSearch(self, op: Any, *, arg: Node, pattern: Node) -> Node:
        return bridges.search(arg, pattern)

    def visit_RegexExtract(self, op: Any, *, arg: Node, pattern: Node, index: Node) -> Node:
        return bridges.extract(arg, pattern, index)

    def visit_RegexReplace(self, op: Any, *, arg: Node, pattern: Node, replacement: Node) -> Node:
        return super().visit_RegexReplace(
            op, arg=arg, pattern=bridges.posix(pattern), replacement=replacement
        )

    def visit_Strftime(self, op: Any, *, arg: Node, format_str: Node) -> Node:
        return sql("TO_VARCHAR({0}, {1})", arg, bridges.time_model(format_str))

    def visit_StringToDate(self, op: Any, *, arg: Node, format_str: Node) -> Node:
        parsed = sql("TO_TIMESTAMP_NTZ({0}, {1})", arg, bridges.time_model(format_str, parsing=True))
        return bridges.cast(parsed, types.TIMESTAMP, types.stored_type(op.dtype))

    visit_StringToTimestamp = visit_StringToDate

    def visit_ExtractMicrosecond(self, op: Any, *, arg: Node) -> Node:
        """Ibis takes a remainder of the epoch, which is negative before 1970."""
        size = 1000 if isinstance(op, ops.ExtractMicrosecond) else 1_000_000
        return self.cast(sql(f"FLOOR(DATE_PART(nanosecond, {{0}}) / {size})", arg), op.dtype)

    visit_ExtractMillisecond = visit_ExtractMicrosecond

    def visit_DateDelta(self, op: Any, *, part: Node, left: Node, right: Node) -> Node:
        if op.part.value == "week":
            return bridges.weeks_between(right, left)
        return super().visit_DateDelta(op, part=part, left=left, right=right)

    visit_TimestampDelta = visit_DateDelta

    def visit_HexDigest(self, op: Any, *, arg: Node, how: str) -> Node:
        calls = {
            "md5": "MD5({0})",
            "sha1": "SHA1({0})",
            "sha256": "SHA2({0}, 256)",
            "sha512": "SHA2({0}, 512)",
        }
        return sql(calls[how], arg)

    def visit_Array(self, op: Any, *, exprs: list[Node]) -> Node:
        return exp.Array(expressions=[bridges.element(value) for value in exprs])

    def visit_ArrayIndex(self, op: Any, *, arg: Node, index: Node) -> Node:
        return sql(
            "GET({0}, CASE WHEN {1} >= 0 THEN {1} WHEN -{1} <= ARRAY_SIZE({0}) THEN ARRAY_SIZE({0}) + {1} END)",
            arg,
            index,
        )

    def visit_Unnest(self, op: Any, *, arg: Node) -> Node:
        return exp.Explode(this=arg)


def _is_count(value: Any) -> bool:
    """Whether it is left out, or a constant that is not negative."""
    return value is None or (isinstance(value, ops.Literal) and (value.value or 0) >= 0)
