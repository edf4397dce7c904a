"""Names of tables and columns."""

import re
import unicodedata
from collections.abc import Callable, Collection, Container, Sequence

from kit.project.errors import ConfigError, nearest

PREFIX = "_kit_"
COMMIT = "_kit_commit"  # the commit that last wrote the row
SEQUENCE = "_kit_seq"  # a spooled record's place in request order; never stored
FILE = "_kit_file"  # the file that the row came from
ORDER = "_kit_cursor"  # a typed copy of a cursor field that does not sort as it stands
REASON = "_kit_reason"  # why a row is in quarantine
MAX_NAME = 200  # Snowflake allows 255, and the kit adds prefixes


def snake_case(field: str) -> str:
    """`startTimeUTC` is `start_time_utc`. The result never starts with the kit's prefix."""
    text = re.sub(
        r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", unicodedata.normalize("NFC", field)
    )
    # Through upper case and back, so that the name survives Snowflake's spelling (ß becomes ss).
    text = re.sub(r"[\W_]+", "_", text.upper().lower()).strip("_")[:MAX_NAME]
    if field.startswith("_") and text and not text.startswith("kit_"):
        return f"_{text}"
    return text or "field"


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with the first suffix that makes it new."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def written_names(given: Sequence[str], stored: Collection[str] = ()) -> list[str]:
    """Column names for a user's table. A name in lower case stays as written, and any other goes to
    snake_case. A column that is `stored` in snake_case or in lower case keeps that name."""
    by_rule = _distinct(given, lambda name: name if _is_lower(name) else snake_case(name))
    spellings = [by_rule, _distinct(given, snake_case), _distinct(given, str.lower)]
    kept: dict[int, str] = {}
    for spelling in sorted(spellings, key=lambda spelling: -sum(name in stored for name in spelling)):
        for place, name in enumerate(spelling):
            if name in stored and place not in kept and name not in kept.values():
                kept[place] = name
    for place, name in enumerate(by_rule):
        if place not in kept:
            kept[place] = free_name(name, kept.values())
    return [kept[place] for place in range(len(given))]


def _is_lower(name: str) -> bool:
    return bool(name) and name == name.upper().lower() and name.isprintable()


def _distinct(given: Sequence[str], spell: Callable[[str], str]) -> list[str]:
    """Each name as `spell` gives it. Where two meet, the one that is already spelt so gets no suffix."""
    taken: dict[str, int] = {}
    for place, name in sorted(enumerate(given), key=lambda item: spell(item[1]) != item[1]):
        taken[free_name(spell(name), taken)] = place
    return sorted(taken, key=taken.__getitem__)


def names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """An argument that takes one name or several."""
    listed = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"Name columns with text or a list of it, not with a {type(given).__name__}.")
    return listed


def table_name(given: str, layers: Sequence[str]) -> str:
    """A checked `layer.table`."""
    name = given.lower() if isinstance(given, str) else ""
    layer, _, table = name.partition(".")
    if not re.fullmatch(r"[a-z0-9_]{1,100}", table):
        raise ConfigError(
            f"{given!r} is not a table's name.",
            next_step=f"Write layer.table in letters, digits and underscores, such as {layers[0]}.orders.",
        )
    if layer not in layers:
        raise ConfigError(f"{given!r} is in no layer of this project. {nearest(layer, layers)}")
    return name


def stage_layer(stage: str, layers: Sequence[str]) -> str:
    """The layer of a checked `layer/name`."""
    if not isinstance(stage, str) or not re.fullmatch(r"\w+(/[^/\\]+)+", stage):
        raise ConfigError(
            f"{stage!r} is not a stage's name.", next_step=f"Write layer/name, such as {layers[0]}/orders."
        )
    if (layer := stage.partition("/")[0]) not in layers:
        raise ConfigError(f"The stage {stage} is in no layer of this project. {nearest(layer, layers)}")
    return layer
