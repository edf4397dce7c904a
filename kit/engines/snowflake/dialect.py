"""Snowflake's side of the SQL that differs between the engines."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from kit.engines.dialect import Dialect, JsonPath
from kit.values import types

FAILURE = "kit says: "  # starts a message raised by `fail`
COLLATED = "collated string"  # the physical type of text that was stored under a default collation
_CLOCK = "HH24:MI:SS.FF6"


class SnowflakeDialect(Dialect):
    engine = "snowflake"
    type_names: ClassVar[Mapping[str, str]] = {
        types.NULL: "VARCHAR",
        types.BOOLEAN: "BOOLEAN",
        types.INTEGER: "NUMBER(19, 0)",  # BIGINT is NUMBER(38, 0), which could not be told from a decimal
        types.DOUBLE: "DOUBLE",
        types.TEXT: "VARCHAR",
        types.BINARY: "BINARY",
        types.JSON: "VARIANT",
        types.DATE: "DATE",
        types.TIME: "TIME(6)",
        types.TIMESTAMP: "TIMESTAMP_NTZ(6)",
        types.INSTANT: "TIMESTAMP_LTZ(6)",  # unlike TIMESTAMP_TZ it keeps no offset, so hours are UTC's
    }

    def name(self, name: str) -> str:
        return '"' + name.upper().replace('"', '""') + '"'

    def string(self, value: str) -> str:
        quoted = "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
        return "(" + quoted.replace("\0", "' || CHR(0) || '") + ")" if "\0" in value else quoted

    def binary(self, value: bytes) -> str:
        return f"TO_BINARY('{value.hex()}', 'HEX')"

    def text(self, sql: str, type_: str) -> str:
        match type_:
            case types.TEXT:
                return sql
            case types.DOUBLE:
                return _double_text(sql)
            case types.BINARY:
                return f"HEX_ENCODE({sql}, 0)"
            case types.DATE:
                return f"TO_VARCHAR({sql}, 'YYYY-MM-DD')"
            case types.TIME:
                return f"TO_VARCHAR({sql}, '{_CLOCK}')"
            case types.TIMESTAMP:
                return f"""TO_VARCHAR({sql}, 'YYYY-MM-DD"T"{_CLOCK}')"""
            case types.INSTANT:
                return f"""TO_VARCHAR({sql}, 'YYYY-MM-DD"T"{_CLOCK}"Z"')"""
            case types.JSON:
                return self.json_text(sql)
        _, scale = types.digits(type_) or (0, 0)
        return _without_zeros(f"CAST({sql} AS {self.type(type_)})") if scale else f"TO_VARCHAR({sql})"

    def _convert(self, sql: str, old: str, new: str) -> str:
        if old == COLLATED:  # under `en-ci`, a change of case would be no change
            return self.convert(f"COLLATE({sql}, '')", types.TEXT, new)
        if new == types.JSON:
            if types.is_number(old):
                return f"PARSE_JSON({self.text(sql, old)})"
            return f"TO_VARIANT({sql if old == types.BOOLEAN else self.text(sql, old)})"
        if old == types.JSON and new != types.DOUBLE:
            return self.convert(f"CAST({sql} AS VARCHAR)", types.TEXT, new)
        if new == types.TEXT:
            return self.text(sql, old)
        if new == types.BINARY:
            return f"TO_BINARY({sql}, 'HEX')"
        if types.DOUBLE in (old, new) and not {types.INTEGER, types.JSON} & {old, new}:
            sql = self.text(sql, old)  # through its shortest spelling, so that 0.1 stays 0.1
        return f"CAST({readable(sql, new) if old == types.TEXT else sql} AS {self.type(new)})"

    def _round_trip(self, sql: str, old: str, new: str) -> str:
        there = self.try_cast(self.text(sql, old), new)
        return self.try_cast(self.text(there, new), old)

    def try_cast(self, text: str, type_: str) -> str:
        value = f"TRY_CAST({readable(text, type_)} AS {self.type(type_)})"
        if type_ == types.INTEGER:
            return f"CASE WHEN {value} BETWEEN -{2**63} AND {2**63 - 1} THEN {value} END"
        return value

    def json_text(self, sql: str) -> str:
        return f"TO_JSON({sql})"

    def comments(self, table: str, view: bool, texts: Mapping[str, str]) -> list[str]:
        own = f"{'VIEW' if view else 'TABLE'} {self.table(table)}"
        columns = [
            f"COLUMN {self.name(name)} COMMENT {self.string(text)}" for name, text in texts.items() if name
        ]
        statements = [f"COMMENT ON {own} IS {self.string(texts[''])}"] if "" in texts else []
        return statements + ([f"ALTER {own} ALTER {', '.join(columns)}"] if columns else [])

    def parse_json(self, sql: str) -> str:
        return f"TRY_PARSE_JSON({sql})"

    def matches(self, sql: str, pattern: str) -> str:
        return f"REGEXP_LIKE({sql}, {self.string(pattern)})"

    def replace(self, sql: str, pattern: str, replacement: str) -> str:
        return f"REGEXP_REPLACE({sql}, {self.string(pattern)}, {self.string(replacement)})"

    def hex_number(self, sql: str) -> str:
        return f"TO_NUMBER({sql}, '{'X' * 15}')"

    def same_json(self, left: str, right: str) -> str:
        return f"{left} IS NOT DISTINCT FROM {right}"

    def json_value(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        return f"STRIP_NULL_VALUE({self._at(sql, path)})"

    def _at(self, sql: str, path: JsonPath) -> str:
        for key in path:
            member = f"GET({sql}, {self.string(key)})"
            sql = f"COALESCE(GET({sql}, {key}), {member})" if key.isascii() and key.isdigit() else member
        return sql

    def json_string(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        return self.unquoted(self._at(sql, path))

    def json_scalar(self, sql: str, path: JsonPath, value: str, type_: str) -> str:
        found = self._at(sql, path)
        if type_ == types.DOUBLE:
            return f"COALESCE(AS_DOUBLE({found}), {value})"
        # A number with an exponent is a double here, whose text drops the last digit if it needs all 17.
        whole = f"TRY_CAST({self.unquoted(found)} AS DOUBLE) = AS_DOUBLE({found})"
        text = f"LOWER({_with_places(f'AS_DOUBLE({found})', 16)})" if type_ == types.TEXT else "NULL"
        return (
            f"CASE WHEN TYPEOF({found}) IN ('OBJECT', 'ARRAY') THEN NULL "
            f"WHEN TYPEOF({found}) = 'DOUBLE' AND NOT {whole} THEN {text} ELSE {value} END"
        )

    def unquoted(self, sql: str) -> str:
        return f"CAST({sql} AS VARCHAR)"

    def utf8(self, sql: str) -> str:
        return f"TO_BINARY({sql}, 'UTF-8')"

    def add_microseconds(self, timestamp: str, count: str) -> str:
        return f"DATEADD(MICROSECOND, {count}, {timestamp})"

    def in_zone(self, timestamp: str, old: str, new: str) -> str:
        return f"CONVERT_TIMEZONE({self.string(old)}, {self.string(new)}, {timestamp})"

    def or_fail(self, values: str, message: str, type_: str) -> str:
        # Snowflake does not promise that COALESCE stops early, and a null message fails nothing.
        unless = f"CASE WHEN COALESCE({values}, NULL) IS NULL THEN {message} END"
        return f"COALESCE({values}, {self.fail(unless, type_)})"

    def fail(self, message: str, type_: str) -> str:
        # Snowflake has no function that raises, but a failed conversion quotes its text.
        return f"CAST(TO_VARIANT(CAST('{FAILURE}' || {message} AS NUMBER)) AS {self.type(type_)})"


def readable(text: str, type_: str) -> str:
    """Text that is to be cast. After any form of clock, Snowflake reads an offset only as +HH:MM."""
    if type_ not in (types.TIMESTAMP, types.INSTANT):
        return text
    hours = "(:[0-9.]+[+-][0-9][0-9])"
    with_minutes = rf"REGEXP_REPLACE({text}, '{hours}$', '\\1:00')"
    return rf"REGEXP_REPLACE({with_minutes}, '{hours}([0-9][0-9])$', '\\1:\\2')"


def _without_zeros(decimal: str) -> str:
    return f"RTRIM(RTRIM(TO_VARCHAR({decimal}), '0'), '.')"


def _with_places(double: str, places: int) -> str:
    return f"TO_VARCHAR({double}, 'FM9.{'0' * places}EEEEE')"


def _double_text(sql: str) -> str:
    """The shortest spelling that reads back the same, as DuckDB and Python write it.
    Snowflake's own conversion drops digits, so try 15, 16 and 17 of them."""
    short, longer, full = (_with_places(sql, places) for places in (14, 15, 16))
    digits = (
        f"CASE {sql} WHEN TRY_CAST({short} AS DOUBLE) THEN {short} "
        f"WHEN TRY_CAST({longer} AS DOUBLE) THEN {longer} ELSE {full} END"
    )
    positional = _without_zeros(f"TRY_TO_NUMBER({digits}, 'TM', 38, 20)")
    return (
        f"CASE WHEN {sql} = 0 THEN '0' "
        f"WHEN ABS({sql}) >= CAST('inf' AS DOUBLE) THEN LOWER(TO_VARCHAR({sql})) "  # NaN is above infinity
        f"WHEN ABS({sql}) >= 1e-4 AND ABS({sql}) < 1e16 THEN {positional} "
        rf"ELSE REGEXP_REPLACE({digits}, '[.]?0*E([+-])0?([0-9]{{2,3}})$', 'e\\1\\2') END"
    )
