"""The fault campaign: `python -m tests.proof.campaign --engine duckdb --runs 500 --seed 1`."""

import argparse
import os
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from tests.offline import OFFLINE
from tests.proof.checks import BrokenPromise
from tests.proof.episode import Episode, Season
from tests.proof.runs import STAGES, forks, notes
from tests.proof.shop import API_FAULTS, DAYS

# A fault that is listed more often is dealt more often.
DECK = (
    *["kill at a step"] * 7,
    *["kill at a moment"] * 3,
    *["full disk", "connection lost", "race", "held file", "code edit"] * 2,
    *API_FAULTS,
    "bad batch",
    "plan killed",
)
EPISODES_IN_A_SEASON = 8
AROUND_COMMIT = ("commit", "commit", "commit", "record", "tidy")
IN_AN_EDITED_STAGE = ("draft", "lock", "undo", "delete", "insert", "cursors", "record", "commit")


def plan(fault, season, day, chance, engine, tried):
    """A fault's orders. `tried` counts the steps so far, so that the rare ones get their turn."""
    orders = {"fault": fault, "stage": chance.choice(STAGES), "after": chance.random() < 0.5}
    if fault in API_FAULTS:
        streams = ["orders", "customers", "products"] + ["lines"] * (fault != "repeated page")
        stream = chance.choice(streams)
        skip = chance.randrange(
            {"lines": 4, "products": 3, "orders": 1, "customers": 2}[stream] - (fault == "repeated page") or 1
        )
        # Once, a retry gets past it. Nine times, the stage fails.
        return {"fault": fault, "stream": stream, "skip": skip, "times": chance.choice((1, 9))}
    if fault == "kill at a moment":
        return orders | {"seconds": round(chance.random() * season.cpu[day][orders["stage"]], 3)}
    if fault in ("race", "bad batch"):
        return orders
    if fault in ("code edit", "plan killed"):
        place = {"stage": chance.choice(STAGES[2:]), "step": chance.choice(IN_AN_EDITED_STAGE), "nth": 1}
        return orders | place | {"plan": fault == "plan killed"}
    if fault == "held file" and chance.random() < 0.6:
        return orders | {"step": "copy"}
    places = season.steps[day]
    steps = sorted({step for _, step, _ in places})
    if fault == "connection lost":
        steps = [
            chance.choice([step for step in AROUND_COMMIT if step in steps])
            if engine != "duckdb"
            else "commit"
        ]
    step = min(chance.sample(steps, len(steps)), key=lambda step: tried[fault, step])
    tried[fault, step] += 1
    stage, _, nth = chance.choice([place for place in places if place[1] == step])
    orders |= {"stage": stage, "step": step, "nth": nth}
    return orders | ({"room": chance.choice((0, 4, 8, 16, 300)) * 1024} if fault == "full disk" else {})


def play(episode, faults, chance, real_share, tried):
    """A fault on each day. After a failure, the run is repeated, resumed, or left until the shop has moved on."""
    tally, left = Counter(), []
    with episode.reading():
        for day, fault in enumerate(faults):
            episode.open_day(day)
            engine, has_file = episode.standing_orders["engine"], (episode.root / ".kit/dev.duckdb").exists()
            fault = "kill at a step" if fault == "held file" and not has_file else fault
            orders = plan(fault, episode.season, day, chance, engine, tried)
            real, then = chance.random() < real_share, chance.choice(("rerun", "resume", "next day"))
            real = real and fault not in ("code edit", "plan killed")
            orders["runner"] = (real or fault == "plan killed") and chance.random() < 0.5
            # On a full disk there is no room for a copy, and the run would wait for the reader.
            beside = chance.random() < 0.2 and fault not in ("full disk", "code edit", "plan killed")
            orders["held"] = has_file and (fault == "held file" or beside)
            if fault == "plan killed":
                episode.recover(STAGES)
                struck, left = episode.strike_a_plan(orders), []
            elif fault == "code edit":
                if chance.random() < 0.5:  # then only the code has changed
                    episode.recover(STAGES)
                struck, left, then = episode.try_an_edit(orders), STAGES, "rerun"
            else:
                struck, left = episode.disturb(orders, real)
            names = [
                fault,
                "all faults",
                *["through kit run"] * real,
                *["with the file held"] * orders["held"],
            ]
            names += [f"{fault}: {orders['step']}"] if fault == "kill at a step" else []
            for name in names:
                tally[name, "planned"] += 1
                tally[name, "struck"] += struck
                tally[name, "stopped the run"] += (
                    struck if fault in ("code edit", "plan killed") else bool(left)
                )
            then = "resume" if real else "rerun" if then == "next day" and day == len(faults) - 1 else then
            if left and then != "next day":
                episode.recover(left if then == "resume" else STAGES, then == "resume", real)
            tally["followed by", then + " through kit run" * real] += bool(left)
    episode.check_the_past(chance.choice(episode.past))
    tally["the reader", "queries"] += episode.looks
    tally.update(("derived tables", refresh) for _, refresh in notes(episode.control / "refreshes"))
    return tally


