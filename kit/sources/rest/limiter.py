"""When the next request may go: the declared rate, the API's own headers, and signs of overload."""

import math
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

from kit.project.context import command
from kit.project.errors import ConfigError, SourceError
from kit.sources.cursor import points
from kit.sources.rest.workers import StoppedError
from kit.values.times import duration

PROBE = 0.25  # how long the first request goes alone, so that its headers can limit the rest
MARGIN = 1.02  # requests that leave evenly do not arrive evenly


def spacing(rate: str | float | None) -> float:
    """The seconds between requests, for a rate such as "10/s", "100/min" or "50/10s"."""
    if rate is None:
        return 0
    count, _, period = str(rate).replace(" ", "").partition("/")
    with suppress(ValueError, ConfigError):
        if float(count) > 0:
            period = period if period[:1].isdigit() else f"1{period or 's'}"
            return duration(period).total_seconds() / float(count)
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


class RateLimiter:
    """Shared by all the workers of one API."""

    def __init__(self, workers: int, rate: str | float | None, max_wait: float) -> None:
        self.workers, self.max_wait, self.successes = workers, max_wait, 0
        self._spacing, self._concurrency = spacing(rate) * MARGIN, float(workers)
        self._changed = threading.Condition()
        self._active = 0
        self._remaining: int | None = None  # in the API's current window
        self._lowest_said = sys.maxsize  # by any answer since `_counted_at`
        self._next_at = self._paused_until = self._reset_at = self._counted_at = self._halved_at = 0.0
        self._must_probe, self._probing_until = True, 0.0

    @contextmanager
    def acquire(self, stop: threading.Event) -> Iterator[float]:
        """Wait until a request may go. Gives the time at which it went."""
        with self._changed:
            while wait := self._wait():
                if stop.is_set():
                    raise StoppedError
                self._changed.wait(min(wait, 0.1))
            now = time.monotonic()
            self._active += 1
            self._next_at = now + self._spacing
            self._remaining = self._remaining and self._remaining - 1
            if self._must_probe:  # an API that is known to have a limit is waited for, however slow
                self._must_probe, self._probing_until = False, math.inf if self._reset_at else now + PROBE
        try:
            yield now
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify_all()

    def _wait(self) -> float:
        now = time.monotonic()
        if self._remaining is not None and now >= self._reset_at:
            self._remaining, self._must_probe = None, True
        asked = max(self._paused_until, self._reset_at if self._remaining == 0 else 0) - now
        if asked > self.max_wait:
            self._paused_until, self._remaining = 0, None  # a later read asks the API again
            raise SourceError(
                f"The API asks for a wait of {asked:,.0f} s, and the limit is {self.max_wait:,.0f} s.",
                next_step=f"Run again later with {command('run', '--resume')}, or raise `max_wait`.",
            )
        probing = self._must_probe or now < self._probing_until
        busy = self._active >= int(self._concurrency) or (self._active and probing)
        return max(asked, self._next_at - now, 0.1 if busy else 0)

    def record_response(self, headers: Mapping[str, str], refused: bool, sent_at: float) -> float | None:
        """Call it inside `acquire`. Gives the wait that a refusal asked for."""
        remaining, reset = allowance(headers)
        asked = seconds_until(headers.get("Retry-After"))
        asked = reset if asked is None and refused and not remaining else asked
        with self._changed:
            now, self._probing_until = time.monotonic(), 0
            if remaining is not None and reset is not None:
                self._count(remaining, now + reset, sent_at)
            if asked is not None:
                self._paused_until = max(self._paused_until, now + asked)
        return asked

    def _count(self, said: int, reset_at: float, sent_at: float) -> None:
        """Answers come out of order. One may raise the count only if it was sent after the last that did."""
        is_new_window = self._remaining is None or reset_at > self._reset_at + 1
        lowest = said if is_new_window else min(said, self._lowest_said)
        remaining = max(0, lowest - (self._active - 1))  # the others may not be counted yet
        if self._remaining is None or sent_at > self._counted_at:
            self._remaining, self._counted_at, self._lowest_said = remaining, time.monotonic(), sys.maxsize
        else:
            self._remaining, self._lowest_said = min(remaining, self._remaining), lowest
        # A late answer from the window before must not end this one.
        self._reset_at, self._must_probe = max(self._reset_at, reset_at), False

    def record_success(self) -> None:
        with self._changed:
            self.successes += 1
            self._concurrency = min(self.workers, self._concurrency + 0.25 / self._concurrency)

    def record_overload(self, sent_at: float) -> None:
        """Halve the workers, once for all the requests that were under way together."""
        with self._changed:
            if sent_at > self._halved_at:
                self._concurrency, self._halved_at = max(1, self._concurrency / 2), time.monotonic()
