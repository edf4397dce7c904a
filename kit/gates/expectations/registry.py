"""The registry of expectation types. A type's function gives its SQL, and its signature its arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar

import msgspec

from kit.gates.checks import Check, ExpectationError, Finding, Rule
from kit.project.errors import nearest

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Names = Annotated[list[str], msgspec.Meta(min_length=1)]
ColumnPath = Annotated[str, msgspec.Meta(pattern=r"^\w+\.\w+\.\w+$")]  # layer.table.column
Bound = Annotated[Any, "bound"]  # a number, a text or a time, which msgspec has no union for
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class ExpectationType:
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
            raise ExpectationError(f"it has no argument {name!r}. {nearest(name, self.parameters)}")
        typed = {}
        for name, parameter in self.parameters.items():
            if given.get(name) is not None:
                value = given[name]
                if isinstance(value, list) and any(map(is_parameter, value)):
                    raise ExpectationError(
                        f"a suite parameter can stand for all of {name}, not for one item."
                    )
                typed[name] = value if is_parameter(value) else _typed(name, value, parameter.annotation)
            elif parameter.default is parameter.empty:
                raise ExpectationError(f"it needs the argument {name}.")
        return typed


TYPES: dict[str, ExpectationType] = {}


def register(name: str, per_row: bool = False, **fixed: Any) -> Callable[[Function], Function]:
    """Register a function for a type. `fixed` sets the arguments by which related types differ."""

    def add(function: Function) -> Function:
        TYPES[name] = ExpectationType(partial(function, **fixed), per_row, frozenset(fixed))
        return function

    return add


register_per_row = partial(register, per_row=True)


def is_parameter(value: Any) -> bool:
    return isinstance(value, dict) and "$PARAMETER" in value


def _typed(name: str, value: Any, annotation: Any) -> Any:
    if annotation is Bound:
        if isinstance(value, int | float | Decimal | str | date | datetime | time):
            return value
        raise ExpectationError(f"{name} must be a number, a text or a time.")
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise ExpectationError(f"{name} is not valid: {error}.") from None
