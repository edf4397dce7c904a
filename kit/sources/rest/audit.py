"""The checks that one run of pages missed nothing."""

from typing import NoReturn

import numpy as np

from kit.project.errors import SourceError
from kit.sources.rest import signs
from kit.sources.rest.boundaries import Boundaries
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.journal import SavedPage
from kit.sources.rest.messages import Page, Request
from kit.sources.rest.paging import Counting, Paging, count_at

Miscounts = dict[bytes, int]  # a hash of the keys of each first read that did not add up


class UnsoundPagesError(SourceError):
    """The pages do not add up, so those already kept cannot be trusted either."""


class ReadAgainError(UnsoundPagesError):
    """Records that moved during the read may be the cause, so the pages get a second read."""


class Audit:
    """It counts from saved pages, so a resumed read counts as the first try did."""

    def __init__(self, stream: Endpoint) -> None:
        self.stream, self.received, self.seen = stream, 0, set[bytes]()
        self.totals: list[int] = []  # as `total` gave them, or else as the pages seemed to
        self.boundaries = Boundaries(bool(stream.key), getattr(stream.paging, "size", None))
        self.pages = 0

    def add(self, saved: SavedPage) -> None:
        self.received += saved.received
        self.pages += 1
        self.seen.update(saved.seen)
        if saved.total is not None and [saved.total] != self.totals[-1:]:
            self.totals.append(saved.total)
        self.boundaries.add(saved)

    @property
    def is_counted(self) -> bool:
        """Whether the pages agreed on a total, and held that many records."""
        return self.totals == [self.received] and self.pages > 1

    def check_end(self, page: Page, found: dict[str, signs.Sign]) -> None:
        """Fail unless the last page agrees that it is the last."""
        paging = self.stream.paging
        if paging is None and (sign := signs.more_pages(page, found, self.received)):
            raise UnsoundPagesError(
                f"{page!r} with {self.received:,} records and a sign of more: {sign[0]}.",
                next_step=f"Set paging={sign[1]}. To read one page on purpose, set paging=False.",
            )
        if isinstance(paging, Paging) and paging.more is None:
            # After the first page the paging has proved right, and some APIs give a next link for ever.
            doubted = self.pages == 1 and not isinstance(paging, Counting) and "end" not in found
            for kind in ("more", *(("link", "next", "pages") if doubted else ())):
                if kind in found:
                    raise UnsoundPagesError(
                        f"The paging ended at {page.request!r}, where {found[kind].path} says there is more.",
                        next_step="Correct `paging`, or give it `more`. If the sign is false, set more=False.",
                    )
        if isinstance(paging, Counting) and not (paging.by_records or page.ignored or page.count):
            path = paging.pages or ("pages" in found and found["pages"].path)
            if paging.more is None and path and self.pages < (pages := count_at(page, path) or 0):
                raise UnsoundPagesError(
                    f"The paging ended at {page.request!r}, which is empty, though {path} is {pages}.",
                    next_step=f'Give the paging pages="{path}" to read on. If the sign is false, set more=False.',
                )

    def check_count(
        self, first: Request, name: bytes, found: dict[str, signs.Sign], miscounts: Miscounts
    ) -> None:
        """Fail unless the records add up to the total, and no key has taken another's place."""
        paging, totals = self.stream.paging, self.totals or [0]
        if paging.total:  # the highest, since a total that falls midway can hide a skipped record
            expected = max(totals)
        elif paging.more or "end" in found:
            expected = 0
        else:
            expected = totals[0] if isinstance(paging, Counting) else min(totals[0], totals[-1])
        hashes = np.sort(np.frombuffer(self.boundaries.hashes if self.stream.key else b"", "int64"))
        repeats = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
        distinct, outcome = self.received - repeats, hash(hashes.tobytes())
        counts_all = paging.total or totals[0] >= distinct
        moved = (
            distinct < totals[0]
            if counts_all
            else isinstance(paging, Counting) and repeats > self.boundaries.pushed
        )
        if self.received < expected:
            cause = f"The API declared {expected:,} records, and its pages ended after {self.received:,}"
            advice = (
                "If records were deleted meanwhile, run again. If the API caps its results, read them in "
                "smaller windows with a cursor's `step`. If its total is not exact, set total=False."
            )
        elif repeats and moved:
            may_repeat = self.stream.duplicates == "last" or not paging.total
            if may_repeat and miscounts.get(name) == outcome:
                return  # the same keys repeated on both reads, so they did not move: the source holds them so
            cause = f"Records moved between pages, which hold {distinct:,} distinct keys in {self.received:,} records"
            advice = (
                "Ask the API to sort by a field that never changes, such as the id. If it sends several "
                'versions of a record, set duplicates="last".'
            )
        else:
            return
        read_again(miscounts, name, outcome, f"{cause}, on two reads from {first!r}.", advice)


def read_again(miscounts: Miscounts, name: bytes, outcome: int, cause: str, advice: str) -> NoReturn:
    """Ask for a second read, or fail if this was one."""
    failure = UnsoundPagesError if name in miscounts else ReadAgainError
    miscounts[name] = outcome
    raise failure(cause, next_step=advice)
