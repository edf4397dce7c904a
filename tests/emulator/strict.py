"""SQL that DuckDB would run and Snowflake refuses."""

import re

from sqlglot import exp
from sqlglot.tokens import TokenType

from . import Refused

# Those of Snowflake's functions, types and keywords whose names DuckDB has as functions too.
SHARED = """
ABS ACOS ACOSH ANY_VALUE APPROX_COUNT_DISTINCT APPROX_TOP_K ARRAY_AGG ARRAY_APPEND ARRAY_CAT ARRAY_CONTAINS
ARRAY_DISTINCT ARRAY_POSITION ARRAY_PREPEND ARRAY_REVERSE ARRAY_SLICE ARRAY_SORT ARRAY_TO_STRING ASCII ASIN ASINH ATAN
ATAN2 ATANH AVG BIT_LENGTH CBRT CEIL CHR CONCAT CONCAT_WS CONTAINS CORR COS COSH COT COUNT COUNT_IF COVAR_POP
COVAR_SAMP CUME_DIST CURRENT_DATABASE CURRENT_DATE CURRENT_ROLE CURRENT_SCHEMA CURRENT_USER DATE DATEDIFF DATE_PART
DATE_TRUNC DAY DAYNAME DAYOFMONTH DAYOFWEEK DAYOFYEAR DECODE DEGREES DENSE_RANK EXP FACTORIAL FIRST_VALUE FLATTEN
FLOOR GREATEST HASH HOUR IF IFNULL INSTR KURTOSIS LAG LAST_DAY LAST_VALUE LEAD LEAST LEFT LEN LENGTH LISTAGG LN LOG
LOWER LPAD LTRIM MAX MAX_BY MD5 MEDIAN MIN MINUTE MIN_BY MOD MODE MONTH MONTHNAME NTH_VALUE NTILE NULLIF OCTET_LENGTH
PERCENT_RANK PI POSITION POW POWER QUARTER RADIANS RANDOM RANK REGEXP_EXTRACT_ALL REGEXP_REPLACE REGR_AVGX REGR_AVGY
REGR_COUNT REGR_INTERCEPT REGR_R2 REGR_SLOPE REPEAT REPLACE REVERSE RIGHT ROUND ROW_NUMBER RPAD RTRIM SECOND SHA1 SIGN
SIN SINH SPLIT SPLIT_PART SQRT STDDEV STDDEV_POP STDDEV_SAMP SUBSTR SUBSTRING SUM TAN TANH TO_BINARY TO_JSON
TO_TIMESTAMP TRANSLATE TRIM TRUNC TYPEOF UNICODE UPPER VARIANCE VAR_POP VAR_SAMP WEEK WEEKOFYEAR YEAR
""".split()  # noqa: SIM905
RESERVED = """
ACCOUNT CHECK COLUMN CONNECT CURRENT DATABASE FOLLOWING GRANT INCREMENT ISSUE MINUS OF ORGANIZATION QUALIFY REGEXP
REVOKE RLIKE ROW ROWS SAMPLE SCHEMA SOME START TABLE TRIGGER UNIQUE VALUES VIEW WHENEVER
""".split()  # noqa: SIM905
_FOREIGN = {
    exp.Filter: "FILTER (WHERE ...)",
    exp.IntDiv: "//",
    exp.Columns: "COLUMNS(...)",
    exp.Returning: "RETURNING",
    exp.OnConflict: "ON CONFLICT",
    exp.Unnest: "UNNEST",
    exp.SimilarTo: "SIMILAR TO",
    exp.HistoricalData: "time travel, in the emulator",
}


def called(tokens, duckdb_functions):
    """The tokens that name a function."""
    for before, token, after in zip([None, *tokens], tokens, tokens[1:], strict=False):
        if after.token_type != TokenType.L_PAREN or token.token_type in (
            TokenType.IDENTIFIER,
            TokenType.STRING,
        ):
            continue
        if before and before.token_type in (TokenType.ALIAS, TokenType.DOT, TokenType.R_PAREN):
            continue
        name = token.text.upper()
        if token.token_type == TokenType.VAR and name in duckdb_functions and name not in SHARED:
            raise Refused(2140, f"SQL compilation error:\nUnknown function {name}", "42601")
        yield token


