"""Judging only what changed gives the verdict of a full scan."""

import random

import pyarrow as pa
import pytest

import kit
from kit.engines import measures
from tests.support import expect

SUITE = [
    expect("expect_column_values_to_be_between", column="n", min_value=0, mostly=0.8, severity="warning"),
    expect("expect_column_values_to_not_be_null", column="n", severity="warning"),
    expect("expect_column_values_to_be_unique", column="code", severity="warning"),
    expect("expect_compound_columns_to_be_unique", column_list=["n", "code"], severity="warning"),
]


@pytest.fixture(autouse=True)
def every_table_is_large(monkeypatch):
    monkeypatch.setattr("kit.gates.expectations.counting.SMALL_TABLE", 0)


def merged(rows):
    stage = kit.stage("raw/t")
    schema = pa.schema(dict.fromkeys(("id", "n", "code"), pa.int64()))
    stage.write("raw.t", pa.Table.from_pylist(rows, schema), key="id", mode="merge")
    return stage


@pytest.mark.slow_on_snowflake
def test_verdicts_over_many_merges_are_those_of_the_whole_table(project):
    project.suite("raw.t", *SUITE)
    chance, table, shortcuts, seen = random.Random(5), {}, 0, set()
    for step in range(14):
        rows = [{"id": n, "n": 1, "code": n} for n in range(12)]
        if step % 4:
            values = {"n": chance.choice([1, -1, -1, None]), "code": chance.choice([1, 20 + step, 40 + step])}
            rows = [{"id": chance.randrange(13)} | values, {"id": 13, "n": -(step % 2), "code": 99}]
        table |= {row["id"]: row for row in rows}
        stage = merged(rows)

        results = stage.check().results["raw.t"]["results"]

        numbers = [row["n"] for row in table.values() if row["n"] is not None]
        expected = [
            sum(n >= 0 for n in numbers) / len(numbers) >= 0.8,
            len(numbers) == len(table),
            len({row["code"] for row in table.values()}) == len(table),
            len({(row["n"], row["code"]) for row in table.values()}) == len(table),
        ]
        assert [result["success"] for result in results] == expected, step
        shortcuts += sum("changed rows" in result["meta"].get("note", "") for result in results)
        seen |= set(enumerate(expected))
        stage.publish()
    assert shortcuts > 10 and len(seen) == 8


def test_a_stricter_suite_judges_the_stored_rows_again(project):
    project.suite("raw.t", expect("expect_column_values_to_be_between", column="n", max_value=9))
    merged([{"id": 1, "n": 9}]).publish()
    project.suite("raw.t", expect("expect_column_values_to_be_between", column="n", max_value=5))

    assert merged([{"id": 2, "n": 1}]).check().failing("raw.t").id.to_list() == [1]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ("SELECT range AS v FROM range(300000)", True),
        ("SELECT -range AS v FROM range(300000)", True),
        ("SELECT range AS v FROM range(300000) UNION ALL SELECT range FROM range(299999, 300001)", False),
        ("SELECT range % 299999 AS v FROM range(300000)", False),
    ],
)
def test_the_short_ways_to_uniqueness_miss_no_repeat(local, values, shown):
    assert measures.plainly_unique(kit.connect().warehouse, values, integers=True) == shown


@pytest.mark.parametrize("repeats", [0, 2])
def test_unordered_text_is_unique_only_if_no_value_repeats(local, monkeypatch, repeats):
    monkeypatch.setattr("kit.engines.measures.SORTED_HASHES", 0)
    local.suite(
        "raw.t",
        expect("expect_column_values_to_be_unique", column="code"),
        expect("expect_compound_columns_to_be_unique", column_list=["code", "blank"]),
        expect("expect_compound_columns_to_be_unique", column_list=["blank"], ignore_row_if="never"),
    )
    codes = [f"c{n * 7 % 50}" for n in range(50 + repeats // 2)] + [None, None]
    stage = kit.stage("raw/t")
    stage.write("raw.t", pa.table({"code": codes, "blank": pa.nulls(len(codes), pa.int64())}))

    results = stage.check().results["raw.t"]["results"]

    assert [result["result"]["unexpected_count"] for result in results] == [repeats, repeats, len(codes)]
