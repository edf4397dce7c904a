"""Snowflake's casts and formats in DuckDB's SQL. Every VARIANT, ARRAY and OBJECT is JSON there."""

import re

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from kit.query.translate.binder import DUCKDB, UnknownError
from kit.query.translate.nodes import Node, sql
from kit.query.translate.snowflake_bridges import TIME_ELEMENTS
from kit.values import types

MOMENTS = (types.DATE, types.TIMESTAMP, types.INSTANT)
# Snowflake's default output formats, which the kit's sessions pin.
_AS_TEXT = {
    types.JSON: "{0} ->> '$'",
    types.TIME: "strftime(DATE '2000-01-01' + {0}, '%H:%M:%S')",
    types.TIMESTAMP: "strftime({0}, '%Y-%m-%d %H:%M:%S.%g')",
    types.INSTANT: "strftime({0}, '%Y-%m-%d %H:%M:%S.%g Z')",
    types.BINARY: "hex({0})",
}
_ELEMENTS = {element: code for code, element in TIME_ELEMENTS.items()} | {"HH": "%H", "PM": "%p"}
_WRITTEN = _ELEMENTS | {"FF": "%f000", "FF9": "%f000"}
# A two-digit year is left out: its century depends on a setting of the account.
_READ = {element: code for element, code in _ELEMENTS.items() if element != "YY"}
_READ |= {"MMMM": "%b", "FF": "%f", "FF9": "%f", "TZH:TZM": "%z", "TZHTZM": "%z"}

# The formats that Snowflake detects.
_CLOCKS = ["%H:%M:%S.%f", "%H:%M:%S", "%H:%M", "%I:%M:%S.%f %p", "%I:%M:%S %p", "%I:%M %p"]
_DETECTED = [
    *(f"%Y-%m-%d{gap}{clock}%z" for gap in "T " for clock in [*_CLOCKS[:3], "%H"]),
    *(f"%a, %d %b %Y {clock}%z" for clock in _CLOCKS if "%S" in clock),
    *("%Y-%m-%d", "%d-%b-%Y", "%m/%d/%Y", "%m/%d/%Y %H:%M:%S", "%a %b %d %H:%M:%S%z %Y"),
]
_ISO = r"\d\d\d\d-\d\d-\d\d([ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?)?"  # DuckDB's own cast is much faster
_OFFSET = r"(:\d\d(?:\.\d+)?(?: [AP]M)?) ?([+-]\d\d(?::?\d\d)?)"
# An integer in text counts seconds, or else the first finer unit that keeps it within a thousand years.
_EPOCH = (
    "make_timestamp(CAST(CASE WHEN {0} < 31536000000 THEN {0} * 1000000 WHEN {0} < 31536000000000 "
    "THEN {0} * 1000 WHEN {0} < 31536000000000000 THEN {0} ELSE {0} // 1000 END AS BIGINT))"
)
_BOOLEAN = (
    "CASE WHEN lower({0}) IN ('true', 't', 'yes', 'y', 'on', '1') THEN TRUE "
    "WHEN lower({0}) IN ('false', 'f', 'no', 'n', 'off', '0') THEN FALSE END"
)


def as_text(value: Node, type_: str) -> Node:
    if type_ == types.DOUBLE:
        raise UnsupportedError(
            "Snowflake drops digits from a float as text; cast it to NUMBER(38, scale) first"
        )
    if type_ == "interval":
        raise UnknownError("an interval as text")
    if (size := types.digits(type_)) and size[0] == size[1]:  # DuckDB would leave out the zero of 0.5
        value = sql(f"CAST({{0}} AS DECIMAL(38, {size[1]}))", value)
    return value.copy() if type_ == types.TEXT else sql(_AS_TEXT.get(type_, "CAST({0} AS VARCHAR)"), value)


def formatted(value: Node, type_: str, model: str) -> Node:
    if type_ not in (*MOMENTS, types.TIME):
        raise UnknownError(f"the format '{model}' for a value that is no date or time")
    moment = "DATE '1970-01-01' + {0}" if type_ == types.TIME else "{0}"
    return sql(f"strftime({moment}, {{1}})", value, exp.Literal.string(_strftime(model, _WRITTEN)))


