"""What only Snowflake has: sessions, Snowpark, round trips and lost connections."""

import subprocess
import sys
import threading

import pytest
from ibis import _

import kit
from kit.project.errors import ConfigError, WarehouseError
from kit.values import types


@pytest.fixture
def snowflake(local, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})
    local.database = local.settings["targets"]["dev"]["database"]
    return local


def test_stage_write_takes_a_snowpark_dataframe(snowflake):
    from snowflake.snowpark.functions import col, count

    snowflake.load("raw.goals", [{"team": "EDM"}, {"team": "EDM"}, {"team": "TOR"}])
    stage = kit.stage("staging/teams")
    goals = stage.session.table("raw.goals").group_by("team").agg(count(col("team")).alias('"goals"'))
    stage.write("staging.teams", goals, key="team")
    stage.write("staging.bound", stage.session.sql("select ? as n", params=[7]))
    stage.publish()

    assert snowflake.records("staging.teams") == [{"team": "EDM", "goals": 2}, {"team": "TOR", "goals": 1}]
    assert snowflake.rows("staging.bound") == [(7,)]


def test_duckdb_says_that_snowpark_needs_snowflake(local):
    with pytest.raises(ConfigError, match="Snowpark needs Snowflake"):
        kit.stage("raw/t").session.table("raw.t")


def statements_for(project, emulator, tables, rows, columns):
    """What a stage sends to change every row of its tables."""
    for value in range(3):  # the second publish makes the undo tables
        before = len(emulator.statements(project.database))
        stage = kit.stage("raw/counted")
        for table in tables:
            stage.load(table, [{f"c{c}": row + value for c in range(columns)} for row in range(rows)])
        stage.publish()
    return emulator.statements(project.database)[before:]


def test_a_publish_costs_the_same_few_round_trips_for_each_table(snowflake, emulator):
    small = statements_for(snowflake, emulator, ["raw.a"], rows=2, columns=2)
    large = statements_for(snowflake, emulator, ["raw.b"], rows=2000, columns=20)
    two = statements_for(snowflake, emulator, ["raw.c", "raw.d"], rows=2, columns=2)

    assert len(large) == len(small) <= 32
    assert len(two) - len(small) <= 15
    assert len({sent["session"] for sent in two}) == 1
    assert all("raw/counted" in sent["tag"] for sent in two)


@pytest.mark.parametrize("lands", [True, False])
def test_the_kit_finds_out_whether_an_unanswered_commit_landed(snowflake, emulator, monkeypatch, lands):
    monkeypatch.setattr("kit.engines.snowflake.connection._RETRY_WAITS", (0, 0))
    snowflake.load("raw.t", [{"id": 1}])
    emulator.lose_answer(snowflake.database, "COMMIT", lands)

    if lands:
        assert snowflake.load("raw.t", [{"id": 2}]).inserted == 1
    else:
        with pytest.raises(WarehouseError, match=r"(?s)did not land.*connection to Snowflake was lost"):
            snowflake.load("raw.t", [{"id": 2}])
    assert snowflake.rows("raw.t") == [(2 if lands else 1,)]


def test_a_connection_lost_inside_the_transaction_publishes_nothing(snowflake, emulator, monkeypatch):
    monkeypatch.setattr("kit.engines.snowflake.connection._RETRY_WAITS", (0, 0))
    snowflake.load("raw.t", [{"id": 1}])
    emulator.lose_answer(snowflake.database, 'INSERT INTO "RAW"', lands=True)
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"id": 2}])

    with pytest.raises(WarehouseError, match=r"(?s)connection to Snowflake was lost.*Nothing was published"):
        stage.publish()
    assert stage.warehouse.rows("SELECT id FROM raw.t") == [(1,)]


