"""Masks for a clone. They are made in this process, so the key is in no statement and no query history.

Text becomes `masked-3f9a...`, or `3f9a...@masked.invalid` for an address; text that spells a number or an ISO
time gets that value's mask. A number, date, time or binary becomes another of its type, and a number of more
than nine digits keeps its length. A boolean becomes false; in a key, the two values are swapped or kept, at
random. JSON keeps its structure, and the keys that are plain names in a loaded document.
"""

import hashlib
import json
import os
import re
from bisect import bisect
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from kit.engines.base import Shape
from kit.values import types

_DAYS = [day.toordinal() for day in (date.min, date(1900, 1, 1), date(2100, 1, 1))] + [
    date.max.toordinal() + 1
]
_POWERS = [10**digits for digits in range(9, 38)]
_MICROSECONDS_A_DAY = 86_400 * 10**6


class Masker:
    """Equal values get equal masks and different values different ones, under a key that is never stored."""

    def __init__(self) -> None:
        self._key, self._loaded_names = os.urandom(32), set[str]()

    def table(
        self, rows: pa.Table, columns: Shape, key: Collection[str], computed: Collection[str] = ()
    ) -> pa.Table:
        """The rows, with these columns masked and spelt as text that casts to their types. A query can make
        a value into a JSON key, so `computed` columns keep only the keys that earlier, loaded ones had."""
        for name, type_ in columns.items():
            values = rows[name].to_pylist()
            masks = {v: self._text(v, type_, name in key, name in computed) for v in set(values) - {None}}
            masked = pa.array(map(masks.get, values), pa.string())
            rows = rows.set_column(rows.column_names.index(name), name, masked)
        return rows

    def _text(self, value: Any, type_: str, in_key: bool, is_computed: bool) -> str:
        match value:
            case bool():  # swapping two values hides little, but a key must stay unique
                return str(in_key and bool(self._permute(value, [0, 2])))
            case str() if type_ == types.JSON:
                return json.dumps(self._document(json.loads(value), is_computed))
            case str():
                return self._string(value)
            case bytes():
                return self._digest(value)
            case int() | float() | Decimal():
                return self._number(value, type_)
            case datetime() | date() | time():
                return self._moment(value).isoformat()
        raise TypeError(f"A {type(value).__name__} cannot be masked.")

    def _string(self, text: str) -> str:
        """Text that spells a number or a time gets that value's mask, so that casts and joins hold."""
        if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(?:\.([0-9]{1,18}))?", text):
            scale = len(number[1] or "")
            return self._exact(Decimal(text), scale, 10**38 if scale else 2**63)
        if re.match(r"\d{4}-\d\d-\d\d", text):
            with suppress(ValueError, OverflowError):
                return self._moment((datetime if text[10:] else date).fromisoformat(text)).isoformat()
        return f"{self._digest(text)}@masked.invalid" if "@" in text else f"masked-{self._digest(text)}"

    def _document(self, value: Any, is_computed: bool) -> Any:
        """JSON keeps its structure, so that paths still work."""
        match value:
            case dict():
                return {self._name(n, is_computed): self._document(v, is_computed) for n, v in value.items()}
            case list():
                return [self._document(item, is_computed) for item in value]
            case None | bool():
                return value and False
            case str():
                return self._string(value)
        masked = self._string(repr(value))
        return masked if masked.startswith("masked") else json.loads(masked)

    def _name(self, name: str, is_computed: bool) -> str:
        """A key that is no plain name may be a value."""
        if not is_computed and re.fullmatch(r"[a-zA-Z_]\w*", name):
            self._loaded_names.add(name)
        return name if name in self._loaded_names else self._string(name)

    def _number(self, value: int | float | Decimal, type_: str) -> str:
        """A whole number has the same mask in every type of nine digits or more."""
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
            return repr(int(self._digest(value)[:12], 16) / 2**18 * (-1 if value < 0 else 1))
        if type_ in (types.INTEGER, types.DOUBLE):
            return self._exact(int(value), 0, 2**63 + (value < 0))
        precision, scale = types.digits(type_) or (0, 0)
        if value == int(value) and precision - scale >= 9:
            precision, scale = precision - scale, 0
        return self._exact(value, scale, 10**precision)

    def _exact(self, value: int | float | Decimal, scale: int, limit: int) -> str:
        """It keeps its sign and its decimal places, and past nine digits its length."""
        numerator, denominator = value.as_integer_ratio()
        edges = [int(value < 0), *_POWERS[: bisect(_POWERS, limit - 1)], limit]
        units = self._permute(abs(numerator) * 10**scale // denominator, edges)
        return format(Decimal(f"{'-' * (value < 0)}{units}e-{scale}"), "f")

    def _moment(self, value: datetime | date | time) -> datetime | date | time:
        if isinstance(value, datetime):
            value = value.astimezone(UTC) if value.tzinfo else value
            day, clock = self._moment(value.date()), self._moment(value.time())
            return datetime.combine(day, clock, value.tzinfo)  # type: ignore[arg-type]
        if isinstance(value, date):
            return date.fromordinal(self._permute(value.toordinal(), _DAYS))
        since = (datetime.combine(date.min, value) - datetime.min) // timedelta(microseconds=1)
        return (datetime.min + timedelta(microseconds=self._permute(since, [0, _MICROSECONDS_A_DAY]))).time()

    def _permute(self, number: int, edges: Sequence[int]) -> int:
        """A keyed permutation of the range between two edges: a Feistel network, with cycle walking."""
        low, high = edges[bisect(edges, number) - 1 :][:2]
        bits, number = ((high - low).bit_length() + 1) // 2, number - low
        while True:
            left, right = divmod(number, 1 << bits)
            for step in range(6):
                left, right = right, left ^ int(self._digest(f"{high} {step} {right}"), 16) % (1 << bits)
            if (number := left << bits | right) < high - low:
                return low + number

    def _digest(self, value: object) -> str:
        return hashlib.blake2b(ascii(value).encode(), key=self._key, digest_size=10).hexdigest()
