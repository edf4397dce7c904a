"""What several parts of the kit ask of the interpreter and the operating system."""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


def find_root(start: Path | None = None) -> Path | None:
    """The nearest folder upward that holds kit.toml."""
    here = (start or Path.cwd()).resolve()
    return next((folder for folder in (here, *here.parents) if (folder / "kit.toml").is_file()), None)


def share_project_code(root: Path | None = None, beside: str | None = None) -> None:
    """Let the modules under the project's root be imported. They come last, so they hide no package.
    As in Jupyter, those in the folder `beside` a notebook come before them."""
    with suppress(OSError):  # the working folder may be gone
        if (root := root or find_root()) and str(root) not in sys.path:
            sys.path.append(str(root))
    if beside:
        sys.path.insert(len(sys.path) - (sys.path[-1] == str(root)), beside)


def replace_file(file: Path, content: bytes, mode: int = 0o666, durable: bool = False) -> None:
    """Write so that a reader never sees half a file. A `durable` one also outlasts a power loss."""
    partial = file.with_name(f".{file.name}.partial")
    with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as opened:
        opened.write(content)
        if durable:
            opened.flush()
            os.fsync(opened.fileno())
    for _ in range(20):
        with suppress(PermissionError):  # Windows refuses while a reader has the file open
            partial.replace(file)
            return
        time.sleep(0.05)
    partial.replace(file)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Looking for cycles would take a third of such work's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def without(*modules: str) -> Iterator[None]:
    """Inside, these seem not to be installed: some libraries import slow ones just because they can."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            sys.modules.pop(name, None)


def kill_tree(process: "psutil.Process") -> None:
    import psutil

    with suppress(psutil.Error):
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                member.kill()