def convert(value: Node, old: str, new: str, lenient: bool = False, model: str = "AUTO") -> Node:
    """A cast to any plain type but text. `lenient` gives null for text that is not of the type."""
    cast = f"CAST({{0}} AS {DUCKDB.type(new)})"
    if old == types.JSON and new in MOMENTS:
        # Snowflake's documentation gives both seconds and a detected unit for such a number.
        unclear = "json_type({0}) = 'UBIGINT' AND TRY_CAST({0} AS UBIGINT) >= 31536000000"
        stop = "error('An epoch in JSON needs its unit: use TO_TIMESTAMP(value::int, scale)')"
        value = sql(f"CASE WHEN {unclear} THEN {stop} ELSE {{0}} END", value)
    if old in (types.TEXT, types.JSON):
        text = as_text(value, old)
        if new in MOMENTS and text.is_string and model == "AUTO" and re.fullmatch(_ISO, text.name):
            return sql("TRY_" * lenient + cast, text)
        parsed = _parsed(text, new, model)
        stop = f"error('''' || {{1}} || ''' is not recognized as {new.partition('(')[0]}')"
        strict = f"coalesce({{0}}, CASE WHEN {{1}} IS NOT NULL THEN {stop} END)"
        return parsed if lenient else sql(strict, parsed, text)
    if lenient or model != "AUTO":
        raise UnknownError(f"a format or TRY_CAST for a {old}, which is not text")
    if types.digits(old) and new in (types.TIMESTAMP, types.INSTANT):
        return from_epoch(value, new, 0)
    if (old, new) == (types.DOUBLE, types.INTEGER):  # DuckDB's cast would round a half to the even side
        return sql(cast, sql("round({0})", value))
    if (old, new) == (types.INSTANT, types.TIME):
        return sql(cast, sql("CAST({0} AS TIMESTAMP)", value))
    if (
        old in (new, types.NULL)
        or (types.is_number(old) and (types.is_number(new) or new == types.BOOLEAN))
        or (old in MOMENTS and new in MOMENTS)
        or (old, new) in ((types.BOOLEAN, types.INTEGER), (types.TIMESTAMP, types.TIME))
    ):
        return sql(cast, value)
    raise UnknownError(f"a cast from {old} to {new}")


def from_epoch(number: Node, new: str, scale: int) -> Node:
    """`number` counts seconds with `scale` decimal places."""
    microseconds = f"CAST(floor(CAST({{0}} AS DECIMAL(29, 9)) * {10 ** (6 - scale):.3f}) AS BIGINT)"
    return sql(f"CAST(make_timestamp({microseconds}) AS {DUCKDB.type(new)})", number)


def _parsed(text: Node, new: str, model: str) -> Node:
    """Text as a value of the type, or null."""
    if new in (*MOMENTS, types.TIME):
        return sql(f"CAST({{0}} AS {DUCKDB.type(new)})", _moment(sql("trim({0}, ' ')", text), new, model))
    if model != "AUTO" or new == types.BINARY:
        raise UnknownError(f"this conversion of text to {new}")
    if new == types.BOOLEAN:
        return sql(_BOOLEAN, text)
    # Snowflake's INT has 38 digits, so a longer one than DuckDB's must fail and not give null.
    wide = "HUGEINT" if new == types.INTEGER else DUCKDB.type(new)
    number = f"CAST(TRY_CAST({{0}} AS {wide}) AS {DUCKDB.type(new)})"
    return sql(f"CASE WHEN NOT regexp_matches({{0}}, '[_xXbB]') THEN {number} END", text)  # 1_000, 0x1F, 0b1


def _moment(text: Node, new: str, model: str) -> Node:
    if model != "AUTO":
        patterns = [re.sub(" ?%z", "%z", _strftime(model, _READ))]
        if (new != types.TIME and "%Y" not in patterns[0]) or ("%I" in patterns[0]) != ("%p" in patterns[0]):
            raise UnknownError(f"the format '{model}', which lacks YYYY, or has only one of HH12 and AM")
        patterns.append(patterns[0].replace("%b", "%B"))  # either name of a month is read
    else:
        patterns = _CLOCKS if new == types.TIME else _DETECTED
    # Only an instant heeds an offset. The other types keep the clock as it is written.
    zoned = new == types.INSTANT
    zoneless = [pattern.replace("%z", "") for pattern in patterns]
    listed = exp.convert(list(dict.fromkeys([*patterns, *zoneless] if zoned else zoneless)))
    tidy = r"regexp_replace({0}, '(\.\d\d\d\d\d\d)\d+', '\1')"
    if model == "AUTO" or "%z" in patterns[0]:
        kept = r"\1\2" if zoned else r"\1"
        tidy = f"regexp_replace(regexp_replace({tidy}, 'Z$', '+00'), '{_OFFSET}', '{kept}')"
    read = rf"WHEN regexp_matches({{0}}, '\d') THEN try_strptime({tidy}, {{1}})"  # it would take `epoch`
    if model != "AUTO" or new == types.TIME:
        return sql(f"CASE {read} END", text, listed)
    iso = f"WHEN regexp_full_match({{0}}, '{_ISO}') THEN TRY_CAST({{0}} AS TIMESTAMP)"
    epoch = sql(_EPOCH, sql("TRY_CAST({0} AS HUGEINT)", text))
    return sql(
        rf"CASE {iso} WHEN regexp_full_match({{0}}, '-?\d+') THEN {{2}} {read} END", text, listed, epoch
    )


def _strftime(model: str, elements: dict[str, str]) -> str:
    def code(found: re.Match[str]) -> str:
        if found[0].upper() in elements:
            return elements[found[0].upper()]
        if found[0].isalnum() and found[0] != "T":
            raise UnknownError(f"the time format '{model}'")
        return found[0].strip('"').replace("%", "%%")

    longest_first = sorted(elements, key=len, reverse=True)
    return re.sub("|".join(['"[^"]*"', *longest_first, "."]), code, model, flags=re.IGNORECASE)
