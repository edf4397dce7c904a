"""One warehouse through the shop's days, checked after every run."""

import json
import os
import re
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime

import psutil

from kit.engines import open_warehouse
from kit.engines.catalog import Catalog
from kit.engines.overlay import SCRATCH
from kit.project.config import load_project
from kit.stages.connection import Connection
from tests.proof import checks, shop
from tests.proof.checks import BrokenPromise, Holdings
from tests.proof.reader import MARKS, hold_the_file, read_throughout
from tests.proof.runs import STAGES, Forked, KitRun, arm_notebooks, edit_code, forks, make_project, notes
from tests.support import Server

# Where two sessions create or alter one table at the same moment, the emulator refuses one with DuckDB's own words.
LOST_RACE = "ConflictError|write-write conflict on create|altered by a different transaction"
SIGNS = {
    "race": f"{LOST_RACE}|Waiting up to",
    "full disk": "No space left|File too large",
    "bad batch": "GateError",
}


@dataclass
class Season:
    """The shop's days, and what an undisturbed run did and left on each."""

    seed: object
    holdings: list = field(default_factory=list)
    steps: list = field(default_factory=list)  # each day's [stage, step, nth]
    cpu: list = field(default_factory=list)  # each day's seconds, by stage

    def __post_init__(self):
        self.shops = shop.history_of(self.seed)
        self.models = [shop.model(state, day, day in shop.EDITED) for day, state in enumerate(self.shops)]

    def record(self, episode, days=shop.DAYS):
        for day in range(days):
            episode.open_day(day)
            ending = episode.start({}, STAGES).wait()
            if len(ending.finished) < len(STAGES):
                raise BrokenPromise(f"day {day}: an undisturbed run failed: {ending.said}")
            self.holdings.append(Holdings.read(episode.root))
            checks.compare_with_model(self.holdings[-1], self.models[day], f"day {day}, undisturbed")
            self.steps.append(notes(episode.control / "steps"))
            self.cpu.append(dict(notes(episode.control / "cpu")))
        return self


