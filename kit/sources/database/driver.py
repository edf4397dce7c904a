"""What each kind of database supplies, and the choice among them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from kit.project.errors import ConfigError, KitError, SourceError
from kit.sources.database.address import Address
from kit.sources.database.incremental import Incremental
from kit.sources.spool import Spool

# The module, its class, and the extra that installs its libraries.
_POSTGRES, _MYSQL = ("postgres", "Postgres", "postgres"), ("mysql", "MySql", "mysql")
_DRIVERS = {
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "mongodb": ("mongo", "Mongo", "mongodb"),
}
CONNECT_SECONDS = 20


@dataclass(frozen=True)
class Selection:
    """What the user asked for: a table or a query, and the part of it."""

    table: str
    query: str | None
    columns: tuple[str, ...]
    where: Any
    params: dict[str, Any]

    def revealed(self, reveal: Callable[[Any], Any]) -> "Selection":
        return Selection(**reveal(vars(self)))


class Driver(ABC):
    """One read-only connection. `tables` needs no selection; the other methods do."""

    selection: Selection
    warning: str | None = None  # for the user, once `read` is done
    has_schema = False  # its columns are declared, and not found in the records
    allows_invalid_dates = False  # such as 2025-03-00, which a cursor treats as null

    @abstractmethod
    def tables(self, schema: str | None) -> list[str]: ...

    @abstractmethod
    def fields(self) -> list[str] | None:
        """The source's own columns; None where each record has its own."""

    @abstractmethod
    def primary_key(self) -> list[str]: ...

    @abstractmethod
    def read(
        self, spool: Spool, fields: list[str], incremental: Incremental | None, limit: int | None
    ) -> Iterator[None]:
        """Stream the rows into the spool with one statement, yielding after each batch."""

    @abstractmethod
    def read_excluded(self, spool: Spool, key: list[str], incremental: Incremental) -> Iterator[None]:
        """The same for only the keys, of the rows within the cursor's bounds that `where` now leaves out."""

    def may_hide_rows(self) -> bool:
        """Whether a security policy decides which of the selection's rows this user sees."""
        return False

    @abstractmethod
    def close(self) -> None: ...


@contextmanager
def connected(address: Address) -> Iterator[Driver]:
    module, name, extra = _DRIVERS.get(address.scheme.partition("+")[0], ("generic", "Generic", "sql"))
    if address.options and module in ("postgres", "mysql"):
        raise ConfigError(f"Give {', '.join(address.options)} in the URL of {address.label}, after a ?.")
    try:
        with closing(getattr(import_module(f"{__package__}.{module}"), name)(address)) as driver:
            yield driver
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"Reading {address.label} needs the package {error.name}.",
            next_step=f"Install the kit's `{extra}` extra, and the database's driver if that lacks it.",
        ) from None
    except (KitError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # each driver has errors of its own, and connectorx's are no Exception
        raise SourceError(
            f"{address.label} could not be read: {str(getattr(error, 'orig', None) or error).strip()}",
            next_step="Check the URL, the user's rights and any SQL that you gave, then run again.",
        ) from None
