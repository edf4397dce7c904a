import time
from datetime import date

import pymongo
import pytest

import kit
from kit.project.secrets import scrub
from kit.sources.database.address import Address
from kit.sources.spool import Spool
from tests import servers


@pytest.fixture
def people(sql):
    sql.run(
        "CREATE TABLE people (region INT, id INT, first_name TEXT, born DATE, ssn TEXT, "
        "PRIMARY KEY (id, region))",
        "INSERT INTO people VALUES (1, 1, 'a', '2001-01-01', 's1'), (2, 1, 'b', '2002-01-01', 's2')",
    )
    return sql


def test_a_loop_loads_every_table_with_its_key(local, people):
    people.run("CREATE TABLE notes (body TEXT)", "CREATE VIEW adults AS SELECT id FROM people")
    stage = kit.stage("raw/shop")
    for name in people.db.tables():
        stage.load(f"raw.{name}", people.db.table(name))
    tables = stage.publish().tables

    assert {name: (one.key, one.rows, next(iter(one.columns))) for name, one in tables.items()} == {
        "raw.notes": ([], 0, "body"),
        "raw.people": (["id", "region"], 2, "region"),
    }


def test_columns_are_checked_against_the_source(local, people):
    local.load("raw.people", people.db.table("people", columns=["first_name"]))
    assert local.records("raw.people") == [{"first_name": "a"}, {"first_name": "b"}]

    for wrong, message in (
        ({"columns": ["id", "frist_name"]}, "no column frist_name. Did you mean first_name"),
        ({"columns": ["born"], "cursor": kit.cursor("born")}, "leaves out the primary key"),
        ({"columns": ["id"], "key": "ssn"}, "ssn is not among"),
        ({"types": {"bron": "date"}}, "Did you mean born"),
    ):
        with pytest.raises(kit.KitError, match=message):
            local.load("raw.people", people.db.table("people", **wrong))
    with pytest.raises(kit.SourceError, match="Did you mean people"):
        local.load("raw.people", people.db.table("peple"))


def test_an_unlisted_column_needs_no_grant(local, postgres):
    postgres.run(
        'CREATE TABLE "odd.Name" (id int PRIMARY KEY, "firstName" text, ssn text)',
        """INSERT INTO "odd.Name" VALUES (1, 'a', 's')""",
        "CREATE ROLE narrow LOGIN PASSWORD 'narrow-one'",
        "GRANT USAGE ON SCHEMA public TO narrow",
        'GRANT SELECT (id, "firstName") ON "odd.Name" TO narrow',
    )
    db = kit.database(f"postgresql://narrow:narrow-one@{postgres.url.partition('@')[2]}")
    [name] = db.tables()
    local.load("raw.t", db.table(name, columns=["id", "first_name"]))

    assert local.records("raw.t") == [{"id": 1, "first_name": "a"}]
    with pytest.raises(kit.SourceError, match="permission denied"):
        local.load("raw.t", db.table(name))


def test_a_table_of_another_schema(local, postgres):
    postgres.run(
        "CREATE SCHEMA hr", "CREATE TABLE hr.staff (id int PRIMARY KEY)", "INSERT INTO hr.staff VALUES (4)"
    )
    assert postgres.db.tables("hr") == ["hr.staff"]
    assert local.load("raw.staff", postgres.db.table("hr.staff")).key == ["id"]


def test_values_stay_values(local, people):
    odd = "x' OR 1=1 -- \\' %s :name"
    people.connection.cursor().execute(
        f"INSERT INTO people (region, id, first_name) VALUES (3, 1, {people.mark})", [odd]
    )
    where = "first_name = :name OR first_name LIKE ' :name%' OR (region IN :regions AND born < :day) -- :name"
    params = {"name": odd, "regions": [2, -9], "day": date(2020, 1, 1)}
    local.load("raw.people", people.db.table("people", where=where, params=params))

    assert local.rows("raw.people", "first_name") == [("b",), (odd,)]


