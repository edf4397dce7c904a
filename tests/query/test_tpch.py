"""TPC-H's 22 queries as models, under nights of changes. Each is also run without its limit."""

import re
from collections import Counter
from pathlib import Path

import duckdb
import pytest

import kit
from tests.query import tpch

QUERIES = Path(__file__).with_name("tpch.sql").read_text().split(";")[:-1]
TOTALS = {6, 14, 17, 19}  # one row over everything
ON_A_CHANGED_TOTAL = {15, 22}


@pytest.mark.slow
def test_the_queries_equal_plain_duckdb_after_each_night(local, tmp_path):
    models = {f"staging.q{n}": query for n, query in enumerate(QUERIES, 1)}
    limited = {name for name, query in models.items() if " limit " in query}
    models |= {f"{name}_all": re.sub(r" limit \d+", "", models[name]) for name in limited}
    source, tables = duckdb.connect(), tpch.KEYS
    tpch.generate(source, tmp_path, 0.02)
    for night in range(3):
        tables = tpch.change(source, night, scattered=5) if night else tables
        stage = kit.stage("raw/tpch")
        for table in tables:
            stage.write(
                f"raw.{table}", source.sql(f"from raw.{table}").to_arrow_table(), key=tpch.KEYS[table]
            )
        stage.publish()
        stage = kit.stage("staging/tpch")
        for name, query in models.items():
            stage.write(name, stage.sql(query))
        receipt = stage.publish()

        for name, query in models.items():
            found = kit.connect().warehouse.rows(f"select * exclude (_kit_commit) from {name}")
            assert Counter(found) == Counter(source.sql(query).fetchall()) and found, name
        rebuilt = {name: t.reason for name, t in receipt.tables.items() if night and t.refresh == "rebuilt"}
        allowed = limited | {f"staging.q{n}" for n in TOTALS | ON_A_CHANGED_TOTAL}
        assert {
            name: why for name, why in rebuilt.items() if name not in allowed and why != "a large change"
        } == {}
