from datetime import UTC, date, datetime
from decimal import Decimal

import ibis
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kit
from tests.support import expect

PEOPLE = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}, {"id": 3, "name": "Cy"}]


def stamps(table):
    rows = kit.connect().table(table).to_pyarrow().to_pylist()
    return {row["id"]: row["_kit_commit"] for row in rows}


def test_every_kind_of_table_gives_the_same_rows(project):
    kinds = {
        "pandas": pd.DataFrame,
        "polars": pl.DataFrame,
        "arrow": pa.Table.from_pylist,
        "ibis": ibis.memtable,
    }
    stage = kit.stage("raw/all")
    for name, make in kinds.items():
        stage.write(f"raw.{name}", make(PEOPLE), key="id")
    stage.write("raw.dicts", PEOPLE, key="id")
    stage.write("raw.other", ibis.duckdb.connect().create_table("t", pd.DataFrame(PEOPLE)))
    receipt = stage.publish()

    assert len(receipt.tables) == 6
    for table in receipt.tables:
        assert project.records(table) == PEOPLE


def test_values_read_back_exactly(project):
    row = {
        "id": 2**63 - 1,
        "ratio": 0.1,
        "money": Decimal("1234567890123456.7891"),
        "day": date(2024, 2, 29),
        "local": datetime(2024, 3, 1, 2, 3, 4, 5),
        "instant": datetime(2024, 3, 1, 2, 3, 4, 5, tzinfo=UTC),
        "blob": b"\x00\xff",
        "text": 'it\'s \\N "é" -- ;',
        "nested": {"a": [1, None], "b": {}},
        "flag": False,
    }
    project.publish("write", "raw.t", pd.DataFrame([row]))
    stage = kit.stage("staging/t")
    stage.write("staging.t", stage.table("raw.t"))
    stage.publish()

    assert project.records("raw.t") == project.records("staging.t") == [row]


def test_a_draft_is_invisible_until_published_and_can_be_drafted_again(project):
    stage = kit.stage("raw/t")
    stage.write("raw.t", PEOPLE[:1])
    drafted = stage.write("raw.t", PEOPLE)

    assert drafted.count().execute() == stage.sql("select count(*) as n from raw.t").n.execute()[0] == 3
    with pytest.raises(kit.ConfigError, match=r"no table raw\.t"):
        kit.connect().table("raw.t")
    stage.publish()
    assert drafted.count().execute() == 3


def test_only_changed_rows_are_rewritten(project):
    project.publish("write", "raw.t", PEOPLE, key="id")
    receipt = project.publish(
        "write", "raw.t", [PEOPLE[0], {"id": 2, "name": "Bob"}, {"id": 4, "name": None}], key="id"
    )

    assert (receipt.inserted, receipt.updated, receipt.unchanged, receipt.deleted, receipt.rows) == (
        1,
        1,
        1,
        1,
        3,
    )
    assert stamps("raw.t") == {1: 1, 2: 2, 4: 2}


def test_json_is_compared_by_value(project):
    project.publish(
        "write", "raw.t", [{"id": 1, "j": {"a": 1, "b": [2]}}, {"id": 2, "j": {"a": 1}}], key="id"
    )
    project.publish(
        "write", "raw.t", [{"id": 1, "j": {"b": [2], "a": 1}}, {"id": 2, "j": {"a": True}}], key="id"
    )

    assert stamps("raw.t") == {1: 1, 2: 2}


def test_rows_without_a_key_keep_their_copies(project):
    project.publish("write", "raw.t", [{"id": 1}, {"id": 1}, {"id": 2}, {"id": None}])
    project.publish("write", "raw.t", [{"id": 1}, {"id": 2}, {"id": None}, {"id": None}])

    assert project.rows("raw.t") == [(1,), (2,), (None,), (None,)]
    assert stamps("raw.t")[2] == 1


def test_merge_append_and_groups(project):
    project.publish("write", "raw.t", [{"id": 1, "day": "a"}, {"id": 2, "day": "b"}], key="id")
    project.publish("write", "raw.t", [{"id": 2, "day": "a"}, {"id": 3, "day": "b"}], mode="merge")
    project.publish("write", "raw.t", [{"id": 4, "day": "c"}], mode="append")
    project.publish("write", "raw.t", [{"id": 5, "day": "a"}, {"id": 3, "day": "a"}], by="day")

    assert project.rows("raw.t") == [(3, "a"), (4, "c"), (5, "a")]
    with pytest.raises(kit.GateError, match="id"):
        project.publish("write", "raw.t", [{"id": 4, "day": "d"}], mode="append")


