"""Records as columns of JSON text. No Python object is built for a record's nested values."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw

from kit.project.errors import SourceError
from kit.sources import paths
from kit.values.types import MAX_COLUMNS

SEPARATOR = b"\0"  # valid JSON never holds one
PLAIN = "value"  # the field of a record that is no object


ARRAY_BYTES = 2**22
RUN_CELLS = 2**14
_LINES = msgspec.json.Encoder().encode_lines


def as_column(values: Sequence[Any]) -> bytes:
    """Values as a batch's column. One that is already JSON text must hold no line break."""
    return _LINES(values)[:-1].replace(b"\n", SEPARATOR)


def as_arrays(records: Iterable[Any]) -> Iterator[bytes]:
    """Records' JSON texts as arrays of a few megabytes. There is at least one."""
    array, size = [], 0
    for record in records:
        array.append(record)
        if (size := size + len(record) + 100) > ARRAY_BYTES:
            yield b"[%b]" % b",".join(array)
            array, size = [], 0
    yield b"[%b]" % b",".join(array)


@dataclass
class Batch:
    count: int
    columns: dict[str, bytes]  # each field's values, joined by SEPARATOR

    def raw(self, field: str, path: paths.Keys = ()) -> list[Raw]:
        if field not in self.columns or not self.count:
            return [paths.NULL] * self.count
        return [paths.at(value, path) for value in self.lazy(field)] if path else list(self.lazy(field))

    def lazy(self, field: str) -> Iterator[Raw]:
        return map(Raw, self.columns[field].split(SEPARATOR))

    def array(self, field: str, path: paths.Keys = ()) -> bytes:
        """A field's values as one JSON array."""
        if path or field not in self.columns:
            return msgspec.json.encode(self.raw(field, path))
        return b"[%b]" % self.columns[field].replace(SEPARATOR, b",")

    def put(self, field: str, values: Sequence[Any]) -> None:
        """Set a field to these JSON texts."""
        self.columns[field] = SEPARATOR.join(values)

    def fill(self, field: str, value: Any) -> None:
        self.put(field, [msgspec.json.encode(value)] * self.count)

    def keep(self, wanted: Sequence[Any]) -> "Batch":
        if all(wanted):
            return self
        kept = [at for at, keep in enumerate(wanted) if keep]
        batch = Batch(len(kept), {})
        for field, column in self.columns.items() if kept else ():
            values = column.split(SEPARATOR)
            batch.put(field, [values[at] for at in kept])
        return batch

    def skip(self, count: int) -> "Batch":
        """Without its first records."""
        rest = self.columns.items() if count < self.count else ()
        return Batch(self.count - count, {field: one.split(SEPARATOR, count)[-1] for field, one in rest})

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        batches = [batch for batch in batches if batch.count]
        merged = Batch(sum(batch.count for batch in batches), {})
        nulls = [SEPARATOR.join([b"null"] * batch.count) for batch in batches]
        fields = dict.fromkeys(field for batch in batches for field in batch.columns)
        refuse_wide(len(fields))
        for field in fields:
            merged.put(field, [b.columns.get(field, none) for b, none in zip(batches, nulls, strict=True)])
        return merged


class Splitter:
    """Turns JSON arrays of records into batches; fastest while their fields are ones it has seen."""

    def __init__(self) -> None:
        self._known: tuple[list[str], msgspec.json.Decoder[Any]] | None = None

    def split(self, array: bytes | Raw) -> Batch:
        text = bytes(array)
        if b"\n" in text:
            text = msgspec.json.format(text, indent=-1)
        if self._known:
            fields, decoder = self._known
            with suppress(msgspec.ValidationError):
                count, lines = 0, [list[bytes]() for _ in fields]
                for rows in map(decoder.decode, _in_runs(text, len(fields))):
                    cells = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
                    for at, column in enumerate(lines):
                        column.append(_LINES(cells[at :: len(fields)]))
                    count += len(rows)
                columns = (b"".join(column)[:-1].replace(b"\n", SEPARATOR) for column in lines)
                return Batch(count, dict(zip(fields, columns, strict=True)) if count else {})
        return self._learn(paths.elements(Raw(text)))

    def _learn(self, records: list[Raw]) -> Batch:
        rows = [paths.members(one) if paths.opening(one) == b"{" else {PLAIN: one} for one in records]
        fields = dict.fromkeys(self._known[0] if self._known else ())
        for row in rows:
            fields.update(row)
        refuse_wide(len(fields))
        with suppress(ValueError):  # a Struct cannot have a field whose name needs escaping
            shape = msgspec.defstruct(
                "Record",
                [(f"f{at}", Raw, paths.NULL) for at in range(len(fields))],
                rename={f"f{at}": field for at, field in enumerate(fields)},
                forbid_unknown_fields=True,
                gc=False,
            )
            self._known = list(fields), msgspec.json.Decoder(list[shape])  # type: ignore[valid-type]
        batch = Batch(len(rows), {})
        for field in fields if rows else ():
            batch.put(field, [row.get(field, paths.NULL) for row in rows])
        return batch


def _in_runs(array: bytes, width: int) -> Iterable[bytes]:
    """Wide records as several arrays, whose values stay in the processor's cache. That saves a third."""
    if width < 32 or len(array) < RUN_CELLS * 32:
        return [array]
    records, size = paths.elements(array), max(32, RUN_CELLS // width)
    return (b"[%b]" % b",".join(records[at : at + size]) for at in range(0, len(records), size))


def refuse_wide(fields: int) -> None:
    if fields > MAX_COLUMNS:
        raise SourceError(
            f"The records have more than {MAX_COLUMNS:,} top-level fields, which is the limit for a table.",
            next_step='Where the keys are ids, read the values as records, with a path such as "items.*".',
        )
