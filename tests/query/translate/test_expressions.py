"""Ibis expressions whose plain Snowflake SQL would differ from DuckDB's."""

import math
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import product

import ibis
import ibis.expr.operations as ops
import pyarrow as pa
import pytest
from ibis import _
from ibis.common.exceptions import UnsupportedOperationError

from kit.engines import open_warehouse
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.config import load_project
from kit.project.errors import ConfigError, WarehouseError
from kit.query.backend import Backend
from kit.query.translate.compiler import make_compiler
from kit.query.translate.snowflake_operations import ALLOWED

ROWS = pa.table(
    {
        "n": [1, 2, 3],
        "d": [3, 0, None],
        "x": [2.5, 0.1 + 0.2, 4.0],
        "s": ["a1", "xb", None],
        "price": [Decimal("1.10"), Decimal("2.25"), None],
        "at": [datetime(2024, 3, 1, 22, 5, 0, 120000, UTC), datetime(2024, 12, 30, tzinfo=UTC), None],
    }
)
COLUMNS = {
    "divide": (_.n / _.d, [1 / 3, math.inf, None]),
    "floor_divide": (-_.n // 2, [-1, -1, -2]),
    "remainder": (_.n % _.d, [1, None, None]),
    "half_to_even": (_.x.cast("int64"), [2, 0, 4]),
    "double_text": (_.x.cast("string"), ["2.5", "0.30000000000000004", "4.0"]),
    "decimal_text": (_.price.cast("string"), ["1.10", "2.25", None]),
    "instant_text": (_.at.cast("string"), ["2024-03-01 22:05:00.12+00", "2024-12-30 00:00:00+00", None]),
    "try_cast": (_.s.right(1).try_cast("int64"), [1, None, None]),
    "strftime": (_.at.strftime("day %d of %m, %H:%M"), ["day 01 of 03, 22:05", "day 30 of 12, 00:00", None]),
    "parse_date": (
        ("2024/03/0" + _.n.cast("string")).as_date("%Y/%m/%d"),
        [date(2024, 3, n) for n in (1, 2, 3)],
    ),
    "offset": (ibis.literal("2024-01-01 10:00:00+02:00").cast("timestamp('UTC')").hour(), [8, 8, 8]),
    "short_offset": (
        ("2024-01-01T10:00:00+0" + _.n.cast("string")).cast("timestamp('UTC')").hour(),
        [9, 8, 7],
    ),
    "early_fraction": ((_.at - ibis.interval(years=60)).millisecond(), [120, 0, None]),
    "microsecond": (_.at.microsecond(), [120000, 0, None]),
    "epoch": ((_.at + ibis.interval(milliseconds=600)).epoch_seconds() % 10, [0, 0, None]),
    "week": (_.at.week_of_year(), [9, 1, None]),
    "weekday": (_.at.day_of_week.index(), [4, 0, None]),
    "month": (_.at.date().truncate("M"), [date(2024, 3, 1), date(2024, 12, 1), None]),
    "later": (_.at.date() + ibis.interval(days=2), [date(2024, 3, 3), date(2025, 1, 1), None]),
    "search": (_.s.re_search("^a|b"), [True, True, None]),
    "lazy_search": (_.s.re_search(r"^(?:a|[(?:]).*?\d"), [True, False, None]),
    "extract": (_.s.re_extract(r"(\d)", 1), ["1", "", None]),
    "greatest": (ibis.greatest(_.n, _.d), [3, 2, 3]),
    "join": (lambda t: ibis.literal("-").join(["k", t.s]), ["k-a1", "k-xb", "k"]),
    "index": (ibis.array([_.n, _.d])[-1], [3, 0, None]),
    "weeks": (_.at.date().delta(date(2024, 2, 25), unit="week"), [0, 44, None]),
    "rank": (_.x.rank(), [1, 0, 2]),
    "before": (_.n.lag().over(order_by=_.n), [None, 1, 2]),
    "running_mean": ((_.n * _.n).cummean(order_by=_.n), [1, 2.5, 14 / 3]),
    "days_later": (_.at.date() + _.n.as_interval("D"), [date(2024, 3, 2), date(2025, 1, 1), None]),
    "hours_before": ((_.at - _.n.as_interval("h")).hour(), [21, 22, None]),
    "upper": ((_.s + "ß").upper(), ["A1ẞ", "XBẞ", None]),
    "whole_median": (_.n.median(), [2, 2, 2]),
    "array_length": (ibis.array([_.n, _.n, _.n])[1:].length(), [2, 2, 2]),
    "array_contains": (ibis.array([_.n]).contains(2), [False, True, False]),
    "running_text": (_.s.group_concat(",").over(group_by=_.n), ["a1", "xb", None]),
    "all_but_first": (_.s.right(_.n - 2), ["1", "", None]),
    "before_the_start": (_.s.substr(-3, 2), ["a", "x", None]),
    "slice": (_.s[1:], ["1", "b", None]),
    "empty_slice": (lambda t: t.s[2 : t.n], ["", "", None]),
    "long_pad": (_.s.lpad(4, "-+"), ["-+-+a1", "-+-+xb", None]),
    "short_pad": (_.s.rpad(_.n + 1, "."), ["a1", "xb.", None]),
    "repeat": (_.s.repeat(_.n * 3 - 4), ["", "xbxb", None]),
    "code_point": (("é" + _.s).ascii_str(), [233, 233, None]),
    "reverse": ((_.s + "é").reverse(), ["é1a", "ébx", None]),
    "flat_correlation": (_.n.corr(_.n * 0, how="pop").isnan(), [True] * 3),
    "edits": (_.s.levenshtein("ab"), [1, 1, None]),
    "split": (_.s.split(_.n.cast("string")).length(), [2, 1, None]),
    "date_parts": (ibis.date(2024, _.n, 29), [date(2024, n, 29) for n in (1, 2, 3)]),
    "time_parts": (ibis.time(_.d, 59, 0).hour(), [3, 0, None]),
    "moment_parts": (ibis.timestamp(2024, 1, 31, _.n, 0, 59).hour(), [1, 2, 3]),
    "parse_time": (("0" + _.n.cast("string") + ".30").as_time("%H.%M").hour(), [1, 2, 3]),
    "seven_days": (_.at.bucket(days=7).day(), [29, 26, None]),
    "seven_months": (_.at.bucket(months=7).month(), [9, 11, None]),
    "early_bucket": ((_.at - ibis.interval(years=60)).bucket(minutes=15).hour(), [22, 0, None]),
    "natural_log": (_.n.log().round(2), [0, 0.69, 1.1]),
    "null_bound": (_.n.clip(upper=_.d), [1, 0, 3]),
    "last_item": (("[5, " + _.n.cast("string") + "]").cast("json")[-1].int, [1, 2, 3]),
}
AGGREGATES = {
    "mean": ((_.n * _.n).mean(), 14 / 3),
    "none": (_.count(where=_.n > 9), 0),
    "no_text": (_.s.group_concat(",", where=_.n > 9), None),
    "last": (_.s.last(order_by=_.n), "xb"),
    "items": (_.d.collect(order_by=_.n), [3, 0]),
    "no_items": (_.d.collect(where=_.n > 9), None),
    "best": (_.n.argmin(_.d), 2),
    "best_without_key": (_.n.argmax(_.d, where=_.n == 3), 3),
    "quantile": (_.n.quantile(0.25), 1.5),
    "some_quantile": (_.n.quantile(0.5, where=_.n > 1), 2.5),
    "trues": ((_.n > 1).sum(), 2),
    "share": ((_.n > 1).mean(), 2 / 3),
    "total": (_.price.sum(), Decimal("3.35")),
}


@pytest.fixture
def run(project):
    settings = load_project()
    with closing(open_warehouse(settings, settings.target())) as warehouse:
        backend = Backend(warehouse, lambda table: None, lambda tables: None)
        yield lambda expression: backend.to_pyarrow(expression).to_pydict()


def test_columns_are_duckdbs(run):
    table = ibis.memtable(ROWS).select("n", **{name: made for name, (made, _) in COLUMNS.items()})

    assert run(table.order_by("n").drop("n")) == {name: values for name, (_, values) in COLUMNS.items()}


def test_aggregates_are_duckdbs(run):
    table = ibis.memtable(ROWS).aggregate(**{name: made for name, (made, _) in AGGREGATES.items()})

    assert run(table) == {name: [value] for name, (_, value) in AGGREGATES.items()}


def test_what_snowflake_lacks_is_refused_there(run, project):
    table = ibis.memtable(ROWS)
    for made, named in [
        (_.n.median().over(order_by=_.n, rows=(-1, 0)), "no running or rolling MEDIAN"),
        (_.price.median(), "cast it to float64"),
        (_.at.bucket(weeks=2), "give it in days"),
        (table.nunique().as_scalar() + table.n, "skips rows with a null"),
        (_.s.re_split("1"), "RegexSplit"),
        (ibis.array([_.n, _.d]).sums(), "ArraySum"),
        (ibis.array([_.n, _.d]).sort(), "ArraySort"),
    ]:
        if project.settings["targets"]["dev"]["engine"] == "duckdb":
            assert len(run(table.select(made=made))["made"]) == 3
        else:
            with pytest.raises(ConfigError, match=named):
                run(table.select(made=made))


def test_a_value_that_snowflake_would_treat_otherwise_fails_there(run, project):
    table, on_duckdb = ibis.memtable(ROWS), project.settings["targets"]["dev"]["engine"] == "duckdb"
    for made in (ibis.date(2023, _.n, 29), ibis.date(2023, _.n + 10, 1), ibis.time(1, _.n + 59, 0)):
        with pytest.raises(WarehouseError, match="out of range" if on_duckdb else "a part of a"):
            run(table.select(made=made))
    for made in () if on_duckdb else (_.s.levenshtein("é"), _.s.split(""), (_.s + "e\u0301").reverse()):
        with pytest.raises(WarehouseError, match="differs from DuckDB"):
            run(table.select(made=made))


def test_an_operation_that_is_not_listed_is_refused_though_ibis_compiles_it():
    class Novel(ops.StringLength):
        pass

    compiler = make_compiler(SnowflakeDialect(), {})
    type(compiler).visit_Novel = type(compiler).visit_StringLength
    table = ibis.table({"s": "string"}, name="t")

    with pytest.raises(UnsupportedOperationError, match="no known equal of Ibis's Novel"):
        compiler.to_sqlglot(table.select(made=Novel(table.s).to_expr()))
    assert [name for name in ALLOWED if not hasattr(compiler, f"visit_{name}")] == []


def test_a_tables_unnest_keeps_empty_arrays_only_when_asked(run):
    table = ibis.memtable(pa.table({"n": [1, 2], "tags": [["a", ""], []]}))

    assert run(table.unnest("tags", offset="at").order_by("at")) == {
        "n": [1, 1],
        "tags": ["a", ""],
        "at": [0, 1],
    }
    assert run(table.unnest("tags", keep_empty=True).order_by("tags"))["tags"] == ["", "a", None]


def test_any_looks_at_every_row(run):
    assert run(ibis.memtable(ROWS).select(late=(_.n > 1).any())) == {"late": [True, True, True]}


def test_unnest_keeps_empty_text_and_nulls_and_drops_empty_arrays(run):
    table = ibis.memtable(pa.table({"n": [1, 2, 3], "tags": [["a", "", None], [], None]}))

    assert run(table.select("n", tag=_.tags.unnest()).order_by("tag")) == {
        "n": [1, 1, 1],
        "tag": ["", "a", None],
    }


@pytest.mark.parametrize(
    ("lefts", "rights"),
    [
        ([2**53 + 1, -(2**53) - 1, 2**63 - 1, -6, 0], [1, 2, -2, 3, 2**62]),
        ([Decimal("12345678901234567.85"), Decimal("-0.30")], [Decimal("0.1"), Decimal("-0.7")]),
        ([Decimal(10**25 + 1), Decimal(-(10**25) - 1)], [Decimal("100000000.01"), Decimal("-50000000.25")]),
        ([2**53 + 1, -7], [Decimal("0.5"), Decimal("-3.0")]),
    ],
)
def test_exact_numbers_divide_and_round_without_a_double(run, lefts, rights):
    def column(values):
        is_whole = isinstance(values[0], int)
        return pa.array(values, pa.int64() if is_whole else pa.decimal128(38, -values[0].as_tuple().exponent))

    pairs = list(product(lefts, rights))
    a, b = map(column, zip(*pairs, strict=True))
    table = ibis.memtable(pa.table({"n": range(len(pairs)), "a": a, "b": b})).order_by("n")

    assert run(table.select(q=_.a // _.b, rest=_.a % _.b, down=_.a.floor(), up=_.a.ceil())) == {
        "q": [Fraction(a) // Fraction(b) for a, b in pairs],
        "rest": [Decimal(a) % b for a, b in pairs],
        "down": [math.floor(a) for a, b in pairs],
        "up": [math.ceil(a) for a, b in pairs],
    }


def test_floor_division_takes_nulls_products_and_means_but_no_zero(run):
    table = ibis.memtable(ROWS).order_by("n")

    assert run(table.select(a=_.price * _.price // Decimal("0.1"), b=_.price.mean() // Decimal("0.5"))) == {
        "a": [12, 50, None],
        "b": [3, 3, 3],
    }
    with pytest.raises(WarehouseError):
        run(table.select(a=_.n // _.d))


def test_a_decimal_of_no_size_keeps_its_places(run):
    table = ibis.memtable(ROWS).filter(_.n == 1)

    assert run(table.select(a=_.n * Decimal("-0.0004"), b=(_.n / 16).cast("decimal"))) == {
        "a": [Decimal("-0.0004")],
        "b": [Decimal("0.0625")],
    }