@pytest.mark.parametrize("rows", [[{"id": 1, "name": "Ann"}] * 2, [{"id": None, "name": "x"}, *PEOPLE]])
def test_a_repeated_or_null_key_fails_the_gate(project, rows):
    project.publish("write", "raw.t", PEOPLE, key="id")
    with pytest.raises(kit.GateError):
        project.publish("write", "raw.t", rows, key="id")
    assert project.records("raw.t") == PEOPLE


def test_a_failed_replace_leaves_every_old_column_and_value(project):
    def breaks():
        yield {"id": 9}
        raise OSError("the line went down")

    project.load("raw.t", PEOPLE)
    project.suite("raw.t", expect("expect_column_values_to_be_between", column="id", max_value=5))
    with pytest.raises(kit.KitError, match="went down"):
        project.load("raw.t", breaks())
    with pytest.raises(kit.GateError, match="Nothing was published"):
        project.publish("write", "raw.t", [{"id": 9, "other": 1}])
    assert project.records("raw.t") == PEOPLE


def test_one_failed_gate_holds_back_the_whole_stage(project):
    project.suite("raw.b", expect("expect_column_values_to_be_null", column="name"))
    stage = kit.stage("raw/ab")
    stage.write("raw.a", PEOPLE)
    stage.write("raw.b", PEOPLE)
    with pytest.raises(kit.GateError):
        stage.publish()
    assert kit.connect().tables() == []


def test_a_replace_does_not_empty_a_table_unless_allowed(project):
    project.load("raw.t", PEOPLE)
    with pytest.raises(kit.GateError):
        project.load("raw.t", [])
    project.load("raw.t", [], allow_empty=True)
    assert project.rows("raw.t") == []


def test_a_derived_table_takes_its_new_columns_and_types(project):
    project.publish(
        "write", "raw.t", [{"id": 1, "n": "07", "gone": "x"}, {"id": 2, "n": "8", "gone": None}], key="id"
    )
    receipt = project.publish("write", "raw.t", [{"id": 1, "n": 7}, {"id": 2, "n": 8}], key="id")

    assert receipt.schema_changes == ["dropped gone", "changed n from string to int64"]
    assert project.records("raw.t") == [{"id": 1, "n": 7}, {"id": 2, "n": 8}]
    assert project.rows("raw.t", as_of=1) == [(1, "07", "x"), (2, "8", None)]


@pytest.mark.parametrize(
    ("first", "second", "stored"),
    [
        (4, 4.25, [4.0, 4.25]),
        (9007199254740995, 0.5, [Decimal("9007199254740995"), Decimal("0.5")]),
        (0.1, 9007199254740995, [Decimal("0.1"), Decimal("9007199254740995")]),
        (1e-30, 9007199254740995, ["1e-30", "9007199254740995"]),
        (4, "x", ["4", "x"]),
        ("x", {"a": 1}, ["x", {"a": 1}]),
        (None, 7, [None, 7]),
        (7, None, [7, None]),
    ],
)
def test_a_column_widens_to_hold_old_and_new(project, first, second, stored):
    project.load("raw.t", [{"id": 1, "v": first}], key="id")
    project.load("raw.t", [{"id": 2, "v": second}], key="id", mode="merge")

    assert [row["v"] for row in project.records("raw.t")] == stored


def test_a_schema_change_can_be_refused(local):
    local.load("raw.t", PEOPLE)
    with pytest.raises(kit.GateError, match="added age"):
        local.load("raw.t", [{"id": 1, "age": 3}], on_schema_change="fail")
    assert local.records("raw.t") == PEOPLE


def test_a_product_of_decimals_is_not_rounded(project):
    project.publish("write", "raw.t", [{"a": Decimal("1.25"), "b": Decimal("1.25")}])
    stage = kit.stage("staging/t")
    stage.write("staging.t", stage.table("raw.t").select(c=ibis._.a * ibis._.b))
    stage.publish()

    assert project.rows("staging.t") == [(Decimal("1.5625"),)]


