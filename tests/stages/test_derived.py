import hashlib
from datetime import date

import ibis
import pytest
from ibis import _

import kit
from tests.support import expect, snowflake_if_slow

ORDERS = [
    {"id": n, "shop": "ab"[n % 2], "cents": 100 * n, "day": date(2024, 1, 1 + n), "doc": {"n": n}, "note": ""}
    for n in range(6)
]


def orders(project, **changes):
    """Store the orders, with other values in the first."""
    project.publish("write", "raw.orders", [ORDERS[0] | changes, *ORDERS[1:]], key="id")


def derive(query, method="write", table="staging.t", **options):
    stage = kit.stage("staging/t")
    getattr(stage, method)(table, stage.sql(query) if isinstance(query, str) else query(stage), **options)
    return stage.publish()[table]


def how(receipt):
    return receipt.refresh, receipt.reason


def test_a_table_is_skipped_refreshed_or_rebuilt_and_says_why(project):
    query = "select id, cents * 2 as gross from raw.orders"
    orders(project)
    assert how(derive(query, key="id")) == ("rebuilt", "a new table")
    head = kit.connect().catalog().head
    assert (derive(query, key="id").refresh, kit.connect().catalog().head) == ("skipped", head)
    assert how(derive(f"-- a comment\n{query.upper()} AS o", key="id")) == ("skipped", "nothing changed")
    orders(project, note="unread", added=1)
    assert how(derive(query, key="id")) == ("skipped", "nothing that it reads changed")
    orders(project, cents=7)
    receipt = derive(query, key="id")
    assert (*how(receipt), receipt.received, receipt.updated) == ("incremental", "raw.orders changed", 1, 1)
    assert how(derive(query.replace("2", "3"), key="id")) == ("rebuilt", "its query changed")
    assert project.rows("staging.t")[:2] == [(0, 21), (1, 300)]


def test_a_rebuild_tells_a_retyped_input_from_an_edited_query(project):
    orders(project)
    derive("select id, cents from raw.orders")
    orders(project, cents=0.5)
    assert how(derive("select id, cents from raw.orders")) == ("rebuilt", "the columns of raw.orders changed")
    orders(project, cents=0.5, added=1)
    assert how(derive("select id, -cents as cents from raw.orders")) == ("rebuilt", "its query changed")


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (lambda stage: stage.table("raw.orders").mutate(at=ibis.now()), "it reads the clock"),
        (lambda stage: stage.table("raw.orders").mutate(x=ibis.random()), "it is random"),
        (lambda stage: stage.table("raw.orders").sample(0.999), "it is random"),
        (
            lambda stage: stage.table("raw.orders").join(ibis.memtable({"id": [1]}), "id"),
            "outside the warehouse",
        ),
        ("select id, current_date as day from raw.orders", "it reads the clock"),
        ("select * from raw.foreign_table", "raw.foreign_table has no version"),
        ("select * from read_csv('rows.csv')", "has no version"),
        ("select * from 'rows.csv'", "rows.csv has no version"),
    ],
)
def test_what_has_no_version_is_rebuilt_each_time(local, query, reason):
    orders(local)
    local.write("rows.csv", "a\n1\n")
    warehouse = kit.connect().warehouse
    with warehouse.transaction():
        warehouse.rows("create table raw.foreign_table as select 1 as a")
    derive(query)

    receipt = derive(query)

    assert receipt.refresh == "rebuilt" and reason in receipt.reason


@snowflake_if_slow
def test_ibis_constructs_refresh_incrementally(project):
    def tables(stage):
        t, shops = stage.table("raw.orders"), stage.table("raw.shops")
        place = ibis.row_number().over(group_by="shop", order_by="cents")
        return {
            "pick": kit.pick(t, "id", n=("doc.n", "int")),
            "unnest": t.select("id", item=ibis.array([t.cents, 1]).unnest()),
            "anti": t.anti_join(shops, [("cents", "size")]).select("id"),
            "not_in": t.filter(t.cents.notin(shops.size)).select("id"),
            "latest": t.filter(place == 0).select("shop", "id"),
            "floats": t.group_by("shop").agg(mean=(_.cents / 8).sum()).filter(_.mean > 1),
            "keyless": t.select(price=t.cents * 1.1),
            "valid_at": kit.valid_at(shops, "2024-01-15").join(t, "shop").select("id", "size"),
            "join_valid": kit.join_valid(t, shops, "shop", "day").select("id", "size"),
        }

    for night, size in enumerate([0, 200]):
        orders(project, cents=1000 * night, doc={"n": night})
        rows = [{"shop": "a", "size": size}, {"shop": "b", "size": 100}]
        project.publish("history", "raw.shops", rows, key="shop", at=date(2024, 1, 1 + 2 * night))
        stage = kit.stage("staging/t")
        for name, table in tables(stage).items():
            stage.write(f"staging.{name}", table)
        receipt = stage.publish()

    assert {
        name: how(found) for name, found in receipt.tables.items() if found.refresh != "incremental"
    } == {}
    for name, table in tables(kit.stage("staging/t")).items():
        assert project.rows(f"staging.{name}") == sorted(
            tuple(r.values()) for r in table.to_pyarrow().to_pylist()
        )