def test_a_query_takes_a_key_and_a_cursor(local, people):
    query = "WITH p AS (SELECT * FROM people) SELECT region, max(born) AS latest FROM p GROUP BY region;"
    latest = people.db.query(query, key="region", cursor=kit.cursor("latest"))
    local.load("raw.latest", latest)
    people.run("UPDATE people SET born = '2003-01-01' WHERE region = 2")
    receipt = local.load("raw.latest", latest)

    assert (receipt.received, receipt.updated, receipt.rows) == (1, 1, 2)


def test_a_read_cannot_write(local, postgres, mariadb):
    for server in (postgres, mariadb):
        server.run("CREATE SEQUENCE ticket")
    for server, call in ((postgres, "nextval('ticket')"), (mariadb, "nextval(ticket)")):
        with pytest.raises(kit.SourceError, match=r"(?i)read.only"):
            local.load("raw.t", server.db.query(f"SELECT {call} AS n"))


def test_a_failure_late_in_the_stream_commits_nothing(local, postgres, mariadb):
    local.load("raw.t", [{"n": 1}])
    late = "SELECT (SELECT 1 FROM seq_1_to_2 b WHERE a.seq > 60000 OR b.seq = 1) AS n FROM seq_1_to_70000 a"
    for source, message in (
        (
            postgres.db.query(
                "SELECT 1 / (30000 - n) AS n, repeat('x', 400) FROM generate_series(1, 40000) n"
            ),
            "by zero",
        ),
        (mariadb.db.query(late), "more than 1 row"),
    ):
        with pytest.raises(kit.SourceError, match=message):
            local.load("raw.t", source)
    assert local.rows("raw.t") == [(1,)]


def test_an_idle_stage_holds_no_connection(local, postgres):
    postgres.events((1, None))
    stage = kit.stage("raw/shop")
    stage.load("raw.events", postgres.db.table("events"))

    assert postgres.run("SELECT count(*) FROM pg_locks WHERE relation = 'events'::regclass") == [(0,)]


@pytest.mark.parametrize(("options", "seen"), [({}, 0), ({"snapshot": False}, 1)])
def test_mongo_reads_from_one_snapshot(local, mongodb, monkeypatch, options, seen):
    accounts = mongodb.database.accounts
    accounts.insert_many([{"_id": n, "round": 0} for n in range(5)])
    monkeypatch.setattr("kit.sources.database.mongo.BATCH_DOCUMENTS", 2)
    add_columns = Spool.add_columns

    def write_between_batches(*arguments):
        accounts.update_one({"_id": 4}, {"$set": {"round": 1}})
        return add_columns(*arguments)

    monkeypatch.setattr(Spool, "add_columns", write_between_batches)
    local.load("raw.accounts", kit.database(mongodb.url, **options).table("accounts"))

    assert local.rows("raw.accounts") == [(0, 0), (1, 0), (2, 0), (3, 0), (4, seen)]


def test_mongo_without_a_snapshot_misses_no_document_that_moves_in_an_index(local, mongodb, monkeypatch):
    accounts = mongodb.database.accounts
    accounts.insert_many([{"_id": n, "rank": n + 1} for n in range(5)])
    accounts.create_index("rank")
    monkeypatch.setattr("kit.sources.database.mongo.BATCH_DOCUMENTS", 2)
    add_columns = Spool.add_columns

    def write_between_batches(*arguments):
        accounts.update_one({"_id": 4}, {"$set": {"rank": 0}})
        return add_columns(*arguments)

    monkeypatch.setattr(Spool, "add_columns", write_between_batches)
    ranked = kit.database(mongodb.url, snapshot=False).table("accounts", where={"rank": {"$gte": 0}})
    assert local.load("raw.accounts", ranked).rows == 5


@pytest.mark.slow
def test_a_lone_mongo_server_is_read_with_a_warning(local):
    with servers.mongodb(replica_set=False) as url, pymongo.MongoClient(url) as client:
        client.shop.users.insert_one({"_id": 1})
        stage = kit.stage("raw/shop")
        stage.load("raw.users", kit.database(f"{url}/shop").table("users"))

    assert any("no snapshots" in notice.message for notice in stage.publish().notices)


