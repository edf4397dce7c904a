"""`kit.pick` and `to_pandas`, each beside DuckDB's own way to the same result."""

import json
import sys

from benchmarks.harness import PROGRAMS, Measure, Result, measure, new_project

CALLS = (
    ("pick", 500_000, "kit.pick of 30 fields from {:,} documents", "one from_json", 3),
    ("to_pandas", 3_000_000, "to_pandas of {:,} rows with a decimal column", "DuckDB and Arrow", 1.5),
)


def run(work, scale):
    for call, usual, label, peer, slower in CALLS:
        rows = int(usual * scale)
        done = measure(sys.executable, PROGRAMS / "calls_kit.py", call, rows, cwd=new_project(work / call))
        ours, theirs = (
            Measure(seconds, None, cpu) for seconds, cpu in json.loads(done.output.splitlines()[-1])
        )
        yield Result(label.format(rows), ours, peer, theirs, speedup=1 / slower)
