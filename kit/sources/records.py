"""Any iterable of dicts as a source."""

from collections.abc import Iterable, Mapping
from typing import Any

from kit.sources.base import Extract, Reading, Source
from kit.sources.spool import Spool


class Records(Source):
    def __init__(
        self, records: Iterable[Mapping[str, Any]], key: Any = None, types: Mapping[Any, Any] | None = None
    ) -> None:
        self.records, self.key, self.types = records, key, types

    def read(self, reading: Reading) -> Extract:
        spool = Spool(reading.folder, reading.columns, key=self.key, types=self.types, nan_is_missing=True)
        spool.add_records(self.records)
        return spool.finish()
