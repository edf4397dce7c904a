"""Faults inside a stage's process. It wraps the kit's methods from outside, and takes its orders from a file.

The orders are JSON, in the folder that PROOF_CONTROL names:
`fault`, the `stage` that it strikes, the `step` and its `nth` statement, and `after` or before that statement.
The step `copy` is a write to disk while the DuckDB file is replaced under a reader. With `plan`, the steps are
those in a plan's overlay.
"""

import json
import os
import re
import resource
import shutil
import signal
import threading
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

from kit import gates
from kit.engines.duckdb.file import DatabaseFile
from kit.project.errors import WarehouseError
from kit.stages import Stage, magic

_OWN = r'"(raw|staging|curated)"\.'
STEPS = {
    "draft": r"CREATE (TEMPORARY )?(TABLE|VIEW) \S*work_\d",
    "ddl": rf'(CREATE|ALTER|DROP) .{{0,30}}({_OWN}|"_kit"\."(?!uploads|work_))',
    "lock": r'UPDATE "_kit"."head" SET commit_id = commit_id \+',
    "undo": r'INSERT INTO "_kit"."undo__',
    "held": r'(INSERT INTO|DELETE FROM) "_kit"."held__',
    "delete": rf"DELETE FROM {_OWN}",
    "insert": rf"INSERT INTO {_OWN}",
    "cursors": r'INSERT INTO "_kit"."versions"',
    "record": r'INSERT INTO "_kit"."commits"',
    "commit": "COMMIT",
}


class Saboteur:
    def __init__(self):
        self.control = Path(os.environ["PROOF_CONTROL"])
        self.orders = json.loads((self.control / "orders.json").read_text())
        self.fault, self.stage, self.phase, self.seen = self.orders.get("fault"), None, None, Counter()
        _wrap(gates, "judge_all", self._judging)
        _wrap(Stage, "publish", self._publishing)
        if self.orders["engine"] == "duckdb":
            from kit.engines.duckdb.warehouse import DuckDBWarehouse as Warehouse
        else:
            from kit.engines.snowflake import connection as snowflake_connection
            from kit.engines.snowflake.warehouse import SnowflakeWarehouse as Warehouse

            snowflake_connection._RETRY_WAITS = (0, 0)  # the same tries, without two minutes of waiting
        if self.orders.get("plan"):
            from kit.engines.overlay import Overlay as Warehouse
        _wrap(Warehouse, "rows", self._statement)
        if self.orders.get("step") == "copy":
            _wrap(DatabaseFile, "_replace_with_copy", self._copying)
        if broken := self.orders.get("broken"):
            BREAKAGES[broken](Warehouse)

    def enter(self, stage):
        self.stage, self.phase, self.seen = stage, None, Counter()
        self._began = time.process_time()
        if self.fault == "kill at a moment" and stage == self.orders["stage"]:
            threading.Thread(target=self._count_down, daemon=True).start()

    def follow_models(self):
        def enter_and_publish(publish, project, context, *rest):
            self.enter(context.stage)
            publish(project, context, *rest)

        _wrap(magic, "publish_model", enter_and_publish)

    def _copying(self, replace, file):
        """The copy is synced before it is renamed into place, and its folder afterwards."""
        fates = iter([lambda: None] * self.orders["after"] + [self._kill])
        with mock.patch("os.fsync", lambda descriptor: next(fates, lambda: None)()):
            return replace(file)

    def _count_down(self):
        """By CPU time, so that the moment does not depend on the machine's load."""
        while time.process_time() - self._began < self.orders["seconds"]:
            time.sleep(0.002)
        self._kill()

    def note(self, file, *what):
        with suppress(OSError), (self.control / file).open("a") as notes:
            print(json.dumps(what), file=notes)

    def _kill(self):
        self.note("struck", self.stage)
        if self.orders.get("runner"):
            os.kill(int((self.control / "runner.pid").read_text()), signal.SIGKILL)
            self.fault = None  # the kernel works on, until it learns that the runner is gone
        else:
            os.kill(os.getpid(), signal.SIGKILL)

    def _judging(self, judge, *arguments):
        self.phase = "gate"
        try:
            return judge(*arguments)
        finally:
            self.phase = None

    def _publishing(self, publish, *arguments):
        if self.fault == "race" and self.stage == self.orders["stage"] and self.orders["meet"]:
            self.note("drafted", os.getpid())
            deadline = time.monotonic() + 60
            while (
                len((self.control / "drafted").read_text().splitlines()) < 2 and time.monotonic() < deadline
            ):
                time.sleep(0.01)
        receipt = publish(*arguments)
        self.note("cpu", self.stage, time.process_time() - self._began)
        for name, table in receipt.tables.items():
            if table.refresh:
                self.note("refreshes", name, table.refresh)
        return receipt

    def _step_of(self, sql):
        step = next((name for name, start in STEPS.items() if re.match(start, sql, re.I)), None)
        if step == "record":
            self.phase = "recorded"
        return (
            "gate" if self.phase == "gate" else "tidy" if (step, self.phase) == ("ddl", "recorded") else step
        )

    def _statement(self, rows, warehouse, sql):
        if (step := self._step_of(sql)) is None:
            return rows(warehouse, sql)
        self.seen[step] += 1
        place = [self.stage, step, self.seen[step]]
        if self.fault is None:
            self.note("steps", *place)
        if place != [self.orders.get(name) for name in ("stage", "step", "nth")]:
            return rows(warehouse, sql)
        if self.fault == "connection lost":
            return self._lose_answer(rows, warehouse, sql)
        strike = self._fill_disk if self.fault == "full disk" else self._kill
        if not self.orders["after"]:
            strike()
        found = rows(warehouse, sql)
        if self.orders["after"]:
            strike()
        return found

    def _lose_answer(self, rows, warehouse, sql):
        self.note("struck", self.stage)
        lands = self.orders["after"]
        if self.orders["engine"] == "duckdb":  # it has no connection to lose, so its answer is withheld
            rows(warehouse, sql if lands else "ROLLBACK")
            raise WarehouseError("No answer.")
        fault = {"database": warehouse.target.database, "statement": sql, "lands": lands}
        urllib.request.urlopen(
            self.orders["emulator"] + "/emulator/fault", json.dumps(fault).encode()
        ).close()
        return rows(warehouse, sql)

    def _fill_disk(self):
        room = self.orders["room"]
        if not self.orders["mounted"]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            return
        with open("ballast", "wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(".").free - room)


def _wrap(owner, name, around):
    inner = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: around(inner, *arguments, **options))


