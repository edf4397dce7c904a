"""The spool: records go in, in any of several forms, and a typed query over Parquet files comes out."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from kit.engines.duckdb.dialect import read_parquet
from kit.engines.duckdb.warehouse import scratch_connection
from kit.project.errors import SourceError, nearest
from kit.sources import paths, pieces
from kit.sources.base import Extract
from kit.sources.batch import SEPARATOR, Batch, Splitter, refuse_wide
from kit.sources.declared import Declared
from kit.sources.naming import Names, label, labels
from kit.sources.row_groups import RowGroups
from kit.sources.widening import Part, combine
from kit.values import types as stored_types
from kit.values.names import SEQUENCE
from kit.values.types import DOUBLE, JSON, Column

FLUSH_BYTES = 12 * 2**20
FLUSH_CELLS = 2**21  # a column that most records lack still takes room in each row
PYTHON_ROWS = 2000

# A column of JSON texts, of Python values, of Arrow, or already in typed pieces.
Values: TypeAlias = bytes | list[Any] | pa.Array | pieces.Pieces


class Spool:
    """`key`, `types` and `wanted` name fields in the source's spelling or the column's, nested ones too.
    With `nan_is_missing`, a NaN among values that are not numbers is null, as pandas means it."""

    def __init__(
        self,
        folder: Path,
        stored: Sequence[Column] = (),
        *,
        key: Any = None,
        types: Mapping[Any, Any] | None = None,
        wanted: Iterable[paths.JsonPath] = (),
        nan_is_missing: bool = False,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = Path(mkdtemp(prefix="parts-", dir=folder))
        self.names, self.count, self.key = Names(stored), 0, labels(key)
        self._declared = [
            t if isinstance(t, Declared) else Declared.parse(label(name), t)
            for name, t in (types or {}).items()
        ]
        self._wanted = [*self.key, *(one.name for one in self._declared), *map(label, wanted)]
        self._stored, self._nan_is_missing = stored, nan_is_missing
        self._fields: dict[str, None] = {}
        self._files: list[Path] = []
        self._groups = RowGroups(self._write_file)
        self._written: dict[tuple[str, str], str] = {}  # the Parquet column of each field and type
        self._adopted: list[Part] = []
        self._absent: set[str] = set()
        self._splitter = Splitter()
        self._waiting: list[tuple[int, Batch]] = []
        self._waiting_bytes = self._waiting_rows = 0

    def add_json(self, records: Any) -> None:
        """A valid JSON array of records (see `paths.parse`), or a list of their texts."""
        array = b"[%b]" % b",".join(records) if isinstance(records, list) else records
        self.add_batch(self._splitter.split(array))

    def add_batch(self, batch: Batch, first: int | None = None) -> None:
        """`first` is the first record's place in request order, where batches come out of order."""
        if (self._waiting_rows + batch.count) * len(batch.columns) > FLUSH_CELLS:
            self._flush()
        self._waiting.append((self.count if first is None else first, batch))
        self.count += batch.count
        self._waiting_rows += batch.count
        self._waiting_bytes += sum(map(len, batch.columns.values())) + 100 * len(batch.columns)
        if self._waiting_bytes > FLUSH_BYTES:
            self._flush()

    def add_records(self, records: Iterable[Mapping[Any, Any]]) -> None:
        """Dicts of Python values. Each is copied as it comes, so a generator may reuse one."""
        rest, size = map(_copy, records), 100
        while rows := list(islice(rest, size)):
            fields: dict[Any, Any] = {}
            for row in rows:
                fields.update(row)
            refuse_wide(len(fields))
            columns: dict[str, Values] = {}
            for field in fields:
                spelt = field if isinstance(field, str) else str(field)
                spelt = repr(field) + " (not text)" if spelt is not field and spelt in fields else spelt
                columns[spelt.encode(errors="backslashreplace").decode()] = [row.get(field) for row in rows]
            written = self.add_columns(columns, len(rows))
            size = max(1, min(PYTHON_ROWS, FLUSH_BYTES * len(rows) // written))

    def add_columns(self, columns: dict[str, Values], count: int) -> int:
        """Gives the bytes that the values took."""
        self.count += count
        return self._add_typed(columns, np.arange(self.count - count, self.count, dtype="int64"))

    def add_select(self, select: str, fields: Mapping[str, str]) -> None:
        """A DuckDB query over Parquet files that stay. It gives `fields`, in their order and stored types,
        and then each row's place, which the caller took by raising `count`. It is rewritten only where
        `types` or a nested name needs that."""
        places = [self.names.locate(name, fields) for name in self._wanted]
        declared = self._declared_by_field(fields)
        aliases = [f"c{at}" for at in range(len(fields))]
        relation = f"({select}) AS given({', '.join([*aliases, 'place'])})"
        if any(place and place[1] for place in places) or any(
            fields[f] != d.type for f, d in declared.items()
        ):
            with closing(scratch_connection(self.folder)) as connection:
                query = connection.sql(f"FROM {relation}")
                for batch in query.to_arrow_reader(FLUSH_CELLS // max(len(fields), 16)):
                    *arrays, numbers = batch.columns
                    typed = zip(fields.items(), arrays, strict=True)
                    self._add_typed(
                        {field: pieces.from_arrow(values, type_ == JSON) for (field, type_), values in typed},
                        np.array(numbers.to_pylist(), dtype="int64"),
                    )
            return
        self._meet(fields)
        columns = dict(zip(fields.items(), aliases, strict=True))
        self._adopted.append(Part(relation, columns, "place"))

    def declare(self, field: str, type_: str) -> None:
        """Declare the type of one of the kit's own fields, before its first value is added."""
        if (declared := Declared(field, type_)) not in self._declared:
            self._declared.append(declared)

    def column(self, name: paths.JsonPath) -> str | None:
        """The column of a field that has been seen. Call it after `finish`."""
        field = self.names.field(label(name), self._fields)
        return self.names.columns[field] if field in self._fields else None

    def finish(self, **described: Any) -> Extract:
        """The Extract, with its `select`, `columns` and `key`; the arguments are its other fields."""
        self._flush()
        self._groups.flush()
        for name in self.key:
            if self.count and not self.column(name):
                raise SourceError(
                    f"No record has the key field {name}. {nearest(name, self._seen())}",
                    next_step="Correct `key`.",
                )
        self._add_absent()
        parts = self._adopted[:]
        if self._files:
            parts.append(Part(read_parquet(self._files, by_name=True), self._readable(), SEQUENCE))
        fixed = {field: one.type for field, one in self._declared_by_field(self._fields).items()}
        names = {field: self.names.columns[field] for field in self._fields}
        select, typed = combine(parts, names, fixed, self.folder)
        columns = [
            replace(column, field=None if field in self._absent else field) for field, column in typed.items()
        ]
        key = [self.column(name) or name for name in self.key]
        extract = Extract(
            select=select, columns=columns, key=key, declared=[names[field] for field in fixed], **described
        )
        extract.receipt.received = extract.receipt.received or self.count
        return extract

    def _readable(self) -> dict[tuple[str, str], str]:
        """SQL for each written column."""
        readable = dict(self._written)
        if self._nan_is_missing:
            for field, type_ in [*self._written, *((str(one.field), one.type) for one in self._stored)]:
                if _has_no_nan(type_) and (column := self._written.get((field, DOUBLE))):
                    readable[field, DOUBLE] = f"(CASE WHEN NOT isnan({column}) THEN {column} END)"
        return readable

    def _seen(self) -> list[str]:
        return [self.names.columns[field] for field in self._fields]

    def _add_absent(self) -> None:
        """Columns for names that no record had. Such a name may not be the source's spelling, so the
        column stays open to the first field that would be called so."""
        absent = [self.names.field(name, self._fields) for name in self._wanted if not self.column(name)]
        self._absent = {field for field in absent if field not in self.names.columns}
        for name in absent:
            self._meet([self.names.field(name, self._fields)])

    def _declared_by_field(self, fields: Collection[str]) -> dict[str, Declared]:
        named = {self.names.field(one.name, fields): one for one in self._declared}
        return {field: one for field, one in named.items() if field in fields}

    def _meet(self, fields: Iterable[str]) -> None:
        self._fields.update(dict.fromkeys(fields))
        self.names.assign(self._fields)

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._waiting_bytes = self._waiting_rows = 0
        joined = Batch.join([batch for _, batch in waiting])
        if joined.count:
            places = np.concatenate([np.arange(at, at + b.count, dtype="int64") for at, b in waiting])
            del waiting
            self._add_typed(dict(joined.columns), places)

    def _add_typed(self, columns: dict[str, Values], places: Any) -> int:
        self._meet(columns)
        for name in self._wanted:
            if (place := self.names.locate(name, columns)) and place[1]:
                columns[self.names.field(name, columns)] = _inside(columns[place[0]], place[1], len(places))
        self._meet(columns)
        declared = self._declared_by_field(columns)
        arrays = {SEQUENCE: pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])}
        for field, values in columns.items():
            one = declared.get(field)
            if self._nan_is_missing and one and _has_no_nan(one.type) and isinstance(values, list):
                values = [None if isinstance(v, float) and math.isnan(v) else v for v in values]
            for type_, piece in _typed(field, values, one).items():
                column = self._written.setdefault((field, type_), f"c{len(self._written)}")
                # DuckDB reads Parquet's own JSON twice as fast as it casts text.
                arrays[column] = pa.json_(piece.type).wrap_array(piece) if type_ == JSON else piece
        table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
        return self._groups.add(table)

    def _write_file(self, table: pa.Table) -> None:
        self._files.append(self.folder / f"{len(self._files)}.parquet")
        plain = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
        pq.write_table(table, self._files[-1], compression="lz4", **plain)


def _has_no_nan(type_: str) -> bool:
    return type_ not in (stored_types.NULL, pieces.NUMERAL) and not stored_types.is_number(type_)


def _copy(record: Any) -> dict[Any, Any]:
    if not isinstance(record, dict | Mapping):
        raise SourceError(
            f"A record must be a dict, and one is a {type(record).__name__}.",
            next_step="Give an iterable of dicts. For a DataFrame or a table, use stage.write.",
        )
    try:
        return {f: paths.Raw(pieces.to_json(v)) if type(v) in (dict, list) else v for f, v in record.items()}
    except TypeError as error:
        raise _unstorable("a nested value", error) from None


def _unstorable(where: str, error: TypeError) -> SourceError:
    return SourceError(f"In {where}, {error}.", next_step="Convert it to text, a number, a date or a dict.")


def _pieces(values: Values) -> pieces.Pieces:
    if isinstance(values, dict):
        return values
    return pieces.from_python(values) if isinstance(values, list) else pieces.from_arrow(values)


def _inside(values: Values, path: paths.Keys, count: int) -> Values:
    """The values at a path inside a column."""
    if isinstance(values, bytes):
        texts: list[Any] = values.split(SEPARATOR)
    else:
        found = _pieces(values)
        texts = found[JSON].to_pylist() if JSON in found else [None] * count
    inside = [paths.at(paths.Raw(text), path) if text else paths.NULL for text in texts]
    return SEPARATOR.join(inside) if inside else []


def _fine_times_as_declared(values: Values) -> Values:
    """A declared string has a space between its date and its time, whatever its precision."""
    if isinstance(values, list):
        return [pieces.fine_time(v, " ") if getattr(v, "nanosecond", 0) else v for v in values]
    is_fine = isinstance(values, pa.Array) and str(values.type).startswith("timestamp[ns")
    return pieces.fine_times(values, " ") if is_fine else values


def _typed(field: str, values: Values, declared: Declared | None) -> pieces.Pieces:
    try:
        if isinstance(values, list) and values and declared and declared.type == stored_types.JSON:
            values = SEPARATOR.join(map(pieces.to_json, values))
        if isinstance(values, bytes):
            return declared.from_json(values) if declared else pieces.from_json(values)
        if declared and declared.type == stored_types.TEXT:
            values = _fine_times_as_declared(values)
        found = _pieces(values)
    except TypeError as error:
        raise _unstorable(f"the field {field}", error) from None
    return declared.from_pieces(found) if declared else found
