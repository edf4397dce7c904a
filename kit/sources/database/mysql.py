"""MySQL and MariaDB. PyMySQL signs in and describes; connectorx streams the rows as Arrow."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE as KIND
from pymysql.constants import FLAG

from kit.sources import pieces
from kit.sources.database.address import Address
from kit.sources.database.columnar import ColumnarDriver, Field, as_decimals, as_json, as_times
from kit.sources.database.driver import CONNECT_SECONDS
from kit.values import types

_TIMES = {
    KIND.DATE: types.DATE,
    KIND.TIME: types.TIME,
    KIND.DATETIME: types.TIMESTAMP,
    KIND.TIMESTAMP: types.INSTANT,
}
_INTEGERS = (KIND.TINY, KIND.SHORT, KIND.INT24, KIND.LONG, KIND.LONGLONG, KIND.YEAR)
_STRINGS = (KIND.VAR_STRING, KIND.STRING, KIND.TINY_BLOB, KIND.BLOB, KIND.MEDIUM_BLOB, KIND.LONG_BLOB)
_BINARY_CHARSET = 63
_SETUP = [
    "SET time_zone = '+00:00'",  # in any other, an hour of TIMESTAMP values reads twice each year
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
]
BATCH_ROWS = 50_000


class MySql(ColumnarDriver):
    dialect = "mysql"
    allows_invalid_dates = True

    def __init__(self, address: Address) -> None:
        self._url = url = urlsplit(address.url("mysql"))
        settings: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS}
        for name, value in parse_qsl(url.query):
            number = name.endswith("_timeout")
            settings[name] = (
                int(value) if number else {"true": True, "false": False}.get(value.lower(), value)
            )
        self._has_timeout = "read_timeout" in settings
        self._connection = pymysql.connect(
            host=url.hostname,
            port=url.port or 3306,
            user=unquote(url.username or ""),
            password=unquote(url.password or "").encode(),
            database=unquote(url.path[1:]) or None,
            cursorclass=pymysql.cursors.SSCursor,
            **settings | {"charset": "utf8mb4"},
        )
        for sql in _SETUP:
            self._run(sql)

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    def _run(self, sql: str) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(sql)
        return cursor

    def _names(self, sql: str) -> list[str]:
        return [row[-1] for row in self._run(sql)]

    def _heading(self, listed: str) -> list[Any]:
        """The server's own description of columns. The DB-API's leaves out sign and character set."""
        with self._run(f"SELECT {listed} FROM {self.relation} LIMIT 0") as cursor:
            return cursor._result.fields

    def batches(self, sql: str, limit: int | None) -> pa.RecordBatchReader:
        encrypted = any(self._names("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))
        if not (encrypted or limit or self._has_timeout or self._connection.unix_socket):
            import connectorx

            self.reads_ahead = True
            url = self._url._replace(query="prefer_socket=false").geturl()
            return connectorx.read_sql(
                url, sql, return_type="arrow_stream", batch_size=BATCH_ROWS, pre_execution_query=_SETUP
            )
        # connectorx cannot make the same encrypted connection or keep to a timeout, so these rows come through Python.
        cursor = self._run(sql)
        schema = pa.schema([(one.name, _arrow_type(one)) for one in cursor._result.fields])

        def fetch() -> Iterator[pa.RecordBatch]:
            while rows := cursor.fetchmany(BATCH_ROWS // 5):
                yield pa.record_batch(list(zip(*rows, strict=True)), schema)

        return pa.RecordBatchReader.from_batches(schema, fetch())

    def name(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def value(self, value: Any) -> str:
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC)
        return self._connection.cursor().mogrify("%s", [value])

    def undated(self, name: str, type_: str) -> list[str]:
        tests = super().undated(name, type_)
        if type_ not in (types.DATE, types.TIMESTAMP, types.TEXT):
            return tests
        # 2025-02-30 and 2025-03-00 sort between two months. Listing those gaps lets an index find them.
        months = [
            date(year, month, 1) for year in range(1970, date.today().year + 2) for month in range(1, 13)
        ]
        gaps = [f"{name} > '{first - timedelta(days=1)} 23:59:59' AND {name} < '{first}'" for first in months]
        gaps += [f"{name} < '{months[0]}'", f"{name} > '{months[-1]}'"]
        is_invalid = f"COALESCE(DAY({name}) NOT BETWEEN 1 AND DAY(LAST_DAY({name})), TRUE)"
        return [*tests, f"{is_invalid} AND ({' OR '.join(gaps)})"]

    def _schema(self, schema: str | None) -> str:
        return self.value(schema) if schema else "DATABASE()"

    def _catalog(self, wanted: str, view: str, rest: str, schema_column: str = "table_schema") -> list[str]:
        schema, table = self.place
        return self._names(
            f"SELECT {wanted} FROM information_schema.{view} "
            f"WHERE {schema_column} = {self._schema(schema)} AND table_name = {self.value(table)} {rest}"
        )

    def tables(self, schema: str | None) -> list[str]:
        return self._names(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {self._schema(schema)} AND table_type NOT IN ('VIEW', 'SEQUENCE')"
        )

    def columns(self, schema: str | None, table: str) -> list[str]:
        return self._catalog("column_name", "columns", "ORDER BY ordinal_position")

    def query_columns(self) -> list[str]:
        return [one.name for one in self._heading("*")]

    def primary_key(self) -> list[str]:
        return self._catalog(
            "column_name", "key_column_usage", "AND constraint_name = 'PRIMARY' ORDER BY ordinal_position"
        )

    def describe(self, fields: list[str]) -> list[Field]:
        checks = []  # MariaDB's JSON is text with a check
        if self.selection.query is None and "MariaDB" in self._connection.get_server_info():
            checks = self._catalog("check_clause", "check_constraints", "", "constraint_schema")
        names = list(map(self.name, fields))
        heading = self._heading(", ".join(names))
        return [
            _field(name, one, f"json_valid({name})" in checks)
            for name, one in zip(names, heading, strict=True)
        ]


def _field(name: str, found: Any, is_json: bool) -> Field:
    kind, text = found.type_code, [f"CAST({name} AS CHAR)"]
    if is_json or kind == KIND.JSON:
        return Field(types.JSON, text, as_json)
    if kind in _TIMES:
        return Field(_TIMES[kind], text, partial(as_times, type_=_TIMES[kind]))
    if kind == KIND.NEWDECIMAL:
        precision = found.length - bool(found.scale) - (not found.flags & FLAG.UNSIGNED)
        return Field(
            types.decimal(precision, found.scale),
            text,
            partial(as_decimals, precision=precision, scale=found.scale),
        )
    if kind == KIND.FLOAT:  # as text, the server rounds it to six digits
        return Field(
            types.DOUBLE, [f"{name} + 0e0"], lambda values: pieces.from_arrow(values.cast("float32"))
        )
    if kind == KIND.BIT:
        return Field(types.INTEGER, [f"CAST({name} AS {'UNSIGNED' if found.length == 64 else 'SIGNED'})"])
    if kind in (*_INTEGERS, KIND.DOUBLE):
        return Field(types.DOUBLE if kind == KIND.DOUBLE else types.INTEGER, [name])
    if kind in (*_STRINGS, KIND.GEOMETRY) and found.charsetnr == _BINARY_CHARSET:
        return Field(types.BINARY, [f"CAST({name} AS BINARY)"])
    return Field(types.TEXT, [name] if kind in _STRINGS else text)


def _arrow_type(found: Any) -> pa.DataType:
    if found.type_code in _INTEGERS:
        return pa.uint64() if found.type_code == KIND.LONGLONG and found.flags & FLAG.UNSIGNED else pa.int64()
    if found.type_code == KIND.DOUBLE:
        return pa.float64()
    return pa.large_binary() if found.charsetnr == _BINARY_CHARSET else pa.large_string()
