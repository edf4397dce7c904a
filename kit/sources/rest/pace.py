"""When the next request may go: the declared rate, the API's own headers, and how it has been coping."""

import math
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

from kit.project.errors import ConfigError, SourceError
from kit.sources.cursor import points
from kit.values.times import duration

PROBE = 0.25  # how long the first request goes alone, so that its headers can pace the rest
MARGIN = 1.02  # requests that leave evenly do not arrive evenly


class StoppedError(Exception):
    """The read that this request belongs to has failed or was interrupted."""


def spacing(rate: str | float | None) -> float:
    """The seconds between requests, for a rate such as "10/s", "100/min" or "50/10s"."""
    if rate is None:
        return 0
    count, _, period = str(rate).replace(" ", "").partition("/")
    with suppress(ValueError, ConfigError):
        if float(count) > 0:
            return duration(period if period[:1].isdigit() else f"1{period or 's'}").total_seconds() / float(
                count
            )
    raise ConfigError(
        f"{rate!r} is not a rate.", next_step='Write one such as "10/s", "100/min" or "50/10s".'
    )


def seconds_until(written: str | None) -> float | None:
    """A header's seconds, epoch, date or duration, as seconds from now."""
    if not written:
        return None
    with suppress(ValueError):
        if math.isfinite(number := float(written)):
            epoch = number / 1000 if number > 1e12 else number
            return max(0, epoch - time.time() if number > 1e9 else number)
    for read in (parsedate_to_datetime, str):
        with suppress(ValueError):
            return max(0, points.point(read(written), "epoch").timestamp() - time.time())
    with suppress(ConfigError):
        return duration(written).total_seconds()
    return None


def allowance(headers: Mapping[str, str]) -> tuple[int | None, float | None]:
    """The requests left in the API's window, and the seconds until it starts again."""
    if not any("limit" in name.lower() for name in headers):
        return None, None

    def header(*words: str) -> str | None:
        names = (
            f"{start}-{word}" for word in words for start in ("X-RateLimit", "RateLimit", "X-Rate-Limit")
        )
        inline = re.search(rf"\b(?:{'|'.join(words)})=(\d+)", headers.get("RateLimit", ""))
        return next((headers[name] for name in names if name in headers), inline and inline[1])

    left = re.match(r"\d{1,15}", header("remaining", "remaining-requests", "r") or "")
    return left and int(left[0]), seconds_until(header("reset", "reset-after", "reset-requests", "t"))


class Pace:
    """Shared by all the workers of one API."""

    def __init__(self, workers: int, rate: str | float | None, max_wait: float) -> None:
        self.workers, self.max_wait, self.successes = workers, max_wait, 0
        self._spacing, self._limit = spacing(rate) * MARGIN, float(workers)
        self._changed = threading.Condition()
        self._active = 0
        self._left: int | None = None
        self._next = self._paused = self._reset = self._slowed = self._probing = self._counted = 0.0
        self._informed = False

    @contextmanager
    def turn(self, stop: threading.Event) -> Iterator[float]:
        """Wait until a request may go. Gives the time at which it went."""
        with self._changed:
            while wait := self._wait():
                if stop.is_set():
                    raise StoppedError
                self._changed.wait(min(wait, 0.1))
            now = time.monotonic()
            self._active += 1
            self._next = now + self._spacing
            self._left = self._left and self._left - 1
            if not self._informed:
                self._informed, self._probing = True, now + PROBE
        try:
            yield now
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify_all()

    def _wait(self) -> float:
        now = time.monotonic()
        if self._left is not None and now >= self._reset:
            self._left, self._informed = None, False
        asked = max(self._paused, self._reset if self._left == 0 else 0) - now
        if asked > self.max_wait:
            self._paused, self._left = 0, None  # a later read asks the API again
            raise SourceError(
                f"The API asks for a wait of {asked:,.0f} s, and the limit is {self.max_wait:,.0f} s.",
                next_step="Run again later with `kit run --resume`, or raise `max_wait`.",
            )
        busy = self._active >= int(self._limit) or (self._active and now < self._probing)
        return max(asked, self._next - now, 0.1 if busy else 0)

    def hear(self, headers: Mapping[str, str], refused: bool, went: float) -> float | None:
        """Learn from a response, during its turn. Gives the wait that a refusal asked for."""
        left, reset = allowance(headers)
        asked = seconds_until(headers.get("Retry-After"))
        asked = reset if asked is None and refused and not left else asked
        with self._changed:
            now, self._probing = time.monotonic(), 0
            if left is not None and reset is not None:
                left = max(0, left - (self._active - 1))  # the others under way may not be counted yet
                if self._left is None or went > self._counted:
                    self._left, self._counted = left, now
                # A late answer from the window before must not end this one.
                self._left, self._reset = min(left, self._left), max(self._reset, now + reset)
            if asked is not None:
                self._paused = max(self._paused, now + asked)
        return asked

    def succeeded(self) -> None:
        with self._changed:
            self.successes += 1
            self._limit = min(self.workers, self._limit + 0.25 / self._limit)

    def strained(self, went: float) -> None:
        """Halve the workers, once for all the requests that were under way together."""
        with self._changed:
            if went > self._slowed:
                self._limit, self._slowed = max(1, self._limit / 2), time.monotonic()