def test_names_stay_text(project):
    hostile = 'a"; drop table raw.t; --'
    project.publish(
        "write", "raw.t", pd.DataFrame({hostile: [1], "playerId": [2], "select": [3]}), key="playerId"
    )

    assert project.records("raw.t") == [{hostile: 1, "player_id": 2, "select": 3}]


def test_a_view_follows_its_tables(project):
    stage = kit.stage("raw/t")
    people = stage.write("raw.t", PEOPLE)
    assert stage.view("raw.v", people.filter(people.id > 1)).count().execute() == 2
    stage.publish()
    stage.write("raw.t", [{"id": 5, "name": "Di", "age": 1}])
    assert stage.table("raw.v").name.to_list() == ["Di"]
    stage.publish()

    assert project.rows("raw.v") == [(5, "Di")]
    assert project.rows("raw.v", as_of=1) == [(2, "Bo"), (3, "Cy")]


def test_a_view_needs_gated_tables_and_is_held_to_its_suite(local):
    stage = kit.stage("raw/t")
    people = stage.write("raw.t", PEOPLE)
    with pytest.raises(kit.ConfigError, match="gated"):
        stage.view("raw.v", ibis.memtable(PEOPLE))
    local.suite("raw.v", expect("expect_column_to_exist", column="absent"))
    stage.view("raw.v", people)
    with pytest.raises(kit.GateError, match=r"raw\.v failed"):
        stage.publish()


def test_the_second_of_two_racing_stages_is_refused(project):
    first, second = kit.stage("raw/t"), kit.stage("raw/t")
    first.write("raw.t", PEOPLE[:1], key="id")
    second.write("raw.t", PEOPLE[1:], key="id")
    first.publish()
    with pytest.raises(kit.ConflictError):
        second.publish()
    assert project.records("raw.t") == PEOPLE[:1]


def test_a_stage_writes_only_its_own_tables(local):
    local.load("raw.t", PEOPLE)
    with pytest.raises(kit.ConfigError, match=r"kit adopt raw\.t raw/other"):
        kit.stage("raw/other").write("raw.t", PEOPLE)
    with pytest.raises(kit.ConfigError, match="raw layer"):
        kit.stage("raw/t").write("curated.t", PEOPLE)


def test_sql_cannot_write_around_the_gate(local):
    local.load("raw.t", PEOPLE)
    with pytest.raises(kit.KitError):
        kit.connect().sql("delete from raw.t")
    assert local.records("raw.t") == PEOPLE


def test_a_protected_target_needs_its_name(local, monkeypatch):
    local.configure_target(protected=True)
    stage = kit.stage("raw/t")
    stage.write("raw.t", PEOPLE)
    with pytest.raises(kit.ConfigError, match="protected"):
        stage.publish()
    assert stage.publish(confirm="dev").commit == 1
    monkeypatch.setenv("KIT_CONFIRM", "dev")
    assert local.load("raw.u", PEOPLE).rows == 3


def test_results_come_as_pandas_and_polars(project):
    project.load("raw.t", [{"id": 2**60 + 1, "j": {"a": 1}}, {"id": None, "j": None}])
    table = kit.connect().table("raw.t").order_by("id")

    assert table.to_pandas().id[0] == table.to_polars()["id"][0] == 2**60 + 1
    assert table.to_pandas().j[0] == {"a": 1}
    assert table.to_pyarrow_batches().read_all().num_rows == 2


def test_when_a_row_was_loaded_does_not_change_a_result(project):
    for _ in range(2):
        project.publish("write", "raw.t", [{"id": 1}], mode="append")
    stage = kit.stage("staging/t")
    table = stage.table("raw.t")
    stage.write("staging.ibis", table.distinct().join(table.view(), "id").join(table.view(), "id").distinct())
    stage.write("staging.sql", stage.sql("select distinct * from raw.t"))
    stage.view("staging.view", table.distinct())
    assert stage.table("staging.view").count().execute() == 1
    stage.publish()

    assert [project.rows(f"staging.{name}") for name in ("ibis", "sql", "view")] == [[(1,)]] * 3
    assert stage.sql("select max(_kit_commit) as last from raw.t").last.to_list() == [2]


