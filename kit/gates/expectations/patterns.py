"""Python's regular expressions, which suites are written in, as POSIX ones that both engines read alike.

Left as they are, `\\w` and `\\d` would match only ASCII, and Snowflake would refuse `(?:` and `*?`.
"""

import re
import struct
from functools import cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from kit.gates.checks import ExpectationError, NeedsLibraryError

MAX_REPEAT = 1000  # RE2's own limit
MAX_SIZE = 200_000  # characters with every repeat written out; RE2 refuses much more
ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "\n?$", "AT_END_STRING": "$"}
CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w", "NOT_DIGIT": "D", "NOT_SPACE": "S", "NOT_WORD": "W"}


def parse(pattern: str) -> Any:
    """None for a pattern that is not Python's: it was written for a warehouse."""
    if re.search(r"\[:[a-z]+:\]|\\[pP]\{", pattern):
        return None
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ExpectationError(f"its regular expression is not valid: {error}.") from None
    return _parser.parse(pattern)


@cache
def portable(pattern: str) -> str:
    parsed = parse(pattern)
    return pattern if parsed is None else _sequence(parsed, parsed.state.flags, 1)


def _sequence(nodes: Any, flags: int, copies: int) -> str:
    text = "".join(_node(str(operation), argument, flags, copies) for operation, argument in nodes)
    if copies > MAX_REPEAT or len(text) * copies > MAX_SIZE:
        raise NeedsLibraryError
    return text


def _node(operation: str, argument: Any, flags: int, copies: int) -> str:
    match operation:
        case "LITERAL" | "NOT_LITERAL":
            return f"[{'^' * (operation != 'LITERAL')}{_range(argument, argument, flags)}]"
        case "ANY":
            return "(.|\n)" if flags & re.DOTALL else "[^\n]"
        case "IN":
            return f"[{''.join(_member(str(name), value, flags) for name, value in argument)}]"
        case "BRANCH":
            return f"({'|'.join(_sequence(branch, flags, copies) for branch in argument[1])})"
        case "SUBPATTERN":
            _, added, removed, inner = argument
            return f"({_sequence(inner, (flags | added) & ~removed, copies)})"
        case "MAX_REPEAT" | "MIN_REPEAT":  # greed does not change whether there is a match
            least, most, inner = argument
            endless = most == _parser.MAXREPEAT
            repeated = _sequence(inner, flags, copies * max(least if endless else most, 1))
            return f"({repeated}){{{least},{'' if endless else most}}}"
        case "AT" if str(argument) in ANCHORS and not flags & re.MULTILINE:
            return ANCHORS[str(argument)]
    raise NeedsLibraryError


def _member(name: str, value: Any, flags: int) -> str:
    if name == "NEGATE":
        return "^"
    if name == "CATEGORY":
        return _category(CATEGORIES[str(value).removeprefix("CATEGORY_")], flags & re.ASCII)
    return _range(*(value if name == "RANGE" else (value, value)), flags)  # type: ignore[call-arg]


def _range(first: int, last: int, flags: int) -> str:
    if flags & re.IGNORECASE:
        return _matched(f"[\\U{first:08x}-\\U{last:08x}]", flags & (re.IGNORECASE | re.ASCII))
    return _character(first) if first == last else f"{_character(first)}-{_character(last)}"


def _category(letter: str, flags: int) -> str:
    return _matched(f"\\{letter}", flags)


@cache
def _matched(one_character: str, flags: int) -> str:
    """The ranges of all characters that Python matches."""
    runs = re.findall(f"{one_character}+", _every_character(), flags)
    return "".join(_range(ord(run[0]), ord(run[-1]), 0) for run in runs)


@cache
def _every_character() -> str:
    """Made a plane at a time, which is ten times as quick as a character at a time."""
    plane, planes = bytearray(struct.pack("<65536I", *range(2**16))), bytearray()
    for number in range(17):
        plane[2::4] = bytes([number]) * 2**16
        planes += plane
    return planes.decode("utf-32-le", "ignore")  # which drops the surrogates


def _character(point: int) -> str:
    if 0xD800 <= point < 0xE000:
        raise NeedsLibraryError
    return "\\x00" if point == 0 else "\\" * (chr(point) in "\\[]^-") + chr(point)
