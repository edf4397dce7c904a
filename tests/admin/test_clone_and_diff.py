from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from ibis import _

import kit

ROW = {
    "id": 1,
    "n": 0.1,
    "d": Decimal("1.50"),
    "day": date(2024, 1, 2),
    "at": datetime(2024, 1, 2, 3, tzinfo=UTC),
}
ROW |= {"j": {"b": [1, {"z": None}], "a": "é"}, "bin": b"\x00", "ok": True}


@pytest.fixture(params=["duckdb-duckdb", "snowflake-duckdb", "snowflake-snowflake", "duckdb-snowflake"])
def pair(request, local):
    """The targets dev and copy."""
    for name, engine in zip(("dev", "copy"), request.param.split("-"), strict=True):
        make = (
            request.getfixturevalue("snowflake_target")
            if engine == "snowflake"
            else lambda: {"engine": "duckdb"}
        )
        local.configure(targets={name: make()})
    return local


@pytest.fixture
def two(local):
    local.configure(targets={"copy": {"engine": "duckdb"}})
    return local


def publish(target, rows):
    stage = kit.stage("raw/t", target)
    table = stage.write("raw.t", rows, key="id")
    stage.history("raw.h", table, key="id")
    stage.view("raw.v", table.filter(_.id > 0).select("id", "day"))
    return stage.publish()


def test_a_clone_is_the_same_and_diff_finds_each_later_change(pair):
    publish("dev", [ROW, ROW | {"id": 2}, ROW | {"id": 3}])
    assert pair.cli("clone", "dev", "copy")[0] == 0
    assert pair.records("raw.t", "copy") == pair.records("raw.t")
    assert pair.cli("diff", "dev", "copy") == (
        0,
        "Compared 3 tables and views of dev and copy: no difference.\n",
    )

    receipt = publish("copy", [ROW, ROW | {"id": 2, "n": 0.2}, ROW | {"id": 4}])
    assert (receipt.commit, receipt["raw.t"].unchanged) == (2, 1)
    code, printed = pair.cli("diff", "dev", "copy", "raw.t")
    assert code == 1
    assert "1 only in dev; 1 only in copy; 1 changed" in printed
    assert [line.split() for line in printed.splitlines()[-3:]] == [
        ["2", "n"],
        ["3", "only", "in", "dev"],
        ["4", "only", "in", "copy"],
    ]


def test_diff_ignores_key_order_and_the_clock_but_not_columns(two):
    publish("dev", [ROW])
    publish("copy", [ROW | {"j": {"a": "é", "b": [1.0, {"z": None}]}}])
    assert two.cli("diff", "dev", "copy")[0] == 0

    publish("copy", [ROW | {"more": 1}, ROW | {"id": 7}])
    code, printed = two.cli("diff", "dev", "copy")
    assert (code, "more is missing in dev, int64 in copy" in printed, "raw.v: 1 only in copy" in printed) == (
        1,
        True,
        True,
    )


def test_diff_names_the_version_of_a_history_that_differs(two):
    publish("dev", [ROW])
    publish("copy", [ROW])
    publish("copy", [ROW | {"n": 0.2}])
    assert "1, version 2" in two.cli("diff", "dev", "copy", "raw.h")[1]


def test_a_clone_does_not_overwrite_unless_told_to(two):
    publish("dev", [ROW])
    publish("copy", [ROW | {"id": 5}])

    assert (two.cli("clone", "dev", "copy")[0], two.rows("raw.t", "id", target="copy")) == (2, [(5,)])
    assert two.cli("clone", "dev", "dev", "--yes")[0] == 2
    assert (two.cli("clone", "dev", "copy", "--yes")[0], two.rows("raw.t", "id", target="copy")) == (
        0,
        [(1,)],
    )


def test_only_another_database_of_one_account_is_cloned_without_its_rows(
    local, emulator, snowflake_target, monkeypatch
):
    connections = emulator.connections(far=emulator.settings | {"account": "far"}, twin=emulator.settings)
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", connections)
    dev, near, far = (snowflake_target() for _ in range(3))
    twin = dev | {"connection": "twin"}
    local.configure(targets={"dev": dev, "near": near, "far": far | {"connection": "far"}, "twin": twin})
    local.load("raw.t", [{"id": 1}])

    code, printed = local.cli("clone", "dev", "twin", "--yes")
    assert (code, "the same warehouse" in printed) == (2, True)
    for name, target in {"near": near, "far": far}.items():
        assert local.cli("clone", "dev", name)[0] == 0
        assert local.rows("raw.t", target=name) == [(1,)]
        sent = [one["sql"] for one in emulator.statements(target["database"])]
        assert any(sql.startswith("COPY INTO") for sql in sent) == (name == "far")


def test_a_clone_of_the_past(pair):
    publish("dev", [ROW])
    then = datetime.now(UTC)
    publish("dev", [ROW | {"id": 2}])
    pair.load("raw.later", [{"id": 1}])

    assert pair.cli("clone", "dev", "copy", "--at", then.isoformat())[0] == 0
    assert kit.connect("copy").tables() == ["raw.h", "raw.t", "raw.v"]
    assert pair.rows("raw.v", "id", target="copy") == [(1,)]


@pytest.mark.parametrize(("options", "inserted"), [((), 0), (("--limit", 1, "--tables", "raw.t"), 2)])
def test_only_a_whole_copy_carries_its_cursor(two, server, options, inserted):
    records = [{"id": id, "at": id} for id in (1, 2, 3)]
    server.routes["/t"] = lambda request: [
        r for r in records if r["at"] >= int(request.query.get("since", 0))
    ]
    stream = kit.api(server.url).stream("t", key="id", cursor=kit.cursor("at", param="since"))
    two.load("raw.t", stream)
    two.cli("clone", "dev", "copy", *options)
    stage = kit.stage("raw/t", "copy")
    stage.load("raw.t", stream)
    receipt = stage.publish()["raw.t"]

    assert (receipt.inserted, receipt.received, receipt.rows) == (inserted, inserted + 1, 3)
