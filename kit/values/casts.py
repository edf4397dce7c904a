"""Which text fits a declared type: the rule of `types=` and `kit.pick`.

`Cast.spell` applies it in Python and `kit.engines.casts` in SQL, so the patterns here are POSIX.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

from kit.project.errors import ConfigError
from kit.values import types
from kit.values.times import EPOCH

BOOLEANS = dict.fromkeys(["true", "t", "yes", "1"], True) | dict.fromkeys(["false", "f", "no", "0"], False)
NUMBER = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,4})?"
EPOCH_SECONDS = "-?[0-9]{9,11}([.][0-9]{1,6}0*)?|0"


class UnclearHourError(ValueError):
    """A local time that the clocks repeat or skip."""


@dataclass(frozen=True)
class Cast:
    type: str
    zone: str = "UTC"  # of times that name none
    rule: str | None = None  # for an hour that the clocks repeat or skip: "earlier" or "later"

    @staticmethod
    def parse(name: str, given: Any) -> "Cast":
        """The type that a user gave for `name`."""
        if isinstance(given, str) and given in types.NAMED:  # without importing Ibis
            return Cast(given)
        zoned = re.fullmatch(r"""(timestamp\(\s*['"](.+?)['"].*\))(?:\s+(earlier|later))?""", str(given))
        if not zoned:
            return Cast(types.stored_type(given))
        try:
            ZoneInfo(zoned[2])
        except (KeyError, ValueError, OSError):
            raise ConfigError(
                f"The type of {name} names no known time zone: {zoned[2]}.",
                next_step="Use a name such as UTC or America/Toronto.",
            ) from None
        return Cast(types.INSTANT, zoned[2], zoned[3])

    def spell(self, text: str) -> str:
        """A boolean, number, date or time in its type's own spelling.
        Raises ValueError or ArithmeticError unless it fits exactly."""
        text = text.strip()
        if self.type == types.BOOLEAN:
            _require(text.lower() in BOOLEANS)
            return "true" if BOOLEANS[text.lower()] else "false"
        if types.is_number(self.type):
            return _number(text, self.type)
        _require(not re.search(r"[.,]\d{6}\d*[1-9]", text))  # finer than a microsecond
        if self.type == types.TIME:
            clock = time.fromisoformat(text)
            _require(not clock.tzinfo)
            return clock.isoformat()
        if re.fullmatch(EPOCH_SECONDS, text):
            moment = EPOCH + timedelta(microseconds=int(Decimal(text) * 10**6))
        else:
            _require(re.match(r"\d{4}-|\d{8}([Tt ]|$)", text))
            moment = datetime.fromisoformat(re.sub(" (?=[-+Z])", "", text))
        if self.type == types.DATE:
            _require(moment.time() == time())
            return moment.date().isoformat()
        moment = (moment if moment.tzinfo else self._localized(moment)).astimezone(UTC)
        return (moment if self.type == types.INSTANT else moment.replace(tzinfo=None)).isoformat()

    def _localized(self, moment: datetime) -> datetime:
        one, other = (moment.replace(tzinfo=ZoneInfo(self.zone), fold=f).astimezone(UTC) for f in (0, 1))
        if one != other and not self.rule:
            raise UnclearHourError("repeat" if one < other else "skip")
        return max(one, other) if self.rule == "later" else min(one, other)


def _number(text: str, type_: str) -> str:
    if not re.fullmatch(NUMBER, text):
        _require(type_ == types.DOUBLE and not math.isfinite(float(text)))
        return repr(float(text))
    number = Decimal(text)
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


def _require(fits: object) -> None:
    if not fits:
        raise ValueError("it does not fit")
