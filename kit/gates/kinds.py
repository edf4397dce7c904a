"""The register of expectation types. A type's function gives its SQL, and its signature its arguments."""

import inspect
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar

import msgspec

from kit.display.blocks import Grid
from kit.project.errors import KitError, nearest

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Names = Annotated[list[str], msgspec.Meta(min_length=1)]
Bound = Annotated[Any, "bound"]  # a number, a text or a time, which msgspec has no union for
Function = TypeVar("Function", bound=Callable[..., Any])


UNFIT = (ArithmeticError, KitError, RecursionError, TypeError, ValueError)


class UnfitError(ValueError):
    """An expectation cannot be evaluated as written. The message holds no row values."""


def explained(error: Exception) -> str:
    """Why an expectation cannot be evaluated. Another's message may quote a value, so it comes later."""
    if isinstance(error, UnfitError):
        return str(error)
    if isinstance(error, KitError):
        return f"its query failed.\n{error.cause}"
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


@dataclass
class Finding:
    success: bool
    result: dict[str, Any] = field(default_factory=dict)  # Great Expectations' `result`
    failing: str | None = None  # a SELECT of the rows at fault
    sample: Grid | None = None
    error: str | None = None  # why it could not be evaluated; only later lines may hold row values
    note: str | None = None
    tolerated: bool = False  # it failed only for rows that were stored before
    memo: dict[str, list[int]] = field(default_factory=dict)


# A check yields a relation and aggregates over it, and is sent their values. All checks that ask about
# one relation share a query.
Ask = tuple[str, list[str]]
Check = Generator[Ask, Sequence[Any], Finding]


@dataclass(frozen=True)
class Kind:
    function: Callable[..., Rule | Finding | Check]  # takes a Scope, then the expectation's arguments
    per_row: bool
    fixed: frozenset[str]

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        listed = list(inspect.signature(self.function).parameters.values())[1:]
        if self.per_row:
            listed.append(inspect.Parameter("mostly", listed[0].kind, default=1, annotation=Share))
        return {parameter.name: parameter for parameter in listed if parameter.name not in self.fixed}

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given arguments, checked and typed. A suite parameter is left as it is."""
        for name in given.keys() - self.parameters.keys():
            raise UnfitError(f"it has no argument {name!r}. {nearest(name, self.parameters)}")
        typed = {}
        for name, parameter in self.parameters.items():
            if given.get(name) is not None:
                value = given[name]
                typed[name] = value if is_parameter(value) else _typed(name, value, parameter.annotation)
            elif parameter.default is parameter.empty:
                raise UnfitError(f"it needs the argument {name}.")
        return typed


KINDS: dict[str, Kind] = {}


def kind(name: str, per_row: bool = False, **fixed: Any) -> Callable[[Function], Function]:
    """Register a function for a type. `fixed` sets the arguments by which related types differ."""

    def register(function: Function) -> Function:
        KINDS[name] = Kind(partial(function, **fixed), per_row, frozenset(fixed))
        return function

    return register


row_kind = partial(kind, per_row=True)


def is_parameter(value: Any) -> bool:
    return isinstance(value, dict) and "$PARAMETER" in value


def _typed(name: str, value: Any, annotation: Any) -> Any:
    if annotation is Bound:
        if isinstance(value, int | float | Decimal | str | date | datetime | time):
            return value
        raise UnfitError(f"{name} must be a number, a text or a time.")
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise UnfitError(f"{name} is not valid: {error}.") from None
