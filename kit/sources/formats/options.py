"""How a source's files are to be read."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from kit.project.errors import ConfigError, SourceError, nearest

FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet", "xlsx": "xlsx"}
_SUFFIXES = FORMATS | {
    "txt": "csv",
    "psv": "csv",
    "tab": "csv",
    "ndjson": "json",
    "pq": "parquet",
    "xlsm": "xlsx",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    format: str | None = None
    encoding: str = "utf-8-sig"
    separator: str | None = None
    quote: str | None = '"'
    skip: int | None = None
    footer: int | None = None
    header: Sequence[str] | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    records: str | list[str] | None = None
    max_ratio: float = 200

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ConfigError(f"There is no format {self.format!r}. {nearest(str(self.format), FORMATS)}")
        for name, mark in (("separator", self.separator), ("quote", self.quote)):
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()):
                raise ConfigError(f"{name}= takes one ASCII character, not {mark!r}.")
        for name, count in (("skip", self.skip), ("footer", self.footer)):
            if count is not None and not (isinstance(count, int) and count >= 0):
                raise ConfigError(f"{name}= takes a number of rows, not {count!r}.")
        if not isinstance(self.header, list | tuple | None) or {*map(type, self.header or ())} - {str}:
            raise ConfigError(
                f"header= takes a list of names, for files that have none, not {self.header!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise ConfigError(f'decimal= takes "." or ",", not {self.decimal!r}.')
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise ConfigError(f"encoding={self.encoding!r} is not a codec that Python knows.") from None

    def reader(self, name: str) -> str:
        """Which reader takes an unpacked file: csv, json, parquet or xlsx."""
        found = _SUFFIXES.get(self.format or PurePosixPath(name).suffix[1:].lower())
        if found is None:
            raise SourceError(
                f"The name of {name} does not tell its format.",
                next_step="Save it as xlsx or CSV; the kit does not read this kind of workbook."
                if name.lower().endswith((".xls", ".xlsb", ".ods"))
                else f"Narrow the pattern, or pass format= as one of {', '.join(FORMATS)}.",
            )
        return found