def test_mongo_filters_and_projects(local, mongodb):
    mongodb.database.users.insert_many([{"name": name, "ssn": "s", "paid": name == "a"} for name in "ab"])
    assert mongodb.db.tables() == ["users"]
    local.load("raw.users", mongodb.db.table("users", columns=["name"], where={"paid": True}))
    assert local.records("raw.users") == [{"name": "a"}]

    for source, message in (
        (mongodb.db.table("users", columns=["nmae"]), "has nmae"),
        (mongodb.db.table("usres"), "Did you mean users"),
        (mongodb.db.table("users", where="paid = 1"), "no SQL"),
    ):
        with pytest.raises(kit.KitError, match=message):
            local.load("raw.users", source)


def test_a_preview_shows_the_first_rows_and_writes_nothing(local, source):
    source.events(*((id_, f"value {id_}") for id_ in range(1, 5)), at="text")
    shown = repr(source.db.table("events").preview(2))

    assert "value 2" in shown and "value 3" not in shown and "w0rd" not in shown
    assert not list(local.root.rglob("*.duckdb")) + list(local.root.rglob("*.parquet"))


def test_a_password_may_come_unencoded_from_a_secret(local, postgres, mariadb):
    local.write(".env", f"DB_PASSWORD='{servers.PASSWORD}'")
    for server in (postgres, mariadb):
        scheme, place = server.url.partition(":")[0], server.url.partition("@")[2]
        for password in (kit.secret("DB_PASSWORD"), servers.PASSWORD):
            assert kit.database(f"{scheme}://reader:{password}@{place}").tables() == []
        with pytest.raises(kit.SourceError, match="reader") as refused:
            kit.database(f"{scheme}://reader:not-the-one@{place}").tables()
        assert "not-the-one" not in str(refused.value)


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("postgresql://u:hunter%2F22@h:5432/d?application_name=a@b", "postgresql://h:5432/d"),
        ("postgresql://h:5432/d?user=a@b&password=hunter%2F22", "postgresql://h:5432/d"),
        ("mongodb://u@corp:hunter/22@a:1,b:2/d", "mongodb://a:1,b:2/d"),
        ("mssql+pyodbc:///?odbc_connect=Server%3Dh%3BPWD%3D%7Bhunter%2F22%7D", "mssql:///Server=h;"),
    ],
)
def test_a_urls_password_becomes_a_secret(local, url, label):
    assert Address.parse(url, {}).label == label
    assert scrub("it is hunter/22") == "it is ***"


def test_wrong_arguments_are_named(sqlite):
    for name, wrong in (("cursor", "at"), ("duplicates", "first"), ("params", [1]), ("types", "date")):
        with pytest.raises(kit.ConfigError, match=f"as `{name}`"):
            sqlite.db.table("events", **{name: wrong})


def test_wrong_addresses_are_named(local):
    with pytest.raises(kit.ConfigError, match="URL is not valid"):
        kit.database("localhost/shop")
    with pytest.raises(kit.SourceError, match="no SQLite file"):
        kit.database("sqlite:///nowhere.db").tables()
    with pytest.raises(kit.SourceError, match="refused"):
        kit.database(f"postgresql://127.0.0.1:{servers.free_port()}/shop").tables()
    assert not (local.root / "nowhere.db").exists()


@pytest.mark.parametrize(("test", "rows"), [("NOT IN", 2), ("in", 0)])
def test_an_empty_list_holds_no_value(local, people, test, rows):
    query = f"SELECT id FROM people WHERE region {test} :none AND id IN :ids; -- of all regions"
    stage = kit.stage("raw/t")
    stage.load("raw.t", people.db.query(query, params={"none": [], "ids": {1, 7}}), allow_empty=True)

    assert stage.publish().tables["raw.t"].rows == rows


def test_a_table_in_another_letter_case_is_named(local, sqlite):
    sqlite.events((1, None))
    with pytest.raises(kit.SourceError, match="Did you mean events"):
        local.load("raw.t", sqlite.db.table("Events"))


