"""Running statements in one Snowpark session."""

import atexit
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import RLock
from typing import TYPE_CHECKING, Any

from kit.engines.base import CommitUnknownError, Warehouse
from kit.engines.snowflake.connection import (
    ConnectionLostError,
    adopt,
    explained,
    require_session,
    settings_for,
    sign_in,
)
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.engines.snowflake.transfer import as_batches
from kit.project.config import LayerAccess, Project, Target
from kit.project.errors import WarehouseError

if TYPE_CHECKING:
    import pyarrow as pa

_AT_ONCE = 8  # what a compute warehouse runs before it queues
_given_locks: "weakref.WeakKeyDictionary[Any, RLock]" = weakref.WeakKeyDictionary()
_sessions: "weakref.WeakSet[SnowflakeSession]" = weakref.WeakSet()
_WRITES_NOTHING = re.compile(r"SELECT|CREATE TEMPORARY|COPY INTO")  # that is stored


class SnowflakeSession(Warehouse):
    dialect = SnowflakeDialect()
    transactional_ddl = hold_is_snapshot = False

    def __init__(self, project: Project, target: Target, access: LayerAccess, given: Any = None) -> None:
        """`given` is the user's own Snowpark session, which is never closed here."""
        super().__init__(project, target)
        self.access, self.given = access, given if given is None else require_session(given)
        self.database = self.dialect.name(target.database or "")
        # A session has one transaction, whichever thread or stage uses it.
        self._lock = RLock() if given is None else _given_locks.setdefault(given, RLock())
        self._session: Any = None
        self._end_session: Any = lambda: None
        self._in_transaction, self._sent_tag = False, ""
        self._ahead: dict[str, Future[list[tuple[Any, ...]]]] = {}
        _sessions.add(self)

    @property
    def session(self) -> Any:
        self.epoch = None  # the user may write anything with it
        return self._connected()

    @property
    def role(self) -> str:
        return self._connected().connection.role or ""

    def _connected(self) -> Any:
        with self._lock:
            if self._session is None:
                if self._in_transaction:
                    raise ConnectionLostError("The connection to Snowflake was lost inside a transaction.")
                self._session = self._sign_in() if self.given is None else adopt(self.given, self.database)
            return self._session

    def _sign_in(self) -> Any:
        settings = settings_for(self.project, self.target, self.access)
        session = sign_in(self.project, settings | {"database": self.database, "schema": "_KIT"}, self.tag)
        # Now that the network is back, end a lost session: that settles its transaction and frees its lock.
        self._end_session()
        self._end_session, self._sent_tag = weakref.finalize(self, _end, session, os.getpid()), self.tag
        atexit.register(self._end_session)  # before Snowpark's own, which sends a statement
        return session

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        session = self._connected()
        with self._errors(session), session.connection.cursor() as cursor:
            current = (session.connection.database or "").strip('"')
            # The session's user may have chosen another database since the last statement.
            if (current or self.given is not None) and f'"{current}"' != self.database:
                cursor.execute(f"USE DATABASE {self.database}")
            if self.given is None and self.tag != self._sent_tag and not self._in_transaction:
                self._sent_tag = self.tag
                cursor.execute(f"ALTER SESSION SET QUERY_TAG = {self.dialect.string(self.tag)}")
            yield cursor

    @contextmanager
    def _errors(self, session: Any) -> Iterator[None]:
        from snowflake.connector.errors import Error

        try:
            yield
        except (Error, OSError) as error:
            failure = explained(error, session, self.project, self.target)
            if isinstance(failure, ConnectionLostError):
                self._forget_session()
            raise failure from None

    def _forget_session(self) -> None:
        self._session = None
        self.work.clear()

    def _disconnect(self) -> None:
        self._forget_session()
        self._end_session()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            try:
                self.rows("BEGIN")
                self._in_transaction = True
                yield
                try:
                    self.rows("COMMIT")
                except WarehouseError as error:
                    cause = f"COMMIT got no answer. {error.cause}"
                    raise CommitUnknownError(cause, query_id=error.query_id) from None
            except BaseException:
                if self._session is not None:
                    with suppress(WarehouseError):
                        self.rows("ROLLBACK")
                raise
            finally:
                self._in_transaction = False

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._lock, self.cursor() as cursor:
            assert not (self._in_transaction and sql.startswith(("CREATE", "ALTER", "DROP"))), "DDL commits"
            try:
                sent = self._ahead.pop(sql, None)
                return sent.result() if sent else cursor.execute(sql).fetchall()
            finally:  # a notebook may publish with one stage and read with another
                for session in () if _WRITES_NOTHING.match(sql) else list(_sessions):
                    session.forget_catalog()

    @contextmanager
    def ahead(self, sql: str) -> Iterator[None]:
        with self._lock, ThreadPoolExecutor(1) as pool:
            with self.cursor() as cursor:
                connection = cursor.connection
            self._ahead[sql] = pool.submit(lambda: connection.cursor().execute(sql).fetchall())
            try:
                yield
            finally:
                self._ahead.pop(sql, None)

    def forget_catalog(self) -> None:
        self.epoch = self.epoch and object()

    def rows_of_each(self, statements: Sequence[str]) -> list[list[tuple[Any, ...]]]:
        with self._lock:
            if self._in_transaction or len(statements) < 2:
                return super().rows_of_each(statements)
            with self.cursor() as first, ThreadPoolExecutor(_AT_ONCE) as pool:
                connection = first.connection
                return list(pool.map(lambda sql: connection.cursor().execute(sql).fetchall(), statements))

    def batches(self, sql: str) -> Iterator["pa.RecordBatch"]:
        with self.cursor() as cursor:
            with self._lock:
                cursor.execute(sql)
            yield from as_batches(cursor)

    def show(self, what: str) -> list[dict[str, Any]]:
        """SHOW needs no running compute warehouse. Snowflake adds columns to it, so they go by name."""
        with self._lock, self.cursor() as cursor:
            found = cursor.execute(f"SHOW {what}").fetchall()
            return [dict(zip((one.name for one in cursor.description), row, strict=True)) for row in found]

    def show_one(self, kind: str, table: str, database: str = "") -> dict[str, Any] | None:
        """The line of SHOW TABLES or SHOW VIEWS for one of them."""
        schema, name = table.upper().split(".")
        where = f"{database or self.database}.{self.dialect.name(schema)}"
        alike = self.show(f"{kind}S LIKE {self.dialect.string(name)} IN SCHEMA {where}")
        return next((one for one in alike if one["name"] == name), None)  # `_` matches any character


def _end(session: Any, owner: int) -> None:
    if owner == os.getpid():  # a forked child must leave its parent's session
        with suppress(Exception):
            session.connection.close(retry=False)
        with suppress(Exception):
            session.close()
