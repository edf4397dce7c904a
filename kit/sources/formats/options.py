"""How a file is to be read."""

import codecs
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from kit.project.errors import ConfigError, SourceError, nearest

FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet", "xlsx": "xlsx"}
_ALIASES = {"txt": "csv", "psv": "csv", "tab": "csv", "ndjson": "json", "pq": "parquet", "xlsm": "xlsx"}

_Character = Annotated[str, Meta(pattern=r"\A[^\r\n\x80-\U0010ffff]\Z")]
_Mark = Annotated[_Character | None, Meta(description="one ASCII character")]
_Count = Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="a number of rows")]
_Text = Annotated[str | None, Meta(description="text")]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    format: _Text = None
    encoding: Annotated[str, Meta(description="the name of a codec")] = "utf-8-sig"
    separator: _Mark = None
    quote: _Mark = '"'
    skip: _Count = None
    footer: _Count = None
    header: Annotated[list[str] | None, Meta(description="a list of names, for files that have none")] = None
    decimal: Annotated[Literal[".", ","] | None, Meta(description='"." or ","')] = None
    date_format: _Text = None
    sheet: Annotated[str | int | None, Meta(description="a worksheet's name")] = None
    records: Annotated[str | list[str | int] | None, Meta(description='a path such as "data.items"')] = None
    max_ratio: Annotated[float, Meta(gt=0, description="a number above 0")] = 200

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        for name, value in given.items():
            try:
                given[name] = msgspec.convert(value, wanted := cls.__annotations__[name])
            except msgspec.ValidationError:
                raise ConfigError(
                    f"{name}= takes {get_args(wanted)[1].description}, not {value!r}."
                ) from None
        options = cls(**given)
        if options.format not in (None, *FORMATS):
            raise ConfigError(
                f"There is no format {options.format!r}. {nearest(str(options.format), FORMATS)}"
            )
        try:
            codecs.lookup(options.encoding)
        except LookupError:
            raise ConfigError(f"encoding={options.encoding!r} is not a codec that Python knows.") from None
        return options

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        given = msgspec.structs.asdict(self)
        return {name: value for name, value in given.items() if value != getattr(Options(), name)}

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
