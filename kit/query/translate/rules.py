"""The allow-list: what may cross from one engine to the other, and with which types of argument.

A key is `names(kinds)`. A name is a class of sqlglot's or, in lower case, a function that it has no class for.
`?` marks a kind as optional and `*` repeats it. The first key that fits decides. Its value is the other
engine's SQL, or None where the bridge's `on_<name>` method, or else sqlglot, writes that.

A test fails for any name and kinds here that no example uses.
"""

from kit.values import types

Rules = dict[str, str | None]
_MOMENT = {types.DATE, types.TIMESTAMP, types.INSTANT}
# Besides these: `any`; `count`, a constant integer above 0; and `word`, constant text that is not empty.
KINDS = {
    "int": {types.INTEGER},
    "double": {types.DOUBLE},
    "number": {types.INTEGER, "decimal", types.DOUBLE},
    "text": {types.TEXT},
    "bool": {types.BOOLEAN},
    "json": {types.JSON},
    "date": {types.DATE},
    "moment": _MOMENT,
    "clock": {*_MOMENT, types.TIME},
    "interval": {"interval"},
    "plain": {*types.NAMED, "decimal"} - {types.JSON},
}
# Clauses, names and logic, which mean the same everywhere.
SYNTAX = """
Alias All And Any Boolean Column CTE Cube DataType DataTypeParam Distinct Escape Except Exists Fetch From Group
GroupingSets Having Identifier Intersect JSONKeyValue JSONPath JSONPathKey JSONPathRoot JSONPathSubscript Kwarg
Lateral Limit LimitOptions Literal Not Null Offset Or Order Paren PropertyEQ Qualify RawString RespectNulls Rollup
Select Star Subquery Table TableAlias TableFromRows Tuple Union Values Var Where With
""".split()  # noqa: SIM905
_GAPS = r'\s!?@"^#$&~_,.:;+\-*%/|\\\[\](){}<>'  # between the words of INITCAP

_BOTH: Rules = {
    "EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Between In Is Ordered Join(any*)": None,
    "Case If Coalesce Nullif Greatest Least Cast TryCast(any*)": None,
    # Numbers
    "Add Sub Mul Div Mod Pow Atan2(number, number)": None,
    "Neg Abs Sign Ceil Floor Sqrt Cbrt Exp Ln Sin Cos Tan Asin Acos Atan Degrees Radians(number)": None,
    "Round Trunc(number, int?)": None,
    "Log(number, number?)": None,
    "Pi()": None,
    # Text
    "Like ILike(text, any)": None,
    "Lower Reverse(text)": None,
    "Trim(text, text?)": None,
    "Contains StartsWith EndsWith StrPosition(text, text)": None,
    "Replace Translate(text, text, text)": None,
    "Left Right Repeat(text, int)": None,
    "Substring(text, int, int?)": None,
    "Pad(text, int, word?)": None,
    "Split(text, word)": None,
    "Chr(int)": None,
    "DPipe Concat ConcatWs Array Struct JSONObject(any*)": None,
    # Dates and times
    "CurrentDate CurrentTimestamp()": None,
    "Year Quarter Month Week WeekOfYear Day DayOfMonth DayOfWeek DayOfWeekIso DayOfYear(moment)": None,
    "Dayname Monthname LastDay(moment)": None,
    "Hour Minute Second(clock)": None,
    "Extract(any, clock)": None,
    "TimestampTrunc DateTrunc Interval(any*)": None,
    "DateFromParts(int, int, int)": None,
    "Add Sub(date, int)": None,
    "Add Sub(moment, interval)": None,
    "Sub(date, date)": None,
    # Aggregates and windows
    "Count AnyValue(any?)": None,
    "Sum Avg Median(number)": None,
    "Min Max(plain)": None,
    "CountIf LogicalAnd LogicalOr(bool)": None,
    "ArgMax ArgMin(any, plain)": None,
    "Corr CovarPop CovarSamp(number, number)": None,
    "GroupConcat(any, text?)": None,
    "ArrayAgg(any)": None,
    "PercentileCont PercentileDisc(number)": None,
    "RowNumber Rank DenseRank PercentRank CumeDist()": None,
    "Ntile(count)": None,
    "Lag Lead(any, int?, any?)": None,
    "FirstValue LastValue NthValue(any, count?)": None,
    "Grouping Window WindowSpec WithinGroup IgnoreNulls Explode(any*)": None,
}

