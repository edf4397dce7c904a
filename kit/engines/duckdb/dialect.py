"""DuckDB's side of the SQL that differs between the engines."""

import glob
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from kit.engines.dialect import Dialect, JsonPath
from kit.engines.duckdb import long_numbers
from kit.values import types

if TYPE_CHECKING:
    import pyarrow as pa

SORTED_JSON = "kit_sorted_json"  # a function that the warehouse defines
_CLOCK = "%H:%M:%S.%f"


class DuckDBDialect(Dialect):
    engine = "duckdb"
    type_names: ClassVar[Mapping[str, str]] = {
        types.NULL: "VARCHAR",
        types.BOOLEAN: "BOOLEAN",
        types.INTEGER: "BIGINT",
        types.DOUBLE: "DOUBLE",
        types.TEXT: "VARCHAR",
        types.BINARY: "BLOB",
        types.JSON: "JSON",
        types.DATE: "DATE",
        types.TIME: "TIME",
        types.TIMESTAMP: "TIMESTAMP",
        types.INSTANT: "TIMESTAMP WITH TIME ZONE",
    }

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def string(self, value: str) -> str:
        quoted = "'" + value.replace("'", "''") + "'"
        # A NUL would end the statement.
        return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else quoted

    def binary(self, value: bytes) -> str:
        return f"unhex('{value.hex()}')"

    def text(self, sql: str, type_: str) -> str:
        match type_:
            case types.TEXT:
                return sql
            case types.DOUBLE:
                whole = f"{sql} = trunc({sql}) AND abs({sql}) < 1e16"  # larger ones take an exponent
                return f"CASE WHEN {whole} THEN CAST(CAST({sql} AS BIGINT) AS VARCHAR) ELSE CAST({sql} AS VARCHAR) END"
            case types.BINARY:
                return f"lower(hex({sql}))"
            case types.TIME:
                return f"strftime(DATE '2000-01-01' + {sql}, '{_CLOCK}')"
            case types.TIMESTAMP:
                return f"strftime({sql}, '%Y-%m-%dT{_CLOCK}')"
            case types.INSTANT:
                return f"strftime(make_timestamp(epoch_us({sql})), '%Y-%m-%dT{_CLOCK}Z')"
        plain = f"CAST({sql} AS VARCHAR)"
        precision, scale = types.digits(type_) or (0, 0)
        if scale and scale == precision:
            plain = f"replace({plain}, '.', '0.')"
        return f"rtrim(rtrim({plain}, '0'), '.')" if scale else plain

    def _convert(self, sql: str, old: str, new: str) -> str:
        if new == types.JSON:
            if types.digits(old):
                return f"CAST({self.text(sql, old)} AS JSON)"
            return f"to_json({sql if old in (types.BOOLEAN, types.DOUBLE) else self.text(sql, old)})"
        if old == types.JSON:
            return self.convert(self.unquoted(sql), types.TEXT, new)
        if new == types.TEXT:
            return self.text(sql, old)
        if new == types.BINARY:
            return f"unhex({sql})"
        if types.DOUBLE in (old, new) and types.INTEGER not in (old, new):
            sql = f"CAST({sql} AS VARCHAR)"  # through its shortest spelling, so that 0.1 stays 0.1
        return f"CAST({sql} AS {self.type(new)})"

    def _round_trip(self, sql: str, old: str, new: str) -> str:
        there = f"TRY_CAST(CAST({sql} AS VARCHAR) AS {self.type(new)})"
        return f"TRY_CAST(CAST({there} AS VARCHAR) AS {self.type(old)})"

    def same_json(self, left: str, right: str) -> str:
        return (
            f"CASE WHEN {left} IS NOT DISTINCT FROM {right} THEN TRUE "
            f"ELSE COALESCE({self.json_text(left)} = {self.json_text(right)}, FALSE) END"
        )

    def json_text(self, sql: str) -> str:
        return f"{SORTED_JSON}({sql})"

    def parse_json(self, sql: str) -> str:
        return f"TRY_CAST({sql} AS JSON)"

    def json_source(self, sql: str) -> str:
        return sql

    def matches(self, sql: str, pattern: str) -> str:
        return f"regexp_full_match({sql}, {self.string(pattern)})"

    def replace(self, sql: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({sql}, {self.string(pattern)}, {self.string(replacement)}, 'g')"

    def let(self, values: Sequence[str], use: Callable[..., str]) -> str:
        # Inside CASE, DuckDB computes a repeated expression each time.
        if all(map(str.isidentifier, values)):
            return use(*values)
        if len(values) == 1:
            return _transform(f"[{values[0]}]", use) + "[1]"
        places = range(1, len(values) + 1)
        return self.let([f"[{', '.join(values)}]"], lambda held: use(*(f"{held}[{at}]" for at in places)))

    def stored(self, sql: str, type_: str, kind: "pa.DataType | None" = None) -> str:
        if kind is not None and (kind.num_fields or type_ == types.DOUBLE):
            sql = self._respelt(sql, kind)
        return super().stored(sql, type_, kind)

    def _respelt(self, sql: str, kind: "pa.DataType") -> str:
        """A value with its 4-byte floats by their shortest spelling, times as ISO 8601 and bytes as base64."""
        import pyarrow as pa

        from kit.values.arrow import plain_type

        if pa.types.is_struct(kind):
            given = {field: f"struct_extract({sql}, {self.string(field.name)})" for field in kind}
            members = {field.name: self._respelt(member, field.type) for field, member in given.items()}
            listed = ", ".join(f"{self.string(name)}: {member}" for name, member in members.items())
            same = list(members.values()) == list(given.values())
            return sql if same else f"CASE WHEN {sql} IS NOT NULL THEN {{{listed}}} END"
        if pa.types.is_map(kind):
            values = self._respelt(given_values := f"map_values({sql})", pa.list_(kind.item_type))
            return sql if values == given_values else f"map(map_keys({sql}), {values})"
        if kind.num_fields:  # a list
            same = self._respelt("item", kind.value_type) == "item"
            return sql if same else _transform(sql, lambda item: self._respelt(item, kind.value_type))
        type_ = plain_type(kind)
        if type_ == types.DOUBLE and kind != pa.float64():
            return f"CAST(CAST({sql} AS VARCHAR) AS DOUBLE)"
        if type_ in (types.TIME, types.TIMESTAMP, types.INSTANT):
            return f"replace({self.text(sql, type_)}, '.000000', '')"
        return f"to_base64({sql})" if type_ == types.BINARY else sql

    def hex_number(self, sql: str) -> str:
        return f"CAST('0x' || {sql} AS BIGINT)"

    def json_value(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        value = f"{self._extract('json_extract', sql, together)}[{together.index(path) + 1}]"
        return f"CAST(NULLIF({value}, 'null') AS JSON)"

    def json_string(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        return f"{self._extract('json_extract_string', sql, together)}[{together.index(path) + 1}]"

    def _extract(self, function: str, sql: str, paths: Sequence[JsonPath]) -> str:
        """A list of texts. DuckDB computes it once, however many columns of a SELECT repeat it."""
        pointers = ", ".join(self.string(_pointer(map(long_numbers.mark_key, path))) for path in paths)

        def read(marked: str) -> str:
            plain, careful = (
                f"CAST({function}({text}, [{pointers}]) AS VARCHAR[])"
                for text in (marked, long_numbers.with_exponents_marked(marked))
            )
            restored = _transform(careful, long_numbers.unmarked)
            return f"CASE WHEN {long_numbers.has_mark(marked)} THEN {restored} ELSE {plain} END"

        return self.let([long_numbers.marked(f"CAST({sql} AS VARCHAR)")], read)

    def json_scalar(self, sql: str, path: JsonPath, value: str, type_: str) -> str:
        kind = f"json_type({sql}, {self.string(_pointer(path))})"  # it parses the document again
        if type_ == types.BINARY:
            return f"CASE WHEN {kind} NOT IN ('OBJECT', 'ARRAY') THEN {value} END"
        if type_ != types.TEXT:  # no other type takes the text of an object
            return value
        # The number 1.0 is `1`, as on Snowflake.
        unclear = f"starts_with({value}, '{{') OR starts_with({value}, '[') OR ends_with({value}, '.0')"
        return (
            f"CASE WHEN {value} IS NULL OR NOT ({unclear}) THEN {value} "
            f"WHEN {kind} = 'VARCHAR' THEN {value} WHEN ends_with({value}, '.0') THEN {value}[:-3] END"
        )

    def unquoted(self, sql: str) -> str:
        return f"CASE WHEN starts_with({sql}, '\"') THEN {sql} ->> '$' ELSE NULLIF(CAST({sql} AS VARCHAR), 'null') END"

    def utf8(self, sql: str) -> str:
        return f"encode({sql})"

    def add_microseconds(self, timestamp: str, count: str) -> str:
        return f"({timestamp} + to_microseconds({count}))"

    def in_zone(self, timestamp: str, old: str, new: str) -> str:
        return f"timezone({self.string(new)}, timezone({self.string(old)}, {timestamp}))"

    def fail(self, message: str, type_: str) -> str:
        return f"CAST(error({message}) AS {self.type(type_)})"


def _pointer(keys: Iterable[str]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _transform(items: str, use: Callable[[str], str]) -> str:
    """A list with `use` applied to each item. The item's name is the same for the same SQL."""
    item = f"kit_{zlib.crc32(items.encode()):x}"
    return f"list_transform({items}, lambda {item}: {use(item)})"


def read_parquet(files: Iterable[Path | str], by_name: bool = False) -> str:
    """DuckDB's relation for local files. Parquet's statistics leave NaN out, and must not be trusted."""
    listed = ", ".join(DuckDBDialect().string(glob.escape(str(file))) for file in files)
    return (
        f"read_parquet([{listed}], union_by_name = {by_name}, hive_partitioning = false, can_have_nan = true)"
    )
