"""Descriptions, lineage and freshness, as a connection and `kit lineage` give them."""

from datetime import UTC, datetime

import pytest

import kit
from kit.query import profile
from kit.query.personal import Marks
from tests.support import expect

ORDERS = [
    {"id": 1, "cents": 100, "doc": {"city": "Oslo", "lines": [{"sku": "a"}, {"sku": 2}], "a.b": True}},
    {"id": 2, "cents": 250, "doc": {"city": "Rome", "rare": {"deep": 1.5}, "gone": None}},
    {"id": 3, "cents": None, "doc": None},
]
ODD = "It's \\ <b>cents</b>, COLUMN x COMMENT 'y'\nand $$ more"


def load(rows=ORDERS, **texts):
    stage = kit.stage("raw/shop")
    stage.load("raw.orders", rows, key="id")
    stage.describe("raw.orders", "One row for each order.", **texts)
    stage.publish()


def derive():
    stage = kit.stage("staging/shop")
    query = "select id, cents as amount, cents * 2 as twice from raw.orders"
    orders = stage.write("staging.orders", stage.sql(query), key="id")
    stage.describe("staging.orders", twice="Doubled.")
    stage.view("staging.large", orders.filter(orders.amount > 200))
    stage.describe("staging.large", "Large orders.")
    return stage.publish()


def comments(table):
    """As another tool would read them."""
    warehouse, (layer, name) = kit.connect().warehouse, table.split(".")
    if warehouse.dialect.engine == "duckdb":
        here = f"where schema_name = '{layer}' and table_name = '{name}'"
        found = warehouse.rows(
            f"select column_name, comment from duckdb_columns() {here} union all select '', comment from ("
            "select schema_name, table_name, comment from duckdb_tables() union all "
            f"select schema_name, view_name, comment from duckdb_views()) {here}"
        )
    else:
        found = [
            (row["column_name"].lower(), row["comment"]) for row in warehouse.show(f"COLUMNS IN {table}")
        ]
        found += [("", warehouse.show_one("OBJECT", table)["comment"])]
    return {column: text for column, text in found if text}


def test_descriptions_become_comments_and_follow_unchanged_columns(project):
    load(cents=ODD)
    derive()
    assert comments("raw.orders") == {"": "One row for each order.", "cents": ODD}
    assert comments("staging.orders") == {"amount": ODD, "twice": "Doubled."}
    assert comments("staging.large") == {"": "Large orders.", "amount": ODD, "twice": "Doubled."}

    load(cents="", id="The order's number.")
    assert derive()["staging.orders"].refresh == "skipped"
    assert comments("staging.orders") == {"id": "The order's number.", "twice": "Doubled."}
    assert comments("staging.large") == {
        "": "Large orders.",
        "id": "The order's number.",
        "twice": "Doubled.",
    }

    load([{"id": 1, "cents": 0.5, "doc": {}}])  # a retyped column has DuckDB replace the table
    assert comments("raw.orders") == {"": "One row for each order.", "id": "The order's number."}
    assert project.cli("drop", "raw.orders", "--column", "doc", "--yes")[0] == 0
    assert comments("raw.orders") == {"": "One row for each order.", "id": "The order's number."}


@pytest.mark.parametrize("project", ["snowflake"], indirect=True)
def test_comments_are_sent_only_when_they_change(project, emulator):
    def sent(rows):
        before = len(emulator.statements(project.settings["targets"]["dev"]["database"]))
        load(rows, cents="The total.", id="The number.")
        derive()
        return sum(
            "COMMENT " in one["sql"]
            for one in emulator.statements(project.settings["targets"]["dev"]["database"])[before:]
        )

    assert (sent(ORDERS), sent(ORDERS[:2])) == (5, 0)


def test_describe_gives_meaning_nulls_fields_lineage_and_freshness(project, monkeypatch):
    load(cents="The total.")
    derive()
    warehouse = kit.connect()

    raw, staged = warehouse.describe("raw.orders"), warehouse.describe("staging.large")

    fields = {field.path: (field.type, field.rows) for field in raw.columns[2].fields}
    assert fields == {
        '[["doc", "a.b"]]': ("boolean", 1),
        "doc.city": ("string", 2),
        "doc.lines": ("list", 1),
        "doc.lines.0": ("object", 1),
        "doc.lines.0.sku": ("int or string", 1),
        "doc.rare": ("object", 1),
        "doc.rare.deep": ("float", 1),
    }
    assert all(part in repr(raw) for part in ("3 rows", "key id", "raw/shop", "33%", "doc.rare.deep", " ago"))
    amount = staged.columns[1]
    assert (staged.rows, amount.description) == (1, "The total.")
    assert amount.origins == [["staging.orders.amount"], ["raw.orders.cents"]]
    assert "behind" not in repr(warehouse)

    load(ORDERS[:2])
    assert warehouse.describe("staging.orders").behind == ["raw.orders"]
    assert repr(warehouse.describe()).count("behind its inputs") == 2
    derive()
    assert "behind" not in repr(warehouse)

    monkeypatch.setattr(profile, "DOCUMENTS", 1)
    monkeypatch.setattr(profile, "FIELDS", 1)
    assert len(warehouse.describe("raw.orders").notes) == 2
    with pytest.raises(kit.ConfigError, match=r"Did you mean raw\.orders"):
        warehouse.describe("raw.order")


