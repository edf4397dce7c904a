"""The type of a column of text: a number or boolean only where every value converts without loss.
The SQL runs on both engines, so a staged file gets the types that a local one gets."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kit.engines.casts import significant_digits
from kit.engines.dialect import Dialect
from kit.values import types
from kit.values.names import FILE

SAMPLE_ROWS = 200
EXACT_LENGTH = 15  # a double holds any number of so many characters

Facts = tuple[Any, ...]  # the number of values, of those that fit a kind, and for doubles `Written`

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(\.\d{1,6})?"
_PLAIN = r"-?(0|[1-9]\d*)"
# The kinds in the order they are tried. An exponent needs a point or a sign, since 12E3 is often a code.
_SPELLINGS = {
    types.BOOLEAN: r"[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]",
    types.INTEGER: _PLAIN,
    types.DOUBLE: rf"{_PLAIN}(\.\d+([eE][-+]?\d{{1,3}})?|[eE][-+]\d{{1,3}})?",
    types.DATE: _DAY,
    types.TIMESTAMP: f"{_DAY}( {_CLOCK})?",
    types.TIME: _CLOCK,
}
_NUMBERS, _TIMES = [types.INTEGER, types.DOUBLE], [types.DATE, types.TIMESTAMP, types.TIME]
_AMOUNT = r"[-\u2212(]?[$€£¥]? ?\d[\d,]*(\.\d+)? ?[-)%€]?"  # as people write one
_MIXED = (
    "has numbers beside values that are none, such as n/a, $5 or (5). "
    "Correct or quarantine those, or declare it a string with types="
)
GROUPING = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}  # by decimal mark


@dataclass
class TextColumn:
    name: str  # in the relation
    stored: str = types.NULL
    is_key: bool = False
    decimal: str | None = None  # the mark, where numbers are written by a local convention
    is_dated: bool = False  # a worksheet gave it cells of dates or times
    known: Mapping[str, list[Facts]] = field(default_factory=dict)  # by kind: each file's, if all are known
    type: str = types.TEXT
    advice: str | None = None  # to give if it stays text, though it looks like numbers

    def kinds(self) -> list[str]:
        # As keys, 1.10 and 1.1 must stay two.
        numbers = _NUMBERS[:1] if self.is_key and self.stored in (types.NULL, types.INTEGER) else _NUMBERS
        if self.stored == types.NULL:
            return [types.BOOLEAN, *numbers, *(_TIMES if self.is_dated else ())]
        return numbers if types.is_number(self.stored) else _family(self.stored)


def _family(stored: str) -> list[str]:
    return _TIMES if stored in _TIMES else [stored] if stored == types.BOOLEAN else []


@dataclass(frozen=True)
class Inference:
    rows: Callable[[str], list[tuple[Any, ...]]]
    dialect: Dialect

    def settle(self, relation: str, columns: Sequence[TextColumn]) -> None:
        """Set each column's type. A sample rules kinds out cheaply; every row must then agree."""
        if not columns:
            return
        listed = ", ".join(map(self._text, columns))
        sample = self.rows(f"SELECT {listed} FROM {relation} LIMIT {SAMPLE_ROWS}")
        trials = []
        for at, column in enumerate(columns):
            values = [row[at] for row in sample if row[at] is not None]
            kinds = [kind for kind in column.kinds() if _all_match(_SPELLINGS[kind], values)]
            column.advice = _advice(column, values, kinds)
            while kinds and kinds[0] in column.known:
                if _decide(column, kind := kinds.pop(0), column.known[kind]):
                    kinds.clear()
            trials.append((column, kinds))
        while trials := [(column, kinds) for column, kinds in trials if kinds]:
            facts = [self._facts(column, kinds[0]) for column, kinds in trials]
            listed = ", ".join(fact for some in facts for fact in some)
            by_file = self.rows(f"SELECT {listed} FROM {relation} GROUP BY {self.dialect.name(FILE)}")
            start = 0
            for (column, kinds), some in zip(trials, facts, strict=True):
                if _decide(column, kinds.pop(0), [row[start : start + len(some)] for row in by_file]):
                    kinds.clear()
                start += len(some)

    def typed(self, column: TextColumn) -> str:
        """SQL for the column in its settled type."""
        if column.type in (types.TEXT, types.NULL):
            return self.dialect.name(column.name)
        return f"CAST({self._text(column)} AS {self.dialect.type(column.type)})"

    def _text(self, column: TextColumn) -> str:
        return number_text(self.dialect, self.dialect.name(column.name), column.decimal)

    def _facts(self, column: TextColumn, kind: str) -> list[str]:
        """Aggregates: the values, those of the kind, and for fractions how they are written."""
        text = self._text(column)
        cast = f"TRY_CAST({text} AS {self.dialect.type(kind)})"
        if kind == types.BOOLEAN:
            fits = f"LOWER({text}) IN ('true', 'false')"
        elif kind == types.INTEGER:
            fits = f"CAST({cast} AS VARCHAR) = {text} AND {cast} BETWEEN {-(2**63) + 1} AND {2**63 - 1}"
        else:
            fits = self.dialect.matches(text, _SPELLINGS[kind]) + (
                f" AND {cast} IS NOT NULL" if kind in _TIMES else ""
            )
        facts = [f"COUNT({self.dialect.name(column.name)})", _count(fits)]
        if kind != types.DOUBLE:
            return facts
        exponent = f"(CONTAINS({text}, 'e') OR CONTAINS({text}, 'E'))"
        point = f"NULLIF(POSITION('.' IN {text}), 0)"
        scale, back = f"LENGTH({text}) - {point}", self.dialect.text(cast, types.DOUBLE)
        return [
            *facts,
            _count(exponent),
            _count(f"{text} LIKE '%0' AND {scale} > 1 AND NOT {exponent}"),
            _count(
                f"CASE WHEN LENGTH({text}) <= {EXACT_LENGTH} AND NOT {exponent} THEN FALSE "
                f"WHEN {text} IS NULL THEN FALSE "
                f"WHEN {back} = {text} THEN FALSE "
                f"ELSE {significant_digits(back)} IS DISTINCT FROM {significant_digits(text)} END"
            ),
            f"MAX(COALESCE({point} - 1, LENGTH({text})))",
            f"COALESCE(MIN({scale}), 0)",
            f"COALESCE(MAX({scale}), 0)",
        ]


