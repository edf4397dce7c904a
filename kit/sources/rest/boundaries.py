"""The boundaries between offset or numbered pages, where a record can be skipped.

A record that is deleted from a page that has been read pulls a later one back across the boundary. Only the
page before that boundary shows it, so it is read again wherever nothing else rules a skip out.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kit.sources.batch import SEPARATOR
from kit.sources.rest.journal import SavedPage
from kit.sources.rest.messages import exact


@dataclass(frozen=True)
class Boundary:
    position: int  # the offset or number of the page before it
    keys: slice  # that page's, among all that were read
    is_suspect: bool  # something suggests a skip here


class Boundaries:
    def __init__(self, is_keyed: bool, size: int | None) -> None:
        self.hashes = array("q")  # of each page's distinct keys, in order
        self.last_keys: list[bytes] = []
        self.pushed = 0  # the records that came twice because another was added before them
        self.open: list[Boundary] = []  # those at which a skip is not ruled out
        self._is_keyed, self._size = is_keyed, size
        self._last, self._last_slice, self._fullest = SavedPage(), slice(0), 0

    def add(self, saved: SavedPage) -> None:
        keys, before = saved.keys.split(SEPARATOR) if saved.keys else [], self.last_keys
        if keys and keys[0] in before:
            end = before[before.index(keys[0]) :]
            self.pushed += len(end) if end == keys[: len(end)] else 0
        elif before and self._last.position is not None and not saved.overlapped:
            self._note(saved, before, keys)
        start = len(self.hashes)
        self.hashes.extend(map(hash, dict.fromkeys(keys)))
        self._last, self._last_slice, self.last_keys = saved, slice(start, len(self.hashes)), keys
        self._fullest = max(self._fullest, len(keys))

    def _note(self, saved: SavedPage, before: list[bytes], keys: list[bytes]) -> None:
        assert self._last.position is not None
        if not keys and len(before) < self._fullest:
            return  # a short page was the last when it was read
        total, earlier = saved.total or 0, self._last.total or 0
        is_suspect = saved.suspect or (len(keys) < total < earlier)
        if not keys:
            is_suspect |= len(before) == self._size or self._last_slice.start > 0
        elif self._is_keyed:
            with suppress(ValueError):
                first, last, following = int(before[0]), int(before[-1]), int(keys[0])
                if abs(following - last) == 1 and (following - last) * (last - first) >= 0:
                    return
                is_suspect |= abs(last - first) == len(before) - 1  # a gap, in keys that had none
        self.open.append(Boundary(self._last.position, self._last_slice, is_suspect))

    def were_read(self, keys: Sequence[bytes]) -> Any:
        return np.isin(_hashed(keys), np.frombuffer(self.hashes, "int64"))

    def skipped(self, boundary: Boundary, now: Sequence[bytes]) -> bool:
        """Whether a record has crossed a boundary unread, given the keys that its page holds now."""
        read = np.frombuffer(self.hashes, "int64")
        now = list(dict.fromkeys(now))[: len(read[boundary.keys])]
        if len(stayed := np.flatnonzero(np.isin(_hashed(now), read[boundary.keys]))):
            return not self.were_read(now[stayed[-1] + 1 :]).all()
        # A whole page has changed. Without a key, its records may only hold the time of the request.
        is_pushed = self.pushed or np.isin(_hashed(now[-1:]), read[: boundary.keys.start]).any()
        return self._is_keyed and not is_pushed

    def around(self, pages: Sequence[SavedPage], missing: Sequence[Any]) -> Iterator[Boundary] | None:
        """The open boundaries at which a missing key would sort. None unless the keys came in order."""
        listed = (dict.fromkeys(saved.keys.split(SEPARATOR)) for saved in pages if saved.keys)
        keys = exact(b"[%b]" % b",".join(key for page in listed for key in page))
        if len(keys) < 3 or {*map(type, keys), *map(type, missing)} not in ({int}, {str}):
            return None
        rising = keys if keys[0] < keys[-1] else keys[::-1]
        if any(low > high for low, high in pairwise(rising)):
            return None
        places = {bisect_left(rising, key) for key in missing}
        places = places if rising is keys else {len(keys) - place for place in places}
        return (boundary for boundary in self.open if boundary.keys.stop in places)


def _hashed(keys: Sequence[bytes]) -> Any:
    return np.fromiter(map(hash, keys), "int64", len(keys))
