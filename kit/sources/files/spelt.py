"""Declared dates and numbers as files spell them: by `date_format` and `decimal`, in any format of file."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec
import pyarrow as pa

from kit.engines.inference import GROUPING, local_number
from kit.project.errors import SourceError
from kit.sources import pieces
from kit.sources.batch import SEPARATOR
from kit.sources.declared import Declared
from kit.values import types

_DATED = (types.DATE, types.TIMESTAMP, types.INSTANT)
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_CLEAR_DATES = [day + clock for day in _DAYS for clock in ("", " %H:%M:%S", " %H:%M")]


@dataclass(frozen=True)
class Spelt(Declared):
    decimal: str | None = None
    date_format: str | None = None

    @property
    def _is_dated(self) -> bool:
        return self.type in _DATED

    @property
    def _has_convention(self) -> bool:
        return bool(self.date_format if self._is_dated else self.decimal and types.is_number(self.type))

    def from_json(self, joined: bytes) -> pieces.Pieces:
        if self._has_convention and not self._is_dated:
            # A JSON number has a point, whatever the mark in text.
            values = joined.split(SEPARATOR)
            texts = {value: msgspec.json.decode(value) for value in set(values) if value[:1] == b'"'}
            plain = {value: msgspec.json.encode(self._plain(text)) for value, text in texts.items()}
            joined = SEPARATOR.join(plain.get(value, value) for value in values)
        return super().from_json(joined)

    def _from_piece(self, type_: str, values: pa.Array) -> pa.Array:
        if self.date_format and type_ in _DATED:  # it is a date already, and passes through ISO text
            return replace(self, date_format=None)._from_piece(type_, values)
        if type_ == types.TEXT and self._has_convention and not self._is_dated:
            values = self._respelt(values)
        return super()._from_piece(type_, values)

    def _from_text(self, text: pa.Array) -> pa.Array:
        if not self._is_dated:
            return super()._from_text(text)
        if not self.date_format:
            with suppress(SourceError):  # most dates are ISO 8601 already
                return super()._from_text(text)
        return super()._from_text(self._respelt(text))

    def _respelt(self, text: pa.Array) -> pa.Array:
        distinct = text.dictionary_encode()
        plain = [self._plain(value).encode() for value in distinct.dictionary.to_pylist()]
        return pieces.texts(plain).take(distinct.indices)

    def _plain(self, value: str) -> str:
        if self._is_dated:
            for spelling in [self.date_format] if self.date_format else _CLEAR_DATES:
                with suppress(ValueError):
                    return datetime.strptime(value.strip(), spelling).isoformat()
        elif (mark := self.decimal) and re.fullmatch(local_number(mark), value.strip()):
            return value.translate(str.maketrans(mark, ".", GROUPING[mark]))
        elif mark == "," and "." in value:
            return f"{value} (with a point)"
        return value

    def _misfit(self, shown: str) -> SourceError:
        error = super()._misfit(shown)
        hint = ' For dates such as 01/02/2024, pass date_format="%d/%m/%Y" or "%m/%d/%Y".' * self._is_dated
        hint += ' For numbers such as 1.234,5, pass decimal=",".' * types.is_number(self.type)
        return SourceError(error.cause, next_step=error.next_step + hint)
