"""Snowflake for tests: the emulator, or with KIT_TEST_SNOWFLAKE=<connection> scratch databases in a real account."""

import json
import os
import subprocess
import urllib.request
import uuid
from pathlib import Path

import pytest
import tomlkit
from uv import find_uv_bin

REAL = os.environ.get("KIT_TEST_SNOWFLAKE")


class Emulator:
    def __init__(self):
        script = Path(__file__).with_name("snowflake_emulator.py")
        self.process = subprocess.Popen(
            [find_uv_bin(), "run", "--quiet", "--script", script, "0", "--attached"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        port = self.process.stdout.readline()
        assert port, "the Snowflake emulator did not start"
        self.address = {"account": "emulator", "host": "127.0.0.1", "port": int(port), "protocol": "http"}
        self.settings = self.address | {"user": "tester", "password": "emulator-password"}

    def connections(self, **others):
        """The value of SNOWFLAKE_CONNECTIONS, which stands in for connections.toml, in subprocesses too."""
        return tomlkit.dumps({"emulator": self.settings, **others})

    def _ask(self, path, body=None):
        url = f"http://127.0.0.1:{self.address['port']}/emulator/{path}"
        with urllib.request.urlopen(url, body and json.dumps(body).encode()) as answer:
            return json.load(answer)

    def statements(self, database):
        """Each statement sent to a database so far, with its sql, user, warehouse, session and tag."""
        return self._ask(f"statements/{database}")

    def lose_answer(self, database, statement, lands):
        """Cut off the next session that sends a statement starting so, after running it or before."""
        self._ask("fault", {"database": database, "statement": statement, "lands": lands})

    def delay(self, database, seconds, pattern=""):
        """Slow each statement to a database that starts with the pattern. Those sent at once wait side by
        side. The variable EMULATOR_DELAY, read by the emulator's process, does so for all databases."""
        self._ask("delay", {"database": database, "seconds": seconds, "pattern": pattern})

    def stop(self):
        self.process.communicate(timeout=30)


@pytest.fixture(scope="session")
def emulator():
    """One for each test process. Tests that ask for it by name need its controls, which no real account has."""
    if REAL:
        pytest.skip("needs the emulator")
    running = Emulator()
    os.environ["SNOWFLAKE_CONNECTIONS"] = running.connections()
    yield running
    running.stop()


@pytest.fixture(scope="session")
def snowflake_admin(request):
    import snowflake.connector

    settings = {"connection_name": REAL} if REAL else request.getfixturevalue("emulator").settings
    with snowflake.connector.connect(**settings) as connection:
        yield connection


@pytest.fixture
def snowflake_target(snowflake_admin):
    """Makes the kit.toml settings of a Snowflake target with a new, empty database."""
    made = []

    def make():
        made.append(f"KIT_TEST_{uuid.uuid4().hex[:12].upper()}")
        snowflake_admin.cursor().execute(f"CREATE DATABASE {made[-1]}")
        return {
            "engine": "snowflake",
            "connection": REAL or "emulator",
            "database": made[-1],
            "protected": False,
        }

    yield make
    for database in made:
        snowflake_admin.cursor().execute(f"DROP DATABASE IF EXISTS {database}")
