"""What sessions share: databases, table locks, users and the history of statements."""

import atexit
import os
import re
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

from fakesnow import macros

from . import Refused, functions
from .access import Access


class Account:
    def __init__(self, duck):
        self.duck = duck
        self.access = Access()
        self.schemas = {}  # by database
        self.statements = defaultdict(list)  # by database
        self.loaded = defaultdict(set)  # COPY's load history, by table
        self.faults = {}
        self.delays = {}  # by database: seconds, and a pattern for the statements that take them
        self.settings = defaultdict(dict)  # by database or compute warehouse
        self.facts, self.policies, self.streams = {}, {}, {}  # by full name
        self.tags, self.tag_policies = defaultdict(dict), defaultdict(list)  # by schema or database; by tag
        self.open_sockets = set
        self.files = Path(tempfile.mkdtemp(prefix="snowflake-emulator-"))
        atexit.register(shutil.rmtree, self.files, ignore_errors=True)
        self._holders = {}
        self._released = threading.Condition()
        duck.execute(f"SET threads = 1; SET temp_directory = '{self.files / 'spill'}'")
        duck.execute("SET autoinstall_known_extensions = false")
        duck.execute(macros.creation_sql("memory"))
        functions.define(duck)
        self.functions = {
            name.upper() for (name,) in duck.sql("SELECT function_name FROM duckdb_functions()").fetchall()
        }

    def delay(self, database, sql):
        seconds, pattern = self.delays.get(database, (float(os.environ.get("EMULATOR_DELAY", 0)), ""))
        return seconds if re.match(pattern, sql) else 0

    def lock(self, table, session):
        """UPDATE, DELETE and MERGE lock a table until their transaction ends."""
        deadline = time.monotonic() + session.parameters["LOCK_TIMEOUT"]
        while True:
            with self._released:
                holder = self._holders.setdefault(table, session)
                if holder is session:
                    return
                self._released.wait(0.1)
            # Snowflake aborts a detached transaction that blocks another, though only after five minutes.
            if holder.socket not in self.open_sockets():
                holder.end()
            elif time.monotonic() > deadline:
                raise Refused(
                    625, f"Statement has locked table '{table}' and the lock has not been released.", "57014"
                )

    def unlock(self, session):
        with self._released:
            self._holders = {
                table: holder for table, holder in self._holders.items() if holder is not session
            }
            self._released.notify_all()