def test_a_client_that_dies_in_a_transaction_leaves_no_rows_and_no_lock(snowflake, emulator):
    snowflake.load("raw.t", [{"id": 1}])
    dying = """if True:
        import os, kit
        warehouse = kit.stage("raw/t").warehouse
        with warehouse.transaction():
            warehouse.rows("UPDATE _kit.head SET commit_id = 99")
            warehouse.rows("DELETE FROM raw.t")
            os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9

    snowflake.load("raw.t", [{"id": 2}], mode="append")
    assert snowflake.rows("raw.t") == [(1,), (2,)]


def test_a_retyping_waits_for_another_publisher_and_keeps_its_rows(snowflake):
    snowflake.load("raw.t", [{"id": 1}])
    publisher, rebuilder = kit.stage("raw/t").warehouse, kit.stage("raw/t").warehouse
    has = rebuilder.shapes()["raw.t"]
    rebuild = threading.Thread(target=rebuilder.reshape, args=("raw.t", has, has | {"id": types.DOUBLE}))

    with publisher.transaction():
        publisher.rows("UPDATE _kit.head SET commit_id = commit_id")
        publisher.rows("INSERT INTO raw.t (id) VALUES (2)")
        rebuild.start()
        rebuild.join(1)
        assert rebuild.is_alive()
    rebuild.join()

    assert publisher.shapes()["raw.t"]["id"] == types.DOUBLE
    assert publisher.rows("SELECT id FROM raw.t ORDER BY id") == [(1,), (2,)]


def test_expressions_that_snowflake_cannot_run_are_refused(snowflake):
    snowflake.load("raw.t", [{"id": 1, "s": "a"}])
    table = kit.connect().table("raw.t")

    for value, named in [
        (_.s.re_extract("<(.*?)>", 1), r"have no \*\?"),
        (_.s.re_replace("(?i)a", "b"), r"have no \(\?i"),
        (_.s.argmax(_.id), "no argmax or argmin over a window"),
    ]:
        with pytest.raises(kit.KitError, match=named):
            table.mutate(x=value).to_pyarrow()


def test_uploaded_files_are_purged_and_counted(snowflake, monkeypatch):
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"id": 1}])
    assert stage.warehouse.rows('LIST @"_KIT"."UPLOADS"') == []

    from kit.engines.snowflake.transfer import write_parquet

    monkeypatch.setattr(
        "kit.engines.snowflake.warehouse.write_parquet", lambda *given: (2, write_parquet(*given)[1])
    )
    with pytest.raises(WarehouseError, match="loaded 1 of 2 rows"):
        stage.load("raw.t", [{"id": 1}])


def test_a_number_that_a_variant_would_round_is_refused(snowflake):
    snowflake.load("raw.t", [{"doc": {"text": "1" * 50, "number": 10**37}}])

    for number in (10**38 + 1, 1.2345678901234567e-30):
        with pytest.raises(WarehouseError, match="doc holds a number of over 38 digits"):
            snowflake.load("raw.t", [{"doc": {"number": number}}])
    assert snowflake.rows("raw.t") == [({"text": "1" * 50, "number": 10**37},)]


def test_settings_come_from_env_files_and_a_wrong_password_stays_hidden(snowflake, emulator):
    snowflake.write(".env.dev", "SNOWFLAKE_CONNECTIONS_EMULATOR_PASSWORD=not-the-password\n")

    with pytest.raises(
        WarehouseError, match=r"as tester at emulator: .*Incorrect username or password"
    ) as raised:
        kit.connect().table("raw.t")
    assert "not-the-password" not in str(raised.value)


def test_a_connection_comes_from_connections_toml(snowflake, emulator, monkeypatch):
    snowflake.write("home/connections.toml", emulator.connections()).chmod(0o600)
    monkeypatch.delenv("SNOWFLAKE_CONNECTIONS")
    monkeypatch.setenv("SNOWFLAKE_HOME", str(snowflake.root / "home"))
    asking = "import kit; print(kit.connect().warehouse.value('SELECT 6 * 7'))"

    assert subprocess.run([sys.executable, "-c", asking], capture_output=True, text=True).stdout == "42\n"


def test_a_missing_database_is_named(snowflake):
    snowflake.configure_target(database="kit_test_absent")

    with pytest.raises(WarehouseError, match=r'(?s)no database "KIT_TEST_ABSENT".*kit provision'):
        snowflake.load("raw.t", [{"id": 1}])


def test_an_unknown_connection_is_named(snowflake, emulator):
    snowflake.configure_target(connection="emulater")

    with pytest.raises(ConfigError, match=r"no connection 'emulater'.*Did you mean emulator"):
        kit.connect().table("raw.t")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('SELECT "id" FROM raw.t', "compilation error"),
        ("SELECT bool_or(id = 1) FROM raw.t", "Unknown function"),
        ("SELECT TRY_CAST(id AS DOUBLE) FROM raw.t", "TRY_CAST"),
        ("SELECT 1 AS sample", "syntax error"),
        ("SELECT (SELECT a.id FROM raw.t a WHERE a.id = b.id) FROM raw.t b", "Unsupported subquery"),
        (
            "MERGE INTO raw.t t USING (SELECT 1 AS id UNION ALL SELECT 1) s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET id = 2",
            "Duplicate row",
        ),
    ],
)
def test_the_emulator_refuses_what_snowflake_refuses(snowflake, statement, message):
    warehouse = kit.stage("raw/t").warehouse
    warehouse.reshape("raw.t", None, {"id": types.INTEGER})
    warehouse.insert("raw.t", [[1]])

    with pytest.raises(WarehouseError, match=message):
        warehouse.rows(statement)


def test_ddl_commits_and_a_failed_statement_does_not_roll_back(snowflake):
    warehouse = kit.stage("raw/t").warehouse
    warehouse.reshape("raw.t", None, {"id": types.INTEGER})
    warehouse.rows("BEGIN")
    warehouse.insert("raw.t", [[1]])
    with pytest.raises(WarehouseError):
        warehouse.insert("raw.t", [["two"]])
    warehouse.materialize("SELECT 1 AS one")
    warehouse.rows("ROLLBACK")

    assert warehouse.rows("SELECT id FROM raw.t") == [(1,)]


def test_a_broken_connections_file_is_named(local, monkeypatch):
    local.write("home/connections.toml", "[nhl]\npassword = hunter22\n")
    (local.root / "home/connections.toml").chmod(0o600)
    local.configure(targets={"prod": {"engine": "snowflake", "connection": "nhl", "database": "NHL"}})
    monkeypatch.setenv("SNOWFLAKE_HOME", str(local.root / "home"))
    monkeypatch.delenv("SNOWFLAKE_CONNECTIONS", raising=False)

    done = local.kit("provision", "--target", "prod", "--apply")

    assert (done.returncode, "hunter22" in done.stderr) == (2, False)
    assert "cannot be read, at line 2" in done.stderr
    assert "connections.toml" in done.stderr


def test_of_two_runs_that_add_one_column_the_second_is_told_of_the_first(local, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})
    local.load("raw.t", [{"id": 1}])
    warehouse = kit.connect().warehouse
    before = warehouse.shapes()["raw.t"]
    warehouse.reshape("raw.t", before, before | {"late": "int64"})

    with pytest.raises(kit.ConflictError, match="same column"):
        warehouse.reshape("raw.t", before, before | {"late": "int64"})
