"""Tests that nest without brackets. DuckDB, given the text as written, says what is right."""

from itertools import product

import duckdb
import ibis
import pytest

from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.errors import ConfigError
from kit.query.translate.compiler import make_compiler, render
from kit.query.translate.parsing import parse
from kit.query.translate.sql import translate

SHAPES = {"raw.t": dict.fromkeys("abc", "boolean")}
TESTS = [
    "= {}",
    "< {}",
    "= not {}",
    "is null",
    "is not null",
    "not null",
    "is not true",
    "in ({})",
    "not in ({})",
]
TESTS += [
    "is distinct from {}",
    "between false and {}",
    "not between {} and true",
    "= {}::text not like 't%'",
]


@pytest.fixture(scope="module")
def rows():
    with duckdb.connect() as connection:
        truths = ", ".join(f"(values (true), (false), (null)) as t{name}({name})" for name in "abc")
        connection.execute(f"create schema raw; create table raw.t as from {truths}")
        yield lambda query: connection.execute(query).fetchall()


def written(value, dialect, engine):
    tree = translate(f"select {value} as v from raw.t", dialect, engine, SHAPES.get)
    return render(tree, SnowflakeDialect() if engine == "snowflake" else DuckDBDialect(), lambda _: None)


def test_each_pair_of_tests_keeps_duckdbs_value(rows):
    valid = 0
    for start, first, second in product(["a", "not a"], TESTS, TESTS):
        query = f"select {start} {first.format('b')} {second.format('c')} from raw.t"
        try:
            right = rows(query)
        except duckdb.Error:
            continue
        valid += 1
        assert rows(parse(query, "duckdb")[0].sql("duckdb")) == right, query
    assert valid > 200


@pytest.mark.parametrize(
    ("value", "bracketed"),
    [
        ("a = not b is null", "a = (not b is null)"),
        ("a = b is not null", "not (a = b) is null"),
        ("a is null = b is null", "((a is null) = b) is null"),
        ("a < b in (c)", "a < (b in (c))"),
    ],
)
def test_duckdb_sql_reaches_snowflake_with_brackets(value, bracketed):
    assert bracketed in written(value, "duckdb", "snowflake").lower().replace('"', "").replace("t.", "")


def test_snowflake_sql_crosses_only_where_it_has_one_reading(rows):
    for value in ("a = not b is null", "a is not null > b", "a not in (b) = c", "not a between b and c"):
        assert rows(written(value, "snowflake", "duckdb")) == rows(f"select {value} from raw.t")

    assert "A = B IS NULL" in written("a = b is null", "snowflake", "snowflake")
    for value, engine in [("a = b is null", "duckdb"), ("a = b is not null", "snowflake")]:
        with pytest.raises(ConfigError, match="need brackets"):
            written(value, "snowflake", engine)


def test_a_run_that_the_parser_cuts_short_is_refused():
    with pytest.raises(ConfigError, match="Add brackets"):
        written("a is distinct from b not in (c) in (true)", "duckdb", "duckdb")


def test_ibis_tests_nest_as_they_were_built(rows):
    t = ibis.table(SHAPES["raw.t"], name="t", database="raw")
    for made, value in [
        (t.a.notnull().isnull(), "(a is not null) is null"),
        (t.a.notnull() > t.b, "(a is not null) > b"),
        (t.a == t.b.isnull(), "a = (b is null)"),
        ((~t.a).isnull(), "(not a) is null"),
        (t.a.notin([t.b]).identical_to(t.c), "(a not in (b)) is not distinct from c"),
    ]:
        tree = make_compiler(DuckDBDialect(), {}).to_sqlglot(t.select(v=made))
        assert rows(render(tree, DuckDBDialect(), lambda _: None)) == rows(f"select {value} from raw.t")
