"""How a file is to be read."""

import codecs
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import msgspec

from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.paths import JsonPath

FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet", "xlsx": "xlsx"}
_ALIASES = {"txt": "csv", "psv": "csv", "tab": "csv", "ndjson": "json", "pq": "parquet", "xlsm": "xlsx"}


class Options(msgspec.Struct, frozen=True, kw_only=True):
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
    records: JsonPath | None = None
    max_ratio: float = 200

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ConfigError(f"There is no format {self.format!r}. {nearest(str(self.format), FORMATS)}")
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise ConfigError(f"encoding={self.encoding!r} is not a codec that Python knows.") from None

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        given, default = msgspec.structs.asdict(self), Options()
        return {name: value for name, value in given.items() if value != getattr(default, name)}

    def reader(self, name: str) -> str:
        """Which reader takes an unpacked file: csv, json, parquet or xlsx."""
        found = (FORMATS | _ALIASES).get(self.format or PurePosixPath(name).suffix[1:].lower())
        if found is None:
            raise SourceError(
                f"The name of {name} does not tell its format.",
                next_step="Save it as xlsx or CSV; the kit does not read this kind of workbook."
                if name.lower().endswith((".xls", ".xlsb", ".ods"))
                else f"Narrow the pattern, or pass format= as one of {', '.join(FORMATS)}.",
            )
        return found
