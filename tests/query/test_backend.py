from decimal import Decimal
from pathlib import Path

import pytest

import kit

DOCUMENTS = ["123", "true", "[1]", 2**60 + 1, None, {"zip": "02134"}, [1, None]]


def test_json_reaches_pandas_as_it_was_stored(project):
    stage = kit.stage("raw/docs")
    rows = [{"id": n, "doc": {"v": value}} for n, value in enumerate(DOCUMENTS)]
    stage.load("raw.docs", rows, key="id")
    table = kit.pick(stage.table("raw.docs"), "id", v=("doc.v", "json")).order_by("id")

    assert table.to_pandas()["v"].tolist() == DOCUMENTS
    assert table.filter(table.id.isin([3, 4])).order_by("id").v.to_pandas().tolist() == DOCUMENTS[3:5]


def test_every_way_out_keeps_every_digit(project):
    big, long = 2**53 + 1, Decimal("12345678901234567.89")
    project.load("raw.t", [{"id": 1, "n": big, "d": long}, {"id": 2}])
    table = kit.connect().table("raw.t").order_by("id")

    for name, value in {"n": big, "d": long}.items():
        column = table[name]
        assert [frame[name].tolist() for frame in table.to_pandas_batches()] == [[value, None]]
        assert [part.tolist() for part in column.to_pandas_batches()] == [[value, None]]
        assert column.execute().tolist() == column.to_polars().to_list() == column.to_list() == [value, None]
        assert column.max().execute() == column.max().to_polars() == value
    assert [len(frame) for frame in table.to_pandas_batches(chunk_size=1)] == [1, 1]
    assert list(table.limit(0).to_pandas_batches()) == list(table.limit(0).to_pyarrow_batches()) == []
    table.select("n", "d").to_csv("out.csv")
    assert f"{big},{long}" in Path("out.csv").read_text()


def test_a_result_wider_than_ibis_guessed_keeps_its_digits(project):
    project.load("raw.t", [{"n": 2**62 + 1, "d": Decimal(d)} for d in ("0.25", "0.50")])
    table = kit.connect().table("raw.t")
    wide = table.aggregate(total=table.n.sum(), square=(table.d * table.d).min(), mean=table.d.mean())
    expected = [{"total": 2**63 + 2, "square": Decimal("0.0625"), "mean": 0.375}]

    assert wide.to_pyarrow_batches().read_all().to_pylist() == expected
    assert next(wide.to_pandas_batches()).to_dict("records") == wide.execute().to_dict("records") == expected


def test_a_later_batch_that_needs_a_wider_type_is_an_error(local):
    table = kit.connect().sql("select if(n < 130000, 1, 0.25)::decimal(4, 2) as d from range(130001) t(n)")

    with pytest.raises(kit.ConfigError, match="later batch of square"):
        table.select(square=table.d * table.d).to_pyarrow_batches().read_all()


def test_a_long_number_in_json_reaches_pandas_as_a_decimal(local):
    document = {"long": Decimal("12345678901234567.89"), "double": 0.1 + 0.2}
    local.load("raw.t", [{"j": document}])
    column = kit.connect().table("raw.t").j

    assert column.to_pandas().tolist() == next(column.to_pandas_batches()).tolist() == [document]


def test_a_sum_past_int64_says_what_to_do(project):
    project.load("raw.t", [{"n": 2**62}, {"n": 2**62 + 1}])
    stage = kit.stage("staging/total")

    with pytest.raises(kit.WarehouseError, match=r"too large for int64.*decimal\(38, 0\)"):
        stage.write("staging.total", stage.sql("select sum(n) as n from raw.t"))
    stage.write("staging.total", stage.sql("select sum(n)::decimal(38, 0) as n from raw.t"))
    stage.publish()
    assert project.rows("staging.total") == [(2**63 + 1,)]


def test_a_hugeint_that_was_asked_for_lands_as_a_decimal(project):
    project.load("raw.t", [{"n": 2**62, "one": 1}, {"n": 2**62 + 1, "one": 1}])
    stage = kit.stage("staging/total")
    query = "select sum(n)::hugeint as a, sum(n::hugeint) as b, sum(one) as c from raw.t"
    table = stage.write("staging.total", stage.sql(query))
    stage.publish()

    assert [str(table[name].type()) for name in "abc"] == ["decimal(38, 0)", "decimal(38, 0)", "int64"]
    assert project.rows("staging.total") == [(2**63 + 1, 2**63 + 1, 2)]
