"""Files in, one Extract out. They are fetched and parsed on several threads, and added in order."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from kit.engines.duckdb.dialect import read_parquet
from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.inference import Inference
from kit.project.errors import ConfigError, KitError, SourceError
from kit.sources.base import Extract
from kit.sources.batch import Batch, Splitter
from kit.sources.files.fields import FILE_FIELD, Naming
from kit.sources.files.survey import Survey, by_kind
from kit.sources.files.texts import Texts
from kit.sources.formats import unpack
from kit.sources.formats.delimited import read_delimited
from kit.sources.formats.documents import read_json
from kit.sources.formats.options import Options
from kit.sources.formats.parquet import open_parquet, plain_types
from kit.sources.spool import Spool, Values
from kit.sources.storage import Entry, Store, explained
from kit.sources.widening import SQL
from kit.values import types
from kit.values.names import FILE

THREADS = min(os.cpu_count() or 1, 8)
SURVEY_BYTES = 2**17  # where files are smaller, one query over all of them is quicker
FILES_PER_SCAN = 256  # each file's rows pay for the length of the lists in `_scan`


@dataclass(frozen=True)
class Plain:
    """An unpacked JSON or Parquet file."""

    path: Path
    name: str
    reader: str


@dataclass(frozen=True)
class Placed:
    path: Path
    file: str
    first: int  # its first row's place in the load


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
        self._readers: set[str] = set()
        self._surveys: dict[str, dict[str, list[Survey]]] = defaultdict(dict)  # by field and file
        self._will_survey = False

    def read(
        self, store: Store, entries: Sequence[Entry], known: Mapping[str, str]
    ) -> tuple[Extract, list[str]]:
        """The rows of the files whose digests are not the `known` ones, and every file's digest."""
        are_large = sum(entry.size for entry in entries) >= SURVEY_BYTES * len(entries)
        self._will_survey = are_large and not self.options.decimal
        digests, pool = [], ThreadPoolExecutor(THREADS)
        try:
            prepared = pool.map(partial(self._prepare, store, known), range(len(entries)), entries)
            for entry, (digest, parts) in zip(entries, prepared, strict=True):
                for part in parts:
                    self._add(part, entry.name)
                digests.append(digest)
                self.naming.reading.progress(0, self.spool.count)
        finally:
            pool.shutdown(cancel_futures=True)
        return self._finish(), digests

    def _prepare(
        self, store: Store, known: Mapping[str, str], number: int, entry: Entry
    ) -> tuple[str, list[Texts | Plain]]:
        scratch = self.spool.folder / f"file-{number}"
        path = store.fetch(entry, download := scratch.with_suffix(".fetched"))
        with explained(f"{entry.name} could not be read"), path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:20]
        parts: list[Texts | Plain] = []
        # A file that was only touched or copied must not overwrite what later files brought.
        if digest != known.get(entry.name):
            with _explained(entry.name):
                for at, (plain, name) in enumerate(self._unpacked(path, entry.name, scratch)):
                    parts += self._parse(plain, name, scratch.with_suffix(f".{at}.part"))
        download.unlink(missing_ok=True)
        return digest, parts

    def _unpacked(self, path: Path, name: str, scratch: Path) -> Iterator[tuple[Path, str]]:
        """Each plain file, with a name that tells its format. Each lasts until the next."""
        stem, _, suffix = name.rpartition(".")
        if suffix.lower() not in unpack.PACKINGS:
            yield path, name
            return
        check = unpack.size_check(path, name, self.options.max_ratio)
        with path.open("rb") as packed:
            for copy_into, member in unpack.members(packed, suffix.lower(), name, check):
                with scratch.open("wb") as plain:
                    copy_into(plain)
                yield scratch, f"{name}/{member}" if member else stem
                scratch.unlink(missing_ok=True)

    def _parse(self, path: Path, name: str, into: Path) -> list[Texts | Plain]:
        reader = self.options.reader(name)
        if not path.stat().st_size:
            self.naming.remark(f"{name} is empty, as a failed export may be, so it gives no rows.")
        if reader in ("json", "parquet"):
            if path.parent == into.parent:
                path = path.replace(into)
            elif reader == "parquet":  # it is read again at publishing, and the original may change
                path = Path(shutil.copyfile(path, into))
            return [Plain(path, name, reader)]
        with ExitStack() as stack:
            if reader == "xlsx":
                check = unpack.size_check(path, name, self.options.max_ratio)
                found = stack.enter_context(_workbooks(name).open_sheet(path, name, self.options, check))
            else:
                text = stack.enter_context(path.open(encoding=self.options.encoding, newline=""))
                found = read_delimited(text, name, self.options)
            if found is None:
                return []
            table, batches = found
            numbers = self.naming.may_be_number(table.names) if table.may_group_by_point else []
            declared = self.naming.declared(table.names)
            surveyed = (at for at, one in enumerate(declared) if self._will_survey and not one)
            texts = Texts(into, table, declared, numbers, {at: [] for at in surveyed})
            texts.write(islice(batches, self.batches), self.options)
        return [texts]

    def _add(self, part: Texts | Plain, file: str) -> None:
        self._readers.add("csv" if isinstance(part, Texts) else part.reader)
        if isinstance(part, Texts):
            return self._add_texts(part, file)
        with _explained(part.name):
            return self._add_json(part, file) if part.reader == "json" else self._add_parquet(part, file)

    def _place(self, path: Path, file: str, rows: int) -> Placed:
        """Hold the rows' places in the load, until `_finish` hands them to the spool."""
        self.spool.count += rows
        return Placed(path, file, self.spool.count - rows)

    def _add_texts(self, texts: Texts, file: str) -> None:
        names = texts.table.names
        fields = [
            (at, f) for at, f in enumerate(self.naming.fields.match(names)) if names[at] or at in texts.filled
        ]
        self._declared |= {field: one.type for at, field in fields if (one := texts.declared[at])}
        self._dated |= {field for at, field in fields if at in texts.table.dated}
        self._texts[tuple(fields)].append(self._place(texts.path, file, texts.rows))
        for at, field in fields:
            self._surveys[field].setdefault(file, []).extend(texts.surveys.get(at, [{}]))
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
        check = unpack.size_check(plain.path, plain.name, self.options.max_ratio)
        source, sizes = open_parquet(plain.path, plain.name, check)
        with source:
            schema = source.schema_arrow
            fields = self.naming.fields.match(schema.names)
            stored, declared = plain_types(source), self.naming.declared(schema.names)
            if (
                stored
                and not self.batches
                and all(not d or d.type == t for d, t in zip(declared, stored, strict=True))
            ):
                shape = tuple(zip(schema.names, fields, stored, strict=True))
                self._parquet[shape].append(self._place(plain.path, file, source.metadata.num_rows))
                return
            batches = (batch for at, rows in enumerate(sizes) for batch in source.iter_batches(rows, [at]))
            for batch in islice(batches, self.batches):
                columns: dict[str, Values] = dict(zip(fields, batch.columns, strict=True))
                self.spool.add_columns(columns | {FILE_FIELD: [file] * len(batch)}, len(batch))

    def _finish(self) -> Extract:
        for shape, files in self._parquet.items():
            listed = [f"CAST({SQL.name(name)} AS {SQL.type(type_)})" for name, _, type_ in shape]
            self._adopt(_scan(listed, files), {field: type_ for _, field, type_ in shape})
        if self._texts:
            self._finish_texts()
        has_schema = bool(self._readers) and "json" not in self._readers
        extract = self.spool.finish(notices=self.naming.notices, has_schema=has_schema)
        extract.columns = self.naming.marked(extract.columns)
        return extract

    def _finish_texts(self) -> None:
        fields = dict.fromkeys(field for header in self._texts for _, field in header)
        aliases = {field: f"t{number}" for number, field in enumerate(fields)}
        scans = (
            _scan([f'"{at}" AS {aliases[field]}' for at, field in header], files)
            for header, files in self._texts.items()
        )
        relation = f"({' UNION ALL BY NAME '.join(scans)}) AS texts"
        columns = self.naming.text_columns(
            {f: alias for f, alias in aliases.items() if f not in self._declared}, self.options.decimal
        )
        for field, column in columns.items():
            column.is_dated, column.known = field in self._dated, by_kind(self._surveys[field].values())
        with closing(scratch_connection(self.spool.folder)) as connection:
            inference = Inference(lambda sql: connection.execute(sql).fetchall(), SQL)
            self.naming.infer(inference, relation, columns)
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


def _scan(listed: Sequence[str], files: Sequence[Placed]) -> str:
    """A SELECT of these expressions over files of one shape, then of each row's file and its place."""
    if len(files) > FILES_PER_SCAN:
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        return f"FROM ({' UNION ALL '.join(_scan(listed, half) for half in halves)})"
    names = ", ".join(SQL.string(one.file) for one in files)
    firsts = ", ".join(str(one.first) for one in files)
    index = "[CAST(file_index AS BIGINT) + 1]"
    own = [f"[{names}]{index} AS {FILE}", f"[{firsts}]{index} + file_row_number AS place"]
    return f"SELECT {', '.join([*listed, *own])} FROM {read_parquet([one.path for one in files])}"


def _workbooks(name: str) -> Any:
    try:
        from kit.sources.formats import workbook
    except ImportError:
        raise ConfigError(f"{name} needs openpyxl.", next_step="Install layerkit[excel].") from None
    return workbook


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
