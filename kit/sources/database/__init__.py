"""`kit.database`: tables, queries and collections as sources."""

import inspect
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec

from kit.project.config import current, find_root
from kit.project.errors import ConfigError
from kit.sources.calls import Dict, checked
from kit.sources.cursor.options import CursorOption, DuplicatesOption
from kit.sources.database.address import Address
from kit.sources.database.driver import Selection, connected
from kit.sources.database.rows import Rows
from kit.values.names import names

Arguments = ParamSpec("Arguments")


class Database:
    """It holds no connection: each read opens one and closes it."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def __repr__(self) -> str:
        return f"kit.database({self._address.label!r})"

    def tables(self, schema: str | None = None) -> list[str]:
        """The names of the tables or collections, without views, as `table` takes them.

        Args:
            schema: The schema to list. By default, the connection's own.

        Example:
            for name in db.tables():
                stage.load(f"raw.{name}", db.table(name))
        """
        with connected(self._address.for_target(*current()) if find_root() else self._address) as driver:
            return sorted(f"{schema}.{name}" if schema else name for name in driver.tables(schema))

    @checked
    def table(
        self,
        name: str,
        key: Any = None,
        cursor: CursorOption = None,
        columns: str | Sequence[str] | None = None,
        where: Any = None,
        types: Dict = None,
        params: Dict = None,
        duplicates: DuplicatesOption = "refuse",
    ) -> Rows:
        """A table, view or collection, for `stage.load`.

        Args:
            name: As the database spells it, with any schema before a dot.
            key: The column or columns that tell rows apart. By default the primary key, or `_id`. [] is none.
            cursor: A `kit.cursor`, to read only new and changed rows. Without one, a load replaces the table.
            columns: The only columns to read. The others are never selected, so they need no grant.
            where: A condition in the database's SQL, or for MongoDB a filter such as {"status": "paid"}.
                Under a cursor and a key, a row that stops meeting it is deleted, unless mode="merge".
            types: Ibis type names by column. A value that does not fit fails the load.
            params: A value for each `:name` in `where`. A list or a set serves `IN :name`.
            duplicates: Rows that differ but share a key and a cursor value fail the load. "last" keeps the
                last one read.

        Example:
            orders = db.table("orders", cursor=kit.cursor("updated_at"), where="total > :n", params={"n": 0})
        """
        selection = _selection(name, None, columns, where, params)
        return Rows(self._address, selection, key, cursor, types or {}, duplicates)

    @checked
    def query(
        self,
        sql: str,
        key: Any = None,
        cursor: CursorOption = None,
        columns: str | Sequence[str] | None = None,
        where: str | None = None,
        types: Dict = None,
        params: Dict = None,
        duplicates: DuplicatesOption = "refuse",
    ) -> Rows:
        """The rows of a SELECT, for `stage.load`. MongoDB takes none.

        Args:
            sql: A SELECT in the database's own dialect that is valid as a subquery.
            key: The column or columns that tell rows apart. By default there is none.
            cursor: A `kit.cursor` on one of the query's columns, to read only new and changed rows.
            columns: The only columns to read.
            where: A condition on the query's rows. Under a cursor and a key, a row that stops meeting it is
                deleted, unless mode="merge".
            types: Ibis type names by column. A value that does not fit fails the load.
            params: A value for each `:name` in `sql` and `where`. A list or a set serves `IN :name`.
            duplicates: Rows that differ but share a key and a cursor value fail the load. "last" keeps the
                last one read.

        Example:
            totals = db.query("select customer_id, sum(total) as total from orders group by 1", key="customer_id")
        """
        selection = _selection("", sql, columns, where, params)
        return Rows(self._address, selection, key or (), cursor, types or {}, duplicates)


def _selection(table: str, sql: str | None, columns: Any, where: Any, params: Any) -> Selection:
    if columns is not None and not columns:
        raise ConfigError("`columns` is empty.", next_step="List the columns to read, or leave it out.")
    values = {name: sorted(v) if isinstance(v, Set) else v for name, v in (params or {}).items()}
    query = None if sql is None else re.sub(r";\s*(--[^\n']*\s*)*$", "", str(sql).strip())
    return Selection(str(table), query, names(columns), where, values)


def _keywords_as_options(function: Callable[Arguments, Database]) -> Callable[Arguments, Database]:
    """The first release documented the driver's options as keywords."""

    @wraps(function)
    def wrapper(*args: Any, **given: Any) -> Database:
        if others := {
            name: given.pop(name) for name in given.keys() - inspect.signature(function).parameters
        }:
            given["driver_options"] = {**given.get("driver_options", {}), **others}
        return function(*args, **given)

    return wrapper


@_keywords_as_options
@checked
def database(
    url: str,
    *,
    driver_options: Dict = None,
    snapshot: bool = True,
    accept_row_security: bool = False,
) -> Database:
    """PostgreSQL, MySQL, MariaDB, MongoDB, or any database with a SQLAlchemy dialect.

    Values keep their types, and a time with a zone is stored in UTC. YEAR, BIT and TINYINT(1) are int64,
    and BIGINT UNSIGNED and BIT(64) decimal(20, 0). A decimal with no declared size takes the size that its
    values need, and a 4-byte 0.1 is 0.1. MongoDB's regexes, timestamps, code and dates outside the years 1
    to 9999 are Extended JSON. SQLite's dates, and MariaDB's JSON in a query or view, are text unless
    declared. Intervals, ranges, UUIDs, ObjectIds and enums are text, with dates and intervals in ISO 8601.
    Arrays, composites and nested documents are JSON, with dates as ISO text and bytes as base64. A decimal of
    over 38 digits is text. SQLite and other dialects are typed by the driver's values.

    The password needs no URL encoding, and a server gets 20 seconds to accept the connection.

    Args:
        url: Such as "postgresql://user:password@host/name" or "sqlite:///shop.db". It may be a `kit.secret`,
            or hold one. The driver's settings follow a `?`.
        driver_options: Arguments for PyMongo's `MongoClient` or SQLAlchemy's `create_engine`.
        snapshot: For MongoDB: False reads without a snapshot, for a read that outlasts the server's.
        accept_row_security: For PostgreSQL: True takes the rows that a policy shows as the whole table.
            Otherwise a read under a policy moves no cursor, and fails if it would delete a stored row.

    Example:
        db = kit.database(kit.secret("SHOP_URL"))
        stage.load("raw.orders", db.table("orders", cursor=kit.cursor("updated_at")))
    """
    address = Address.parse(url, dict(driver_options or {}))
    return Database(replace(address, snapshot=snapshot, accept_row_security=accept_row_security))
