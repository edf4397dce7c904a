"""A read's shaped pages, appended to a file as they come, for a resumed read or a child to replay."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

_LENGTH = 8


class Entry(msgspec.Struct, kw_only=True):
    task: str
    before: int = 0  # records that the task had received before this page
    received: int = 0
    first: bool = False
    last: bool = False
    ignored: bool = False
    total: int | None = None
    upcoming: bytes | None = None  # how the next request differs from the first, unless that holds a secret
    seen: list[bytes] = []  # digests by which a repeated request or page is known
    marks: bytes = b"[]"  # the cursor values that matter, as JSON
    has_cursor: bool = False
    count: int = 0
    columns: dict[str, bytes] = {}


class _Head(msgspec.Struct):
    task: str
    first: bool
    last: bool
    upcoming: bytes | None


class Journal:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._places: dict[str, list[int]] = {}
        self._finished: set[str] = set()
        self._resumable: set[str] = set()
        with file.open("a+b") as stored:
            stored.seek(place := 0)
            while head := _read(stored, _Head):
                self._index(head, place)
                place = stored.tell()
            stored.truncate(place)  # a kill can leave half an entry
            self._end = place

    @contextmanager
    def appending(self) -> Iterator[Callable[[Entry], None]]:
        """Gives the function that adds an entry. Each system call lets a worker take the interpreter away."""

        def append(entry: Entry) -> None:
            packed = msgspec.msgpack.encode(entry)
            stored.write(len(packed).to_bytes(_LENGTH) + packed)
            stored.flush()
            self._index(entry, self._end)
            self._end += _LENGTH + len(packed)

        with self.file.open("ab") as stored:
            yield append

    def finished(self, task: str) -> bool:
        return task in self._finished and self.file.exists()

    def replay(self, task: str) -> Iterator[Entry]:
        """A task's pages, if it finished or can go on from the last of them."""
        if task in self._finished or task in self._resumable:
            with self.file.open("rb") as stored:
                for place in self._places[task]:
                    stored.seek(place)
                    yield _read(stored, Entry)

    def _index(self, entry: Entry | _Head, place: int) -> None:
        if entry.first:
            self._places[entry.task] = []
        self._places[entry.task].append(place)
        (self._finished.add if entry.last else self._finished.discard)(entry.task)
        (self._resumable.add if entry.upcoming else self._resumable.discard)(entry.task)


def _read(stored: Any, shape: type) -> Any:
    try:
        return msgspec.msgpack.decode(
            stored.read(min(int.from_bytes(stored.read(_LENGTH)), 2**30)), type=shape
        )
    except msgspec.DecodeError:
        return None
