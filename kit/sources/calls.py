"""Calls to and from users' code. A wrong one is a ConfigError, which shows no argument's value."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Annotated, Any, ParamSpec, TypeVar, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from kit.project.errors import ConfigError, KitError, nearest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Dict = Annotated[Mapping[Any, Any] | None, Meta(description="a dict")]
Function = Annotated[Callable[[Any], Any] | None, Meta(description="a function")]
_DICTS = ("config", "storage_options", "types")  # these take a dict, however they are annotated


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Check each call's option names, and the value of each argument that is annotated as
    `Annotated[type, Meta(description="what it takes")]`."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        signature, called = inspect.signature(function), f"{function.__name__.lower()}()"
        valid = signature.parameters.keys() - {"self"}
        for name in sorted(options.keys() - valid):
            raise ConfigError(f"{called} has no option {name}. {nearest(name, valid)}")
        try:
            given = signature.bind(*args, **options).arguments
        except TypeError as error:
            raise ConfigError(f"{called} was called wrongly: {error}.") from None
        for name, value in given.items():
            if value is ...:  # as in a preview's hint
                raise ConfigError(
                    f"{called} has ... as `{name}`.", next_step="Put the API's own name for it there."
                )
            if wanted := _described(function).get(name):
                _check(called, name, value, wanted)
        return function(*args, **options)

    return wrapper


@cache
def _described(function: Callable[..., Any]) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    return dict.fromkeys(_DICTS, Dict) | {
        n: hint for n, hint in hints.items() if get_origin(hint) is Annotated
    }


def _check(called: str, name: str, value: Any, wanted: Any) -> None:
    try:
        msgspec.convert(list(value) if isinstance(value, range) else value, wanted)
    except msgspec.ValidationError as error:
        mistyped = f", not a {type(value).__name__}" if "got `" in str(error) else ""
        description = wanted.__metadata__[-1].description
        raise ConfigError(f"{called} takes {description} as `{name}`{mistyped}.") from None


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