class Episode(ExitStack):
    """`target` is a Snowflake target's settings, and `emulator` its address. `mount` needs root."""

    def __init__(self, season, folder, target=None, emulator=None, mount=False, broken=None):
        super().__init__()
        self.season, self.root, self.control = season, folder / "project", folder / "control"
        self.control.mkdir(parents=True)
        self.root.mkdir()
        if mount:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", self.root], check=True)
            self.callback(subprocess.run, ["umount", "--lazy", self.root], check=True)
        arm_notebooks(make_project(self.root, target))
        self.api, self.server = shop.Api(), self.enter_context(Server())
        self.server.routes["*"] = self.api
        engine = "snowflake" if target else "duckdb"
        self.standing_orders = {"engine": engine, "emulator": emulator, "mounted": mount, "broken": broken}
        self.days = dict.fromkeys(STAGES, -1)  # the day that each stage's tables show
        self.past, self.looks, self.started = [], 0, None

    def open_day(self, day):
        self.today, self.api.shop = day, self.season.shops[day]
        edit_code(self.root, day in shop.EDITED)

    def start(self, orders, stages, resume=False, real=False, as_run=True):
        self._give(orders)
        return self._launch(orders, stages, resume, real, as_run)

    def _give(self, orders):
        for name in ("struck", "steps", "cpu", "drafted"):
            (self.control / name).unlink(missing_ok=True)
        (self.control / "orders.json").write_text(json.dumps(self.standing_orders | orders))
        self.api.poisoned = orders.get("fault") == "bad batch"
        self.api.plan(
            *[orders[name] for name in ("fault", "stream", "skip", "times")] if "stream" in orders else []
        )

    def _launch(self, orders, stages, resume, real, as_run):
        environment = {"SHOP_URL": self.server.url, "PROOF_CONTROL": str(self.control)}
        environment["SHOP_TIMEOUT"] = "0.5" if orders.get("fault") == "timeout" else "60"
        if orders.get("plan"):
            return KitRun(self.root, environment, "plan", "--json")
        if real:
            return KitRun(self.root, environment, "run", *["--resume"] * resume)
        self.started = self.started if resume else datetime.now(UTC)  # a resumed run keeps the first's time
        return Forked(self.root, environment, stages, resume, self.started if as_run else None)

    def disturb(self, orders, real=False):
        """A run with a fault. Gives whether that struck, and the stages that are left to do."""
        fault, when = orders["fault"], f"day {self.today}, {'kit run' if real else 'forked'}, {orders}"
        racing = fault == "race"
        orders = orders | {"meet": not real}  # two of `kit run` never get as far as drafting together
        with self._holding(when) if orders.get("held") else nullcontext():
            runs = [self.start(orders, STAGES, real=real, as_run=not racing)]
            runs += [self._launch(orders, STAGES, False, real, False)] if racing else []
            endings = [run.wait() for run in runs]
            self._wait_for_orphans()
        (self.root / "ballast").unlink(missing_ok=True)
        said = "\n".join(ending.said for ending in endings)
        struck = self.api.struck or bool(notes(self.control / "struck"))
        struck = struck or (fault in SIGNS and bool(re.search(SIGNS[fault], said)))
        finished = {stage for ending in endings for stage in ending.finished}
        left = [stage for stage in STAGES if stage not in finished]
        before = dict(self.days)
        self.check(when, finished)
        if left and not struck:
            raise BrokenPromise(f"{when}: the run failed, and not of its fault: {said}")
        if racing and not real and any(one.said and not re.search(LOST_RACE, one.said) for one in endings):
            raise BrokenPromise(f"{when}: the loser of the race was not told so: {said}")
        if left and not (real or racing):
            self._check_error(when, said, self.days[left[0]] != before[left[0]])
        return struck, left

    def try_an_edit(self, orders):
        """The other edition of the code runs, is killed and is taken back. Gives whether the kill struck."""
        when, edited = f"day {self.today}, edited, {orders}", self.today not in shop.EDITED
        model, before = shop.model(self.api.shop, self.today, edited), Holdings.read(self.root)
        edit_code(self.root, edited)
        ending = self.start(orders, STAGES).wait()
        if ending.said not in ("", "killed"):
            raise BrokenPromise(f"{when}: the run failed, and not of its fault: {ending.said}")
        holdings = Holdings.read(self.root)
        for stage in STAGES[2:]:
            tables = holdings.stages[stage]
            untouched = stage not in ending.finished and tables == before.stages[stage]
            if not (untouched or checks.fits_model(tables, model)):
                raise BrokenPromise(f"{when}: {stage} is neither as it was nor as the edit would build it")
        edit_code(self.root, not edited)
        return bool(notes(self.control / "struck"))

    def strike_a_plan(self, orders):
        """After a good run, plan the other edition of the code with a fault, and then again without one."""
        when, edited = f"day {self.today}, kit plan, {orders}", self.today not in shop.EDITED
        before = Holdings.read(self.root), self._footprint()
        edit_code(self.root, edited)
        ending = self.start(orders, STAGES).wait()
        self._wait_for_orphans()
        struck = bool(notes(self.control / "struck"))
        if struck == bool(ending.finished):
            raise BrokenPromise(f"{when}: the plan's exit code does not tell its fate: {ending.said}")
        if Holdings.read(self.root) != before[0]:
            raise BrokenPromise(f"{when}: the plan changed the target")
        if not orders["runner"] and self._footprint() != before[1]:  # a killed one cannot tidy up
            raise BrokenPromise(f"{when}: the plan left {self._footprint() - before[1]}")
        ending = self.start({"plan": True}, STAGES).wait()
        if not ending.finished:
            raise BrokenPromise(f"{when}: the next plan failed: {ending.said}")
        if (Holdings.read(self.root), self._footprint()) != before:
            raise BrokenPromise(f"{when}: the next plan changed the target: {self._footprint() ^ before[1]}")
        old, new = self.season.models[self.today], shop.model(self.api.shop, self.today, edited)
        checks.compare_plan(json.loads(ending.said[ending.said.index("{") :]), old, new, when)
        edit_code(self.root, not edited)
        return struck

    def _footprint(self):
        """The folders of plans, and the DuckDB file's time or all of the emulator's tables and views."""
        project = load_project(self.root)
        found = {path for path in self.root.glob(".kit/plans/*/*") if path.is_dir()}
        if self.standing_orders["engine"] == "duckdb":
            return found | {(self.root / ".kit/dev.duckdb").stat().st_mtime_ns}
        with closing(open_warehouse(project, project.target())) as warehouse:
            warehouse.schemas = (*warehouse.schemas, SCRATCH)
            return found | set(warehouse.shapes())

    @contextmanager
    def _holding(self, when):
        """Another program has the DuckDB file open throughout, and must keep its snapshot."""
        wanted = {
            table: Counter(tuple(dict(row)[name] for name in MARKS[table]) for row in rows.elements())
            for table, rows in Holdings.read(self.root).rows().items()
            if table in MARKS
        }
        ours, theirs = forks().Pipe()
        holder = forks().Process(
            target=hold_the_file, args=(self.root / ".kit/dev.duckdb", theirs), daemon=True
        )
        holder.start()
        theirs.close()
        with ours:
            ours.recv()
            yield
            ours.send(list(wanted))
            if ours.recv() != wanted:
                raise BrokenPromise(f"{when}: a reader that held the file lost its snapshot")
        holder.join()

    def _wait_for_orphans(self):
        """The kernel of a killed runner takes a moment to end."""
        pids = [int(file.name) for file in self.root.glob(".kit/**/.processes/*")]
        psutil.wait_procs(
            [p for p in psutil.process_iter(["cwd"]) if p.pid in pids and p.info["cwd"] == str(self.root)], 30
        )

    def _check_error(self, when, said, published):
        if "Nothing was published" in said and published:
            raise BrokenPromise(f"{when}: the stage was published, and its error denies it: {said}")
        if said not in ("", "killed") and "KitError" not in said.partition(":")[0]:
            raise BrokenPromise(f"{when}: the error is not the kit's: {said}")

    def recover(self, left, resume=False, real=False):
        when = f"day {self.today}, the {'resumed ' * resume}{'kit run' if real else 'run'} after a fault"
        ending = self.start({}, left, resume, real).wait()
        if left[-1] not in ending.finished:
            raise BrokenPromise(f"{when}: it failed: {ending.said}")
        holdings = self.check(when, STAGES)
        checks.compare_with_model(holdings, self.season.models[self.today], when)
        if holdings.untidy:
            raise BrokenPromise(f"{when}: {holdings.untidy} are not tidied")

    def check(self, when, finished):
        """Each stage is exactly as some day's undisturbed run left it; a finished one, as today's did."""
        holdings, upstream = Holdings.read(self.root), self.today
        for stage in STAGES:
            day = checks.day_of(stage, holdings, self.season.holdings, when)
            if not (self.today if stage in finished else self.days[stage]) <= day <= upstream:
                raise BrokenPromise(f"{when}: {stage} shows day {day}; before, the stages showed {self.days}")
            self.days[stage] = upstream = day
        self.past.append(holdings)
        return holdings

    def check_the_past(self, then):
        """The undo log has come through the faults too."""
        project = load_project(self.root)
        with Connection(project, project.target()) as connection:
            warehouse = connection.warehouse
            for table in then.rows().keys() & Catalog.read(warehouse).tables().keys():
                past = connection.table(table, as_of=then.head)
                shape = next(tables[table]["types"] for tables in then.stages.values() if table in tables)
                if checks.rows_of(warehouse, connection.backend.compile(past), shape) != then.rows()[table]:
                    raise BrokenPromise(f"{table} as of commit {then.head} is not what it was then")

    @contextmanager
    def reading(self):
        (looks := self.control / "looks").touch()
        stop, stopper = forks().Pipe(duplex=False)
        arguments = (self.root, dict(os.environ), self.season.models, self.control, stop)
        reader = forks().Process(target=read_throughout, args=arguments, daemon=True)
        reader.start()
        try:
            yield
        finally:
            stopper.send(True)
            reader.join()
        self.looks += len(notes(looks))
        for fault in filter(None, [*notes(looks), reader.exitcode]):
            raise BrokenPromise(f"the reader: {fault}")
