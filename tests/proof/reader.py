"""Someone who queries the published tables throughout, with plain SQL."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import duckdb

from kit.engines import open_warehouse
from kit.project.config import load_project
from kit.project.errors import KitError

PAUSE = 0.4
# Two whole numbers of each row that tell one day's from another's, and whose types never change.
MARKS = {
    "raw.orders": ("id", "rev"),
    "raw.lines": ("parent_id", "qty"),
    "raw.customers": ("id", "id"),
    "raw.products": ("sku", "price"),
    "staging.orders": ("id", "rev"),
    "staging.baskets": ("parent_id", "pieces"),
    "staging.customers": ("id", "id"),
    "curated.customers": ("id", "is_current"),
    "curated.spend": ("customer", "orders"),
    "curated.sales": ("id", "rev"),
    "curated.ranks": ("id", "rev"),
}
# How the names start of the tables that are published together.
TOGETHER = ("raw", "staging", ("curated.customers", "curated.spend"), "curated.sales", "curated.ranks")


def read_throughout(root, environment, models, control, stop):
    """Add a line to `looks` for each query: null, or what was wrong with its answer."""
    os.environ.update(environment)
    project = load_project(root)
    allowed = [Counter()] + [
        Counter((table, int(row[a]), int(row[b])) for table, (a, b) in MARKS.items() for row in model[table])
        for model in models
    ]
    with (
        closing(open_warehouse(project, project.target())) as warehouse,
        (control / "looks").open("a") as looks,
    ):
        tables = []
        while not stop.poll(PAUSE):
            try:
                if len(tables) < len(MARKS):
                    tables = sorted(MARKS.keys() & warehouse.shapes().keys())
                if tables:
                    print(
                        json.dumps(_fault_in(_look(warehouse, tables), tables, allowed)),
                        file=looks,
                        flush=True,
                    )
            except (KitError, OSError) as error:
                if "No space" not in str(error):  # it shares the disk
                    print(json.dumps(f"its query failed: {error}"), file=looks, flush=True)


def _look(warehouse, tables):
    selects = [
        "SELECT '{}', CAST({} AS BIGINT), CAST({} AS BIGINT) FROM {}".format(table, *MARKS[table], table)
        for table in tables
    ]
    return Counter(warehouse.rows(" UNION ALL ".join(selects)))


def _fault_in(seen, tables, allowed):
    for start in TOGETHER:
        own = [table for table in tables if table.startswith(start)]
        mine, *days = ({row: n for row, n in rows.items() if row[0] in own} for rows in (seen, *allowed))
        if mine not in days:
            return f"it saw {start} as no day had it: {sorted(mine)}"
    return None


def hold_the_file(file, pipe):
    """A BI tool's read-only connection. It reads only when told to, so nothing comes from its cache."""
    with duckdb.connect(file, read_only=True) as connection:
        pipe.send("open")
        tables = pipe.recv()
        pipe.send(
            {
                table: Counter(
                    connection.execute(f"SELECT {', '.join(MARKS[table])} FROM {table}").fetchall()
                )
                for table in tables
            }
        )


def hold_again_and_again(root, news):
    """A slow reader that never pauses. It tells of each value of raw.t, and ends at the second."""
    project, seen = load_project(root), set()
    with closing(open_warehouse(project, project.target())) as warehouse:
        while len(seen) < 2:
            with warehouse.hold():
                value = warehouse.value("SELECT n FROM raw.t")
                time.sleep(0.1)
            if value not in seen:
                seen.add(value)
                news.send(value)


def add_beside_a_reader(root, file, times):
    """Add one to raw.t again and again, from a project of its own, each time with a reader on the file."""
    root.mkdir()
    (root / "kit.toml").write_text(f'[targets.dev]\nengine = "duckdb"\npath = "{file}"\n')
    project = load_project(root)
    reading = (
        "import fcntl, sys; held = open(sys.argv[1]); fcntl.lockf(held, fcntl.LOCK_SH); "
        "print(flush=True); sys.stdin.read()"
    )
    with closing(open_warehouse(project, project.target())) as warehouse:
        for _ in range(times):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen([sys.executable, "-S", "-c", reading, file], **pipes) as reader:
                reader.stdout.readline()
                with warehouse.transaction():
                    warehouse.rows("UPDATE raw.t SET n = n + 1")
