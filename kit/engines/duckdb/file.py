"""Sharing a DuckDB file with other programs. DuckDB admits one writer or any number of readers."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from kit.project.config import Project, Target
from kit.project.context import current_run
from kit.project.errors import ConfigError, WarehouseError

# A writer waits for readers about as long as a copy would take: most of them are done by then.
_PATIENCE, _BYTES_A_SECOND = 0.3, 500e6


class DatabaseFile:
    def __init__(self, project: Project, target: Target) -> None:
        self.project, self.target = project, target
        self.path = (project.root / Path(target.path or f".kit/{target.name}.duckdb").expanduser()).resolve()
        if "?" in str(self.path):  # it takes the rest for a URL's query, and misplaces its log
            raise ConfigError(
                f"DuckDB cannot use a path that holds ?: {self.path}",
                next_step="Rename the folder, or set `path`.",
            )
        # The next version of the file, until it is renamed into place.
        self._next = self.path.with_name(self.path.name + ".new")
        self._turnstile: FileLock | None = None
        self._writers = FileLock(self.path.with_name(self.path.name + ".lock"), thread_local=False)

    def stamp(self) -> object | None:
        with suppress(OSError):
            file = self.path.stat()
            # A commit may sit in the log alone; and a coarse clock would hide a second commit.
            if file.st_mtime_ns % 10**7 and not Path(f"{self.path}.wal").exists():
                return file.st_ino, file.st_size, file.st_mtime_ns
        return None

    def open(self, attach: Callable[[], object], write: bool) -> None:
        """Call `attach` until the file is free. A waiter keeps the turnstile, so that the kit's own
        readers let a writer in. The caller must `unlock` afterwards, whatever happens."""
        if self._turnstile is None:
            lock = self.project.private("locks") / f"{self.target.name}.turnstile"
            self._turnstile = FileLock(lock, thread_local=False)
        siblings, obstacle = _join_run(), ""
        began = since = time.monotonic()
        while True:
            with suppress(Timeout):
                self._turnstile.acquire(blocking=False)
            if self._turnstile.is_locked or time.monotonic() - began > 1:
                try:
                    self._in_turn(attach) if write else attach()
                    return
                except duckdb.IOException as error:
                    holder = re.search(r"(?:held|open) in\s+(.*?\(PID (\d+)\))", str(error), re.DOTALL)
                    if not holder and not re.search("Could not set lock|another process", str(error)):
                        raise
                now = time.monotonic()
                if holder and siblings and (siblings / holder[2]).exists():
                    since = now
                waited = now - since
                patience = min(_PATIENCE + self.path.stat().st_size / _BYTES_A_SECOND, self.target.lock_wait)
                if write and not obstacle and waited > patience:
                    try:
                        if self._in_turn(self._replace_with_copy):
                            continue
                    except OSError as error:
                        obstacle = f" A copy to write to could not be made: {error}."
                if waited > self.target.lock_wait:
                    raise WarehouseError(
                        f"{self.path} is held by {holder[1] if holder else 'another program'}, "
                        f"still after {self.target.lock_wait:g} s.{obstacle}",
                        "The warehouse is unchanged by this call.",
                        "Close that program's connection, or raise lock_wait for the target; then try again.",
                    )
            time.sleep(0.01)

    def unlock(self) -> None:
        self._writers.release(force=True)
        if self._turnstile is not None:
            self._turnstile.release(force=True)

    def create(self, make: Callable[[Path], object]) -> None:
        """Under another name first: DuckDB cannot open a file whose creation was cut short."""

        def unless_made() -> None:
            if not self.path.exists():
                make(self._next)
                self._next.replace(self.path)

        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._in_turn(unless_made)

    def _in_turn(self, step: Callable[[], object]) -> object:
        """Writers create, replace and open the file one at a time, or one could open a replaced file.
        The lock is beside the file, since several projects may name it."""
        with self._writers:
            self._next.unlink(missing_ok=True)  # left by a crash
            return step()

    def _replace_with_copy(self) -> bool:
        """Leave the readers on the old file, which keeps their snapshot. False if a writer holds it.
        The copy has the same bytes, so a log beside the file still belongs to it."""
        if sys.platform == "win32":  # an open file cannot be replaced there
            return False
        import fcntl

        with self.path.open("rb") as old:
            try:
                # The lock that DuckDB's readers take. It keeps writers out until the rename.
                fcntl.lockf(old, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                return False
            facts = os.fstat(old.fileno())
            try:
                with self._next.open("wb") as new:
                    os.fchmod(new.fileno(), facts.st_mode)
                    with suppress(PermissionError):
                        os.fchown(new.fileno(), -1, facts.st_gid)
                        os.fchown(new.fileno(), facts.st_uid, -1)
                    shutil.copyfileobj(old, new, 2**20)  # closing a second handle would drop the lock
                    new.flush()
                    os.fsync(new.fileno())
                self._next.replace(self.path)
            finally:
                self._next.unlink(missing_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could bring back the old file, without later commits
        finally:
            os.close(folder)
        return True


def _join_run() -> Path | None:
    """List this process among its run's stages, which wait for each other without a limit."""
    run = current_run()
    if run is None:
        return None
    siblings = Path(run.folder) / ".processes"
    siblings.mkdir(exist_ok=True)
    (siblings / str(os.getpid())).touch()
    return siblings
