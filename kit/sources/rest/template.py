"""Placeholders such as {parent.id} and {window.start:%Y-%m-%d}. Other braces, as in GraphQL, stay."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from kit.project.errors import ConfigError
from kit.sources.cursor import points
from kit.sources.rest.messages import text

PLACEHOLDER = re.compile(r"\{(window|parent|record|job)\.([^{}:]+)(?::([^{}]*))?\}")

Lookup = Callable[[str, str, str | None], Any]  # from a placeholder's scope, name and format


def names(setting: Any, scope: str) -> list[str]:
    """The names that a setting uses from one scope."""
    if isinstance(setting, str):
        return [found[2] for found in PLACEHOLDER.finditer(setting) if found[1] == scope]
    inside = (
        setting.values() if isinstance(setting, Mapping) else setting if isinstance(setting, list) else ()
    )
    return list(dict.fromkeys(name for item in inside for name in names(item, scope)))


def fill(setting: Any, lookup: Lookup, write: Callable[[Any], str] | None = None) -> Any:
    """Text that is one placeholder and no more takes the value's own type, unless `write` is given."""
    if isinstance(setting, Mapping):
        return {name: fill(value, lookup) for name, value in setting.items()}
    if isinstance(setting, list):
        return [fill(value, lookup) for value in setting]
    if not isinstance(setting, str):
        return setting
    if not write and (found := PLACEHOLDER.fullmatch(setting)):
        return lookup(*found.groups())
    return PLACEHOLDER.sub(lambda found: (write or text)(lookup(*found.groups())), setting)


def formatted(value: Any, spec: str | None) -> Any:
    if not spec or value is None:
        return value
    try:
        if not points.is_format(spec):
            return format(value, spec)
        at = points.point(value)
        if not isinstance(at, datetime) and "%" in spec.replace("%s", ""):
            raise ValueError("a number is no time")
        return points.spell(at, spec)
    except (ValueError, TypeError):
        raise ConfigError(f"The value {value!r} cannot be written in the format {spec}.") from None
