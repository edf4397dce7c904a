"""The Ibis operations that may run on Snowflake. Any other, as from a later Ibis, is refused there.

Before adding one, compare the SQL that it compiles to on both engines for nulls, empty and non-ASCII text,
negative and out-of-range arguments, and groups with no rows. Bridge or refuse in `snowflake_compiler`
whatever differs.
"""

_GROUPS = {
    "relations": """Aggregate AliasedRelation CTE DatabaseTable Difference DropColumns DummyTable Field
        InMemoryTable Intersection JoinChain JoinLink JoinReference Limit SQLQueryResult SQLStringView Select
        SelfReference SortKey TableUnnest UnboundTable Union ExistsSubquery InSubquery ScalarSubquery""",
    "logic": """And Between Cast Coalesce Equals Greater GreaterEqual Greatest IdenticalTo IfElse InValues
        IsNull Least Less LessEqual Literal Not NotEquals NotNull NullIf Or Pick SearchedCase SimpleCase
        TryCast Xor""",
    "numbers": """Abs Acos Add Asin Atan Atan2 BitwiseAnd BitwiseLeftShift BitwiseNot BitwiseOr
        BitwiseRightShift BitwiseXor Ceil Clip Cos Cot Degrees Divide E Exp Floor FloorDivide IsInf IsNan Ln
        Log Log10 Log2 Modulus Multiply Negate Pi Power Radians Round Sign Sin Sqrt Subtract Tan""",
    "text": """EndsWith HexDigest LPad LStrip Levenshtein Lowercase RPad RStrip RegexExtract RegexReplace
        RegexSearch Repeat Reverse StartsWith StrRight StringAscii StringConcat StringContains StringFind
        StringJoin StringLength StringReplace StringSQLILike StringSQLLike StringSlice StringSplit Strip
        Substring Translate Uppercase""",
    "times": """Date DateAdd DateDelta DateDiff DateFromYMD DateNow DateSub DateTruncate DayOfWeekIndex
        DayOfWeekName ExtractDay ExtractDayOfYear ExtractEpochSeconds ExtractHour ExtractIsoYear
        ExtractMicrosecond ExtractMillisecond ExtractMinute ExtractMonth ExtractQuarter ExtractSecond
        ExtractWeekOfYear ExtractYear IntervalFromInteger Strftime StringToDate StringToTime
        StringToTimestamp Time TimeAdd TimeDelta TimeFromHMS TimeSub TimeTruncate TimestampAdd
        TimestampBucket TimestampDelta TimestampFromUNIX TimestampFromYMDHMS TimestampNow TimestampRange
        TimestampSub TimestampTruncate""",
    "aggregates": """All Any ArrayCollect BitAnd BitOr BitXor Correlation Count CountDistinct CountStar
        Covariance First GroupConcat Kurtosis Last Max Mean Median Min Quantile StandardDev Sum Variance""",
    "windows": """CumeDist DenseRank FirstValue Lag LastValue Lead MinRank NTile NthValue PercentRank
        RowNumber WindowBoundary WindowFunction""",
    # The other array and map functions differ in their order, their nulls or their items' type.
    "nested values": """Array ArrayContains ArrayIndex ArrayLength ArraySlice IntegerRange JSONGetItem Map
        MapContains MapGet MapLength StructColumn StructField ToJSONArray ToJSONMap Unnest UnwrapJSONBoolean
        UnwrapJSONFloat64 UnwrapJSONInt64 UnwrapJSONString""",
    "approximate, random or arbitrary among ties, on both engines": """ApproxCountDistinct ApproxMedian
        ApproxQuantile Arbitrary ArgMax ArgMin Mode RandomScalar RandomUUID Sample""",
    "only on Snowflake": """ExtractAuthority ExtractFile ExtractFragment ExtractPath ExtractProtocol
        ExtractQuery ExtractUserInfo""",
    "refused by `make_compiler` where a query must be portable": "Hash TypeOf",
}
ALLOWED = frozenset(" ".join(_GROUPS.values()).split())
