"""The same SQL gives the same values on both engines. The values are those of each dialect's documentation."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import kit
from kit.project.errors import ConfigError

ROW = {
    "n": 7,
    "zero": 0,
    "x": 2.5,
    "price": Decimal("1.10"),
    "s": "a1b2",
    "day": date(2024, 1, 31),
    "moment": datetime(2024, 3, 1, 22, 5, 0, 120000, UTC),
    "doc": {"name": "Åse", "tags": ["p", "", "q"], "big": 3_000_000_000, "a.b": 1},
}
DUCKDB = {
    "1 / 3": 1 / 3,
    "n / zero": math.inf,
    "-n // 2": -3,
    "n % zero": None,
    "x::int": 2,
    "0.1::float": 0.1,
    "try_cast(s as int)": None,
    "(x * 2)::varchar || '|' || price || moment": "5.0|1.102024-03-01 22:05:00.12+00",
    "md5((x / 25)::varchar)": "cb5ae17636e975f9bf71ddf5bc542075",
    "concat(s, nothing, n)": "a1b27",
    "concat_ws('-', s, nothing)": "a1b2",
    "greatest(n, null)": 7,
    "(nothing = 'a') is not true": True,
    "log(100)": 2.0,
    "regexp_matches(s, '1b')": True,
    "regexp_full_match(s, '1b')": False,
    "regexp_full_match(s, '(?:a.+?){1,2}?')": True,
    r"regexp_extract(s, '[*?a]\+?1')": "a1",
    "regexp_extract(s, 'z')": "",
    r"regexp_extract(s, 'b(\d)', 1)": "2",
    r"regexp_replace(s, '\d', '#')": "a#b2",
    r"regexp_replace(s, '\d', '#', 'g')": "a#b#",
    "day + interval 1 month": datetime(2024, 2, 29),
    "day + 1": date(2024, 2, 1),
    "dayname(day) || monthname(day)": "WednesdayJanuary",
    "strftime(moment, '%d at %H')": "01 at 22",
    "extract(isodow from day)": 3,
    "epoch(moment)": 1709330700.12,
    "moment at time zone 'Europe/Oslo'": datetime(2024, 3, 1, 23, 5, 0, 120000),
    "hour('2024-01-01 10:00:00+02:00'::timestamptz)": 8,
    "doc ->> 'name'": "Åse",
    "doc -> 'tags' ->> 2": "q",
    "(doc ->> '$.big')::bigint + 1": 3_000_000_001,
    "json_array_length(doc, '$.tags')": 3,
    "string_split(s, '1')[1]": "a",
    "{'Key': n, 'b': nothing}": {"Key": 7, "b": None},
    "(select avg(v) from (values (1), (1), (2)) as t(v))": 4 / 3,
    "(select count(*) filter (where n > 9) from raw.t)": 0,
    "(select string_agg(nothing) from raw.t)": None,
    "(select sum(n) from raw.t)": 7,
    "(select arg_max(v, k) from (values ('a', 1), (null, 2)) as t(v, k))": "a",
    "date_diff('week', date '2024-01-28', day)": 0,
}
SNOWFLAKE = {
    "1 / 3": Decimal("0.333333"),
    "-2 / 3": Decimal("-0.666667"),
    "x / 3": 2.5 / 3,
    "price / 4": Decimal("0.275"),
    "div0(n, zero)": 0,
    "x::int": 3,
    "doc:big::int": 3_000_000_000,
    "doc:name::string": "Åse",
    "doc:tags[2]::string": "q",
    "doc['a.b']::int": 1,
    "get(doc:tags, 0)::string || doc:name": "pÅse",
    "array_size(doc:tags)": 3,
    "array_contains('q'::variant, doc:tags)": True,
    "array_to_string(split(s, '1'), '+')": "a+b2",
    "object_construct('Key', n, 'b', nothing)": {"Key": 7},
    "try_to_number(s)": None,
    "concat(s, nothing)": None,
    "greatest(n, null)": None,
    "regexp_like(s, '1b')": False,
    "regexp_substr(s, 'z')": None,
    "dateadd(month, 1, day)": date(2024, 2, 29),
    "dateadd(hour, 1, day)": datetime(2024, 1, 31, 1),
    "date_trunc('month', day)": date(2024, 1, 1),
    "datediff(year, '2023-12-31'::date, day)": 1,
    "moment::timestamp_ntz::string": "2024-03-01 22:05:00.120",
    """to_char(moment, 'YYYY/MM "at" HH24')""": "2024/03 at 22",
    "convert_timezone('Europe/Oslo', moment)::timestamp_ntz": datetime(2024, 3, 1, 23, 5, 0, 120000),
    "(select avg(v) from (values (1), (1), (2)) as t(v))": Decimal("1.333333"),
    "(select count_if(n > 9) from raw.t)": None,
    "(select max_by(column1, column2) from values ('a', 1), (null, 2))": None,
    "datediff(week, '2024-01-28'::date, day)": 1,
    "(select listagg(nothing) from raw.t)": "",
    "(select array_agg(nothing) from raw.t)": [],
}


@pytest.fixture
def stage(project):
    project.configure(targets={"prod": {"engine": "snowflake", "database": "D"}})
    made = kit.stage("raw/t")
    made.write("raw.t", pa.Table.from_pylist([ROW]).append_column("nothing", pa.array([None], pa.string())))
    return made


def rows(table):
    parsed = [name for name, dtype in table.schema().items() if dtype.is_json()]
    found = table.to_pyarrow().to_pylist()
    return [[json.loads(value) if name in parsed else value for name, value in row.items()] for row in found]


@pytest.mark.parametrize(("dialect", "values"), [("duckdb", DUCKDB), ("snowflake", SNOWFLAKE)])
def test_an_expression_means_what_it_does_in_its_own_dialect(stage, dialect, values):
    fields = ", ".join(f"{field} as c{number}" for number, field in enumerate(values))

    (row,) = rows(stage.sql(f"select {fields} from raw.t", dialect=dialect))

    # The emulator sends a quotient as a double.
    row = [
        Decimal(repr(v)) if isinstance(w, Decimal) and isinstance(v, float) else v
        for v, w in zip(row, values.values(), strict=True)
    ]
    assert dict(zip(values, row, strict=True)) == values


@pytest.mark.parametrize(
    ("dialect", "query", "expected"),
    [
        (
            "duckdb",
            "select unnest(string_split('p,,q', ',')) as tag from raw.t order by tag",
            [[""], ["p"], ["q"]],
        ),
        (
            "duckdb",
            "select last_value(v) over (order by v), avg(v) over (order by v) from (values (1), (2)) t(v) order by 1",
            [[1, 1], [2, 1.5]],
        ),
        (
            "duckdb",
            "with a as (select x * 2 as y, y + 1 as z from raw.t union all select 1, null) "
            "select z::varchar from a order by z desc",
            [["6.0"], [None]],
        ),
        (
            "snowflake",
            "select f.index, f.value::string as tag from raw.t, lateral flatten(input => doc:tags) f order by 1",
            [[0, "p"], [1, ""], [2, "q"]],
        ),
        (
            "snowflake",
            "select last_value(v) over (order by v), avg(v) over (order by v) as a "
            "from (values (1), (2)) t(v) order by a",
            [[2, 1], [2, Decimal("1.5")]],
        ),
        (
            "snowflake",
            "WITH A AS (SELECT * FROM RAW.\"T\") SELECT S, SUM(N) / COUNT(*) FROM A GROUP BY 1 HAVING S LIKE 'a%'",
            [["a1b2", 7]],
        ),
    ],
)
def test_a_query_gives_the_same_rows(stage, dialect, query, expected):
    assert rows(stage.sql(query, dialect=dialect)) == expected


@pytest.mark.parametrize("dialect", ["duckdb", "snowflake"])
def test_recursion_and_repeated_names_work(stage, dialect):
    counting = (
        "with recursive r(i) as (select 1 union all select i + 1 from r where i < 3) select max(i) from r"
    )
    joined = stage.sql("select * from raw.t a join raw.t b using (s)", dialect=dialect)

    assert rows(stage.sql(counting, dialect=dialect)) == [[3]]
    assert rows(joined.select("n", "n_1")) == [[7, 7]]


def test_a_result_has_the_same_names_and_types(stage):
    table = stage.sql("select count(*), sum(n), max(n + 1) as next, max(price) as price from raw.t")

    assert {name: str(dtype) for name, dtype in table.schema().items()} == {
        "count": "int64",
        "sum_n": "int64",
        "next": "int64",
        "price": "decimal(3, 2)",
    }


def test_snowflakes_division_by_zero_fails(stage):
    with pytest.raises(kit.KitError, match="Division by zero"):
        stage.sql("select n / zero from raw.t", dialect="snowflake").to_pyarrow()


def test_what_would_differ_is_refused(stage):
    for dialect, field in [
        ("duckdb", "hash(s)"),
        ("duckdb", "doc::varchar"),
        ("duckdb", "(doc -> 'name') = '1'"),
        ("duckdb", "substr(s, 0, 2)"),
        ("duckdb", "typeof(n)"),
        ("snowflake", "md5(x)"),
        ("snowflake", "upper(doc:name)"),
        ("snowflake", "to_json(doc)"),
        ("snowflake", "convert_timezone('Europe/Oslo', moment)"),
    ]:
        with pytest.raises(ConfigError, match="different results"):
            stage.sql(f"select {field} from raw.t", dialect=dialect)


def test_what_snowflake_lacks_runs_on_duckdb_and_is_refused_there(stage):
    for field, value, named in [
        ("regexp_extract(s, 'a.*?[0-9]')", "a1", r"no \*\?"),
        ("regexp_replace(s, '(?:a)(1)', '\\1')", "1b2", r"no \(\?:"),
        ("regexp_matches(s, '(?i)A')", True, r"no \(\?i"),
        ("regexp_matches(s, '')", True, "no empty pattern"),
        ("arg_max(s, n) over ()", "a1b2", "over a window"),
    ]:
        if stage.warehouse.dialect.engine == "duckdb":
            assert rows(stage.sql(f"select {field} from raw.t")) == [[value]]
        else:
            with pytest.raises(ConfigError, match=named):
                stage.sql(f"select {field} from raw.t")


def test_only_one_read_only_query_is_taken(stage):
    for query in (
        "delete from raw.t",
        "select 1; select 2",
        "select 1 into raw.u",
        "",
        "select system$wait(1)",
    ):
        with pytest.raises(ConfigError, match="Only one SELECT"):
            stage.sql(query, dialect="snowflake")
    with pytest.raises(ConfigError, match=r"describe\(\) lists the tables"):
        stage.sql("describe raw.t")
    assert rows(stage.sql("select 1 as one; -- done")) == [[1]]


def test_an_unknown_column_is_not_blamed_on_an_alias(local):
    local.load("raw.t", [{"name": "a"}])
    with pytest.raises(kit.KitError, match=r'"nme" not found'):
        kit.stage("staging/t").sql("select nme from raw.t", dialect="snowflake").to_pyarrow()