def test_nan_is_no_key(project):
    with pytest.raises(kit.GateError, match="null"):
        project.load("raw.t", [{"id": 1.5}, {"id": float("nan")}], key="id")


@pytest.mark.parametrize(
    "call",
    [
        lambda stage, table: stage.write("raw.u", pd.Series([1])),
        lambda stage, table: stage.write("raw.u", table.group_by("id")),
        lambda stage, table: stage.write("raw.u", table, key=table.id),
        lambda stage, table: stage.write("raw.u", table, key="di"),
        lambda stage, table: stage.write("raw.u", table, mode="upsert"),
        lambda stage, table: stage.load("raw.u", PEOPLE, types=["id"]),
        lambda stage, table: stage.load("raw.u", pd.DataFrame(PEOPLE)),
        lambda stage, table: kit.valid_at("raw.t", "2024-01-01"),
        lambda stage, table: kit.pick(table, "nope"),
    ],
)
def test_a_wrong_call_is_a_config_error(local, call):
    stage = kit.stage("raw/t")
    with pytest.raises(kit.ConfigError):
        call(stage, stage.write("raw.t", PEOPLE))


def test_a_misspelt_name_in_types_is_pointed_out(local):
    declared = {"craetedAt": "timestamp", "coupon": "string"}
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"id": 1, "createdAt": "2024-01-01"}], types=declared)

    [notice] = stage.publish().notices
    assert "craeted_at" in notice.message and "Did you mean created_at?" in notice.message


def test_a_picked_path_that_no_row_has_is_pointed_out_once(project):
    project.load("raw.t", [{"id": 1, "address": {"city": "Oslo"}}])
    said = []
    for _ in range(2):
        stage = kit.stage("staging/t")
        stage.write("staging.t", kit.pick(stage.table("raw.t"), city="address.city", town="address.ctiy"))
        said.append([notice.message for notice in stage.publish().notices])

    assert said == [["kit.pick found town (address.ctiy) in no row, so check its path."], []]


def test_a_type_declared_later_applies_once_the_table_is_replaced(project):
    rows, declared = [{"id": 1, "day": "2024-01-01"}], {"day": "date"}
    project.load("raw.t", rows, key="id")
    stage = kit.stage("raw/t")
    stage.load("raw.t", rows, mode="merge", types=declared)
    assert "--full-refresh" in stage.publish().notices[0].message
    project.load("raw.t", rows, key="id", types=declared)

    assert project.rows("raw.t") == [(1, date(2024, 1, 1))]


def test_a_view_that_loses_a_column_is_named(local):
    local.load("raw.t", PEOPLE)
    stage = kit.stage("staging/v")
    stage.view("staging.v", stage.table("raw.t").select("name"))
    stage.publish()
    stage = kit.stage("raw/t")
    stage.write("raw.t", [{"id": 1}])

    assert "staging.v uses the dropped name" in stage.publish().notices[-1].message
    code, printed = local.cli("check")
    assert (code, "staging.v" in printed) == (1, True)


def test_a_full_refresh_does_not_append_what_was_appended_before(local, server):
    server.routes["/t"] = [{"at": 1}, {"at": 2}]
    stream = kit.api(server.url).stream("t", cursor=kit.cursor("at"))
    local.load("raw.t", stream, mode="append")
    stage = kit.stage("raw/t", full_refresh=True)
    stage.load("raw.t", stream, mode="append")
    stage.publish()

    assert local.rows("raw.t") == [(1,), (2,)]


def test_a_resumed_run_does_not_append_again_what_it_committed(local):
    append = 'stage.write("raw.log", [{"n": %d}], mode="append"); stage.publish()'
    local.notebook("raw/log", "import kit; stage = kit.stage()", append % 1, "open('mended')", append % 2)
    with pytest.raises(kit.KitError):
        kit.run()
    local.write("mended", "")
    kit.run(resume=True)
    assert local.rows("raw.log") == [(1,), (2,)]
    kit.run()
    assert len(local.rows("raw.log")) == 4


def test_an_index_that_is_also_a_column_is_stored_once(local):
    frame = pd.DataFrame({"id": [1], "day": [2], "n": [3]}).set_index("id", drop=False)
    local.publish("write", "raw.t", frame.set_index("day", append=True))

    assert local.records("raw.t") == [{"day": 2, "id": 1, "n": 3}]
