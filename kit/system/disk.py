"""Small files that another process may be reading."""

import os
import time
from contextlib import suppress
from pathlib import Path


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
