"""SCD2 beside `dbt snapshot`. Loading the raw table is not timed on either side."""

import sys

import duckdb

from benchmarks.harness import DBT, PROGRAMS, Result, measure, new_project, peer_python, query

CUSTOMERS = """
COPY (SELECT i AS id, 'name ' || i AS name, 'user' || i || '@example.com' AS email,
             CASE WHEN {changed} AND hash(i) % 100 = 0 THEN 'new' ELSE ['gold', 'silver', 'tin'][1 + i % 3] END AS tier,
             (i % 10007) / 4 AS balance, DATE '2020-01-01' + (i % 1000)::INT AS joined
      FROM range({rows}) AS r(i)) TO '{folder}/customers.parquet'
"""
DBT_FILES = {
    "dbt_project.yml": "name: bench\nprofile: bench\n",
    "profiles.yml": "bench:\n  target: dev\n  outputs:\n    dev: {type: duckdb, path: dev.duckdb}\n",
    "snapshots/customers.sql": """{% snapshot customers %}
{{ config(target_schema='curated', unique_key='id', strategy='check', hard_deletes='invalidate',
          check_cols=['name', 'email', 'tier', 'balance', 'joined']) }}
select * from raw.customers
{% endsnapshot %}""",
}


def run(work, scale):
    rows = int(5_000_000 * scale)
    ours, theirs = new_project(work / "history"), work / "history-dbt"
    (theirs / "snapshots").mkdir(parents=True)
    for name, text in DBT_FILES.items():
        (theirs / name).write_text(text)
    dbt = peer_python(DBT).with_name("dbt")
    measure(dbt, "parse", cwd=theirs)  # dbt keeps its parse, as it would between nights
    for night, (label, speedup) in enumerate(
        [(f"First snapshot of {rows:,} rows", 1.3), (f"SCD2 of {rows:,} rows, 1% changed", 6)]
    ):
        duckdb.execute(CUSTOMERS.format(rows=rows, changed=bool(night), folder=work))
        measure(sys.executable, PROGRAMS / "load_parquet.py", work, "customers=id", cwd=ours)
        loaded = f"CREATE OR REPLACE TABLE raw.customers AS FROM '{work}/customers.parquet'"
        query(theirs, f"CREATE SCHEMA IF NOT EXISTS raw; {loaded}")
        kit = measure(sys.executable, PROGRAMS / "history_kit.py", cwd=ours)
        peer = measure(dbt, "snapshot", cwd=theirs)
        for folder, end in ((ours, "valid_to"), (theirs, "dbt_valid_to")):
            [(changed, digest)] = query(
                folder, "SELECT count_if(tier = 'new'), sum(hash(id, tier)) FROM raw.customers"
            )
            versions = f"SELECT count(*), sum(hash(id, tier)) FILTER ({end} IS NULL) FROM curated.customers"
            assert query(folder, versions) == [(rows + changed, digest)], folder
        yield Result(label, kit, "dbt snapshot", peer, speedup, peer.megabytes / 2 if night else None)
