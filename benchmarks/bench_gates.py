"""Gates against Great Expectations on pandas."""

import json
import sys
from dataclasses import replace

from benchmarks.harness import PROGRAMS, Result, measure, new_project


def gate(program, folder, *arguments):
    """The gate's own time, without imports or reading the data in; the whole process's memory."""
    whole = measure(sys.executable, PROGRAMS / program, *arguments, cwd=folder)
    printed = json.loads(whole.output.splitlines()[-1])
    seconds, cpu_seconds = printed["seconds"]
    return replace(whole, seconds=seconds, cpu_seconds=cpu_seconds), printed["found"]


def store(folder, action, rows):
    measure(sys.executable, PROGRAMS / "gates_kit.py", action, rows, cwd=new_project(folder))
    return folder


def _against_pandas(folder, action, rows, repeats):
    store(folder, "store", rows)
    ours, found = gate("gates_kit.py", folder, action, rows)
    theirs, expected = gate("gates_gx.py", folder, "orders.parquet", repeats)
    assert len(found) == 20 and found == expected, (found, expected)
    return ours, "Great Expectations", theirs


def run(work, scale):
    rows = int(5_000_000 * scale)
    ours, peer, theirs = _against_pandas(work / "large", "stored", rows, 1)
    yield Result(f"20 expectations, {rows:,} rows", ours, peer, theirs, 10, theirs.megabytes / 4)

    rows = int(1000 * max(scale, 1))
    yield Result(
        f"20 expectations, {rows:,} rows, warm", *_against_pandas(work / "small", "warm", rows, 10), 5
    )
