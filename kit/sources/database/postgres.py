"""PostgreSQL through ADBC, which streams a binary COPY as Arrow."""

import re
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa

from kit.project.errors import ConfigError
from kit.sources.database.address import Address
from kit.sources.database.columnar import ColumnarDriver, Field, as_decimals, as_json, with_odd_values
from kit.sources.database.driver import CONNECT_SECONDS
from kit.values import types

_PLAIN = {"bool": types.BOOLEAN, "bytea": types.BINARY}
_PLAIN |= dict.fromkeys(("int2", "int4", "int8"), types.INTEGER) | dict.fromkeys(
    ("float4", "float8"), types.DOUBLE
)
_PLAIN |= dict.fromkeys(("text", "varchar", "bpchar"), types.TEXT)
# The range of each that both warehouses hold. The driver turns `infinity` into a wrong date.
_TIMES = {
    "date": (types.DATE, "'0001-01-01' AND '9999-12-31'"),
    "time": (types.TIME, "'00:00' AND '23:59:59.999999'"),
    "timestamp": (types.TIMESTAMP, "'0001-01-01' AND '9999-12-31 23:59:59.999999'"),
    "timestamptz": (types.INSTANT, "'0001-01-01Z' AND '9999-12-31 23:59:59.999999Z'"),
}
_SETUP = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "SET LOCAL client_encoding = 'UTF8'",
    "SET LOCAL datestyle = 'ISO'",  # only the output: dates in the user's SQL keep the server's order
    "SET LOCAL intervalstyle = 'iso_8601'",
    "SET LOCAL extra_float_digits = 1",
)
BATCH_BYTES = 8 * 2**20


class Postgres(ColumnarDriver):
    dialect = "postgres"

    def __init__(self, address: Address) -> None:
        url = address.url("postgresql")
        if "connect_timeout=" not in url:
            url += f"{'&' if '?' in url else '?'}connect_timeout={CONNECT_SECONDS}"
        with ExitStack() as opened:
            database = opened.enter_context(adbc_driver_postgresql.connect(url))
            self._connection = opened.enter_context(adbc.AdbcConnection(database))
            self._opened = opened
            for sql in _SETUP:
                self._statement(sql).execute_update()
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def _statement(self, sql: str) -> adbc.AdbcStatement:
        statement = self._opened.enter_context(adbc.AdbcStatement(self._connection))
        statement.set_sql_query(sql)
        return statement

    def batches(self, sql: str, limit: int | None = None) -> pa.RecordBatchReader:
        statement = self._statement(sql)
        statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
        return pa.RecordBatchReader.from_stream(statement.execute_query()[0])

    def _all(self, sql: str) -> pa.Table:
        with self.batches(sql) as reader:
            return reader.read_all()

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def value(self, value: Any) -> str:
        """COPY takes no parameters. An E string reads the same under any of the server's settings."""
        if (
            value is None
            or isinstance(value, int)
            or (isinstance(value, Decimal | float) and Decimal(value).is_finite())
        ):
            return "NULL" if value is None else str(value)
        text = rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
        if "\0" in text:
            raise ConfigError("A value for PostgreSQL cannot hold a NUL character.")
        return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def in_nothing(self, before: str) -> str:
        """Here a subquery's NULL would be text, and compare with nothing else."""
        return re.sub(r"(?i)\b(NOT\s+)?IN\s*$", lambda op: "<> ALL" if op[1] else "= ANY", before) + "('{}')"

    def _names(self, sql: str) -> list[str]:
        return self._all(sql)[0].to_pylist()

    def tables(self, schema: str | None) -> list[str]:
        return self._names(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = COALESCE({self.value(schema)}, current_schema()) AND relkind IN ('r', 'p') "
            "AND NOT relispartition AND has_any_column_privilege(c.oid, 'SELECT')"
        )

    def columns(self, schema: str | None, table: str) -> list[str]:
        return self._names(
            f"SELECT attname FROM pg_attribute WHERE attrelid = to_regclass({self.value(self.relation)}) "
            "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )

    def query_columns(self) -> list[str]:
        return self._all(f"SELECT * FROM {self.relation} LIMIT 0").column_names

    def primary_key(self) -> list[str]:
        return self._names(
            "SELECT attname FROM pg_constraint "
            "JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey) "
            f"WHERE conrelid = to_regclass({self.value(self.relation)}) AND contype = 'p' "
            "ORDER BY array_position(conkey, attnum)"
        )

    def may_hide_rows(self) -> bool:
        """With row_security off, the server refuses any query that a policy would filter, through views too."""
        for sql in ("SAVEPOINT kit", "SET LOCAL row_security = off"):
            self._statement(sql).execute_update()
        try:
            self._statement(f"SELECT 1 FROM {self.relation} LIMIT 0").execute_update()
        except adbc.Error:  # any other cause fails the read itself
            return True
        finally:
            self._statement("ROLLBACK TO SAVEPOINT kit").execute_update()
        return False

    def describe(self, fields: list[str]) -> list[Field]:
        schema = self._all(f"SELECT {', '.join(map(self.name, fields))} FROM {self.relation} LIMIT 0").schema
        return [_field(self.name(one.name), one) for one in schema]


def _field(name: str, found: pa.Field) -> Field:
    kind = found.metadata[b"POSTGRESQL:type"].decode()
    if kind in _PLAIN:
        return Field(_PLAIN[kind], [name])
    if kind in _TIMES:
        type_, held = _TIMES[kind]
        return Field(
            type_, [name, f"CASE WHEN {name} NOT BETWEEN {held} THEN {name}::text END"], with_odd_values
        )
    if kind in ("numeric", "money", "oid"):
        size = max(int(found.metadata.get(b"POSTGRESQL:typmod", 0)) - 4, 0)
        convert = partial(as_decimals, precision=size >> 16, scale=size & 0xFFFF)
        number = f"{name}::int8" if kind == "oid" else f"{name}::numeric" if kind == "money" else name
        return Field(types.decimal(types.MAX_DIGITS, 0), [f"{number}::text"], convert)
    if kind in ("json", "jsonb"):
        return Field(types.JSON, [f"{name}::text"], as_json)
    if kind.startswith("_") or pa.types.is_nested(found.type):
        return Field(types.JSON, [f"to_json({name})::text"], as_json)
    if kind == "inet":  # the cast to text would add /32 to a single address
        return Field(types.TEXT, [f"abbrev({name})"])
    return Field(types.TEXT, [f"{name}::text"])
