"""A few changed rows in a large table: its gate against a full scan, and three layers against a small one."""

import shutil
import sys

import duckdb

from benchmarks.bench_gates import gate, store
from benchmarks.harness import PROGRAMS, Result, measure, new_project, query

# Orders of one customer lie scattered, and so do the changed ones.
ORDERS = """
COPY (SELECT i AS id, (hash(i) % ({rows} // 10))::BIGINT AS customer, (i + {shift}) % 7 AS quantity,
             i % 2000 AS cents, 'note ' || i % 1000 AS note FROM ({ids}) AS r(i)) TO '{file}'
"""


def run(work, scale):
    # Above the usual size the change grows instead: a first load of 500 million rows spills tens of gigabytes.
    few, many = (int(rows * min(scale, 1)) for rows in (500_000, 50_000_000))
    count = int(1000 * max(scale, 1))
    folder = store(work / "merged", "store keyed", many)
    changed, found = gate("gates_kit.py", folder, "merge", many, count)
    full, expected = gate("gates_kit.py", folder, "stored", many, 1)
    assert [each[:3] for each in found] == [each[:3] for each in expected], (found, expected)
    shutil.rmtree(folder)
    yield Result(f"Gate {count:,} rows merged into {many:,}", changed, "a full scan", full, 10)

    projects = {rows: new_project(work / f"layers-{rows}") for rows in (many, few)}
    for rows, project in projects.items():
        through_layers(project, rows, shift=0, ids=f"FROM range({rows})")
    large, small = (change(project, rows, count) for rows, project in projects.items())
    label = f"{count:,} changed rows through three layers, {many:,} stored"
    yield Result(label, large, f"kit, {few:,} stored", small, speedup=1 / 3)


def through_layers(project, rows, **part):
    file = project / "orders.parquet"
    duckdb.execute(ORDERS.format(rows=rows, file=file, **part))
    return measure(sys.executable, PROGRAMS / "layers_kit.py", file, cwd=project)


def change(project, rows, count):
    scattered = (
        f"SELECT i * {rows // count} + (hash(i) % {rows // count})::BIGINT FROM range({count}) AS r(i)"
    )
    measured = through_layers(project, rows, shift=1, ids=scattered)
    digest = "SELECT count(*), sum(hash(customer, total::BIGINT)) FROM"
    rebuilt = (
        "(SELECT customer, sum(quantity * cents) AS total FROM raw.orders WHERE quantity > 0 GROUP BY 1)"
    )
    assert query(project, f"{digest} analytics.customers") == query(project, f"{digest} {rebuilt}")
    assert query(project, "SELECT count(*) FROM _kit.undo__raw__orders") == [(count,)]
    return measured
