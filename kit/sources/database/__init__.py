"""`kit.database`: tables, queries and collections as sources."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

from kit.project.errors import ConfigError
from kit.project.secrets import reveal
from kit.sources.calls import checked
from kit.sources.cursor.options import Cursor
from kit.sources.database.address import Address
from kit.sources.database.driver import Selection, connected
from kit.sources.database.rows import Rows
from kit.values.names import names


class Database:
    """It holds no connection: each read opens one and closes it."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def __repr__(self) -> str:
        return f"kit.database({self._address.label!r})"

    def tables(self, schema: str | None = None) -> list[str]:
        """The tables of a schema, by default the connection's own, named as `table` takes them."""
        with connected(self._address) as driver:
            return sorted(f"{schema}.{name}" if schema else name for name in driver.tables(schema))

    @checked
    def table(
        self,
        name: str,
        key: Any = None,
        cursor: Cursor | None = None,
        columns: str | Sequence[str] | None = None,
        where: Any = None,
        types: Mapping[Any, Any] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Rows:
        """A table, view or collection. `key` defaults to its primary key; `params` fill each `:name`."""
        if columns is not None and not columns:
            raise ConfigError("`columns` is empty.", next_step="List the columns to read, or leave it out.")
        values = {n: sorted(v) if isinstance(v, Set) else v for n, v in (params or {}).items()}
        selection = Selection(reveal(str(name)), None, names(columns), reveal(where), reveal(values))
        return Rows(self._address, selection, key, cursor, types)

    @checked
    def query(
        self,
        sql: str,
        key: Any = None,
        cursor: Cursor | None = None,
        columns: str | Sequence[str] | None = None,
        where: str | None = None,
        types: Mapping[Any, Any] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Rows:
        """The rows of a SELECT in the database's own dialect."""
        rows = self.table("", key or (), cursor, columns, where, types, params)
        rows.selection.query = re.sub(r";\s*(--[^\n']*\s*)*$", "", reveal(sql).strip())
        return rows


def database(url: str, **options: Any) -> Database:
    """PostgreSQL, MySQL, MariaDB, MongoDB, or any database with a SQLAlchemy dialect."""
    return Database(Address.parse(url, options))
