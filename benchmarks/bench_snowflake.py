"""A simulation: two nights of the NHL pipeline on the Snowflake emulator, with a delay for each statement.

No real account is involved. The peer is the time that the kit aims for, not another tool.
"""

import os
import sys
from datetime import timedelta
from unittest import mock

import snowflake.connector

from benchmarks.harness import AIM, Measure, Result, measure
from kit.demo import api, scaffold, season
from tests.snowflake_fixtures import Emulator

DELAY = 0.4  # seconds
TARGET = '[targets.prod]\nengine = "snowflake"\nconnection = "emulator"\ndatabase = "NHL"\n'


def run(work, scale):
    folder, emulator = work / "kit", Emulator()
    scaffold.init(folder)
    with (folder / "kit.toml").open("a") as settings:
        settings.write(f"\n{TARGET}")

    def night(today):
        before = len(emulator.statements("NHL"))
        with (
            api.serve(today) as url,
            mock.patch.dict(os.environ, SNOWFLAKE_CONNECTIONS=emulator.connections()),
        ):
            params = [
                f"--param={pair}" for pair in (f"base_url={url}", f"start={season.FIRST_DAY}", f"end={today}")
            ]
            seconds = measure(
                sys.executable, "-m", "kit", "run", "--target=prod", *params, cwd=folder
            ).seconds
        return Measure(seconds), len(emulator.statements("NHL")) - before

    try:
        with snowflake.connector.connect(**emulator.settings) as admin:
            admin.cursor().execute("CREATE DATABASE NHL")
            last = season.FIRST_DAY + timedelta(min(max(4, round(4 * scale)), season.DAYS - 1))
            for earlier in (2, 1):  # these make the tables and their undo logs
                night(last - timedelta(earlier))
            for label, aim in (("a day of new games", 40), ("nothing new", 15)):
                emulator.delay("NHL", DELAY)
                measured, statements = night(last)
                [(points,)] = admin.cursor().execute("SELECT SUM(points) FROM analytics.league_table")
                assert points == sum(record["points"] for _, record in season.records(last))
                title = f"Simulated Snowflake, {DELAY} s a statement: {label} ({statements} statements)"
                yield Result(title, measured, AIM, Measure(aim), speedup=1)
    finally:
        emulator.stop()