def test_a_few_changes_in_a_large_join_compute_only_their_rows_and_many_rebuild(local):
    def facts(changed):
        rows = f"select i as id, i % 1000 as shop, (i < {changed})::int as n, {changed} as x from range(100000) r(i)"
        derive(rows, table="staging.facts", key="id")

    query = "select f.id, f.n, s.city from staging.facts f left join raw.shops s on f.shop = s.id"
    shops = [{"id": id, "city": "Oslo"} for id in range(1000)]
    local.publish("write", "raw.shops", shops, key="id")
    facts(0)
    derive(query, key="id")
    facts(3)
    local.publish("write", "raw.shops", [{"id": 999, "city": "Lima"}], mode="merge")

    receipt = derive(query, key="id")

    assert (receipt.refresh, receipt.received, receipt.updated) == ("incremental", 103, 103)
    facts(60_000)
    assert how(derive(query, key="id")) == ("rebuilt", "a large change")


def test_rows_that_tie_in_a_window_are_chosen_alike_each_time(local):
    query = """select day, count(*) as n from (
        select * from raw.orders qualify row_number() over (partition by shop order by note) = 1) group by day"""
    for cents in (0, 1):  # the update moves the first row to the table's end
        orders(local, cents=cents)
        derive(query, key="day")
    orders(local, day=date(2025, 1, 1))

    assert derive(query, key="day").refresh == "incremental"
    assert local.rows("staging.t") == [(date(2024, 1, 2), 1), (date(2025, 1, 1), 1)]


@pytest.mark.parametrize("partition", ["", ", max(id) over (partition by day) as last"])
def test_a_changed_row_that_takes_an_unchanged_ones_key_fails_the_gate(project, partition):
    query = f"select cents, day{partition} from raw.orders"
    orders(project)
    derive(query, key="cents")
    orders(project, cents=500)

    with pytest.raises(kit.GateError, match="unique"):
        derive(query, key="cents")


def test_a_refresh_that_empties_the_table_fails_the_gate(local):
    orders(local)
    derive("select id from raw.orders where cents = 0")
    orders(local, cents=1)

    with pytest.raises(kit.GateError, match="allow_empty"):
        derive("select id from raw.orders where cents = 0")


def test_a_skipped_table_is_gated_again_when_its_suite_changes(local):
    orders(local)
    derive("select id, cents from raw.orders", key="id")
    local.suite("staging.t", expect("expect_column_values_to_be_between", column="cents", max_value=400))

    with pytest.raises(kit.GateError):
        derive("select id, cents from raw.orders", key="id")


@pytest.mark.slow_on_snowflake
def test_held_rows_follow_their_source_and_their_suite(project):
    def night(limit, **changes):
        rule = expect(
            "expect_column_values_to_be_between", column="cents", max_value=limit, on_fail="quarantine"
        )
        project.suite("staging.t", rule)
        orders(project, **changes)
        receipt = derive("select id, cents from raw.orders", key="id")
        return receipt.refresh, receipt.rows, sorted(kit.connect().quarantined("staging.t").id.to_list())

    assert night(400) == ("rebuilt", 5, [5])
    assert night(400, cents=900) == ("incremental", 5, [0, 5])
    assert night(400, cents=1) == ("incremental", 5, [5])
    assert night(500, cents=1) == ("rebuilt", 6, [])


def test_a_replayed_row_is_judged_again_when_the_stricter_suite_returns(local):
    def allow(limit):
        rule = expect(
            "expect_column_values_to_be_between", column="cents", max_value=limit, on_fail="quarantine"
        )
        local.suite("staging.t", rule)

    orders(local)
    allow(400)
    derive("select id, cents from raw.orders")
    allow(500)
    assert local.cli("quarantine", "staging.t", "--replay", "--yes")[0] == 0
    assert len(local.rows("staging.t")) == 6
    allow(400)

    assert derive("select id, cents from raw.orders").quarantined == 1
    assert len(local.rows("staging.t")) == 5


