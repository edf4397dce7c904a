"""Secrets: values that print masked, and that are scrubbed from whatever the kit saves."""

import base64
import html
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
# A shorter value turns up inside ordinary words and numbers, so it is scrubbed only where it stands alone.
SHORT = 6

_NAMED_MASK = re.compile(r"\*\*\*([\w.-]+)\*\*\*")
_values: set[str] = set()
_by_mask: dict[str, str] = {}
listeners: list[Callable[[str], None]] = []  # told of each new value, so that a runner can scrub it too


class Secret(str):
    """Text that prints masked. The kit's own calls also accept it inside an f-string."""

    _mask: str

    def __new__(cls, value: str, name: str = "") -> "Secret":
        self = super().__new__(cls, value)
        self._mask = f"***{name}***"
        _by_mask[self._mask] = self.reveal()
        register(self)
        return self

    def reveal(self) -> str:
        """The value itself, for a library that the kit does not call."""
        return str.__str__(self)

    def __str__(self) -> str:
        return self._mask

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(self._mask, spec)

    def __add__(self, other: str) -> "Secret":
        return _joined(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> "Secret":
        return _joined(other, self) if isinstance(other, str) else NotImplemented


def _joined(left: str, right: str) -> Secret:
    """`"Bearer " + secret` still prints masked, and still follows the target."""
    joined = str.__new__(Secret, str.__add__(left, right))
    joined._mask = f"{left}{right}"
    return joined


def register(value: str) -> None:
    """Scrub `value` from now on."""
    plain = str.__str__(value)
    if plain.strip() and plain not in _values:
        _values.add(plain)
        for listener in listeners:
            listener(plain)


def reveal(setting: Any, look_up: Callable[[str], str | None] = lambda name: None) -> Any:
    """A user's setting with its secrets in the clear. Never call it on data that a source sent.
    `look_up` may give a secret's value by its name, in place of the one that it was made with."""
    if isinstance(setting, Secret) and not any(map(look_up, _NAMED_MASK.findall(str(setting)))):
        return setting.reveal()
    if isinstance(setting, str):
        return _NAMED_MASK.sub(lambda mask: look_up(mask[1]) or _by_mask.get(mask[0], mask[0]), str(setting))
    return map_inside(lambda part: reveal(part, look_up), setting)


def scrub(value: Any) -> Any:
    """Text, or JSON-like data, without any known secret, plain or encoded."""
    if not _values:
        return value
    if isinstance(value, str):
        return _pattern(frozenset(_values)).sub(MASK, str.__str__(value))
    return map_inside(scrub, value)


def map_inside(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {change(key): change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [change(item) for item in value]
    return value


@lru_cache(maxsize=1)
def _pattern(values: frozenset[str]) -> re.Pattern[str]:
    spellings = {spelling for value in values for spelling in _spellings(value)}
    return re.compile(
        "|".join(
            re.escape(text) if len(text) >= SHORT else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
            for text in sorted(spellings, key=len, reverse=True)
        )
    )


def _spellings(value: str) -> set[str]:
    raw = value.encode(errors="replace")
    in_urls = {quote(raw, safe=safe) for safe in ("", "/", "/?:@!$'()*,")}
    in_urls |= {quote_plus(raw, safe=safe) for safe in ("", "/?:@!$'()*,")}
    found = {value, html.escape(value), repr(value)[1:-1], repr(raw)[2:-1], *in_urls}
    found |= {re.sub("%..", lambda code: code[0].lower(), text) for text in in_urls}
    found |= {json.dumps(value)[1:-1], json.dumps(value)[1:-1].replace("/", "\\/")}
    if len(value) >= SHORT:
        found.add(raw.hex())
        found |= {line for line in value.splitlines() if len(line) >= 16}
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            found.add(encode(raw).decode())
            # Inside longer base64 text the value can start at any of three offsets.
            for offset, skipped in enumerate((0, 2, 3)):
                found.add(encode(bytes(offset) + raw).decode()[skipped : (offset + len(raw)) * 4 // 3])
    return found
