"""A read's shaped pages, appended to a file as they come, for a resumed read or a child to replay."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

_LENGTH = 8


class _Head(msgspec.Struct, kw_only=True):
    task: str = ""
    first: bool = False
    last: bool = False
    upcoming: bytes | None = None  # how the next request differs from the first, unless that holds a secret


class SavedPage(_Head, kw_only=True):
    before: int = 0  # records that the task had received before this page
    received: int = 0
    continues: bool = False  # it is a later chunk of the same file
    parts: list[int] = []  # the rows at which a later list of the page starts
    ignored: int = 0  # the status of a task's first response, if that was ignored
    total: int | None = None
    seen: list[bytes] = []  # digests by which a repeated request or page is known
    keys: bytes = b""  # of the records received, as a batch's column
    position: int | None = None  # its offset or number
    overlapped: bool = False  # it began with the end of the page before, so no record lies between them
    suspect: bool = False  # it was asked to, and did not; or the read was resumed at it
    marks: bytes = b"[]"  # the cursor values that matter, as JSON
    has_cursor: bool = False
    count: int = 0
    columns: dict[str, bytes] = {}
    tombstone_count: int = 0
    tombstones: dict[str, bytes] = {}


class Journal:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._offsets: dict[str, list[int]] = {}
        self._finished: set[str] = set()
        self._resumable: set[str] = set()
        with file.open("a+b") as stored:
            stored.seek(offset := 0)
            while head := _read(stored, _Head):
                self._index(head, offset)
                offset = stored.tell()
            stored.truncate(offset)  # a kill can leave half a page
            self._end = offset

    @contextmanager
    def appending(self) -> Iterator[Callable[[SavedPage], None]]:
        """Gives the function that adds a page. It makes one system call, since each gives up the GIL."""

        def append(page: SavedPage) -> None:
            packed = msgspec.msgpack.encode(page)
            stored.write(len(packed).to_bytes(_LENGTH) + packed)
            stored.flush()
            self._index(page, self._end)
            self._end += _LENGTH + len(packed)

        with self.file.open("ab") as stored:
            yield append

    def finished(self, task: str) -> bool:
        return task in self._finished and self.file.exists()

    def replay(self, task: str) -> Iterator[SavedPage]:
        """A task's pages, if it finished or can go on from the last of them."""
        if task in self._finished or task in self._resumable:
            with self.file.open("rb") as stored:
                for offset in self._offsets[task]:
                    stored.seek(offset)
                    yield _read(stored, SavedPage)

    def _index(self, head: _Head, offset: int) -> None:
        if head.first:
            self._offsets[head.task] = []
        self._offsets[head.task].append(offset)
        (self._finished.add if head.last else self._finished.discard)(head.task)
        (self._resumable.add if head.upcoming else self._resumable.discard)(head.task)


def _read(stored: Any, shape: type) -> Any:
    try:
        return msgspec.msgpack.decode(
            stored.read(min(int.from_bytes(stored.read(_LENGTH)), 2**30)), type=shape
        )
    except msgspec.DecodeError:
        return None
