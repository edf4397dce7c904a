"""`kit.files`. Its cursor is the set of files already loaded."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from kit.display.blocks import Grid
from kit.engines import open_warehouse
from kit.engines.inference import has_fraction
from kit.project.config import find_root
from kit.project.context import Notice
from kit.project.errors import ConfigError
from kit.sources.base import SHARED_KEYS, Extract, Groups, Reading, Source, Whole
from kit.sources.calls import with_options
from kit.sources.cursor.fingerprint import describe, usable_state
from kit.sources.declared import Declared
from kit.sources.files.collector import Collector
from kit.sources.files.fields import Naming
from kit.sources.files.staged import Staged
from kit.sources.formats.options import Options
from kit.sources.naming import label, labels
from kit.sources.preview import Preview, preview_of
from kit.sources.storage import Entry, Location, Store, explained
from kit.store import landing
from kit.values import types as stored_types
from kit.values.names import FILE

THREADS = min(os.cpu_count() or 1, 8)
_SHARED = (
    "A changed file may hold keys that other files hold too, and not every file could be read again, "
    "so its rows won, and keys that it dropped are gone."
)
_RESPELT = (
    "{} became text, and not every earlier file could be read again, so earlier rows keep their values "
    "in the plainest spelling: 1.1 for 1.10, true for TRUE."
)

# Reads these files, but for those whose content has the given digest. Gives each file's digest too.
Reader = Callable[[Naming, Sequence[Entry], Mapping[str, str]], tuple[Extract, list[str]]]


@with_options(Options)
def files(
    glob: str | os.PathLike[str],
    key: Any = None,
    types: Mapping[Any, Any] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    stage: str | None = None,
    **options: Any,
) -> "Files":
    """The CSV, TSV, JSON, JSON Lines, Parquet or xlsx files that match a path or URL.

    Only new and changed files load. The options are format, encoding, separator, quote, skip, header,
    footer, decimal, date_format, sheet, records and max_ratio.
    """
    if not isinstance(glob, str | os.PathLike) or glob == "":
        raise ConfigError(
            f'kit.files takes one path or URL, such as "inbox/*.csv", not a {type(glob).__name__}.'
        )
    declared = {label(name): type_ for name, type_ in (types or {}).items()}
    for name, type_ in declared.items():
        Declared.parse(name, type_)
    return Files(Location(glob, storage_options), labels(key), declared, Options(**options), stage)


@dataclass(frozen=True, repr=False)
class Files(Source):
    location: Location
    key: Sequence[str]
    types: Mapping[str, Any]
    options: Options
    stage: str | None

    def __repr__(self) -> str:
        return f"kit.files({str(self.location)!r})"

    def read(self, reading: Reading) -> Extract:
        if self.stage and reading.warehouse and reading.target.engine == "snowflake":
            staged = Staged(reading.warehouse, self.stage, self.options)
            return self._read_new(reading, staged.find(self.location), staged.read)
        with self._open(reading.project.root) as store:
            entries = store.find()
            if landing.holds_loads(entries):
                return landing.rebuild(store, entries, reading)
            return self._read_new(reading, entries, partial(self._collect, store))

    def preview(self, rows: int = 5) -> Preview:
        """The files that match, and the first one's first rows and types. It writes nothing."""
        entries, notices = list[Entry](), list[Notice]()

        def read(reading: Reading) -> Extract:
            naming = Naming(reading, self.key, self.types)
            if self.stage and reading.target.engine == "snowflake":
                with closing(open_warehouse(reading.project, reading.target)) as warehouse:
                    staged = Staged(warehouse, self.stage, self.options)
                    entries.extend(staged.find(self.location))
                    extract = staged.sample(naming, entries[:1], rows)
            else:
                with self._open(find_root() or Path.cwd()) as store:
                    entries.extend(store.find())
                    if landing.holds_loads(entries):
                        return landing.rebuild(store, entries, reading)
                    extract, _ = self._collect(store, naming, entries[:1], {}, batches=1)
            notices.extend(extract.notices)
            return extract

        shown = preview_of(str(self.location), read, rows)
        listing = [Grid(["file", "bytes"], [(entry.name, entry.size) for entry in entries[:10]])]
        shown.details = [
            f"Files that match: {len(entries):,}",
            *listing[: len(entries)],
            *(n.message for n in notices),
        ]
        return shown

    def _open(self, root: Path) -> Any:
        if self.stage and not self.location.scheme:
            raise ConfigError(
                "A path inside a stage needs Snowflake, and this target is DuckDB.",
                next_step="Give the files' whole URL, such as s3://bucket/orders/*.csv, which works on both.",
            )
        return self.location.open(root)

    def _read_new(self, reading: Reading, entries: Sequence[Entry], reader: Reader) -> Extract:
        definition = describe(
            files=str(self.location), sheet=self.options.sheet, records=self.options.records
        )
        state = usable_state(reading, definition)
        saved: dict[str, list[str]] = state.get("files", {})  # stamp and digest
        gone = sorted(saved.keys() - {entry.name for entry in entries})
        if reading.full_refresh and gone:
            raise ConfigError(
                f"A full refresh would drop the rows of {len(gone):,} removed files, such as {gone[0]}.",
                next_step="Put the files back, or add --reset-cursor to give up their rows.",
            )
        loaded = {} if reading.scope == "all" else saved
        extract, now = self._read_changed(reading, entries, reader, loaded)
        # 1.10 was stored as a number, and would become the text 1.1. The files know better.
        respelt = _turned_text(reading, extract) if loaded else []
        # They also know which other file holds a key that a changed one dropped, or must not take back.
        shares_keys = bool(loaded and self.key and state.get(SHARED_KEYS))
        contested = shares_keys and any(loaded.get(name, mark)[1] != mark[1] for name, mark in now.items())
        # But an append would double their rows, and an old file could take a removed one's keys.
        if (respelt or contested) and not (reading.append or (self.key and gone)):
            extract, now = self._read_changed(reading, entries, reader, {})
        doubts = [_RESPELT.format(", ".join(respelt))] * bool(respelt) + [_SHARED] * contested
        if reading.append or gone:
            extract.notices += [Notice("warning", reading.table, doubt) for doubt in doubts]
        extract.slice = Whole() if reading.scope == "all" else extract.slice
        extract.state = {"definition": definition, "files": loaded | now, SHARED_KEYS: shares_keys}
        receipt = extract.receipt
        receipt.source, receipt.cursor_before = str(self.location), f"{len(saved):,} files"
        receipt.cursor_after = f"{len(extract.state['files']):,} files"
        return extract

    def _read_changed(
        self, reading: Reading, entries: Sequence[Entry], reader: Reader, loaded: Mapping[str, list[str]]
    ) -> tuple[Extract, dict[str, list[str]]]:
        stamps = {name: stamp for name, (stamp, _) in loaded.items()}
        digests = {name: digest for name, (_, digest) in loaded.items()}
        suspects = [entry for entry in entries if not entry.stamp or entry.stamp != stamps.get(entry.name)]
        extract, found = reader(Naming(reading, self.key, self.types), suspects, digests)
        now = {entry.name: [entry.stamp, digest] for entry, digest in zip(suspects, found, strict=True)}
        changed = [(name,) for name, (_, digest) in now.items() if digest != digests.get(name)]
        extract.slice = Groups([FILE], changed) if changed else None
        if not entries:
            extract.notices.append(Notice("info", reading.table, f"No file matches {self.location}."))
        return extract, now

    def _collect(
        self,
        store: Store,
        naming: Naming,
        entries: Sequence[Entry],
        known: Mapping[str, str],
        batches: int | None = None,
    ) -> tuple[Extract, list[str]]:
        collector = Collector(naming, self.options, batches)
        folder = Path(mkdtemp(prefix="files-", dir=naming.reading.folder))

        def prepare(number: int, entry: Entry) -> tuple[str, list[Any]]:
            download = folder / f"{number}.fetched"
            path = store.fetch(entry, download)
            with explained(f"{entry.name} could not be read"), path.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()[:20]
            # A file that was only touched or copied must not overwrite what later files brought.
            is_same = digest == known.get(entry.name)
            parts = [] if is_same else collector.prepare(path, entry.name, folder / f"{number}.unpacked")
            download.unlink(missing_ok=True)
            return digest, parts

        digests, pool = [], ThreadPoolExecutor(THREADS)
        try:
            prepared = pool.map(prepare, range(len(entries)), entries)
            for entry, (digest, parts) in zip(entries, prepared, strict=True):
                for part in parts:
                    collector.add(part, entry.name)
                digests.append(digest)
                naming.reading.progress(0, collector.spool.count)
        finally:
            pool.shutdown(cancel_futures=True)
        return collector.finish(), digests


def _turned_text(reading: Reading, extract: Extract) -> list[str]:
    """Stored columns that have several spellings for one value, and that this read makes text."""
    texts = {column.name for column in extract.columns if column.type == stored_types.TEXT}
    lossy = (
        column
        for column in reading.columns
        if column.type == stored_types.BOOLEAN or has_fraction(column.type)
    )
    return [column.name for column in lossy if column.name in texts]
