"""What a saved cursor was reading, as hashes, so that it is never applied to another source."""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from kit.project.context import command, current_run
from kit.project.credentials import is_credential_name
from kit.project.errors import ConfigError
from kit.project.secrets import MASK, reveal
from kit.sources.base import Reading
from kit.sources.cursor import functions

NameTest = Callable[[str], bool]

_HASH = "sha256:"
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)(?!\d+/)\S+@")  # not a port and a path
# The first release stored these parts, as JSON text with a mask for each secret.
_RELEASED_PARTS = {
    *("host", "path", "params", "body", "records", "paging", "where", "parent_where", "cursor", "parent"),
    *("database", "table", "query", "columns", "cursor_zone", "files", "sheet", "connector", "stream"),
}


class Fingerprint:
    """`parts` are the settings that decide which records a source gives: data, functions, or a parent's
    Fingerprint. Give secrets unrevealed. Text under a name that `is_credential` accepts may change freely.
    Save `hashes` in the state, under "definition"."""

    def __init__(self, is_credential: NameTest = is_credential_name, /, **parts: Any) -> None:
        self._plain = partial(_plain, is_credential=is_credential)
        self._parts = {name: part for name, part in parts.items() if part not in (None, {}, [], ())}
        self.hashes: dict[str, str] = {}
        for name, part in self._parts.items():
            plain = self._plain(part)
            if isinstance(part, Mapping | Fingerprint):  # entry by entry, so that an error can name one
                self.hashes |= {
                    f"{name}.{key}": _hash(value) for key, value in plain.items() if value != MASK
                }
            else:
                self.hashes[name] = _hash(plain)

    def changes(self, saved: Mapping[str, str]) -> list[str]:
        """The names of the parts that differ from a saved definition."""
        if all(value.startswith(_HASH) for value in saved.values()):
            return sorted(name for name in {*saved, *self.hashes} if saved.get(name) != self.hashes.get(name))
        return sorted(
            name
            for name in _RELEASED_PARTS & {*saved, *self._parts}
            if not self._same_as_released(json.loads(saved.get(name, "null")), self._parts.get(name))
        )

    def _same_as_released(self, saved: Any, part: Any) -> bool:
        if isinstance(part, Fingerprint):
            return saved is not None and not part.changes(saved)
        if callable(part):
            code = getattr(part, "__code__", None)
            part = functions.released_form(code) if code else [type(part).__name__]
        now = json.loads(json.dumps(reveal(part), default=str))
        was, now = (json.dumps(self._plain(one), sort_keys=True) for one in (saved, now))
        return bool(re.fullmatch(r'(?:[^"\\]|\\.)*'.join(map(re.escape, was.split(MASK))), now))

    def usable_state(self, reading: Reading) -> dict[str, Any]:
        """The saved state, or an empty one where the user reset it. Raises if the source has changed."""
        if reading.on_new_definition == "reset":
            return {}
        state = reading.state or {}
        must_match = reading.on_new_definition == "stop" and reading.scope != "all"
        if must_match and (changed := self.changes(state.get("definition", self.hashes))):
            raise source_changed(reading.table, changed)
        return state


def source_changed(table: str, parts: list[str]) -> ConfigError:
    keep, reset, replace = map(rerun_with, ("keep_cursor", "reset_cursor", "full_refresh"))
    return ConfigError(
        f"The source of {table} has changed since its cursor was saved, in {', '.join(parts)}.",
        next_step=f"Use {keep} to carry on from it, {reset} to read again from the start, or {replace} to "
        "replace the table. A value from kit.secret may change freely.",
    )


def rerun_with(option: str) -> str:
    """How to run this stage again with one of its options set, as a command or as Python."""
    flag, run = "--" + option.replace("_", "-"), current_run()
    return command("run", run.stage, flag) if run else f"kit.stage(..., {option}=True) ({flag} in a run)"


def digest(value: Any) -> str:
    """A hash of settings and functions that is the same in every process, and after a credential rotates."""
    return _hash(_plain(value)).removeprefix(_HASH)


def _hash(plain: Any) -> str:
    return _HASH + hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]


def _plain(value: Any, is_credential: NameTest = is_credential_name, above: tuple[int, ...] = ()) -> Any:
    """JSON for any setting, without its credentials. What is scrubbed does not decide that: it takes in
    more than credentials, and depends on what else the process has seen."""
    if isinstance(value, str):
        return _PASSWORD_IN_URL.sub(rf"\1{MASK}@", str(value))  # a Secret gives its mask
    if isinstance(value, int | float | None):
        return value
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath | Enum | bytes | range):
        return str(value)
    if id(value) in above:
        return "itself"
    inside = partial(_plain, is_credential=is_credential, above=(*above, id(value)))
    if isinstance(value, Mapping):
        return {
            str(key): MASK if isinstance(item, str) and is_credential(str(key)) else inside(item)
            for key, item in value.items()
        }
    if isinstance(value, Set):
        return sorted(map(inside, value), key=repr)
    return list(map(inside, value)) if isinstance(value, list | tuple) else inside(_contents(value))


def _contents(value: Any) -> Any:
    """What tells one function or object from another."""
    if isinstance(value, Fingerprint):
        return value.hashes
    if isinstance(value, FunctionType) and not functions.is_installed(value.__code__.co_filename):
        captured = functions.captured_by(value)
        # A time with microseconds came from the clock, and would differ on every run.
        steady = {name: v for name, v in captured.items() if not (isinstance(v, datetime) and v.microsecond)}
        return [functions.syntax_of(value), steady]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, ModuleType):
        return value.__name__
    if hasattr(value, "__wrapped__"):  # such as a cached function or a static method
        return value.__wrapped__
    if isinstance(value, type) and _is_users(value):
        return {name: v for name, v in vars(value).items() if name == "__call__" or not name.startswith("__")}
    if hasattr(value, "__qualname__"):  # a library's class or function, or a method such as {1}.__contains__
        return [value.__qualname__, getattr(value, "__self__", None)]
    if hasattr(value, "tolist"):  # NumPy and pandas
        return value.tolist()
    if _is_users(kind := type(value)):
        return [kind, getattr(value, "__dict__", None)]
    # Such as an ObjectId or an itemgetter. Other text might hold a memory address.
    return kind.__name__ if " at 0x" in repr(value) else repr(value)


def _is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or not functions.is_installed(file)
