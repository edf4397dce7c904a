"""Only what an example pins may cross from one engine to the other."""

import json
from itertools import chain

import duckdb
import pytest

import kit
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.errors import ConfigError
from kit.query.translate.bridge import Bridge
from kit.query.translate.compiler import render
from kit.query.translate.from_duckdb import FromDuckDB
from kit.query.translate.from_snowflake import FromSnowflake
from kit.query.translate.sql import translate

from .examples import BOTH, DUCKDB, ROW, SHAPE, SNOWFLAKE, at, over

SHAPES = {"raw.t": SHAPE}


def select(fields):
    return f"select {', '.join(f'{field} as c{number}' for number, field in enumerate(fields))} from raw.t"


def arrow(query):
    with duckdb.connect(config={"threads": 1}) as connection:
        return connection.execute("SET TimeZone = 'UTC'").sql(query).to_arrow_table()


def on_duckdb(fields, dialect):
    tree = translate(select(fields), dialect, "duckdb", SHAPES.get, portable=False)
    found = arrow(render(tree, DuckDBDialect(), {"raw.t": ROW}.get))
    return dict(zip(fields, found.to_pylist()[0].values(), strict=True))


@pytest.fixture
def used(monkeypatch):
    """The rules that were applied."""
    rules, rule_for = set(), Bridge.rule_for

    def recorded(self, node):
        rules.add(rule := rule_for(self, node))
        return rule

    monkeypatch.setattr(Bridge, "rule_for", recorded)
    return rules


def test_snowflakes_sql_gives_its_documented_values_on_duckdb(used):
    assert on_duckdb(BOTH | SNOWFLAKE, "snowflake") == BOTH | SNOWFLAKE
    assert set(chain(*FromSnowflake.rules.values())) - used == set()


def test_duckdbs_sql_gives_its_own_values_on_snowflake(local, snowflake_target, used):
    local.configure(targets={"dev": snowflake_target()})
    stage, (row,) = kit.stage("raw/t"), arrow(ROW).to_pylist()
    stage.load("raw.t", [row | {"doc": json.loads(row["doc"])}], types=SHAPE)
    expected = BOTH | on_duckdb(DUCKDB, "duckdb")

    (found,) = stage.sql(select(expected)).to_pyarrow().to_pylist()

    assert dict(zip(expected, found.values(), strict=True)) == expected
    assert on_duckdb(BOTH, "duckdb") == BOTH
    assert set(chain(*FromDuckDB.rules.values())) - used == set()


def test_formats_and_flags_reach_snowflake_as_written():
    fields = [
        "TO_CHAR(CAST(moment AS DATE), 'yyyy-mm-dd')",
        "TRY_TO_DATE(s, 'DD-Mon-YYYY')",
        "TO_TIMESTAMP('1487654321321')",
        "REGEXP_SUBSTR(s, 'a(.)', 1, 1, 'e')",
    ]
    tree = translate(select(fields), "snowflake", "snowflake", SHAPES.get)

    assert all(field in tree.sql("snowflake") for field in fields)
    assert "'yyyy-mm-dd'" in render(tree, SnowflakeDialect(), {}.get)


@pytest.mark.parametrize(
    ("dialect", "other", "refusals"),
    [
        (
            "snowflake",
            "duckdb",
            {
                "soundex(s)": "the function SOUNDEX",
                "upper(n)": r"UPPER of \(int64\)",
                "s + 1": r"ADD of \(string, int64\)",
                "s = n": "number and string without a cast",
                "coalesce(doc:kind, 'a')": "json and string without a cast",
                "moment - moment": "SUB of",
                "round(price, 1, 'HALF_TO_EVEN')": "ROUND of",
                "round(price, n)": "computed number of places",
                "to_char(price, '999.99')": "no date or time",
                "to_char(day, 'Month')": "the time format 'Month'",
                "to_date(s, 'DD/MM/YY')": "the time format",
                "to_date(s, 'DD/MM')": "lacks YYYY",
                "to_date(n)": "a cast from int64 to date",
                "moment::timestamp_ntz(0)": "a cast to",
                "try_cast(x as int)": "not text",
                "dateadd(ns, 1, moment)": "NANOSECOND",
                "day + interval '1 day, 2 hours'": "the unit of time",
                "regexp_substr(s, 'a|ab')": "longer choice",
                "regexp_replace(s, 'a', '', 1, 2)": "later occurrence",
                "s collate 'en-ci'": "COLLATE",
                "(select count(*) from raw.t sample (10))": "TABLESAMPLE",
                "(select max(seq) from table(split_to_table('a', '.')))": "SEQ",
                over([1], "variance(v)"): r"VARIANCE of \(int64\)",
            },
        ),
        (
            "duckdb",
            "snowflake",
            {
                "regexp_split_to_array(s, '1')": "regexp_split_to_array",
                "list_sort([2, 1])": "the function",
                "count(distinct (n, s))": "a count of rows",
                "n & 1": "BITWISEAND",
                "day + interval (x) day": "whole number",
                "strptime(s, '%d/%m/%y')": "four-digit year",
                "regexp_replace(s, 'a', '', 'l')": "options",
                over(["1.01"], "median(v)"): "of decimals",
                at(1, [1], "median(v) over (order by v rows 2 preceding)"): "no running or rolling MEDIAN",
                at(1, [1], "count(distinct v) over (order by v)"): "DISTINCT COUNT",
            },
        ),
    ],
)
def test_what_is_not_pinned_is_refused_by_name(dialect, other, refusals):
    for field, named in refusals.items():
        with pytest.raises(ConfigError, match=f"no known equal on {other}: [^;]*{named}"):
            translate(select([field]), dialect, other, SHAPES.get)


def test_a_column_with_only_nulls_may_be_compared_with_anything():
    tree = translate("select a = 1 as b from raw.t", "duckdb", "snowflake", lambda table: {"a": "null"})

    assert tree.meta["schema"] == {"b": "BOOLEAN"}


def test_what_snowflake_cannot_convert_fails_on_duckdb_too():
    for field, message in {
        "'2019/01/02'::date": "not recognized as date",
        "s::boolean": "not recognized as boolean",
        "s::varchar(2)": "too long",
        "doc:kind = 1": "cast it first",
        "parse_json('1487654321321')::timestamp": "needs its unit",
    }.items():
        with pytest.raises(duckdb.Error, match=message):
            on_duckdb([field], "snowflake")
