"""Calls to and from users' code. A wrong one is a ConfigError, which shows no argument's value."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from kit.project.errors import ConfigError, KitError, nearest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DICTS = {
    "add",
    "claims",
    "config",
    "fields",
    "form",
    "headers",
    "params",
    "rename",
    "storage_options",
    "types",
}


def checked(function: Callable[Arguments, Result], also: Collection[str] = ()) -> Callable[Arguments, Result]:
    @wraps(function)
    def wrapper(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        signature, called = inspect.signature(function), f"{function.__name__.lower()}()"
        valid = {*signature.parameters, *also} - {"self", "options", "client", "job"}
        for name in sorted(options.keys() - valid):
            raise ConfigError(f"{called} has no option {name}. {nearest(name, valid)}")
        try:
            given = signature.bind(*args, **options).arguments | options
        except TypeError as error:
            raise ConfigError(f"{called} was called wrongly: {error}.") from None
        for name, value in given.items():
            if value is ...:  # as in a preview's hint
                raise ConfigError(
                    f"{called} has ... as `{name}`.", next_step="Put the API's own name for it there."
                )
            if name in _DICTS and value and not isinstance(value, Mapping):
                raise ConfigError(f"{called} takes a dict as `{name}`, not a {type(value).__name__}.")
        return function(*args, **options)

    return wrapper


def with_options(settings: Any) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`checked`, for a function whose `**options` are the fields of a dataclass."""
    return lambda function: checked(function, [one.name for one in fields(settings)])


def call(
    name: str, function: Callable[[Any], Any], records: Sequence[Any], what: str = "a record"
) -> list[Any]:
    """A user's function on each record."""
    try:
        return list(map(function, records))
    except KitError:
        raise
    except Exception as error:
        raise ConfigError(
            f"The function in `{name}` failed on {what}: {error!r}.",
            next_step="Correct it. For a field that some records lack, use record.get(...).",
        ) from error
