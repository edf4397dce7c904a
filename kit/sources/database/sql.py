"""The one SELECT that reads a SQL database, and the user's values inside it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

from kit.engines.slices import within
from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.database.driver import Driver
from kit.sources.database.follow import Follower
from kit.values import types


class SqlDriver(Driver):
    dialect: str  # sqlglot's name for it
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

    def condition(self, follower: Follower | None, type_of: Callable[[Follower], str]) -> str:
        """What follows WHERE."""
        where = self.selection.where
        if not isinstance(where, str | None):
            raise ConfigError("`where` is SQL for this database.", next_step='Write where="total > 0".')
        tests = [f"({self._bound(where)}\n)"] if where else []
        if follower and follower.field not in self.fields():
            raise ConfigError(
                f"The cursor field {follower.field} is inside a column.", next_step="Select it in a `query`."
            )
        if follower and not follower.reads_all:
            name, type_ = self.name(follower.field), type_of(follower)
            test = within(name, follower.bounds(type_), self.value)
            zero = type_ == types.TEXT or (self.has_zero_dates and not types.is_number(type_))
            tests.append(f"({test} OR {name} < '0001-01-01')" if zero else test)
        return " AND ".join(tests) or "1 = 1"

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
