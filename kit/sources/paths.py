"""Paths into JSON, followed over its text so that no number is rounded on the way."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from kit.project.errors import ConfigError, SourceError

JsonPath = str | Sequence[str | int]
Keys = tuple[str, ...]

NULL = Raw(b"null")
# JSON has no such numbers, but Python and JavaScript servers send them. They become strings
# in a spelling that no encoder uses, so that a column of numbers can still take them as doubles.
NOT_FINITE = {b"NaN": rb'"\u004eaN"', b"Infinity": rb'"\u0049nfinity"', b"-Infinity": rb'"-\u0049nfinity"'}
STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
MAX_NESTING = 200

_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])
verbatim = msgspec.json.Decoder(float_hook=Raw).decode  # Python values that encode to the same numbers


def keys(path: JsonPath | None) -> Keys:
    """Dotted text, or a list of keys where one holds a dot."""
    if isinstance(path, str):
        return tuple(path.split(".")) if path else ()
    if not isinstance(path, Sequence | None):
        raise ConfigError(f"{path!r} is not a path.", next_step='Write dotted text, such as "data.items".')
    return tuple(map(str, path or ()))


def opening(value: Raw) -> bytes:
    """The first character, which tells a JSON value's kind."""
    return bytes(memoryview(value)[:1])


def members(value: Raw) -> dict[str, Raw]:
    """An object's values by key, or an array's by position. Any other value has none."""
    if opening(value) == b"{":
        return _OBJECT.decode(value)
    return {str(at): item for at, item in enumerate(elements(value))} if opening(value) == b"[" else {}


def elements(array: Raw | bytes) -> list[Raw]:
    return _ARRAY.decode(array)


def step(inside: dict[str, Raw], path: Keys) -> Iterator[tuple[str, Keys]]:
    """The keys that a path's next step matches, each with the rest of the path."""
    if path[0] == "*":
        yield from ((key, path[1:]) for key in inside)
        return
    for length in range(len(path), 0, -1):  # a key may hold dots, as @odata.nextLink does
        if (key := ".".join(path[:length])) in inside:
            yield key, path[length:]
            return
    if re.fullmatch(r"-\d+", path[0]) and (key := str(len(inside) + int(path[0]))) in inside:
        yield key, path[1:]


def walk(value: Raw, path: Keys) -> Iterator[Raw]:
    """Every value at a path."""
    if not path:
        yield value
        return
    inside = members(value)
    for key, rest in step(inside, path):
        yield from walk(inside[key], rest)


def at(value: Raw, path: Keys) -> Raw:
    """The value at a path, or null. A path with `*` gives an array of its matches."""
    if "*" in path:
        return encode(list(walk(value, path)))
    return next(walk(value, path), NULL)


def encode(value: Any) -> Raw:
    return Raw(msgspec.json.encode(value))


def parse(text: bytes) -> Raw:
    """A whole document, checked. Raises ValueError unless it is JSON in UTF-8."""
    if not text.isascii():
        text = text.decode("utf-8-sig").encode()
    try:
        return msgspec.json.decode(text, type=Raw)
    except RecursionError:
        raise too_deep() from None
    except msgspec.DecodeError:
        return msgspec.json.decode(re.sub(STRING + rb"|NaN|-?Infinity", _mend, text), type=Raw)


def _mend(token: re.Match[bytes]) -> bytes:
    """Half a surrogate pair has no UTF-8 form, so its escape is kept as visible text."""
    escapes = rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\."
    return NOT_FINITE.get(token[0]) or re.sub(escapes, lambda e: b"\\" + e[0] if e[1] else e[0], token[0])


def too_deep() -> SourceError:
    return SourceError(
        f"A value is nested more than {MAX_NESTING} levels deep, which is the kit's limit.",
        next_step="Leave the field out, or ask the source for less of it.",
    )
