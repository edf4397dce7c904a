"""A stream: one endpoint, declared. It holds no state, so it can be loaded and previewed again."""

from collections.abc import Iterable
from typing import Any

from kit.display.blocks import Block, Grid, Shown
from kit.project.system import collector_paused
from kit.sources import paths
from kit.sources.base import Extract, Reading, Source
from kit.sources.cursor import points
from kit.sources.rest.client import Session
from kit.sources.rest.endpoint import Endpoint


class Stream(Endpoint, Shown, Source):
    def read(self, reading: Reading) -> Extract:
        with collector_paused():  # it imports DuckDB and Arrow, which declaring a stream does not need
            from kit.sources.rest.load import load

        return load(self, reading)

    def preview(self, rows: int = 5) -> Any:
        """Fetch the first page, and show the requests, the response, some rows and their types.

        It stores nothing. Its `hints` suggest `records`, `paging`, `key` and `cursor`.

        Args:
            rows: How many rows to show.

        Example:
            shop.stream("orders").preview()
        """
        from kit.sources.rest.preview import preview

        return preview(self, rows)

    def blocks(self) -> Iterable[Block]:
        yield f"Stream {self.title(Session(self.client))}"
        cursor, parent = self.cursor, self.parent
        settings = {
            "records": ".".join(paths.keys(self.records)),
            "key": ", ".join(self.key),
            "paging": self.paging and type(self.paging).__name__.lower(),
            "cursor": cursor
            and f"{cursor.field or 'windows'} from {points.save(cursor.start) or 'the beginning'}",
            "parent": parent.title(Session(parent.client))
            if isinstance(parent, Stream)
            else ", ".join(self.parent_fields),
        }
        yield Grid(("setting", "value"), [pair for pair in settings.items() if pair[1]])
