"""`types=`: a value takes its declared type exactly, or the load stops and names it."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from kit.project.errors import ConfigError, SourceError
from kit.sources import paths, pieces
from kit.sources.batch import SEPARATOR
from kit.values import types
from kit.values.arrow import PLAIN, arrow_type
from kit.values.times import EPOCH

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?"
_TRUTH = {"true": "true", "t": "true", "yes": "true", "1": "true"}
_TRUTH |= {"false": "false", "f": "false", "no": "false", "0": "false"}


class _UnclearHourError(ValueError):
    pass


@dataclass(frozen=True)
class Declared:
    name: str
    type: str
    zone: str = "UTC"  # of times that name none
    rule: str | None = None  # for an hour that the clocks repeat or skip: "earlier" or "later"

    @staticmethod
    def parse(name: str, given: Any) -> "Declared":
        if isinstance(given, str) and given in (*PLAIN, types.JSON):
            return Declared(name, given)
        zoned = re.fullmatch(r"""(timestamp\(\s*['"](.+?)['"].*\))(?:\s+(earlier|later))?""", str(given))
        if not zoned:
            return Declared(name, types.stored_type(given))
        try:
            ZoneInfo(zoned[2])
        except (KeyError, ValueError, OSError):
            raise ConfigError(
                f"The type of {name} names no known time zone: {zoned[2]}.",
                next_step="Use a name such as UTC or America/Toronto.",
            ) from None
        return Declared(name, types.INSTANT, zoned[2], zoned[3])

    def from_json(self, joined: bytes) -> pieces.Pieces:
        if self.type == types.JSON:
            return {self.type: pieces.checked_depth(pieces.split(joined))}
        if b'"' not in joined:
            return {self.type: self._from_text(pieces.split(joined))}
        found = pieces.from_json(joined)
        if found.keys() == {types.TEXT}:
            return {self.type: self._from_text(found[types.TEXT])}
        written = [
            msgspec.json.decode(value).encode() if value[:1] == b'"' else None if value == b"null" else value
            for value in joined.split(SEPARATOR)
        ]
        return {self.type: self._from_text(pieces.texts(written))}

    def from_pieces(self, found: pieces.Pieces) -> pieces.Pieces:
        taken = [self._from_piece(type_, values) for type_, values in found.items()]
        return {self.type: pc.coalesce(*taken)} if taken else {}

    def _from_piece(self, type_: str, values: pa.Array) -> pa.Array:
        if type_ == self.type:
            return values
        if type_ == types.INSTANT:
            values = values.cast(arrow_type(type_))
        try:
            text = values.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise self._misfit("binary data that is not text") from None
        if self.type == types.JSON and type_ in (types.DATE, types.TIME, types.TIMESTAMP, types.INSTANT):
            return pc.replace_substring_regex(text, "^(.+)$", r'"\1"')
        return self._from_text(text)

    def _from_text(self, text: pa.Array) -> pa.Array:
        if self.type in (types.TEXT, types.BINARY):
            return pieces.cast(text, self.type)
        with suppress(pa.ArrowInvalid):
            if (quick := self._quick(text)) is not None:
                return quick
        distinct = text.dictionary_encode()
        spelt = pieces.texts([self._checked(value) for value in distinct.dictionary.to_pylist()])
        typed = pieces.checked_depth(spelt) if self.type == types.JSON else pieces.cast(spelt, self.type)
        return typed.take(distinct.indices)

    def _quick(self, text: pa.Array) -> pa.Array | None:
        """Arrow's own cast, for the spellings that it reads exactly."""
        if self.type == types.INSTANT and self.zone == "UTC":
            with suppress(pa.ArrowInvalid):
                return pieces.cast(text, types.TIMESTAMP).cast(arrow_type(self.type))
        if types.is_number(self.type):
            precision, scale = types.digits(self.type) or (15, 7)
            fraction = rf"(\.\d{{1,{scale}}})?" if scale else ""
            plain = rf"^-?\d{{1,{precision - scale}}}{fraction}$"
            if precision == scale or not pieces.every(pc.match_substring_regex(text, plain)):
                return None
        return None if self.type == types.JSON else pieces.cast(text, self.type)

    def _checked(self, value: str) -> bytes:
        try:
            if self.type == types.JSON:
                return bytes(paths.parse(value.encode()))
            return self._spelling(value.strip()).encode()
        except _UnclearHourError as error:
            raise SourceError(
                f"{self.name} holds {value!r}, a time that the clocks {error} in {self.zone}.",
                next_step=f"""Choose a rule: "timestamp('{self.zone}') earlier", or later.""",
            ) from None
        except (ValueError, KeyError, ArithmeticError):
            raise self._misfit(repr(value[:200])) from None

    def _misfit(self, shown: str) -> SourceError:
        return SourceError(
            f"{self.name} holds {shown}, which does not fit its declared type {self.type} exactly.",
            next_step="Declare a type that holds it, such as string, or correct the value in the source.",
        )

    def _spelling(self, value: str) -> str:
        if self.type == types.BOOLEAN:
            return _TRUTH[value.lower()]
        if types.is_number(self.type):
            return _number(value, self.type)
        if re.search(r"[.,]\d{6}\d*[1-9]", value):
            raise ValueError("finer than a microsecond")
        if self.type == types.TIME:
            clock = time.fromisoformat(value)
            _require(not clock.tzinfo)
            return clock.isoformat()
        if re.fullmatch(r"-?\d{9,11}(\.\d+)?|0", value):
            moment = EPOCH + timedelta(microseconds=int(Decimal(value) * 10**6))
        else:
            _require(bool(re.match(r"\d{4}-|\d{8}(T|$)", value)))
            moment = datetime.fromisoformat(value)
        if self.type == types.DATE:
            _require(moment.time() == time())
            return moment.date().isoformat()
        moment = (moment if moment.tzinfo else self._localized(moment)).astimezone(UTC)
        return (moment if self.type == types.INSTANT else moment.replace(tzinfo=None)).isoformat()

    def _localized(self, moment: datetime) -> datetime:
        one, other = (moment.replace(tzinfo=ZoneInfo(self.zone), fold=f).astimezone(UTC) for f in (0, 1))
        if one != other and not self.rule:
            raise _UnclearHourError("repeat" if one < other else "skip")
        return max(one, other) if self.rule == "later" else min(one, other)


def _number(value: str, type_: str) -> str:
    if type_ == types.DOUBLE and not re.fullmatch(_NUMBER, value, re.ASCII):
        _require(not math.isfinite(float(value)))
        return repr(float(value))
    _require(bool(re.fullmatch(_NUMBER, value, re.ASCII)))
    number = Decimal(value)
    if type_ == types.DOUBLE:
        # 0.10000000000000001 is how some programs print the double 0.1, so it fits.
        nearest, places = float(number), len(number.as_tuple().digits) - 1
        _require(number in (Decimal(repr(nearest)), Decimal(f"{nearest:.{places}e}")))
        return repr(nearest)
    precision, scale = types.digits(type_) or (0, 0)
    exact = number.quantize(
        Decimal(1).scaleb(-scale), context=Context(precision, traps=[Inexact, InvalidOperation])
    )
    _require(type_ != types.INTEGER or -(2**63) <= exact < 2**63)
    return f"{exact:f}"


def _require(fits: bool) -> None:
    if not fits:
        raise ValueError("it does not fit")
