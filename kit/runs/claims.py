"""One run at a time on a target: a file lock on this machine, and a lease in a shared warehouse."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from kit.project.config import Project, Target
from kit.project.errors import ConflictError, WarehouseError
from kit.runs.records import read_runs
from kit.runs.stopping import Stop
from kit.runs.summary import Say

if TYPE_CHECKING:
    from kit.engines.base import Warehouse

CLAIM = "_kit.run_claim"
LEASE_SECONDS = 60.0  # a claim that is not renewed for this long belongs to a dead run


@contextmanager
def claim_machine(project: Project, target: Target, say: Say) -> Iterator[None]:
    """The system frees this lock when its holder dies."""
    lock = FileLock(project.private("claims") / f"{target.name}.lock")

    def holder() -> str:
        return next(
            (f"Run {run.id}" for run in read_runs(project, target.name) if not run.ended), "Another run"
        )

    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"{holder()} is using {target.name}. Waiting up to {target.lock_wait:g} s.")
        try:
            lock.acquire(timeout=target.lock_wait)
        except Timeout:
            raise _busy(holder(), target) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim_warehouse(project: Project, target: Target, run: str, stop: Stop, say: Say) -> Iterator[None]:
    from kit.engines import is_remote, open_warehouse

    if not is_remote(target):  # the machine's lock covers a local file
        yield
        return
    from kit.engines.catalog import Catalog

    with closing(open_warehouse(project, target)) as warehouse:
        lease, over = _Lease(warehouse, run), threading.Event()
        if CLAIM not in Catalog.read(warehouse).shapes:  # the read refuses a newer format
            lease.create()
        if not lease.acquire({earlier.id for earlier in read_runs(project, target.name)}, stop, say):
            yield
            return
        renewing = threading.Thread(target=lease.keep, args=(over, stop), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            over.set()
            renewing.join()
            with suppress(WarehouseError):  # it lapses by itself
                lease.update(None, f"run_id = {lease.literal(run)}")


class _Lease:
    """The one row of `_kit.run_claim` names the holder. Its heartbeat is the table's comment, since setting
    that neither queues nor wakes a compute warehouse. Times are the warehouse's: machines' clocks differ."""

    def __init__(self, warehouse: "Warehouse", run: str) -> None:
        self.warehouse, self.run = warehouse, run
        self.table, self.literal = warehouse.dialect.table(CLAIM), warehouse.dialect.literal
        self.offset: float | None = None  # from this machine's monotonic clock to the warehouse's

    def create(self) -> None:
        self.warehouse.create_schema("_kit")
        self.warehouse.rows(  # made with its row in one statement, so that there are never two
            f"CREATE TABLE IF NOT EXISTS {self.table} AS "
            "SELECT NULL::VARCHAR AS run_id, ''::VARCHAR AS beat, CURRENT_TIMESTAMP AS renewed"
        )

    def acquire(self, local_runs: set[str], stop: Stop, say: Say) -> bool:
        """False if the run was stopped meanwhile. A holder in `local_runs` is dead: we have its lock."""
        target, seen = self.warehouse.target, set[float]()
        began = time.monotonic()
        deadline = began + target.lock_wait
        if self.update(self.run, "run_id IS NULL"):
            if time.monotonic() - began > LEASE_SECONDS / 4:  # it queued, so the row's time is already old
                self._beat()
            return True
        while not stop.reason:
            [(holder, beat, renewed)] = self.warehouse.rows(f"SELECT run_id, beat, renewed FROM {self.table}")
            now, last = self._now(), renewed.timestamp()
            if holder is not None:
                beating, _, at = self.warehouse.comment(CLAIM).rpartition(" ")
                last = max(last, float(at)) if beating == holder else last
            if holder is None or holder in local_runs or now - last > LEASE_SECONDS:
                if self.update(self.run, f"beat = {self.literal(beat)}"):
                    self._beat()
                    return True
                continue
            if not seen:
                say(f"Run {holder}, on another machine, has claimed {target.name}. Waiting.")
            seen.add(last)
            if len(seen) > 1 and time.monotonic() > deadline:  # it renewed, so it lives
                raise _busy(f"Run {holder}, on another machine,", target)
            time.sleep(LEASE_SECONDS / 30)
        return False

    def keep(self, over: threading.Event, stop: Stop) -> None:
        """A late or failed heartbeat is no reason to stop: only another holder is."""
        renewed = time.monotonic()
        while not over.wait(LEASE_SECONDS / 4):
            with suppress(WarehouseError):
                ours = self.warehouse.comment(CLAIM).rpartition(" ")[0] == self.run
                late = time.monotonic() - renewed > LEASE_SECONDS
                self._beat()
                if (late or not ours) and (holder := self._holder()) != self.run:
                    stop.ask(f"{f'Run {holder}' if holder else 'Another run'} has taken over the target.")
                    return
                renewed = time.monotonic()

    def update(self, holder: str | None, condition: str) -> bool:
        [(changed, *_)] = self.warehouse.rows(
            f"UPDATE {self.table} SET run_id = {self.literal(holder)}, beat = '{uuid.uuid4().hex}', "
            f"renewed = CURRENT_TIMESTAMP WHERE {condition}"
        )
        return bool(changed)

    def _now(self) -> float:
        # On its own: a query that queues would give the time at which it was sent.
        now = self.warehouse.value("SELECT CURRENT_TIMESTAMP").timestamp()
        self.offset = now - time.monotonic()
        return now

    def _beat(self) -> None:
        note = f"{self.run} {self._now() if self.offset is None else time.monotonic() + self.offset:.3f}"
        self.warehouse.rows(f"COMMENT ON TABLE {self.table} IS {self.literal(note)}")

    def _holder(self) -> str | None:
        return self.warehouse.value(f"SELECT run_id FROM {self.table}")


def _busy(holder: str, target: Target) -> ConflictError:
    return ConflictError(
        f"{holder} is still using the target {target.name}.",
        "No stage has run.",
        f"Run again when it has ended, or raise lock_wait under [targets.{target.name}].",
    )