def test_a_history_reads_only_the_keys_that_changed(project):
    query = "select id, cents from raw.orders where cents < 900"
    found = []
    for cents in (0, 0, 7, 900):
        orders(project, cents=cents)
        receipt = derive(query, "history", key="id")
        found.append((receipt.refresh, receipt.received))

    assert found == [("rebuilt", 6), ("skipped", 0), ("incremental", 1), ("incremental", 0)]
    assert project.rows("staging.t", "id", "cents", "is_current")[:3] == [
        (0, 0, False),
        (0, 7, False),
        (1, 100, True),
    ]


def test_a_dated_history_reads_only_the_days_that_changed(project):
    rows = []
    for day in (1, 2, 3):
        rows += [
            {"id": id, "day": date(2024, 1, day), "n": day * id} for id in range(3) if (day, id) != (3, 2)
        ]
        project.publish("write", "raw.days", rows)
        receipt = derive("select * from raw.days", "history", key="id", at="day")
    project.publish("history", "curated.whole", rows, key="id", at="day")

    assert (receipt.refresh, receipt.received) == ("incremental", 2)
    assert project.rows("staging.t") == project.rows("curated.whole")


def test_a_snapshot_that_changes_nothing_still_ends_a_late_ones_period(local):
    for cents, at in ((0, "2024-01-01"), (0, "2024-03-01"), (5, "2024-02-01")):
        orders(local, cents=cents)
        derive("select id, cents from raw.orders where id = 0", "history", key="id", at=at)

    assert [(at.month, cents) for at, cents in local.rows("staging.t", "valid_from", "cents")] == [
        (1, 0),
        (2, 5),
        (3, 0),
    ]


def test_a_table_follows_a_draft_that_is_drafted_again(project):
    stage = kit.stage("staging/t")
    first = stage.write("staging.a", [{"n": 1}])
    stage.write("staging.b", first.mutate(twice=_.n * 2))
    stage.write("staging.frame", first.to_pandas())
    stage.write("staging.a", [{"n": 5}])

    with pytest.raises(kit.ConfigError, match=r"staging\.frame was drafted from staging\.a"):
        stage.publish()
    stage.write("staging.frame", first.to_pandas())
    stage.publish()

    assert (project.rows("staging.b"), project.rows("staging.frame")) == ([(5, 10)], [(5,)])


def test_an_input_that_another_run_changes_before_the_publish_is_followed(local):
    orders(local)
    stage = kit.stage("staging/t")
    stage.write("staging.t", stage.sql("select cents from raw.orders where id = 0"))
    orders(local, cents=7)
    stage.publish()

    assert local.rows("staging.t") == [(7,)]


def test_a_secret_in_a_query_is_used_and_never_stored(project):
    project.write(".env", "SALT=pep'per-123\n")
    orders(project)
    stage, salt = kit.stage("staging/t"), kit.secret("SALT")
    first = stage.table("raw.orders").filter(_.id == 0)
    stage.write(
        "staging.sql", stage.sql(f"select sha256(shop || '{salt}') as h from raw.orders where id = 0")
    )
    stage.write("staging.bound", stage.sql("select sha256('a' || :salt) as h", params={"salt": salt}))
    stage.write("staging.ibis", first.select(h=(_.shop + salt).hexdigest("sha256")))
    with pytest.raises(kit.ConfigError, match="secret"):
        stage.view("staging.v", first.select(h=_.shop + salt))
    stage.publish()

    for table in ("sql", "bound", "ibis"):
        assert project.rows(f"staging.{table}") == [(hashlib.sha256(b"apep'per-123").hexdigest(),)]
    assert "per-123" not in repr(stage.warehouse.rows("select * from _kit.versions"))


def test_parameters_are_values(project):
    orders(project)
    params = {"shop": "a' or 1=1 --\\", "ids": [1, 2], "none": [], "day": date(2024, 1, 2), "rate": 1.5}
    query = """select :shop as shop, cents * :rate as n from raw.orders
        where id in :ids and day > :day and id not in (:none)"""

    assert kit.connect().sql(query, params=params).to_pyarrow().to_pylist() == [
        {"shop": params["shop"], "n": 300}
    ]
    with pytest.raises(kit.ConfigError, match=":shop has no value"):
        kit.connect().sql("select :shop as shop")


