"""The one SELECT that reads a SQL database, and the user's values inside it."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from kit.engines.slices import within
from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.database.driver import Driver
from kit.sources.database.incremental import Incremental
from kit.sources.spool import Spool
from kit.values import types


class SqlDriver(Driver):
    dialect: str  # sqlglot's name for it
    has_schema = True
    has_zero_dates = True  # values before the year 1, which a cursor treats as null

    @abstractmethod
    def name(self, name: str) -> str:
        """A quoted identifier."""

    @abstractmethod
    def value(self, value: Any) -> str:
        """What stands for a value in a statement."""

    @abstractmethod
    def columns(self, schema: str | None, table: str) -> list[str]:
        """A table's columns, from the catalog, since the user may lack the right to select some."""

    @abstractmethod
    def query_columns(self) -> list[str]: ...

    @abstractmethod
    def type_of(self, incremental: Incremental) -> str:
        """The stored type of the cursor's column."""

    @abstractmethod
    def select(self, spool: Spool, fields: list[str], condition: str, limit: int | None) -> Iterator[None]:
        """Stream the relation's rows that meet a condition into the spool, yielding after each batch."""

    @cached_property
    def place(self) -> tuple[str | None, str]:
        """The table's schema and name."""
        schema, _, name = self.selection.table.rpartition(".")
        return (
            (schema, name)
            if schema and self.selection.table not in self.tables(None)
            else (None, self.selection.table)
        )

    @cached_property
    def relation(self) -> str:
        if self.selection.query is not None:
            return f"({self._bound(self.selection.query)}\n) kit_query"
        return ".".join(self.name(part) for part in self.place if part)

    def fields(self) -> list[str]:
        if self.selection.query is not None:
            return self.query_columns()
        schema, name = self.place
        if found := self.columns(schema, name):
            return found
        raise SourceError(
            f"The database has no table {self.selection.table} that this user can read. "
            + nearest(name, self.tables(schema)),
            next_step="Write its name as the database does, with its schema before a dot.",
        )

    def read(
        self, spool: Spool, fields: list[str], incremental: Incremental | None, limit: int | None
    ) -> Iterator[None]:
        return self.select(spool, fields, f"{self._where()} AND {self._within(incremental)}", limit)

    def read_excluded(self, spool: Spool, key: list[str], incremental: Incremental) -> Iterator[None]:
        self._refuse_nested("key", key)
        names = list(map(self.name, key))
        listed = ", ".join(f"{name} AS kit_{at}" for at, name in enumerate(names))
        same = " AND ".join(f"kit_kept.kit_{at} = {name}" for at, name in enumerate(names))
        # A key may be unique only among the rows that pass, so a row that fails does not settle it.
        kept = f"SELECT 1 FROM (SELECT {listed} FROM {self.relation} WHERE {self._where()}) kit_kept WHERE {same}"
        tests = [
            self._within(incremental),
            *(f"{name} IS NOT NULL" for name in names),
            f"NOT EXISTS ({kept})",
        ]
        return self.select(spool, key, " AND ".join(tests), None)

    def _where(self) -> str:
        where = self.selection.where
        if not isinstance(where, str | None):
            raise ConfigError("`where` is SQL for this database.", next_step='Write where="total > 0".')
        return f"({self._bound(where)}\n)" if where else "1 = 1"

    def _within(self, incremental: Incremental | None) -> str:
        if incremental:
            self._refuse_nested("cursor", [incremental.field])
        if not incremental or incremental.reads_all:
            return "1 = 1"
        name, type_ = self.name(incremental.field), self.type_of(incremental)
        tests = [within(name, incremental.bounds(type_), self.value), *self.undated(name, type_)]
        return f"({' OR '.join(tests)})"

    def undated(self, name: str, type_: str) -> list[str]:
        """Conditions for a cursor's values that sort behind its bounds, though they are no earlier time."""
        if type_ == types.TEXT:  # such as '', or an epoch among ISO times
            return [f"{name} < '1900-01-01'"]
        return [f"{name} < '0001-01-01'"] if self.has_zero_dates and not types.is_number(type_) else []

    def _refuse_nested(self, role: str, fields: list[str]) -> None:
        for field in set(fields) - set(self.fields()):
            raise ConfigError(
                f"The {role} field {field} is inside a column.", next_step="Select it in a `query`."
            )

    def _bound(self, sql: str) -> str:
        """The user's SQL with a value for each `:name` that is outside its strings and comments."""
        if not self.selection.params:
            return sql
        from sqlglot import TokenType, tokenize

        for colon, word in reversed(list(pairwise(tokenize(sql, self.dialect)))):
            name = sql[colon.end + 1 : word.end + 1]
            if colon.token_type == TokenType.COLON and name in self.selection.params:
                given = self.selection.params[name]
                listed = ", ".join(map(self.value, given if isinstance(given, list) else [given]))
                before = sql[: colon.start]
                sql = (f"{before}({listed})" if listed else self.in_nothing(before)) + sql[word.end + 1 :]
        return sql

    def in_nothing(self, before: str) -> str:
        """SQL that ends in IN, with an empty list. NOT IN (NULL) would match no row."""
        return f"{before}(SELECT NULL FROM (SELECT 1 AS one) kit_none WHERE 1 = 0)"
