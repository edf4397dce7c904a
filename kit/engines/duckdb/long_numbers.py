"""Carries long numbers through DuckDB's JSON reader, which would round them to doubles.

The reader leaves a number as written if it is too large for a double. So each long run of digits gets a huge
exponent on the way in, and loses it on the way out. That leaves a run inside a string as it was too.
"""

import re

_LONG = "[0-9.]{17,}|0[.]0{6}[0-9]*"  # the reader would give the second kind an exponent
_MARK = "e99999999999999731"
# Shorter numbers change too: 16 digits before an exponent, or an exponent too small for a double.
_START = r"(?:^|[:,\[ \t\r\n])-?"
_ROUNDED = f"({_LONG})|({_START}[0-9]{{16}})([eE])|({_START}[0-9.]+)([eE]-[0-9]{{3}})"
_MARKED = rf"\1\2\4{_MARK}\3\5"
# A number cannot have two exponents, so the start of its own becomes one more digit of the mark.
_EXPONENTS = list(enumerate(["e-", "e+", "E-", "E+", "e", "E"]))


def marked(text: str) -> str:
    return f"regexp_replace({text}, '{_ROUNDED}', '{_MARKED}', 'g')"


def has_mark(text: str) -> str:
    return f"contains({text}, '{_MARK}')"


def with_exponents_marked(text: str) -> str:
    """`marked` text, as valid JSON."""
    merged = text
    for digit, start in _EXPONENTS:
        merged = f"replace({merged}, '{_MARK}{start}', '{_MARK}{digit}')"
    return f"CASE WHEN contains({text}, '{_MARK}e') OR contains({text}, '{_MARK}E') THEN {merged} ELSE {text} END"


def mark_key(key: str) -> str:
    """An object's key, as the marked document spells it."""
    key = re.sub(_ROUNDED, _MARKED, f'"{key}')[1:]
    for digit, start in _EXPONENTS:
        key = key.replace(f"{_MARK}{start}", f"{_MARK}{digit}")
    return key


def unmarked(text: str) -> str:
    restored = text
    for digit, start in _EXPONENTS:
        restored = f"replace({restored}, '{_MARK}{digit}', '{start}')"
    return f"CASE WHEN {has_mark(text)} THEN replace({restored}, '{_MARK}', '') ELSE {text} END"
