"""`kit.files`. Its cursor is the set of files already loaded."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from kit.display.blocks import Grid
from kit.engines import open_warehouse
from kit.project.config import find_root
from kit.project.context import Notice
from kit.project.errors import ConfigError, SourceError
from kit.sources.base import LANDED, Duplicates, Extract, Reading, Source
from kit.sources.calls import checked
from kit.sources.cursor.fingerprint import Fingerprint
from kit.sources.cursor.options import DuplicatesOption
from kit.sources.declared import Declared
from kit.sources.files.changes import read_new
from kit.sources.files.collector import Collector
from kit.sources.files.fields import Naming
from kit.sources.files.staged import Staged
from kit.sources.formats.options import Options
from kit.sources.naming import label, labels
from kit.sources.paths import JsonPath
from kit.sources.preview import Preview, preview_of
from kit.sources.storage import Entry, Location, Pattern

_Ascii = Annotated[str, Meta(pattern=r"\A[^\r\n\x80-\U0010ffff]\Z")]
Character = Annotated[_Ascii | None, Meta(description="one ASCII character")]
Count = Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="a number of rows")]


@checked
def files(
    glob: str | os.PathLike[str],
    key: JsonPath | Sequence[JsonPath] | None = None,
    types: Mapping[Any, Any] | None = None,
    *,
    duplicates: DuplicatesOption = "refuse",
    storage_options: Mapping[str, Any] | None = None,
    stage: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    separator: Character = None,
    quote: Character = '"',
    skip: Count = None,
    header: Annotated[list[str] | None, Meta(description="a list of names")] = None,
    footer: Count = None,
    decimal: Annotated[Literal[".", ","] | None, Meta(description='"." or ","')] = None,
    date_format: Annotated[str | None, Meta(description="a strptime format")] = None,
    sheet: str | None = None,
    records: JsonPath | None = None,
    max_ratio: Annotated[float, Meta(gt=0, description="a number above 0")] = 200,
) -> "Files":
    """The CSV, TSV, JSON, JSON Lines, Parquet or xlsx files at a path or URL. Only new and changed ones load.

    Files ending in .gz, .bz2, .xz, .zst or .zip are unpacked. Wildcards ignore letter case, links to
    folders, names that start with `.` or `~$`, and Spark's markers. No match is a success, unless a first
    load names one file. A missing folder or bucket is an error. FTP and SFTP give coarse times, so a recent
    file is fetched once more on the next run.

    These load like clean files: any line ends, Excel's `sep=` line, a space after each separator, empty
    rows and columns, a title or comments above the header (within 100 lines after `skip`), and a repeated
    header. A name in another letter case, spacing or position is the same column, and an unnamed one is
    called by its place, as in column_3. A declared date takes ISO 8601, 2024/01/31, 31.01.2024, 31 Jan 2024
    and Jan 31, 2024; 01/02/2024 needs `date_format`.

    In a worksheet, dates and times keep their types, a formula gives its saved result, and an error gives
    its text. A cell merged down a column fills each of its rows. The format 00000 shows in the value
    (00501); other number formats do not. Parquet geometries stay binary.

    With `stage`, a load takes one format: CSV, JSON or Parquet, plain or in gzip, bzip2 or Zstandard. Each
    CSV file is scanned twice. JSON and Parquet are typed by their values, with columns in alphabetical
    order. `encoding`, `date_format`, `sheet`, `records` and nested names are refused, and declared dates
    must be ISO 8601.

    Args:
        glob: A file, a folder (everything under it), or a pattern with `*`, `?`, `[...]` and `**`.
            A relative path starts at the project. A URL may be ftp, sftp, s3, az or abfss.
        key: One field or several. Rows merge by it, and the last file by name wins.
        types: Ibis type names by field. A value that does not fit is an error.
        duplicates: Different rows with one key in one file fail the load. "last" keeps the last of them,
            and lets the last name win where names sort against their dates.
        storage_options: Settings for the fsspec file system. FTP takes `username` and `password`; SFTP
            `password` or `client_keys` (else the SSH agent) and `known_hosts`; S3 `key`, `secret` and
            `endpoint_url`; Azure `account_name`, and `account_key`, `sas_token` or `connection_string`.
            S3 and Azure otherwise use their default credential chains.
        stage: A Snowflake stage, as "schema.stage". Snowflake then copies the files itself.
        format: "csv", "tsv", "json", "jsonl", "parquet" or "xlsx". By default each file's suffix tells;
            .txt, .psv, .tab, .ndjson, .pq and .xlsm are known too.
        encoding: A Python codec, such as "cp1252" or "utf-16". By default UTF-8, with or without a
            byte-order mark. It is never guessed.
        separator: One character. By default it is found among comma, semicolon, tab and bar.
        quote: The quote character, or None where quotes are plain text.
        skip: The number of lines above the header, or above the JSON. By default the header is found.
        header: The columns' names, for files that have no header.
        footer: The number of rows below the table to leave out.
        decimal: "," reads 1.234,5 and 1 234,5 as numbers; "." reads 1,234.5. In JSON and Parquet it holds for
            text that is declared a number.
        date_format: A strptime format for the columns declared as dates or timestamps.
        sheet: A worksheet's name. By default, the only one with content.
        records: The path to the records in a JSON document, such as "data.items".
        max_ratio: How many times its own size a file may unpack to, beyond 100 MB. Except in a zip archive,
            the size is that of the part read so far. The same limit holds for a worksheet's cells written
            out, and for a Parquet file's values over 1 KB, at every repeat, plus one row group's list items.
            All its values may take 20 times the limit, and 4 times for 122,880 rows. A value counts as 8
            bytes plus its text, a list item as 32 plus its text, and a struct as 64 more.

    Example:
        orders = kit.files("inbox/*.csv", key="order_id", types={"day": "date"})
        stage.load("raw.orders", orders)
    """
    given = locals()
    options = Options(**{name: given[name] for name in Options.__struct_fields__})
    if not isinstance(glob, str | os.PathLike) or glob == "":
        raise ConfigError(
            f'kit.files takes one path or URL, such as "inbox/*.csv", not a {type(glob).__name__}.'
        )
    declared = {label(name): type_ for name, type_ in (types or {}).items()}
    for name, type_ in declared.items():
        Declared.parse(name, type_)
    return Files(Location(glob, storage_options), labels(key), declared, duplicates, options, stage)


@dataclass(frozen=True, repr=False)
class Files(Source):
    location: Location
    key: Sequence[str]
    types: Mapping[str, Any]
    duplicates: Duplicates
    options: Options
    stage: str | None

    def __repr__(self) -> str:
        return f"kit.files({str(self.location)!r})"

    def read(self, reading: Reading) -> Extract:
        location = self.location.for_target(reading.project, reading.target)
        if self.stage and reading.warehouse and reading.warehouse.has_stages:
            staged = Staged(reading.warehouse, self.stage, self.options)
            return self._read_new(reading, location, staged.find(location), staged.read)
        with self._open(location, reading.project.root) as store:
            entries = store.find()
            if reading.replay and any(entry.name.endswith(LANDED) for entry in entries):
                return reading.replay(store, entries)
            return self._read_new(
                reading,
                location,
                entries,
                lambda naming, *rest: Collector(naming, self.options).read(store, *rest),
            )

    def preview(self, rows: int = 5) -> Preview:
        """The files that match, and the first one's first rows and types. It writes nothing.

        Args:
            rows: How many rows to show.

        Example:
            kit.files("inbox/*.csv").preview()
        """
        entries, notices = list[Entry](), list[Notice]()

        def read(reading: Reading) -> Extract:
            naming = Naming(reading, self.key, self.types, self.options)
            location = self.location.for_target(reading.project, reading.target)
            if self.stage:
                with closing(open_warehouse(reading.project, reading.target)) as warehouse:
                    if warehouse.has_stages:
                        staged = Staged(warehouse, self.stage, self.options)
                        entries.extend(staged.find(location))
                        return staged.sample(naming, entries[:1], rows)
            with self._open(location, find_root() or Path.cwd()) as store:
                entries.extend(store.find())
                data = [entry for entry in entries if not entry.name.endswith(LANDED)]
                shown = data[:1] if data == entries else data[-1:]  # of a landing folder, the newest load
                extract, _ = Collector(naming, self.options, batches=1).read(store, shown, {})
            notices.extend(extract.notices)
            return extract

        shown = preview_of(str(self.location), read, rows)
        listing = [Grid(["file", "bytes"], [(entry.name, entry.size) for entry in entries[:10]])]
        shown.details = [
            f"Files that match: {len(entries):,}",
            *listing[: len(entries)],
            *(notice.message for notice in notices),
        ]
        return shown

    def _open(self, location: Location, root: Path) -> Any:
        if self.stage and not location.scheme:
            raise ConfigError(
                "A path inside a stage needs Snowflake, and this target is DuckDB.",
                next_step="Give the files' whole URL, such as s3://bucket/orders/*.csv, which works on both.",
            )
        return location.open(root)

    def _read_new(self, reading: Reading, location: Location, entries: Sequence[Entry], read: Any) -> Extract:
        if not (entries or reading.columns) and Pattern(location.path).names_a_file:
            raise SourceError(
                f"No file matches {location}, and none has been loaded into {reading.table} before.",
                next_step="Check the name. For a file that has yet to arrive, put a * in the name.",
            )
        options = {name: "" if value is None else value for name, value in self.options.changed().items()}
        options.pop("max_ratio", None)  # every other option decides what a file's rows are

        def reader(some: Sequence[Entry], known: Mapping[str, str]) -> tuple[Extract, list[str]]:
            extract, digests = read(Naming(reading, self.key, self.types, self.options), some, known)
            extract.duplicates, extract.receipt.source = self.duplicates, str(location)
            return extract, digests

        extract = read_new(reading, Fingerprint(files=str(location), **options), entries, reader)
        if not entries:
            extract.notices.append(Notice("info", reading.table, f"No file matches {location}."))
        return extract
