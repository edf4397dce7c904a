"""Files in, one Extract out. `prepare` runs on several threads; `add` takes its results in order."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.inference import Inference
from kit.project.errors import KitError, SourceError
from kit.sources.base import Extract
from kit.sources.batch import Batch, Splitter
from kit.sources.files.fields import FILE_FIELD, Naming
from kit.sources.files.texts import Texts
from kit.sources.formats.delimited import read_delimited
from kit.sources.formats.documents import read_json
from kit.sources.formats.options import Options
from kit.sources.formats.parquet import Placed, batch_rows, plain_types, scan
from kit.sources.formats.unpack import check_size, unpack
from kit.sources.formats.workbook import open_sheet, read_sheet
from kit.sources.spool import Spool, Values
from kit.sources.widening import SQL
from kit.values import types
from kit.values.names import FILE


@dataclass(frozen=True)
class Plain:
    """An unpacked JSON or Parquet file."""

    path: Path
    name: str
    reader: str


class Collector:
    """With `batches`, only that many are read from each file, for a preview."""

    def __init__(self, naming: Naming, options: Options, batches: int | None = None) -> None:
        reading = naming.reading
        self.naming, self.options, self.batches = naming, options, batches
        self.spool = Spool(reading.folder, reading.columns, key=naming.key, types=naming.types)
        self._texts: dict[tuple[tuple[int, str], ...], list[Placed]] = defaultdict(list)
        self._parquet: dict[tuple[Any, ...], list[Placed]] = defaultdict(list)
        self._declared: dict[str, str] = {}
        self._dated: set[str] = set()

    def prepare(self, path: Path, name: str, scratch: Path) -> list[Texts | Plain]:
        prepared: list[Texts | Plain] = []
        with _explained(name):
            for number, (plain, inner) in enumerate(unpack(path, name, scratch, self.options.max_ratio)):
                kept, reader = scratch.with_suffix(f".{number}.part"), self.options.reader(inner)
                if not plain.stat().st_size:
                    self.naming.remark(f"{inner} is empty, as a failed export may be, so it gives no rows.")
                if reader in ("csv", "xlsx"):
                    prepared += self._spool_table(plain, inner, reader, kept)
                    continue
                if plain.parent == scratch.parent:
                    plain = plain.replace(kept)
                elif reader == "parquet":  # it is read again at publishing, and the original may change
                    plain = Path(shutil.copyfile(plain, kept))
                prepared.append(Plain(plain, inner, reader))
        return prepared

    def _spool_table(self, path: Path, name: str, reader: str, into: Path) -> list[Texts]:
        dated: set[int] = set()
        with ExitStack() as stack:
            if reader == "xlsx":
                rows = stack.enter_context(open_sheet(path, name, self.options, dated))
                found = read_sheet(rows, name, self.options)
            else:
                text = stack.enter_context(path.open(encoding=self.options.encoding, newline=""))
                found = read_delimited(text, name, self.options)
            if found is None:
                return []
            texts = Texts(into, found[0], self.naming.declared(found[0].names), dated=dated)
            texts.write(islice(found[1], self.batches), self.options)
        return [texts]

    def add(self, part: Texts | Plain, file: str) -> None:
        if isinstance(part, Texts):
            return self._add_texts(part, file)
        with _explained(part.name):
            return self._add_json(part, file) if part.reader == "json" else self._add_parquet(part, file)

    def _place(self, path: Path, file: str, rows: int) -> Placed:
        """Hold the rows' places in the load, until `finish` hands them to the spool."""
        self.spool.count += rows
        return Placed(path, file, self.spool.count - rows)

    def _add_texts(self, texts: Texts, file: str) -> None:
        names = texts.table.names
        fields = [
            (at, f) for at, f in enumerate(self.naming.fields.match(names)) if names[at] or at in texts.filled
        ]
        self._declared |= {field: one.type for at, field in fields if (one := texts.declared[at])}
        self._dated |= {field for at, field in fields if at in texts.dated}
        self._texts[tuple(fields)].append(self._place(texts.path, file, texts.rows))
        self.naming.report(texts.table)
        if texts.repeats:
            left_out = f"{texts.table.file}: rows that repeat the header are left out ({texts.repeats:,})."
            self.naming.remark(left_out, kind="info")

    def _add_json(self, plain: Plain, file: str) -> None:
        splitter = Splitter()
        with plain.path.open(encoding=self.options.encoding) as text:
            for array in islice(read_json(text, plain.name, self.options), self.batches):
                found = splitter.split(array)
                fields = self.naming.fields.match(list(found.columns))
                batch = Batch(found.count, dict(zip(fields, found.columns.values(), strict=True)))
                batch.fill(FILE_FIELD, file)
                self.spool.add_batch(batch)

    def _add_parquet(self, plain: Plain, file: str) -> None:
        with pq.ParquetFile(plain.path, arrow_extensions_enabled=True) as source:
            about, schema = source.metadata, source.schema_arrow
            check = partial(check_size, file=plain.path, name=plain.name, max_ratio=self.options.max_ratio)
            sizes = list(batch_rows(plain.path, about, check))
            fields = self.naming.fields.match(schema.names)
            stored, declared = plain_types(schema), self.naming.declared(schema.names)
            if (
                stored
                and not self.batches
                and all(not d or d.type == t for d, t in zip(declared, stored, strict=True))
            ):
                shape = tuple(zip(schema.names, fields, stored, strict=True))
                self._parquet[shape].append(self._place(plain.path, file, about.num_rows))
                return
            batches = (batch for at, rows in enumerate(sizes) for batch in source.iter_batches(rows, [at]))
            for batch in islice(batches, self.batches):
                columns: dict[str, Values] = dict(zip(fields, batch.columns, strict=True))
                self.spool.add_columns(columns | {FILE_FIELD: [file] * len(batch)}, len(batch))

    def finish(self) -> Extract:
        for shape, files in self._parquet.items():
            listed = [f"CAST({SQL.name(name)} AS {SQL.type(type_)})" for name, _, type_ in shape]
            self._adopt(scan(listed, files), {field: type_ for _, field, type_ in shape})
        if self._texts:
            self._finish_texts()
        return self.spool.finish(notices=self.naming.notices)

    def _finish_texts(self) -> None:
        fields = dict.fromkeys(field for header in self._texts for _, field in header)
        aliases = {field: f"t{number}" for number, field in enumerate(fields)}
        scans = (
            scan([f'"{at}" AS {aliases[field]}' for at, field in header], files)
            for header, files in self._texts.items()
        )
        relation = f"({' UNION ALL BY NAME '.join(scans)}) AS texts"
        columns = self.naming.text_columns(
            {f: alias for f, alias in aliases.items() if f not in self._declared}
        )
        for field in self._dated & columns.keys():
            columns[field].is_dated = True
        with closing(scratch_connection(self.spool.folder)) as connection:
            inference = Inference(lambda sql: connection.execute(sql).fetchall(), SQL, self.options.decimal)
            inference.settle(relation, list(columns.values()))
        self.naming.advise(columns)
        found = {field: self._declared.get(field) or columns[field].type for field in fields}
        listed = [
            inference.typed(columns[field])
            if field in columns
            else f"CAST({alias} AS {SQL.type(found[field])})"
            for field, alias in aliases.items()
        ]
        self._adopt(f"SELECT {', '.join([*listed, FILE])}, place FROM {relation}", found)

    def _adopt(self, select: str, fields: Mapping[str, str]) -> None:
        self.spool.add_select(select, {**fields, FILE_FIELD: types.TEXT})


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except KitError:
        raise
    except UnicodeError as error:
        raise SourceError(
            f"{name} is not text in the given encoding, which is UTF-8 by default: {error}",
            next_step='Pass encoding=, such as "cp1252" for a Windows export or "utf-16".',
        ) from None
    except Exception as error:  # each format's library has its own
        raise SourceError(
            f"{name} could not be read: {type(error).__name__}: {error}",
            next_step="Check that the file is complete, and that its name or format= tells its format.",
        ) from None