class Campaign(ExitStack):
    def __init__(self, engine, seed, real_share=0.05, mount=False):
        super().__init__()
        self.seed, self.real_share, self.mount = seed, real_share, mount
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kit-campaign-"))).resolve()
        self.emulator, self.seasons = None, {}
        if engine == "snowflake":
            from tests.snowflake_fixtures import Emulator

            self.emulator = Emulator()
            self.callback(self.emulator.stop)
            os.environ["SNOWFLAKE_CONNECTIONS"] = self.emulator.connections()
        forks()

    def _episode(self, season, name):
        if not self.emulator:
            return Episode(season, self.folder / name, mount=self.mount)
        import snowflake.connector

        database = f"KIT_PROOF_{uuid.uuid4().hex[:12].upper()}"
        with snowflake.connector.connect(**self.emulator.settings) as admin:
            admin.cursor().execute(f"CREATE DATABASE {database}")
        target = {"engine": "snowflake", "connection": "emulator", "database": database, "protected": False}
        address = f"http://127.0.0.1:{self.emulator.address['port']}"
        return Episode(season, self.folder / name, target, address, self.mount)

    def season(self, episode):
        number = episode // EPISODES_IN_A_SEASON
        if number not in self.seasons:
            season = Season(f"{self.seed} {number}")
            with self._episode(season, f"undisturbed-{number}") as undisturbed:
                self.seasons[number] = season.record(undisturbed)
        return self.seasons[number]

    def play(self, number):
        """An episode's faults follow from the seed and its number alone."""
        turns = range(number * DAYS, (number + 1) * DAYS)
        decks = {
            n: random.Random(f"{self.seed} deck {n}").sample(DECK, len(DECK))
            for n in {t // len(DECK) for t in turns}
        }
        faults = [decks[turn // len(DECK)][turn % len(DECK)] for turn in turns]
        with self._episode(self.season(number), f"episode-{number}") as episode:
            try:
                return play(
                    episode, faults, random.Random(f"{self.seed} {number}"), self.real_share, Counter()
                )
            except BrokenPromise as error:
                print(f"BROKEN in episode {number} (repeat it with --episode {number}): {error}", flush=True)
                return Counter({("broken promises", "episodes"): 1})


def report(tally):
    columns = ("planned", "struck", "stopped the run")
    names = sorted({name for name, column in tally if column in columns})
    lines = [f"| Fault | {' | '.join(columns)} |", "|---|---:|---:|---:|"]
    lines += [f"| {name} | {' | '.join(str(tally[name, column]) for column in columns)} |" for name in names]
    lines += [
        f"{name}, {what}: {number}" for (name, what), number in sorted(tally.items()) if name not in names
    ]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=("duckdb", "snowflake"), default="duckdb")
    parser.add_argument("--runs", type=int, default=500, help="go on until so many faults have struck")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="episodes at once")
    parser.add_argument(
        "--real", type=float, default=0.05, help="the share of runs that go through `kit run`"
    )
    parser.add_argument("--mount", action="store_true", help="fill a real disk: a tmpfs, which needs root")
    parser.add_argument("--episode", type=int, help="play only this one")
    parser.add_argument("--output", type=Path, help="keep the figures so far in this file")
    given = parser.parse_args()
    os.environ.update(OFFLINE)
    tally, began = Counter({("broken promises", "episodes"): 0}), time.monotonic()
    with (
        Campaign(given.engine, given.seed, given.real, given.mount) as campaign,
        ThreadPoolExecutor(given.jobs) as pool,
    ):
        for first in count(0, given.jobs):
            numbers = range(first, first + given.jobs) if given.episode is None else [given.episode]
            for number in numbers:
                campaign.season(number)
            for played in pool.map(campaign.play, numbers):
                tally.update(played)
            struck, broken = tally["all faults", "struck"], tally["broken promises", "episodes"]
            print(f"{struck} faults struck after {time.monotonic() - began:.0f} s", file=sys.stderr)
            if given.output:
                given.output.write_text(report(tally))
            if struck + broken * DAYS >= given.runs or given.episode is not None:
                break
    print(report(tally), end="")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
