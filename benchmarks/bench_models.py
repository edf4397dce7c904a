"""SQL models beside `dbt build`: eight over TPC-H, and many small ones. Both sides check every key."""

import re
import shutil
import sys

import duckdb

from benchmarks.harness import DBT, PROGRAMS, Measure, Result, measure, new_project, peer_python, query
from tests.query import tpch

DBT_PROJECT = {
    "dbt_project.yml": "name: bench\nprofile: bench\nmodels:\n  +materialized: table\n",
    "profiles.yml": "bench:\n  target: dev\n  outputs:\n    dev: {type: duckdb, path: dev.duckdb, threads: 2}\n",
    "macros/schema.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}",
}
# For hand-written incremental models: the column to go by, the macro that gives its changed values, and
# the input to filter.
ORDERS, CUSTOMERS = "changed_orders()", "of_changed_orders('o_custkey')"
BY_HAND = {
    "orders": ("order_id", ORDERS, "raw.orders", "o_orderkey"),
    "lines": ("order_id", ORDERS, "raw.lineitem", "l_orderkey"),
    "customers": ("customer_id", "changed_customers()", "raw.customer", "c_custkey"),
    "sales": ("order_id", ORDERS, "staging.lines", "order_id"),
    "order_sequence": ("customer_id", CUSTOMERS, "staging.orders", "customer_id"),
    "order_totals": ("order_id", ORDERS, "staging.(?:orders|lines)", "order_id"),
    "customer_value": ("customer_id", CUSTOMERS, "curated.sales", "customer_id"),
    "daily_sales": ("ordered_on", "of_changed_orders('o_orderdate')", "curated.sales", "ordered_on"),
}
KEY_TEST = """select 1 from {{{{ ref('{model}') }}}} group by {key} having count(*) > 1 or {null}"""


def run(work, scale):
    yield from over_tpch(work, scale)
    if scale <= 1:
        yield from small_models(work)


def over_tpch(work, scale):
    models = {f"{file.parent.name}.{file.stem}": file.read_text() for file in PROGRAMS.glob("tpch/*/*.sql")}
    ours = kit_project(work / "tpch", models)
    peers = {
        "dbt build": dbt_project(work / "tpch-dbt", models),
        "dbt, incremental by hand": dbt_project(work / "tpch-dbt-incremental", models, BY_HAND),
    }
    source = work / "source.duckdb"
    with duckdb.connect(source) as connection:
        tpch.generate(connection, work / "parquet", scale)
    load(ours, peers.values(), source, tpch.KEYS)
    label = f"{len(models)} SQL models on TPC-H at scale {scale:g}"
    night = 8 if scale >= 5 else 4
    for name, targets in (
        ("first build", [1.2, None]),
        ("a night's changes", [night, 1]),
        ("no change", [6, None]),
    ):
        if name == "a night's changes":
            with duckdb.connect(source) as connection:
                changed = tpch.change(connection, night=1, scattered=200)
            load(ours, peers.values(), source, changed)
        kit = kit_run(ours)
        for (peer_name, folder), target in zip(peers.items(), targets, strict=True):
            if name == "no change" and not target:
                continue
            peer = measure(peer_python(DBT).with_name("dbt"), "build", cwd=folder)
            assert digests(ours, models) == digests(folder, models), (name, peer_name)
            if target:
                yield Result(f"{label}: {name}", kit, peer_name, peer, target)


def small_models(work):
    def chains(count):
        first = "-- key: id\nselect i as id, 0 as n from range(100) r(i)"
        return {"raw.base": first} | {
            f"staging.m{n}": f"-- key: id\nselect id, n + 1 as n from {f'staging.m{n - 10}' if n > 10 else 'raw.base'}"
            for n in range(1, count)
        }

    few, many = (kit_project(work / f"models-{count}", chains(count)) for count in (100, 500))
    theirs = dbt_project(work / "models-dbt", chains(100))
    kit, more = map(kit_run, (few, many))
    peer = measure(peer_python(DBT).with_name("dbt"), "build", cwd=theirs)
    assert digests(few, chains(100)) == digests(theirs, chains(100))
    assert query(many, "SELECT max(n) FROM staging.m499") == [(50,)]
    yield Result("100 small SQL models", kit, "dbt build", peer, 2)
    yield Result("500 small SQL models", more, "100 of them", kit, 1 / 6)