class Written(NamedTuple):
    """How one file writes a column's numbers."""

    exponents: int
    padded: int  # values such as 1.10
    inexact: int  # as doubles
    whole_digits: int
    least_scale: int
    scale: int


def _has_fraction(type_: str) -> bool:
    return type_ == types.DOUBLE or (types.digits(type_) or (0, 0))[1] > 0


def _decide(column: TextColumn, kind: str, by_file: list[Facts]) -> bool:
    by_file = [facts for facts in by_file if facts[0]]
    if any(values != fitting for values, fitting, *_ in by_file):
        return False
    column.advice = None
    written = [Written(*map(int, facts[2:])) for facts in by_file if kind == types.DOUBLE]
    if not by_file:
        column.type = types.NULL
    elif kind != types.DOUBLE:
        column.type = kind
    elif not _has_fraction(column.stored) and any(f.padded and f.least_scale != f.scale for f in written):
        column.advice = "mixes spellings such as 1.10 and 1.2, as versions do; types= makes it a number"
    else:
        exponents, padded, inexact, whole, _, scale = map(max, zip(*written, strict=True))
        wants_decimal = not scale or types.digits(column.stored) not in (None, (19, 0)) or padded
        fits_decimal = not exponents and whole + scale <= types.MAX_DIGITS
        if fits_decimal and (inexact or (wants_decimal and column.stored != types.DOUBLE)):
            column.type = types.decimal(18 if scale and whole + scale <= 18 else types.MAX_DIGITS, scale)
        elif not inexact and (scale or exponents):
            column.type = types.DOUBLE
    return True


def respelt(sql: Dialect, text: str, mark: str, other: str) -> str:
    """A number that is written with this decimal mark as a plain one, and anything else as `other`."""
    plain = f"TRANSLATE({text}, {sql.string(mark + GROUPING[mark])}, '.')"
    return f"CASE WHEN {sql.matches(text, local_number(mark))} THEN {plain} ELSE {other} END"


def number_text(sql: Dialect, text: str, mark: str | None) -> str:
    """Text to cast as a number. Where the mark is a comma, 1.5 must not pass for one."""
    if mark is None:
        return text
    marked = (
        f"CASE WHEN {sql.matches(text, '[-0-9]+[.][0-9]+')} THEN {text} || ' (with a point)' ELSE {text} END"
    )
    return respelt(sql, text, mark, marked if mark == "," else text)


def local_number(mark: str) -> str:
    return rf"-?(0|[1-9]\d*|[1-9]\d{{0,2}}([{GROUPING[mark]}]\d{{3}})+)([{mark}]\d+)?"


def _advice(column: TextColumn, sample: Sequence[str], kinds: Sequence[str]) -> str | None:
    if column.kinds() and not kinds and any(_all_match(local_number(mark), sample) for mark in GROUPING):
        return 'holds numbers such as 1,234.5 or 12,5; decimal="." or decimal="," reads them'
    return (
        _MIXED if column.stored == types.NULL and not column.is_key and _are_mostly_amounts(sample) else None
    )


def _are_mostly_amounts(values: Sequence[str]) -> bool:
    """Codes such as 01234 are text by intent, so they do not count."""
    amounts = [value for value in values if re.fullmatch(_AMOUNT, value.strip())]
    return 2 * len(amounts) > len(values) and not any(re.match(r"0\d", value) for value in amounts)


def _all_match(pattern: str, values: Sequence[str]) -> bool:
    return all(re.fullmatch(pattern, value, re.ASCII) for value in values)


def _count(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"
