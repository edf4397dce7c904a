"""Any other database, through its SQLAlchemy dialect. Values are typed as its own driver gives them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kit.project.config import find_root
from kit.project.errors import SourceError
from kit.sources import pieces
from kit.sources.database.address import Address
from kit.sources.database.incremental import Incremental
from kit.sources.database.sql import SqlDriver
from kit.sources.spool import PYTHON_ROWS, Spool
from kit.values import types

_SQLGLOT = {"mssql": "tsql", "sqlite": "sqlite", "bigquery": "bigquery", "oracle": "oracle"}


class Generic(SqlDriver):
    has_zero_dates = False

    def __init__(self, address: Address) -> None:
        url = sa.make_url(address.url())
        sqlite = url.get_backend_name() == "sqlite"
        if sqlite and "uri" not in url.query:
            file = (find_root() or Path()) / Path(url.database or "").expanduser()
            if not file.is_file():  # SQLite would make an empty one
                raise SourceError(f"There is no SQLite file at {file}.", next_step="Correct the URL.")
            url = url.set(database=str(file))
        self.dialect, self._values = _SQLGLOT.get(url.get_backend_name(), ""), list[Any]()
        self._connection = sa.create_engine(url, poolclass=sa.NullPool, **address.options).connect()
        if sqlite:
            self._connection.exec_driver_sql("PRAGMA query_only = ON")
        self._catalog = sa.inspect(self._connection)

    def close(self) -> None:
        self._connection.close()  # this rolls back; nothing is ever committed

    def name(self, name: str) -> str:
        return self._connection.dialect.identifier_preparer.quote(name)

    def value(self, value: Any) -> str:
        """A marker, which `_text` makes a bound parameter."""
        self._values.append(value)
        return f"\0{len(self._values) - 1}\0"

    def _text(self, sql: str) -> sa.TextClause:
        bound = {f"kit_{at}": self._values[int(at)] for at in re.findall(r"\0(\d+)\0", sql)}
        escaped = re.sub(r"(?<![:\w]):(?=\w)", r"\\:", sql)
        return sa.text(re.sub(r"\0(\d+)\0", r":kit_\1", escaped)).bindparams(**bound)

    def _select(self, listed: list[str], condition: str, limit: int | None = None) -> sa.CursorResult[Any]:
        select = sa.select(*map(self._text, listed)).select_from(self._text(self.relation))
        options = {"yield_per": PYTHON_ROWS}
        return self._connection.execute(
            select.where(self._text(condition)).limit(limit), execution_options=options
        )

    def tables(self, schema: str | None) -> list[str]:
        return self._catalog.get_table_names(schema)

    def columns(self, schema: str | None, table: str) -> list[str]:
        with suppress(sa.exc.NoSuchTableError):
            self.primary_key()  # it fails for a name in another letter case, where the next line may not
            return [column["name"] for column in self._catalog.get_columns(table, schema)]
        return []

    def query_columns(self) -> list[str]:
        with self._select(["*"], "1 = 0") as result:
            return list(result.keys())

    def primary_key(self) -> list[str]:
        schema, table = self.place
        return self._catalog.get_pk_constraint(table, schema)["constrained_columns"]

    def type_of(self, incremental: Incremental) -> str:
        """By one value, since a query's columns, and any of SQLite's, declare no type to trust."""
        name = self.name(incremental.field)
        value = self._select([name], f"{name} IS NOT NULL", 1).scalar()
        if value is None:
            return types.TIMESTAMP if incremental.by_time else types.INTEGER
        return next(iter(pieces.from_python([value])))

    def select(self, spool: Spool, fields: list[str], condition: str, limit: int | None) -> Iterator[None]:
        spool.add_columns({field: [] for field in fields}, 0)  # the columns exist without rows too
        with self._select(list(map(self.name, fields)), condition, limit) as result:
            for rows in result.partitions(PYTHON_ROWS):
                spool.add_columns(
                    dict(zip(fields, map(list, zip(*rows, strict=True)), strict=True)), len(rows)
                )
                yield
