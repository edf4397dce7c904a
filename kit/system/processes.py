"""Ending a process with all that it started."""

from contextlib import suppress

import psutil


def kill_tree(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                member.kill()
