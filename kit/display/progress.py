"""One line that shows how far a long read has come, and is gone when the read ends."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kit.display.blocks import as_text
from kit.project.context import VARIABLE

QUIET_SECONDS = 0.5  # quick work shows nothing
REDRAW_SECONDS = 0.2


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call, as often as is handy, with the requests and records so far."""
    draw = _screen()
    began = time.monotonic()
    due, drawn = began + QUIET_SECONDS, False

    def update(requests: int, records: int) -> None:
        nonlocal due, drawn
        if draw is None or (now := time.monotonic()) < due:
            return
        due, drawn = now + REDRAW_SECONDS, True
        asked = f"{requests:,} requests, " if requests else ""
        draw(as_text([f"{label}: {asked}{records:,} records, {now - began:.0f} s"]))

    try:
        yield update
    finally:
        if draw and drawn:
            draw("")


def _screen() -> Callable[[str], None] | None:
    """How to redraw the line, or None where nobody is watching."""
    if os.environ.get(VARIABLE):
        return None
    if "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _NotebookLine()
    return _terminal_line if sys.stderr and sys.stderr.isatty() else None


def _terminal_line(text: str) -> None:
    width = shutil.get_terminal_size().columns - 1  # a wrapped line cannot be overwritten
    print(f"\r{text[:width]:{width}}\r", end="", file=sys.stderr, flush=True)


class _NotebookLine:
    """One output that is replaced, where printed lines would pile up in the saved notebook."""

    handle: Any = None

    def __call__(self, text: str) -> None:
        from IPython.display import display

        if self.handle is None:
            self.handle = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self.handle.update({"text/plain": text}, raw=True)