def kit_run(folder):
    return Measure(
        measure(sys.executable, "-m", "kit", "run", cwd=folder).seconds
    )  # a worker holds the memory


def kit_project(folder, models):
    new_project(folder)
    write(folder, {f"notebooks/{table.replace('.', '/')}.sql": text for table, text in models.items()})
    return folder


def dbt_project(folder, models, by_hand=()):
    """The same models, with a test of each key. Those in `by_hand` are made incremental."""
    files = DBT_PROJECT | {"macros/incremental.sql": (PROGRAMS / "tpch_incremental.sql").read_text()}
    for table, text in models.items():
        (layer, name), (header, select) = table.split("."), text.split("\n", 1)
        key = header.removeprefix("-- key: ")
        if name in by_hand:
            column, groups, tables, field = by_hand[name]
            select = re.sub(tables, rf"(select * from \g<0> {{{{ only('{field}', {groups}) }}}})", select)
            hook = f'''"{{{{ forget('{column}', {groups}) }}}}"'''
            config = f"materialized='incremental', incremental_strategy='append', pre_hook={hook}"
            select = f"{{{{ config({config}) }}}}\n{select}"
        select = re.sub(
            r"\w+\.(\w+)", lambda m: f"{{{{ ref('{m[1]}') }}}}" if m[0] in models else m[0], select
        )
        files[f"models/{name}.sql"] = f"{{{{ config(schema='{layer}') }}}}\n{select}"
        null = " or ".join(f"{column} is null" for column in key.split(", "))
        files[f"tests/{name}_key.sql"] = KEY_TEST.format(model=name, key=key, null=null)
    write(folder, files)
    measure(peer_python(DBT).with_name("dbt"), "parse", cwd=folder)  # it keeps its parse between nights
    return folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def load(ours, theirs, source, tables):
    """Bring each side's raw layer up to date, which is not timed. Hand-written incremental models need to be
    told what changed, so theirs gets the kit's commit stamps and its log of removed rows."""
    export = source.with_name("export")
    export.mkdir(exist_ok=True)
    with duckdb.connect(source) as connection:
        for table in tables:
            connection.execute(f"COPY raw.{table} TO '{export}/{table}.parquet'")
    keys = [f"{table}={','.join(tpch.KEYS[table])}" for table in tables]
    measure(sys.executable, PROGRAMS / "load_parquet.py", export, *keys, cwd=ours)
    with duckdb.connect(ours / "dev.duckdb") as connection:
        for table in tables:
            connection.execute(f"COPY raw.{table} TO '{export}/{table}.parquet'")
        logs = connection.execute("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE 'undo__raw%'")
        logged = [name for (name,) in logs.fetchall()]
        for name in logged:
            connection.execute(f"COPY _kit.{name} TO '{export}/{name}.parquet'")
    copies = "".join(
        f"CREATE OR REPLACE TABLE raw.{name} AS FROM '{export}/{name}.parquet';"
        for name in (*tables, *logged)
    )
    for folder in theirs:
        query(folder, f"CREATE SCHEMA IF NOT EXISTS raw; {copies}")
    shutil.rmtree(export)


def digests(folder, models):
    found = {}
    for table in models:
        columns = [name for name, *_ in query(folder, f"DESCRIBE {table}") if not name.startswith("_")]
        texts = ", ".join(f"{name}::VARCHAR" for name in columns)
        found[table] = query(folder, f"SELECT count(*), sum(hash({texts})) FROM {table}")
    return found