def _no_transaction(warehouse):
    skipped = ("BEGIN", "COMMIT", "ROLLBACK")
    _wrap(warehouse, "rows", lambda rows, self, sql: [] if sql in skipped else rows(self, sql))


def _no_gate(warehouse):
    _wrap(
        gates,
        "load_suite",
        lambda load, project, table, *rest: None if "products" in table else load(project, table, *rest),
    )


def _no_delete(warehouse):
    _wrap(
        warehouse,
        "rows",
        lambda rows, self, sql: [] if re.match(STEPS["delete"], sql, re.I) else rows(self, sql),
    )


def _no_conflict(warehouse):
    from kit.store.commit import Commit

    Commit._refuse_conflict = lambda *arguments: None


def _table_by_table(warehouse):
    def load_and_publish(load, stage, table, source):
        load(stage, table, source)
        stage.publish()
        looks = Path(os.environ["PROOF_CONTROL"], "looks")
        enough = len(looks.read_text().splitlines()) + 2
        while len(looks.read_text().splitlines()) < enough:
            time.sleep(0.01)

    _wrap(Stage, "load", load_and_publish)


def _blind_to_edits(warehouse):
    from kit.stages.derived import Derivation

    _wrap(
        Derivation,
        "_define",
        lambda define, self, *rest: self.stored.query if self.stored else define(self, *rest),
    )


def _no_undo_log(warehouse):
    _wrap(
        warehouse,
        "rows",
        lambda rows, self, sql: [] if re.match(STEPS["undo"], sql, re.I) else rows(self, sql),
    )


# Ways to break the product on purpose, which the checks must notice.
BREAKAGES = {
    "no transaction": _no_transaction,
    "no gate": _no_gate,
    "no delete": _no_delete,
    "no conflict check": _no_conflict,
    "table by table": _table_by_table,
    "blind to edits": _blind_to_edits,
    "no undo log": _no_undo_log,
}