def test_reconcile_finds_and_mends_edits_made_outside_the_kit(local):
    orders(local)
    local.write("notebooks/staging/t.sql", "-- key: id\nselect id, cents from raw.orders")
    assert local.cli("run")[0] == local.cli("reconcile", "staging/t")[0] == 0
    right, warehouse = local.rows("staging.t"), kit.connect().warehouse
    with warehouse.transaction():
        warehouse.rows("update staging.t set cents = 1 where id = 1; delete from staging.t where id = 2")
        warehouse.rows("insert into staging.t select * from staging.t where id = 3")

    assert local.cli("reconcile", "staging/t")[0] == 1
    code, said = local.cli("reconcile", "staging/t", "--fix", "--yes")
    assert code == 0, said
    assert local.rows("staging.t") == right
    assert kit.connect().catalog().entry("staging.t").rows == 6


@pytest.mark.parametrize(
    "query",
    [
        "select id, doc.Name::varchar as name, (doc.Name is null) as missing from raw.t",
        "select id from (select id, n from raw.t union all select id + 10, n from raw.t order by n, id limit 3)",
        "select t.id from raw.t t natural join (select 1 as n) u",
        "select lower(g) as g, id from raw.t qualify row_number() over (partition by g order by id) = 1",
        "select t.id, u.x from raw.t t, unnest([t.n, 2]) u(x)",
        "select t.id, s.m from raw.t t left join lateral (select max(n) as m from raw.t u where u.g = t.g) s on true",
        "select distinct on (g) g, id from raw.t order by g, n desc, id",
        "select g, 'all' as kind, sum(n) as n from raw.t group by 1, 2",
        "select g, sum(n) as n, list(id order by id) as ids from raw.t group by all",
        "select g, sum(n) as n from raw.t group by rollup (g)",
        "select id, sum(n) over w as a, count(*) over (partition by n) as b from raw.t window w as (partition by g)",
        "select id, n in (select n from raw.t where id = 1) as same from raw.t",
        "select n from raw.t where id = 2 union select 9 intersect select id + 9 from raw.t",
        "select a.id, c.n from raw.t a, (select n as id from raw.t) b left join raw.t c using (id) where a.id = 0",
        "select a.id, b.id as other from raw.t a join raw.t b on a.n = b.id is true",
        "select id from (select n, id from raw.t order by all limit 1)",
        "select id from (select distinct on (g) n, id from raw.t order by all)",
        "select n + 1 as n from raw.t where id < 2 union select '0' || (n + 1) from raw.t where id = 2",
        "select n, count(*) c from (select 1 n from raw.t union all select '0' || (n + 1) from raw.t) group by n",
        "select geomean(n + 1) as mean from raw.t",
        "select to_json(t)::varchar as row from raw.t t",
        "with recursive up(n) as (select min(n) from raw.t union all select n + 1 from up where n < 3) from up",
        "select a.id, b.id as other from raw.t a asof join raw.t b on a.g = b.g and a.id > b.id",
        "select * from (pivot (select g, n from raw.t) on n in (1, 2) using count(*))",
    ],
)
def test_awkward_sql_equals_a_rebuild(local, query):
    rows = [{"id": id, "g": "aAb"[id % 3], "n": 1 + id % 2, "doc": {"Name": f"n{id}"}} for id in range(6)]
    for changes in ({}, {"n": 0}, {"g": "b", "doc": {"Name": "new"}}):
        rows[2] |= changes
        local.publish("write", "raw.t", rows, key="id")
        receipt = derive(query)
        stage = kit.stage("staging/fresh", full_refresh=True)
        stage.write("staging.fresh", stage.sql(query))
        stage.publish()

        assert local.rows("staging.t") == local.rows("staging.fresh"), receipt.reason
        assert "could not" not in receipt.reason


def test_another_limit_on_a_union_is_another_query(local):
    orders(local)
    query = "select id from raw.orders union all select id from raw.orders order by id limit {}"

    assert [derive(query.format(limit)).rows for limit in (2, 3)] == [2, 3]


def test_a_test_of_a_comparison_means_what_it_does_in_duckdb(local):
    orders(local)
    derive("select id from raw.orders where id = nullif(cents / 100, 3) is not true")

    assert local.rows("staging.t") == [(3,)]
