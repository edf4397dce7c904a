"""SQL in its engine's own dialect, which needs no bridge."""

import subprocess
import sys

import duckdb
import ibis
import pytest
import sqlglot

from kit.engines.duckdb.dialect import DuckDBDialect
from kit.project.errors import ConfigError
from kit.query.translate.binder import qualified
from kit.query.translate.compiler import make_compiler, render
from kit.query.translate.sql import translate

SHAPES = {"raw.t": {"e": "string", "x": "int64", "doc": "json"}}
ROWS = """SELECT * FROM (VALUES ('A', 1, '{"k": 1}'::JSON), ('a', 2, NULL), ('b', 5, NULL)) AS t(e, x, doc)"""


def run(tree):
    with duckdb.connect() as connection:
        return connection.sql(render(tree, DuckDBDialect(), {"raw.t": ROWS}.get)).fetchall()


@pytest.mark.parametrize(
    ("query", "rows", "named"),
    [
        ("select count(distinct hash(e)) from raw.t", [(3,)], "hash"),
        ("select json_keys(doc) from raw.t where x = 1", [(["k"],)], "JSON_KEYS"),
        ("select j.key from raw.t, json_each(doc) as j", [("k",)], "json_each"),
        ("pivot (select e, x from raw.t where x > 1) on e using sum(x)", [(2, 5)], "PIVOT"),
        ("from (select e, x from raw.t) pivot (sum(x) for e in ('b'))", [(5,)], "PIVOT"),
    ],
)
def test_what_only_duckdb_has_runs_there_and_is_named_for_snowflake(query, rows, named):
    assert run(translate(query, "duckdb", "duckdb", SHAPES.get, portable=False)) == rows
    with pytest.raises(ConfigError, match=named):
        translate(query, "duckdb", "snowflake", SHAPES.get)


def test_a_mistyped_column_is_not_blamed_on_translation():
    with pytest.raises(ConfigError, match=r"have no column dco\. Did you mean doc"):
        translate("select t.dco from raw.t", "duckdb", "snowflake", SHAPES.get)


def test_ibis_hashes_where_no_other_engine_must_agree():
    hashed = ibis.literal("a").hash()

    assert "HASH(" in make_compiler(DuckDBDialect(), {}, portable=False).to_sqlglot(hashed).sql("duckdb")
    with pytest.raises(ibis.IbisError, match="differs between"):
        make_compiler(DuckDBDialect(), {}).to_sqlglot(hashed)


@pytest.mark.parametrize(
    "query",
    [
        "select l.k.j, raw.t.x from raw.t, (select {'k': {'j': 7}} as l, {'j': 8} as k)",
        "select lower(e) as e from raw.t qualify row_number() over (partition by e) = 1",
        "select row_number() over (order by x) as n from raw.t qualify n * 2 = 4",
        "select lower(e) as e from raw.t group by e having e = 'A'",
        "select lower(e) as e from raw.t group by lower(e) having e = 'a'",
        "select e, sum(x) + 1 as x from raw.t group by e having x * 2 = 4 or max(x) = 5",
    ],
)
def test_naming_each_columns_source_keeps_the_rows(query):
    with duckdb.connect() as connection:
        connection.execute(f"CREATE SCHEMA raw; CREATE TABLE raw.t AS {ROWS}")
        expected = sorted(connection.sql(query).fetchall())

    assert (
        sorted(run(qualified(sqlglot.parse_one(query, read="duckdb"), "duckdb", SHAPES.get)))
        == expected
        != []
    )


def test_types_come_without_ibis_or_arrow_in_threads_and_after_a_fork():
    program = """if True:
        import os, sys
        from concurrent.futures import ThreadPoolExecutor
        from kit.query.translate.sql import translate

        def check(n):
            tree = translate(f"select sum(x) / 2 as c{n} from raw.t", "duckdb", "duckdb", lambda _: {"x": "int64"})
            assert tree.meta["schema"] == {f"c{n}": "DOUBLE"}

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(20)))
        if not (child := os.fork()):
            check(0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert not {"ibis", "pyarrow"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.parametrize(
    "value",
    [
        "epoch(timestamp '2024-01-10' - date_add(timestamp '2024-01-01', interval 1 day))",
        "date_add(date_add(date '2024-01-01', 1), 2)",
        "true is not true is null",
        "null is not null > true",
        "1 = null is not true",
        "jaro_winkler_similarity('abc', 'ABC', 0.5)",
        "[not 1 = any([2]), abs(-3 & 2) = (@3) & 2]",
        pytest.param(
            "[3 = 3 = any([1, 2]), 2 >= 3 = all([1])]",
            marks=pytest.mark.skipif(duckdb.__version__ < "2", reason="DuckDB 1 chains no comparisons"),
        ),
        "list_has_any([1] || [2], [3] || [2])",
        "list_reverse_sort([1, null, 2], 'NULLS FIRST')",
        """['{"a.b": 1, "a": {"b": 2}}'::json ->> 'a.b', json_extract_string('{"a[0]": 1}', 'a[0]')]""",
        "(select map {t.k: 1, lower(k) || 'x': 2, 'c': 3} from (select 'K' as k) t)",
        "['Oslo' ~ 'Os', 'Oslo' !~ 'Os', regexp_full_match('Oslo', 'Os'), not ~1 = 0]",
        "(select date_trunc(year, date '2024-05-06') from (select 'month' as year))",
        "(select date_diff(day, date '2023-01-01', date '2024-05-06') from (select 'month' as day))",
    ],
)
def test_what_sqlglot_would_write_back_otherwise_keeps_its_value(value):
    query = f"select {value} as v"

    assert (
        run(translate(query, "duckdb", "duckdb", SHAPES.get, portable=False)) == duckdb.sql(query).fetchall()
    )


@pytest.mark.parametrize("value", ["@x & 2", "x = 2 is not null::int"])
def test_an_operator_that_sqlglot_ranks_otherwise_needs_brackets(value):
    with pytest.raises(ConfigError, match="Add brackets"):
        translate(f"select {value} from raw.t", "duckdb", "duckdb", SHAPES.get, portable=False)