def check_name(name):
    if not name.quoted and name.this.upper() in RESERVED:
        raise Refused(1003, f"SQL compilation error:\nsyntax error: unexpected '{name.this}'.")


def check(nodes):
    for node in nodes:
        if what := _FOREIGN.get(type(node)) or _fault(node):
            raise Refused(1003, f"SQL compilation error:\nSnowflake does not accept {what}.")


def _fault(node):
    kind = type(node)
    if kind is exp.Join and node.kind in ("SEMI", "ANTI"):
        return f"{node.kind} JOIN"
    if kind is exp.Is and isinstance(node.expression, exp.Boolean):
        return "IS TRUE or IS FALSE"
    if node.key.startswith("regexp") and node.expression and node.expression.unnest().is_string:
        bare = re.sub(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]", "x", node.expression.unnest().name)
        if re.search(r"[*+?]\?|\{[\d,]+\}\?|\(\?", bare):
            return "a lazy quantifier or (? in a regular expression"
    if kind is exp.In and node.args.get("query") and type(node.find_ancestor(exp.Or, exp.Select)) is exp.Or:
        return "IN (subquery) under OR"
    if kind is exp.Window:
        return _window_fault(node)
    if kind is exp.Interval and not node.this.is_string:
        return "an INTERVAL that is not a quoted constant"
    if kind in (exp.PercentileCont, exp.PercentileDisc) and (
        node.expression or type(node.parent) is not exp.WithinGroup
    ):
        return "a percentile without WITHIN GROUP"
    if kind is exp.Distinct and node.args.get("on"):
        return "DISTINCT ON"
    if kind in (exp.Except, exp.Intersect) and not node.args.get("distinct"):
        return f"{node.key.upper()} ALL"
    if kind in (exp.Update, exp.Delete, exp.Merge, exp.Insert) and node.args.get("with_"):
        return "WITH before DML"
    if (
        kind is exp.Values
        and isinstance(node.parent, exp.Insert)
        and node.find(exp.Array, exp.Struct, exp.Select)
    ):
        return "this expression in VALUES"
    if (
        kind is exp.Anonymous
        and node.name in ("SF_PARSE_JSON", "SF_TO_VARIANT")
        and node.find_ancestor(exp.Values)
    ):
        return "a VARIANT in VALUES"
    if kind is exp.Select and isinstance(node.parent, exp.Exists | exp.Subquery):
        return _unsupported_subquery(node)
    return None


def _window_fault(window):
    call = window.this.this if type(window.this) is exp.WithinGroup else window.this
    if isinstance(call, exp.ArgMax | exp.ArgMin):
        return "MAX_BY or MIN_BY over a window"
    if not window.args.get("order"):
        needs_order = window.args.get("spec") or isinstance(call, exp.RowNumber | exp.Lag | exp.Lead)
        return f"this {call.key} without ORDER BY" if needs_order else None
    whole = exp.Median | exp.PercentileCont | exp.PercentileDisc | exp.GroupConcat | exp.Mode
    if isinstance(call, whole) or type(call.this) is exp.Distinct:
        return f"a cumulative or sliding frame for this {call.key}"
    return None


def _unsupported_subquery(select):
    """Snowflake turns each correlated subquery into a join, and refuses those that it cannot."""
    scalar = isinstance(select.parent, exp.Subquery) and not isinstance(select.parent.parent, exp.In)
    if scalar and isinstance(select.parent.parent, exp.From | exp.Join | exp.Lateral | exp.SetOperation):
        return None
    own = {
        source.alias_or_name for source in select.find_all(exp.Table, exp.Subquery, exp.Values, exp.Lateral)
    }
    outer = [column for column in select.find_all(exp.Column) if column.table and column.table not in own]
    if not outer:
        return None
    if select.args.get("limit") or (scalar and not select.find(exp.AggFunc)):
        return "this correlated subquery (Unsupported subquery type cannot be evaluated)"
    for column in outer:
        clause = column.find_ancestor(exp.Where, exp.Or, exp.Select)
        if not isinstance(clause, exp.Where):
            return "a correlation under OR or outside WHERE (Unsupported subquery type cannot be evaluated)"
    return None
