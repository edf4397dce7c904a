"""A loopback REST API into DuckDB, merged by key, beside dlt. Whole processes."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import duckdb

from benchmarks.harness import DLT, PROGRAMS, Result, measure, new_project, peer_python

PAGE = 1000


@contextmanager
def serving(pages):
    command = [sys.executable, PROGRAMS / "rest_server.py", str(pages)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def expectation(job, pages, parents):
    """A query over the loaded table, and its right answer."""
    if job.startswith("children"):
        return "count(DISTINCT id), count(*), sum(qty)", (parents * 5, parents * 5, parents * 10)
    rows, numbers = pages * PAGE, pages * sum(range(PAGE))
    if job == "wide":
        return "count(DISTINCT id), count(*), sum(c196), sum(c198)", (rows, rows, numbers, numbers + rows / 2)
    query = "count(DISTINCT id), count(*), sum(amount), "
    query += "sum((customer ->> 'id')::int), count(customer ->> 'email')"
    if job == "shaped":
        return f"{query}, count(shop)", (rows, rows, numbers + rows / 4, numbers, 0, rows)
    return query, (rows, rows, numbers + rows / 4, numbers, rows)


def load(side, job, work, pages=1, parents=0):
    folder = new_project(work / f"{side}-{job}-{pages}")
    python = sys.executable if side == "kit" else peer_python(DLT)
    with serving(pages) as url:
        measured = measure(python, PROGRAMS / f"rest_{side}.py", job, url, parents, cwd=folder)
    query, right = expectation(job, pages, parents)
    with duckdb.connect(folder / "dev.duckdb", read_only=True) as connection:
        found = connection.execute(f"SELECT {query} FROM raw.items").fetchone()
    if found != right:
        raise AssertionError(f"{side} loaded {job} wrongly: {found}, not {right}")
    shutil.rmtree(folder)
    return measured


def run(work, scale):
    pages, parents = max(1, round(500 * scale)), max(1, round(1000 * scale))

    def beside_dlt(title, job, speedup, megabytes=None, **size):
        ours, theirs = load("kit", job, work, **size), load("dlt", job, work, **size)
        return Result(title, ours, "dlt", theirs, speedup, megabytes)

    records = f"{pages * PAGE:,} nested records"
    yield (first := beside_dlt(f"REST: {records}", "orders", 10, 450 if scale <= 1 else 900, pages=pages))
    if scale <= 1:  # this row is itself the first one at ten times its size
        larger = load("kit", "orders", work, pages * 10)
        yield Result(
            "REST: ten times as many", larger, "a tenth of it", first.kit, 1 / 11, 2 * first.kit.megabytes
        )
    yield beside_dlt(f"REST: {parents:,} child requests, 32 workers", "children", 1.2, parents=parents)
    yield beside_dlt(f"REST: {parents:,} child requests, defaults", "children_default", 8, parents=parents)
    yield beside_dlt(f"REST: {records} with drop, add and a cursor", "shaped", 4, pages=pages)
    # A record of 200 columns is ten times as large, so a tenth as many make as many bytes.
    few = max(1, pages // 10)
    yield (wide := beside_dlt(f"REST: {few * PAGE:,} records of 200 columns", "wide", 4, pages=few))
    if scale <= 1:
        title, larger = "REST: twenty times as many of 200 columns", load("kit", "wide", work, few * 20)
        yield Result(title, larger, "a twentieth of it", wide.kit, 1 / 22, 2 * wide.kit.megabytes)
