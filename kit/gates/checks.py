"""What an expectation compiles to, and what running it finds."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kit.display.blocks import Grid
from kit.engines.failures import in_full
from kit.project.errors import KitError

EVALUATION_ERRORS = (ArithmeticError, KitError, RecursionError, TypeError, ValueError)


class ExpectationError(ValueError):
    """An expectation cannot be evaluated as written. The message holds no row values."""


def explain(error: Exception) -> str:
    """Why an expectation cannot be evaluated. Another's message may quote a value, so it comes later."""
    if isinstance(error, ExpectationError):
        return str(error)
    if isinstance(error, KitError):
        return f"its query failed.\n{in_full(error)}"
    return f"its arguments cannot be used.\n{type(error).__name__}: {error}"


class NeedsLibraryError(Exception):
    """SQL cannot give Great Expectations' answer, so the library itself must run."""


@dataclass(frozen=True)
class Rule:
    """A test of each row, in SQL."""

    columns: Sequence[str]
    considered: str  # the rows that count towards `mostly`
    bad: str  # among those
    local: bool = True  # a row's outcome depends on that row alone
    windowed: bool = False  # `bad` holds a window function
    distinct: Sequence[str] = ()  # `bad` means that these expressions repeat
    parents: str | None = None  # `bad` means that the column's value is not in this SELECT


@dataclass
class Finding:
    success: bool
    result: dict[str, Any] = field(default_factory=dict)  # Great Expectations' `result`
    failing: str | None = None  # a SELECT of the rows at fault
    sample: Grid | None = None
    error: str | None = None  # why it could not be evaluated; only later lines may hold row values
    note: str | None = None
    deferred: bool = False  # it has not run yet, and will after the run's last stage
    tolerated: bool = False  # it failed only for rows that were stored before
    memo: dict[str, list[int]] = field(default_factory=dict)


# A check yields a relation and aggregates over it, and is sent their values. All checks that ask about
# one relation share a query.
Aggregates = tuple[str, list[str]]
Check = Generator[Aggregates, Sequence[Any], Finding]
