"""The pieces of SQL text that differ between the engines. All other SQL in the kit runs on both."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar

from kit.project.errors import ConfigError
from kit.values import types

if TYPE_CHECKING:
    import pyarrow as pa

JsonPath = Sequence[str]


class Dialect(ABC):
    """Each method takes and returns SQL text; types are those of `kit.values.types`."""

    engine: ClassVar[str]  # also sqlglot's name for it
    type_names: ClassVar[Mapping[str, str]]

    @abstractmethod
    def name(self, name: str) -> str:
        """A quoted identifier."""

    @abstractmethod
    def string(self, value: str) -> str:
        """A text literal."""

    @abstractmethod
    def binary(self, value: bytes) -> str:
        """A binary literal."""

    @abstractmethod
    def text(self, sql: str, type_: str) -> str:
        """A plain value as text that loses nothing, the same on both engines. 4.0 and 4.00 are `4`."""

    @abstractmethod
    def _convert(self, sql: str, old: str, new: str) -> str:
        """`convert`, between two types that differ and can hold values."""

    @abstractmethod
    def _round_trip(self, sql: str, old: str, new: str) -> str:
        """A number after a trip through another number type, or null. It never fails."""

    @abstractmethod
    def same_json(self, left: str, right: str) -> str:
        """True where two JSON values are equal by value, or both null."""

    @abstractmethod
    def json_value(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        """The JSON at a path, with every digit; null for a JSON null or a missing field. `together` holds
        this path and others, for an engine that can read them all with one parse."""

    @abstractmethod
    def json_string(self, sql: str, path: JsonPath, together: Sequence[JsonPath]) -> str:
        """`json_value` as text. A string loses its quotes."""

    @abstractmethod
    def json_scalar(self, sql: str, path: JsonPath, value: str, type_: str) -> str:
        """`value`, which was cast from the `json_string` at a path, corrected for what that text cannot
        show. An object or an array gives null."""

    @abstractmethod
    def unquoted(self, sql: str) -> str:
        """A JSON string's own text, and any other value as JSON text. A JSON null is null."""

    @abstractmethod
    def utf8(self, sql: str) -> str:
        """Text as bytes."""

    @abstractmethod
    def add_microseconds(self, timestamp: str, count: str) -> str:
        """A later timestamp."""

    @abstractmethod
    def in_zone(self, timestamp: str, old: str, new: str) -> str:
        """What the clocks of the zone `new` show when those of `old` show `timestamp`."""

    @abstractmethod
    def fail(self, message: str, type_: str) -> str:
        """An expression of `type_` that stops the query with `message`, a text expression, when reached."""

    @abstractmethod
    def json_text(self, sql: str) -> str:
        """JSON as compact text. Equal values nearly always give equal text, on both engines."""

    @abstractmethod
    def hex_number(self, sql: str) -> str:
        """Up to 15 hexadecimal digits as a number."""

    @abstractmethod
    def parse_json(self, sql: str) -> str:
        """Text as the JSON that it spells, or null."""

    @abstractmethod
    def matches(self, sql: str, pattern: str) -> str:
        """True where the whole text matches a POSIX regular expression."""

    @abstractmethod
    def replace(self, sql: str, pattern: str, replacement: str) -> str:
        """Text with every match of a POSIX regular expression replaced."""

    def try_cast(self, text: str, type_: str) -> str:
        """The engine's own cast of text, which may round; null where it fails."""
        return f"TRY_CAST({text} AS {self.type(type_)})"

    def let(self, values: Sequence[str], use: Callable[..., str]) -> str:
        """An expression that uses each of these values several times. An engine may compute them once."""
        return use(*values)

    def or_fail(self, values: str, message: str, type_: str) -> str:
        """The first of a list of values that is not null. With none, a `message` that is not null stops the query."""
        return f"COALESCE({values}, CASE WHEN {message} IS NOT NULL THEN {self.fail(message, type_)} END)"

    def stored(self, sql: str, type_: str, kind: "pa.DataType | None" = None) -> str:
        """A value of a user's table in its stored type, spelt as the same Python value would be.
        `kind` is its own type, which matters for a 4-byte float and for a nested value."""
        value = f"CAST({sql} AS {self.type(type_)})"
        if type_ != types.JSON or not re.search("float|double", str(kind)):
            return value

        def without_nan(document: str) -> str:
            text = self.json_source(document)
            quoted = self.replace(text, r'"(([^"\\]|\\.)*)"|(NaN|-?Infinity)', r'"\1\3"')
            found = f"CONTAINS({text}, 'NaN') OR CONTAINS({text}, 'Infinity')"
            return f"CASE WHEN {found} THEN {self.parse_json(quoted)} ELSE {document} END"

        return self.let([value], without_nan)  # JSON has no such numbers, so they become strings

    def json_source(self, sql: str) -> str:
        """JSON as text, in any spelling."""
        return self.json_text(sql)

    def comments(self, table: str, view: bool, texts: Mapping[str, str]) -> list[str]:
        """Statements that set the comments of columns, and under "" the table's. Empty text removes one."""
        own = f"{'VIEW' if view else 'TABLE'} {self.table(table)}"
        return [
            f"COMMENT ON {f'COLUMN {self.table(table)}.{self.name(name)}' if name else own} "
            f"IS {self.literal(text or None)}"
            for name, text in texts.items()
        ]

    def table(self, name: str) -> str:
        return ".".join(map(self.name, name.split(".")))

    def names(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}.{self.name(name)}" if alias else self.name(name) for name in names)

    def type(self, type_: str) -> str:
        return self.type_names.get(type_) or type_.upper()  # DECIMAL(p, s) is the same on both

    def null(self, type_: str) -> str:
        return f"CAST(NULL AS {self.type(type_)})"

    def literal(self, value: Any) -> str:
        match value:
            case None:
                return "NULL"
            case bool():
                return str(value).upper()
            case int():
                return f"({value:d})" if value < 0 else f"{value:d}"
            case Decimal() if value.is_finite():
                return f"({value:f})"
            case str():
                return self.string(value)
            case bytes():
                return self.binary(value)
            case float() | Decimal():
                text, type_ = repr(float(value)), types.DOUBLE
            case datetime() if value.tzinfo:
                text, type_ = value.astimezone(UTC).isoformat(" "), types.INSTANT
            case datetime():
                text, type_ = value.isoformat(" "), types.TIMESTAMP
            case date() | time():
                text, type_ = value.isoformat(), types.DATE if isinstance(value, date) else types.TIME
            case _:
                raise ConfigError(f"A {type(value).__name__} cannot be used as a value in a query.")
        return f"CAST('{text}' AS {self.type(type_)})"

    def convert(self, sql: str, old: str, new: str) -> str:
        """A value in a wider type, or back in the type that it was widened from."""
        if old == new:
            return sql
        return self.null(new) if types.NULL in (old, new) else self._convert(sql, old, new)

    def fits(self, sql: str, old: str, new: str) -> str:
        """True where a non-null number is exactly the same in another number type."""
        if (old, new) == (types.INTEGER, types.DOUBLE):
            return f"{sql} BETWEEN -{2**53} AND {2**53}"
        return f"COALESCE({self._round_trip(sql, old, new)} = {sql}, FALSE)"

    def same(self, left: str, right: str, type_: str) -> str:
        return self.same_json(left, right) if type_ == types.JSON else f"{left} IS NOT DISTINCT FROM {right}"

    def project(self, relation: str, has: Mapping[str, str], wanted: Mapping[str, str]) -> str:
        """A SELECT of the `wanted` columns and types, from a relation that `has` others."""
        fields = (
            self.convert(self.name(name), has[name], type_) if name in has else self.null(type_)
            for name, type_ in wanted.items()
        )
        listed = ", ".join(
            f"{field} AS {self.name(name)}" for field, name in zip(fields, wanted, strict=True)
        )
        return f"SELECT {listed or 'NULL AS kit_nothing'} FROM {relation}"