def test_a_table_that_a_run_skipped_is_as_fresh_as_that_run(local):
    load()
    local.write("notebooks/staging/orders.sql", "select id from raw.orders")
    kit.run(quiet=True)
    between = datetime.now(UTC)
    kit.run(quiet=True)

    table = kit.connect().describe("staging.orders")

    assert table.changed < between < table.published


def test_the_fields_of_a_personal_column_are_not_listed(local):
    local.configure(project={"personal": ["raw.orders.doc"]})
    load([{"id": 1, "doc": {"ann@example.com": 1}}])

    assert "ann@" not in repr(kit.connect().describe("raw.orders"))


def test_an_empty_target_points_to_one_that_has_tables(local):
    load()
    local.configure(targets={"spare": {"engine": "duckdb", "path": "spare.duckdb"}})

    assert 'kit.connect("dev")' in repr(kit.connect("spare"))


def test_lineage_goes_both_ways_and_says_where_it_is_lost(local):
    load()
    derive()
    stage = kit.stage("curated/shop")
    stage.write("curated.frame", stage.table("staging.orders").to_pandas())
    stage.publish()

    def lineage(*arguments):
        return local.cli("lineage", *arguments)[1].splitlines()

    assert lineage("staging.large.twice") == [
        "staging.large.twice",
        "  staging.orders.twice",
        "    raw.orders.cents",
    ]
    assert lineage("staging.large") == ["staging.large", "  staging.orders", "    raw.orders"]
    assert lineage("raw.orders.id", "--downstream")[:3] == [
        "raw.orders.id",
        "  staging.orders.id",
        "    staging.large.id",
    ]
    assert "cannot be traced" in lineage("raw.orders.id", "--downstream")[-1]
    assert "cannot be traced" in lineage("curated.frame.id")[-1]
    assert "Did you mean twice?" in local.cli("lineage", "staging.orders.twise")[1]


@pytest.mark.parametrize("first", ["query", "frame"])
@pytest.mark.parametrize("second", ["query", "frame"])
def test_a_table_that_is_drafted_from_itself_keeps_its_inputs_and_its_personal_values(local, first, second):
    local.configure(project={"name": "test", "personal": ["raw.users.email"]})
    local.load("raw.users", [{"id": 1, "email": "ann@example.org"}], key="id")
    local.load("raw.other", [{"id": 1}], key="id")
    stage = kit.stage("staging/users")
    users = stage.table("raw.users").rename(mail="email")
    users = stage.write("staging.users", users.to_pandas() if first == "frame" else users, key="id")
    users = users.rename(address="mail").semi_join(stage.table("raw.other"), "id")
    stage.write("staging.users", users.to_pandas() if second == "frame" else users, key="id")
    short = expect("expect_column_value_lengths_to_equal", column="address", value=1, severity="warning")
    local.suite("staging.users", short)

    assert "***" in repr(stage.check())
    stage.publish()
    assert Marks(kit.connect().catalog()).hidden("staging.users", ["address"])

    local.load("raw.users", [{"id": 2, "email": "bob@example.org"}], key="id")
    described = kit.connect().describe("staging.users")
    assert described.behind == ["raw.users"]
    if first == second == "query":
        assert [column.origins for column in described.columns] == [[["raw.users.id"]], [["raw.users.email"]]]


def test_a_table_that_is_drafted_from_itself_is_not_published_behind_another_draft(local):
    stage = kit.stage("raw/shop")
    copy = stage.write("raw.copy", stage.load("raw.orders", [{"id": 1}]))
    stage.write("raw.copy", copy.mutate(n=1))
    stage.load("raw.orders", [{"id": 2}])

    with pytest.raises(kit.ConfigError, match=r"drafted from raw\.orders, which has changed since"):
        stage.publish()


def test_one_column_can_be_described_and_a_wrong_name_points_to_the_right_one(local):
    with pytest.raises(kit.ConfigError, match=r"(?s)nor any other.*first publish"):
        kit.connect().table("raw.orders")
    load(cents="The total.")
    warehouse = kit.connect()

    [column] = warehouse.describe("raw.orders.cents").columns
    assert (column.description, column.nulls) == ("The total.", 1 / 3)
    for wrong, right in (("orders", "raw.orders"), ("raw.orders.cnets", "cents")):
        with pytest.raises(kit.ConfigError, match=f"Did you mean {right}"):
            warehouse.describe(wrong)
