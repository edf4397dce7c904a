"""1 GB of CSV in 100 files, and the same rows as Parquet: against dlt, and against DuckDB's own reader."""

import shutil
import sys

import duckdb

from benchmarks.harness import DLT, PROGRAMS, Result, measure, new_project, peer_python

FILES, ROWS_PER_FILE = 100, 100_000
ROWS = """
SELECT i AS id, CAST(hash(i) % 100000 AS BIGINT) AS customer, 'SKU-' || hash(i + 1) % 50000 AS sku,
       CAST(hash(i + 2) % 50 AS BIGINT) AS qty, CAST(hash(i + 3) % 1000000 / 100 AS DECIMAL(10, 2)) AS price,
       hash(i + 4) % 100000 / 7 AS weight, i % 3 = 0 AS paid, TIMESTAMP '2024-01-01' + to_seconds(i) AS sold_at,
       'note, ' || left(md5(CAST(i AS VARCHAR)), 16) AS note
FROM range({start}, {end}) AS numbers(i)
"""
FINGERPRINT = """
SELECT COUNT(*), SUM(hash(id, customer, sku, qty, CAST(price AS DECIMAL(10, 2)), weight, paid,
                          CAST(sold_at AS TIMESTAMP), note)) FROM {table}
"""


def run(work, scale):
    rows = max(int(ROWS_PER_FILE * scale), 10)
    expected = fingerprint(":memory:", f"({ROWS.format(start=0, end=FILES * rows)})")
    for format in ("csv", "parquet"):
        folder = work / format
        folder.mkdir(parents=True)
        with duckdb.connect() as connection:
            for number in range(FILES):
                select = ROWS.format(start=number * rows, end=(number + 1) * rows)
                connection.execute(f"COPY ({select}) TO '{folder}/orders-{number}.{format}'")
        size = sum(file.stat().st_size for file in folder.iterdir())
        title = f"{FILES * rows:,} rows in {FILES} {format} files ({size / 1e6:,.0f} MB)"
        measured = {}
        for name, python in (("kit", sys.executable), ("duckdb", sys.executable), ("dlt", peer_python(DLT))):
            home = new_project(work / f"{name}-{format}")
            measured[name] = measure(python, PROGRAMS / f"files_{name}.py", folder, format, cwd=home)
            assert fingerprint(home / "dev.duckdb", "raw.orders") == expected, f"{name} gave other rows"
            shutil.rmtree(home)
        shutil.rmtree(folder)
        yield Result(title, measured["kit"], "dlt", measured["dlt"], speedup=2)
        yield Result(title, measured["kit"], "DuckDB's reader", measured["duckdb"], speedup=0.5)


def fingerprint(database, table):
    with duckdb.connect(database) as connection:
        return connection.execute(f"SET TimeZone = 'UTC'; {FINGERPRINT.format(table=table)}").fetchall()
