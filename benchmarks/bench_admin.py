"""Commands and a publish beside many tables; and diff, merge and rollback by a UUID key, beside DuckDB's
own statements. The commands are timed from a cold process, and the rest without their imports."""

import shutil
import sys
import time

import duckdb

from benchmarks.bench_models import write
from benchmarks.harness import PROGRAMS, Measure, Result, measure, new_project, query

KIT = (sys.executable, "-m", "kit")
COMMANDS = (("check",), ("clone", "dev", "copy", "--yes"), ("diff", "dev", "copy"))
EVENTS = """
COPY (SELECT md5(i::VARCHAR)::UUID::VARCHAR AS id, i % 1000 + {shift} AS amount, 'note ' || i % 5000 AS note,
             DATE '2020-01-01' + (i % 1000)::INT AS day FROM range(0, {rows}, {step}) AS r(i)) TO '{file}'
"""
MERGE = """MERGE INTO raw.events USING '{file}' AS c USING (id) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"""
DIFF = """
ATTACH '{other}' AS other (READ_ONLY);
SELECT count(*) FROM raw.events AS a FULL JOIN other.raw.events AS b USING (id)
WHERE a.amount IS DISTINCT FROM b.amount OR a.note IS DISTINCT FROM b.note OR a.day IS DISTINCT FROM b.day
"""
DIGEST = "SELECT count(*), sum(hash(id, amount, note, day)) FROM raw.events"


def run(work, scale):
    yield from beside_tables(with_copy(work / "tables"), max(int(300 * min(scale, 1)), 30))
    yield from by_uuid(work, int(3_000_000 * scale))


def with_copy(folder):
    with (new_project(folder) / "kit.toml").open("a") as settings:
        settings.write(
            '[targets.copy]\nengine = "duckdb"\npath = "copy.duckdb"\n[project]\ndefault_target = "dev"\n'
        )
    return folder


def timed(folder, *action):
    return Measure(float(measure(sys.executable, PROGRAMS / "admin_kit.py", *action, cwd=folder).output))


def beside_tables(folder, many):
    def grow(count):
        model = "-- key: id\nselect id, {} as n from raw.base"
        write(folder, {f"notebooks/staging/m{n}.sql": model.format(n) for n in range(count)})
        measure(*KIT, "run", cwd=folder)
        assert query(folder, "SELECT count(*) FROM duckdb_tables() WHERE schema_name = 'staging'") == [
            (count,)
        ]

    def commands():  # each exits 0 only if every gate passes, or the copy is the same
        return [measure(*KIT, *command, cwd=folder) for command in COMMANDS]

    write(folder, {"notebooks/raw/base.sql": "-- key: id\nselect i as id from range(100) r(i)"})
    grow(10)
    beside_few = timed(folder, "publish")
    grow(third := many // 3)
    smaller = commands()
    grow(many)
    for (name, *_), large, small in zip(COMMANDS, commands(), smaller, strict=True):
        yield Result(f"`kit {name}` of {many} tables", large, f"kit, {third} tables", small, 1 / 3)
    label = f"A one-row publish beside {many} tables"
    yield Result(label, timed(folder, "publish"), "kit, beside 10", beside_few, 1 / 1.5)


def by_uuid(work, rows):
    def bare(sql):
        began = time.perf_counter()
        found = query(theirs, sql)
        return Measure(time.perf_counter() - began), found

    ours, theirs, changes = with_copy(work / "uuid"), work / "uuid-duckdb", work / "changes.parquet"
    duckdb.execute(EVENTS.format(rows=rows, step=1, shift=0, file=work / "events.parquet"))
    duckdb.execute(EVENTS.format(rows=rows, step=1000, shift=1, file=changes))
    theirs.mkdir()
    query(theirs, f"CREATE SCHEMA raw; CREATE TABLE raw.events AS FROM '{work}/events.parquet'")
    stage = f"import kit; s = kit.stage('raw/bench'); rows = s.sql(\"FROM '{work}/events.parquet'\")"
    measure(sys.executable, "-c", f"{stage}; s.write('raw.events', rows, key='id'); s.publish()", cwd=ours)
    for folder in (ours, theirs):
        shutil.copy(folder / "dev.duckdb", folder / "copy.duckdb")
    before, changed = query(theirs, DIGEST), len(range(0, rows, 1000))

    merged, (peer, _) = timed(ours, "merge"), bare(MERGE.format(file=changes))
    assert query(ours, DIGEST) == query(theirs, DIGEST) != before
    yield Result(f"Merge 0.1% into {rows:,} rows by a UUID", merged, "DuckDB's MERGE", peer, 1 / 2)

    tries = [bare(DIFF.format(other=theirs / "copy.duckdb")) for _ in range(2)]
    peer, found = min(tries, key=lambda one: one[0].seconds)
    assert found == [(changed,)]
    yield Result(f"Diff of {rows:,} rows by a UUID", timed(ours, "diff", changed), "a full join", peer, 1 / 2)

    undone = timed(ours, "rollback")
    assert query(ours, DIGEST) == before
    yield Result("Rollback of that merge", undone, "kit, the merge", merged, 1 / 2)
