"""Which column a source's field keeps, and which field a user's name means."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from kit.project.errors import ConfigError
from kit.sources.batch import refuse_wide
from kit.sources.paths import JsonPath, Keys, keys
from kit.values.names import free_name, snake_case
from kit.values.types import Column

_OWN, _ADDED = "(kit) ", "(added) "


def own(column: str) -> str:
    """The field for a column that the kit itself fills, such as `_kit_file`. It gets exactly that name."""
    return _OWN + column


def added(name: str) -> str:
    """The field for a value from outside the record. A field of the record's with that name goes first."""
    return _ADDED + name


def label(name: JsonPath) -> str:
    """A user's name for a field, or path to one, as text."""
    if isinstance(name, str):
        return name
    path = keys(name)
    return json.dumps(path) if len(path) > 1 and any("." in key for key in path) else ".".join(path)


def labels(given: JsonPath | Sequence[JsonPath] | None) -> list[str]:
    """An argument that names one field or several."""
    if not isinstance(given, Sequence | None):
        raise ConfigError(f"{given!r} is not a field's name, or a list of them.")
    return [given] if isinstance(given, str) else [label(name) for name in given or ()]  # type: ignore[arg-type]


def _keys(name: str) -> Keys:
    return tuple(json.loads(name)) if name.startswith('["') and name.endswith('"]') else keys(name)


@lru_cache(maxsize=4096)
def _preferred(field: str) -> str:
    return field.removeprefix(_OWN) if field.startswith(_OWN) else snake_case(field.removeprefix(_ADDED))


def spellings(field: str) -> tuple[str, str]:
    """A field as the source or the user spelt it, and as its column would be."""
    return field.removeprefix(_ADDED).removeprefix(_OWN), _preferred(field)


class Names:
    """Gives each field a column for good, starting from the stored ones."""

    def __init__(self, stored: Iterable[Column] = ()) -> None:
        self.columns = {column.field: column.name for column in stored if column.field is not None}
        self._fields = {name: field for field, name in self.columns.items()}

    def assign(self, fields: Iterable[str]) -> None:
        def claim(field: str) -> tuple[bool, bool, bool, str]:
            return not field.startswith(_OWN), field.startswith(_ADDED), _preferred(field) != field, field

        for field in sorted(set(fields) - self.columns.keys(), key=claim):
            self.columns[field] = free_name(_preferred(field), self._fields)
            self._fields[self.columns[field]] = field
        refuse_wide(len(self.columns))

    def field(self, name: str, fields: Collection[str]) -> str:
        """The field that a name means, in the source's spelling or the column's; else the name itself."""
        if name in fields:
            return name
        if added(name) in fields:
            return added(name)
        if name in self._fields:
            return self._fields[name]
        return min((field for field in fields if _preferred(field) == name), default=name)

    def locate(self, name: str, fields: Collection[str]) -> tuple[str, Keys] | None:
        """The field among these that holds what a name means, and the path inside it."""
        name = self.field(name, fields)
        if name in fields:
            return name, ()
        path = _keys(name)
        for length in range(len(path) - 1, 0, -1):
            if (head := self.field(".".join(path[:length]), fields)) in fields:
                return head, path[length:]
        return None

    def describe(self, fields: Mapping[str, str]) -> list[Column]:
        """Columns for these fields and types."""
        self.assign(fields)
        return [Column(self.columns[field], type_, field) for field, type_ in fields.items()]
