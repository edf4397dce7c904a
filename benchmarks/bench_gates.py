"""Gates against Great Expectations on pandas, and Pointblank on Polars."""

import json
import sys
from dataclasses import replace

from benchmarks.harness import PROGRAMS, Result, measure, new_project, peer_python
from benchmarks.programs.gates_suite import MIXED, ROW_LEVEL

POINTBLANK = (
    "pointblank==1.1.*",
    "polars",
    "pyarrow",
    "importlib-resources",
)  # it forgets to require the last


def gate(program, folder, *arguments, python=sys.executable):
    """The gate's own time, without imports or reading the data in; the whole process's memory."""
    whole = measure(python, PROGRAMS / program, *arguments, cwd=folder)
    printed = json.loads(whole.output.splitlines()[-1])
    seconds, cpu_seconds = printed["seconds"]
    return replace(whole, seconds=seconds, cpu_seconds=cpu_seconds), printed["found"]


def store(folder, action, rows):
    measure(sys.executable, PROGRAMS / "gates_kit.py", action, rows, cwd=new_project(folder))
    return folder


def _against_pandas(folder, action, rows, repeats):
    store(folder, "store", rows)
    ours, found = gate("gates_kit.py", folder, action, rows, repeats)
    theirs, expected = gate("gates_gx.py", folder, "orders.parquet", repeats)
    assert len(found) == 20 and found == expected, (found, expected)
    return ours, "Great Expectations", theirs


def _against_polars(folder, rows):
    store(folder, "store text ids", rows)
    ours, found = gate("gates_kit.py", folder, "stored", rows, 3)
    theirs, failed = gate("gates_pointblank.py", folder, "orders.parquet", 3, python=peer_python(POINTBLANK))
    # Pointblank counts the failing rows of each step, and a measure of the whole table as one row.
    counts = {
        (name, column): count if _per_row(name) else int(not passed) for name, column, passed, count in found
    }
    assert [counts[each["type"], each["kwargs"].get("column", "")] for each in MIXED] == failed, (
        found,
        failed,
    )
    return ours, "Pointblank on Polars", theirs


def _per_row(name):
    return name in {each["type"] for each in ROW_LEVEL}


def run(work, scale):
    rows = int(5_000_000 * scale)
    ours, peer, theirs = _against_pandas(work / "large", "stored", rows, 1)
    yield Result(f"20 expectations, {rows:,} rows", ours, peer, theirs, 10, theirs.megabytes / 4)
    yield Result(
        f"20 expectations, {rows:,} rows with unordered text ids", *_against_polars(work / "text", rows), 3
    )

    rows = int(1000 * max(scale, 1))
    yield Result(
        f"20 expectations, {rows:,} rows, warm", *_against_pandas(work / "small", "warm", rows, 10), 5
    )
