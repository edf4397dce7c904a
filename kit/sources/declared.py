"""`types=`: a value takes its declared type exactly, or the load stops and names it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from kit.project.errors import SourceError
from kit.sources import paths, pieces
from kit.sources.batch import SEPARATOR
from kit.values import types
from kit.values.arrow import arrow_type
from kit.values.casts import Cast, UnclearHourError


@dataclass(frozen=True)
class Declared:
    name: str
    type: str
    zone: str = "UTC"
    rule: str | None = None

    @staticmethod
    def parse(name: str, given: Any) -> "Declared":
        cast = Cast.parse(name, given)
        return Declared(name, cast.type, cast.zone, cast.rule)

    @cached_property
    def cast(self) -> Cast:
        return Cast(self.type, self.zone, self.rule)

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
            return self.cast.spell(value).encode()
        except UnclearHourError as error:
            raise SourceError(
                f"{self.name} holds {value!r}, a time that the clocks {error} in {self.zone}.",
                next_step=f"""Choose a rule: "timestamp('{self.zone}') earlier", or later.""",
            ) from None
        except (ValueError, ArithmeticError):
            raise self._misfit(repr(value[:200])) from None

    def _misfit(self, shown: str) -> SourceError:
        return SourceError(
            f"{self.name} holds {shown}, which does not fit its declared type {self.type} exactly.",
            next_step="Declare a type that holds it, such as string, or correct the value in the source.",
        )
