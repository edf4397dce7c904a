"""A chain of small Ibis stages against stock papermill, and how soon the command answers."""

import json
import shutil
import sys
from pathlib import Path

import duckdb
import nbformat

from benchmarks.harness import PROGRAMS, Measure, Result, measure, new_project, peer_python

KIT = Path(sys.executable).with_name("kit")
# Ibis's own DuckDB backend does not work with DuckDB 2.
PAPERMILL = ("papermill", "ipykernel", "ibis-framework[duckdb]==12.*", "duckdb<2", "sqlglot<30.18")
ROWS = 1000
FIRST = f"ibis.memtable({{'id': range({ROWS}), 'step': [0] * {ROWS}}})"
SUITE = [
    {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}},
    {"type": "expect_column_values_to_be_between", "kwargs": {"column": "step", "min_value": 0}},
]


def run(work, scale):
    stages = max(2, round(12 * scale))
    ours = _kit_chain(new_project(work / "kit"), stages)
    peer = _papermill_chain(work / "papermill", stages)
    yield Result(f"A chain of {stages} small Ibis stages", ours, "papermill", peer, speedup=5)

    [record] = (work / "kit/.kit/runs").iterdir()
    for number in range(49):  # as many records as a project keeps
        shutil.copytree(record, record.with_name(f"{record.name}{number}"))
    bare = _best(sys.executable, "-c", "import typer", cwd=work)
    for argument, expected in (("--help", "schedule"), ("runs", record.name)):
        answer = _best(KIT, argument, cwd=work / "kit")
        assert expected in answer.output
        yield Result(f"kit {argument}", answer, "Python importing Typer", bare, speedup=1 / 3)


def _kit_chain(folder, stages):
    """Each stage also passes a gate, commits, and is recorded, which the peer's do not."""
    (folder / "expectations/staging").mkdir(parents=True)
    for step in range(stages):
        suite = {"name": f"staging.t{step}", "expectations": SUITE}
        (folder / f"expectations/staging/t{step}.json").write_text(json.dumps(suite))
        _notebook(
            folder / f"notebooks/staging/t{step}.ipynb",
            "import ibis\nimport kit\nstage = kit.stage()",
            _next_table("stage.table('staging.t{}')", step),
            f"stage.write('staging.t{step}', table, key='id')\nstage.publish()",
        )
    measured = measure(KIT, "run", cwd=folder)
    _verify(folder / "dev.duckdb", f"staging.t{stages - 1}", stages)
    [record] = json.loads(measure(KIT, "runs", "--json", cwd=folder).output)
    assert record["in_warehouse"] and all(stage["outcome"]["gates"] for stage in record["stages"].values())
    return Measure(measured.seconds)  # the harness cannot see the memory or the CPU time of forked kernels


def _papermill_chain(folder, stages):
    for step in range(stages):
        _notebook(
            folder / f"t{step}.ipynb",
            "import ibis\nconnection = ibis.duckdb.connect('dev.duckdb')",
            _next_table("connection.table('t{}')", step),
            f"connection.create_table('t{step}', table)\nconnection.disconnect()",
        )
    notebooks = [f"t{step}.ipynb" for step in range(stages)]
    measured = measure(peer_python(PAPERMILL), PROGRAMS / "papermill_chain.py", *notebooks, cwd=folder)
    _verify(folder / "dev.duckdb", f"t{stages - 1}", stages)
    return measured


def _next_table(read, step):
    return f"table = {read.format(step - 1) if step else FIRST}\ntable = table.mutate(step=table.step + 1)"


def _notebook(file, *cells):
    file.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), file)


def _verify(file, table, stages):
    with duckdb.connect(file, read_only=True) as connection:
        rows = connection.sql(f"SELECT id, step FROM {table} ORDER BY id").fetchall()
    assert rows == [(number, stages) for number in range(ROWS)]


def _best(*command, cwd):
    return min((measure(*command, cwd=cwd) for _ in range(7)), key=lambda measured: measured.seconds)