def test_batches_that_outrun_the_typing_wait_on_disk(local, mariadb, monkeypatch):
    add, parked = Spool.add_columns, []

    def slowly(spool, *batch):
        deadline = time.monotonic() + 20
        while not parked and time.monotonic() < deadline:
            parked.extend(spool.folder.glob("*.arrow"))
            time.sleep(0.01)
        return add(spool, *batch)

    monkeypatch.setattr(Spool, "add_columns", slowly)
    monkeypatch.setattr("kit.sources.database.mysql.BATCH_ROWS", 100)
    local.load("raw.t", mariadb.db.query("SELECT seq FROM seq_1_to_1000"))

    assert parked
    assert local.rows("raw.t") == [(number,) for number in range(1, 1001)]


def test_dates_in_text_ignore_the_servers_style(local, postgres):
    db = kit.database(f"{postgres.url}?options=-cDateStyle%3DSQL,DMY")
    local.load("raw.t", db.query("SELECT daterange('01/02/2024', '03/02/2024') AS days"))
    assert local.rows("raw.t") == [("[2024-02-01,2024-02-03)",)]


def test_a_policy_that_hides_rows_deletes_none_and_moves_no_cursor(local, postgres):
    postgres.events((1, 1), (2, 2), at="number")
    postgres.run(
        "CREATE ROLE tenant LOGIN PASSWORD 'tenant-one'",
        "GRANT USAGE ON SCHEMA public TO tenant",
        "GRANT SELECT ON events TO tenant",
    )
    url = f"postgresql://tenant:tenant-one@{postgres.url.partition('@')[2]}"
    db, followed = kit.database(url), kit.database(url).table("events", cursor=kit.cursor("at"))
    local.load("raw.t", db.table("events"))
    postgres.run("ALTER TABLE events ENABLE ROW LEVEL SECURITY", "CREATE POLICY p ON events USING (id = 2)")

    for source in (db.table("events"), db.query("SELECT * FROM events")):
        with pytest.raises(kit.SourceError, match="row security policy"):
            local.load("raw.t", source)
    assert local.load("raw.t", kit.database(url, accept_row_security=True).table("events")).deleted == 1
    assert local.load("raw.followed", followed).rows == 1
    postgres.run("ALTER TABLE events DISABLE ROW LEVEL SECURITY")
    assert local.load("raw.followed", followed).rows == 2


def test_a_read_keeps_to_its_timeout(local, mariadb):
    db = kit.database(f"{mariadb.url}&read_timeout=1")
    with pytest.raises(kit.SourceError, match="timed out"):
        local.load("raw.t", db.query("SELECT sleep(3) AS n FROM seq_1_to_1"))


def test_rows_that_differ_under_one_key_are_refused_unless_asked(local, people):
    with pytest.raises(kit.KitError, match="duplicates"):
        local.load("raw.t", people.db.table("people", key="id"))
    assert local.load("raw.t", people.db.table("people", key="id", duplicates="last")).rows == 1


def test_secrets_are_those_of_the_target_that_is_loaded(local, sqlite):
    local.configure(targets={"prod": {"engine": "duckdb", "path": "prod.duckdb"}})
    local.write(".env.dev", "URL=sqlite:///dev.db\nTENANT=tenant-dev\n")
    local.write(".env.prod", "URL=sqlite:///shop.db\nTENANT=tenant-prod\n")
    sqlite.events((1, "tenant-dev"), (2, "tenant-prod"), at="text")
    events = kit.database(kit.secret("URL")).table(
        "events", where="at = :t", params={"t": kit.secret("TENANT")}
    )
    stage = kit.stage("raw/t", target="prod")
    stage.load("raw.t", events)
    stage.publish()

    assert local.rows("raw.t", "id", target="prod") == [(2,)]


def test_a_drivers_options_may_be_keywords(local, sqlite):
    for given in ({"driver_options": {"isolation_level": "nonsense"}}, {"isolation_level": "nonsense"}):
        with pytest.raises(kit.SourceError, match=r"(?i)nonsense"):
            kit.database(sqlite.url, **given).tables()