FROM_SNOWFLAKE: Rules = {
    "Ceil Floor(int)": "{0}",
    **_BOTH,
    "DecodeCase Nvl2 EqualNull(any*)": None,
    "to_char to_varchar to_double try_to_double to_boolean try_to_boolean(any, word?)": None,
    "to_date date try_to_date to_time try_to_time(any, word?)": None,
    "to_timestamp to_timestamp_ntz to_timestamp_ltz try_to_timestamp try_to_timestamp_ntz(any, any?)": None,
    "ToNumber(any, count?, int?)": None,
    "Length(text)": "length({0})",
    "Upper(text)": "upper(replace({0}, 'ß', 'SS'))",
    "initcap(text)": (
        f"array_to_string(list_transform(regexp_extract_all({{0}}, '[^{_GAPS}]+|[{_GAPS}]|^$'), "
        "lambda word: upper(word[1]) || lower(word[2:])), '')"
    ),
    "SplitPart(text, text, int)": None,
    "StrPosition(text, text, count)": None,
    "MD5 SHA SHA2(any)": None,
    "RegexpLike regexp_like(text, text, text?)": None,
    "regexp_count(text, text, count?, text?)": None,
    "regexp_substr(text, text, count?, count?, text?, int?)": None,
    "regexp_replace(text, text, text?, count?, int?, text?)": None,
    "DateAdd TimeAdd(any, int, any)": None,
    "DateDiff(any, any, any)": None,
    "AddMonths(moment, int)": None,
    "LastDay(moment, any)": None,
    "YearOfWeek YearOfWeekIso(moment)": "isoyear({0})",
    "ConvertTimezone(text, any, any?)": None,
    # Of exact numbers, Snowflake rounds these by a rule that it does not document.
    "Stddev StddevPop Variance VariancePop(double)": None,
    "ratio_to_report(number)": None,
    "split_to_table(text, word)": None,
    "JSONExtract(json, any)": None,
    "JSONExtractScalar(any, any)": None,
    "Bracket GetExtract(json, int)": "json_extract({0}, {1})",
    "Bracket GetExtract(json, text)": r"""json_extract({0}, '$."' || replace({1}, '"', '\"') || '"')""",
    "ParseJSON(any)": None,
    "ToVariant(any)": "to_json({0})",
    "JSONKeys(json)": "to_json(list_sort(json_keys({0})))",
    "IsNullValue(json)": "json_type({0}) = 'NULL'",
    "IsArray(json)": "json_type({0}) = 'ARRAY'",
    "is_object(json)": "json_type({0}) = 'OBJECT'",
    "StripNullValue(json)": "CASE WHEN json_type({0}) <> 'NULL' THEN {0} END",
    "ArraySize(json)": "CASE WHEN json_type({0}) = 'ARRAY' THEN CAST(json_array_length({0}) AS BIGINT) END",
    "ArrayContains(json, any)": "list_contains(json_extract({0}, '$[*]'), json(to_json({1})))",
    "ArrayToString(json, text)": (
        "array_to_string(list_transform({0} ->> '$[*]', lambda item: coalesce(item, '')), {1})"
    ),
}

FROM_DUCKDB: Rules = {
    "Mod(number, number)": "MOD({0}, NULLIF({1}, 0))",
    "Log(number)": "LOG(10, {0})",
    "Monthname(moment)": "TO_VARCHAR({0}, 'MMMM')",
    "Dayname(moment)": (
        "DAYNAME({0}) || DECODE(DAYNAME({0}), 'Tue', 'sday', 'Wed', 'nesday', 'Thu', 'rsday', 'Sat', 'urday', 'day')"
    ),
    **_BOTH,
    "IntDiv(number, number)": None,
    "now()": None,
    "Length(text)": None,
    "Upper(text)": "UPPER(REPLACE({0}, 'ß', 'ẞ'))",
    "SplitPart(text, word, count)": None,
    "SplitPart(text, word, int)": "CASE WHEN {2} = 0 THEN LEFT({0}, 0) ELSE SPLIT_PART({0}, {1}, {2}) END",
    "MD5 SHA SHA2(text, count?)": None,
    "RegexpLike RegexpFullMatch(text, text)": None,
    "RegexpExtract(text, text, int?)": None,
    "RegexpReplace(text, text, text, word?)": None,
    "TimeToStr(moment, word)": None,
    "StrToTime(text, word)": None,
    "date_part datepart(word, clock)": None,
    "DateDiff(moment, moment, any)": None,
    "TimeToUnix(moment)": "CAST(DATE_PART(epoch_microsecond, CAST({0} AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000000",
    "AtTimeZone(moment, text)": None,
    "Sum(bool)": None,
    "Stddev StddevPop StddevSamp Variance VariancePop(number)": None,
    "PercentileCont PercentileDisc Quantile(number, number)": None,
    "Filter JSONExtract JSONExtractScalar json_array_length ParseJSON Bracket Length(any*)": None,
    "to_json(any)": "TO_VARIANT({0})",
}
