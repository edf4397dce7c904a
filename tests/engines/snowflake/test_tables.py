"""Tables on an account where others attach policies, tags and streams, and set defaults."""

from datetime import date

import pyarrow as pa
import pytest

import kit
from kit.engines.snowflake.tables import SnowflakeTables
from kit.project.errors import ConflictError, WarehouseError
from kit.values import types

MASK = "CREATE MASKING POLICY raw.mask AS (v STRING) RETURNS STRING -> "
MASK += "CASE WHEN CURRENT_ROLE() = 'ACCOUNTADMIN' THEN v ELSE '***' END"
MASK_ALL = "CREATE MASKING POLICY raw.mask AS (v STRING) RETURNS STRING -> '***'"


@pytest.fixture
def admin(local, emulator, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})
    warehouse = kit.connect().warehouse
    warehouse.name = warehouse.target.database
    return warehouse


def people(local, **columns):
    rows = pa.table({"id": [1], **{name: [value] for name, value in columns.items()}})
    local.publish("write", "raw.people", rows, key="id")


def mask_email(admin, policy=MASK):
    admin.rows(policy)
    admin.rows("ALTER TABLE raw.people MODIFY COLUMN email SET MASKING POLICY raw.mask")


def test_columns_change_in_place_and_the_undo_log_is_masked_too(local, admin):
    people(local, email="a@x", goals=1, late=None, gone="x")
    people(local, email="b@x", goals=1, late=None, gone="x")
    mask_email(admin)
    admin.rows("CREATE STREAM raw.feed ON TABLE raw.people")
    admin.rows("ALTER TABLE raw.people ALTER COLUMN goals COMMENT 'Scored'")
    admin.cluster("raw.people", ["goals"])

    people(local, email="c@x", goals=2.5, late=7)

    assert local.records("raw.people") == [{"id": 1, "email": "c@x", "goals": 2.5, "late": 7}]
    assert admin.shapes()["raw.people"].keys() == {"id", "email", "goals", "late", "_kit_commit"}
    assert admin.rows("SHOW STREAMS") == [("FEED", "false")]
    assert admin.show_one("TABLE", "raw.people")["cluster_by"] == 'LINEAR("GOALS")'
    assert admin.show("COLUMNS IN raw.people")[-2]["comment"] == "Scored"
    assert admin.show_one("TABLE", "_kit.undo__raw__people")["kind"] == "TRANSIENT"
    emails = "SELECT email FROM raw.people UNION ALL SELECT email FROM _kit.undo__raw__people ORDER BY 1"
    assert admin.rows(emails) == [("a@x",), ("b@x",), ("c@x",)]
    admin.rows(MASK_ALL)
    assert admin.rows(emails) == [("***",)] * 3


def test_a_change_that_loses_or_bypasses_a_policy_is_refused(local, admin):
    people(local, email="a@x", goals=1)
    mask_email(admin)

    for columns in ({"goals": 1}, {"email": 7, "goals": 1}):
        with pytest.raises(WarehouseError, match=r"(?s)people.email has a policy.*Nothing was published"):
            people(local, **columns)
    admin.rows(MASK_ALL)
    with pytest.raises(WarehouseError, match="hides values or rows from the role ACCOUNTADMIN"):
        people(local, email="a@x", goals=2)

    admin.rows(MASK)
    assert local.rows("raw.people") == [(1, "a@x", 1)]


def tag(admin, container, policy):
    admin.rows(policy)
    admin.rows("ALTER TAG raw.personal SET MASKING POLICY raw.mask")
    admin.rows(f"ALTER {container} SET TAG raw.personal = 'yes'")


def test_a_mask_that_comes_from_the_schemas_tag_is_never_written_back(local, admin):
    people(local, email="a@x")
    tag(admin, f"SCHEMA {admin.name}.RAW", MASK)
    people(local, email="b@x")
    admin.rows(MASK_ALL)
    has = admin.shapes()["raw.people"]

    for email in ("c@x", "***"):  # the second looks like no change
        with pytest.raises(WarehouseError, match="people hides values"):
            people(local, email=email)
    with pytest.raises(WarehouseError, match="people hides values"):
        admin.reshape("raw.people", has, has | {"email": types.JSON})
    for goals in (1, 2):  # it has no column of the masked type
        local.publish("write", "raw.goals", [{"id": 1, "goals": goals}], key="id")

    admin.rows(MASK)
    assert (local.rows("raw.people"), local.rows("raw.goals")) == ([(1, "b@x")], [(1, 2)])


@pytest.mark.parametrize("has_undo_log", [False, True])
def test_copies_get_the_tags_that_a_table_inherits_from_its_schema(local, admin, has_undo_log):
    people(local, email="a@x")
    people(local, email="b@x" if has_undo_log else "a@x")
    tag(admin, f"SCHEMA {admin.name}.RAW", MASK)
    people(local, email="c@x")
    admin.reshape("_kit.held__raw__new", None, {"email": types.TEXT})  # before its table exists
    admin.rows("INSERT INTO _kit.held__raw__new VALUES ('d@x')")
    admin.clone_table(admin, "raw.people", "staging.people")

    admin.rows(MASK_ALL)
    for copy in ("_kit.undo__raw__people", "_kit.held__raw__new", "staging.people"):
        assert admin.rows(f"SELECT DISTINCT email FROM {copy}") == [("***",)]


def test_a_clone_in_another_database_gets_the_tags_of_the_first(local, admin, snowflake_target):
    people(local, email="a@x")
    tag(admin, f"DATABASE {admin.name}", MASK_ALL)
    local.configure(targets={"other": snowflake_target()})
    other = kit.connect("other").warehouse

    other.clone_table(admin, "raw.people")
    assert other.rows("SELECT email FROM raw.people") == [("***",)]


def test_an_undo_log_that_has_the_schemas_tag_still_gets_a_later_row_policy(local, admin):
    people(local, email="a@x")
    tag(admin, f"SCHEMA {admin.name}.RAW", MASK)
    people(local, email="b@x")
    rule = "CREATE ROW ACCESS POLICY raw.some AS (n NUMBER) RETURNS BOOLEAN -> "
    admin.rows(rule + "TRUE")
    admin.rows("ALTER TABLE raw.people ADD ROW ACCESS POLICY raw.some ON (id)")
    people(local, email="c@x")

    admin.rows(MASK_ALL)
    assert admin.rows("SELECT email FROM _kit.undo__raw__people") == [("***",)] * 2
    admin.rows(rule + "FALSE")
    assert admin.rows("SELECT email FROM _kit.undo__raw__people") == []


def test_a_mask_that_comes_from_the_databases_tag_stops_even_a_first_publish(local, admin):
    tag(
        admin,
        f"DATABASE {admin.name}",
        "CREATE MASKING POLICY raw.mask AS (v DATE) RETURNS DATE -> DATE '1900-01-01'",
    )

    with pytest.raises(WarehouseError, match=r"(?s)its own drafts masked.*Nothing was published"):
        people(local, born=date(1997, 1, 13))
    assert "raw.people" not in admin.shapes()


def test_a_column_is_not_retyped_past_rows_that_a_policy_hides(local, admin):
    people(local, goals=1)
    admin.rows("CREATE ROW ACCESS POLICY raw.some AS (n NUMBER) RETURNS BOOLEAN -> n <> 1")
    admin.rows("ALTER TABLE raw.people ADD ROW ACCESS POLICY raw.some ON (id)")
    has = admin.shapes()["raw.people"]

    with pytest.raises(WarehouseError, match="hides values or rows"):
        admin.reshape("raw.people", has, has | {"goals": types.DOUBLE})
    assert admin.shapes()["raw.people"] == has


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_retyping_that_dies_loses_no_value(local, admin, monkeypatch, renames):
    def die_after_renames(self, *given):
        if len(done) < renames:
            done.append(rename(self, *given))
        if len(done) == renames:
            raise KeyboardInterrupt

    people(local, goals=1)
    has, rename, done = admin.shapes()["raw.people"], SnowflakeTables._rename_column, []
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(SnowflakeTables, "_rename_column", die_after_renames)
        admin.reshape("raw.people", has, has | {"goals": types.DOUBLE})

    local.load("raw.people", [{"id": 2, "goals": 3}], mode="merge", key="id")
    assert local.rows("raw.people") == [(1, 1), (2, 3)]
    assert admin.shapes()["raw.people"] == has


def test_a_run_that_commits_during_a_retyping_keeps_its_rows(local, admin, monkeypatch):
    def swap_late(self, *given):
        monkeypatch.setattr(SnowflakeTables, "_swap", swap)
        local.load("raw.people", [{"id": 2, "goals": 3}], mode="merge", key="id")
        swap(self, *given)

    people(local, goals=1)
    has, swap = admin.shapes()["raw.people"], SnowflakeTables._swap
    monkeypatch.setattr(SnowflakeTables, "_swap", swap_late)

    with pytest.raises(ConflictError):
        admin.reshape("raw.people", has, has | {"goals": types.DOUBLE})
    assert admin.rows("SELECT id, goals FROM raw.people ORDER BY id") == [(1, 1), (2, 3)]


def test_a_view_is_replaced_only_when_it_changes_and_has_no_policy(local, admin):
    def publish(query):
        stage = kit.stage("analytics/people")
        stage.view("analytics.people", stage.sql(query))
        stage.publish()
        return admin.rows("SHOW STREAMS")

    people(local, email="a@x")
    publish("select id from raw.people")
    admin.rows("CREATE STREAM raw.feed ON VIEW analytics.people")

    assert publish("select id from raw.people") == [("FEED", "false")]
    assert publish("select id, email from raw.people") == [("FEED", "true")]
    admin.rows("ALTER VIEW analytics.people MODIFY COLUMN email SET TAG raw.personal = 'yes'")
    with pytest.raises(
        WarehouseError, match=r"(?s)people.email has a policy or a tag.*Nothing was published"
    ):
        publish("select email from raw.people")


def test_a_change_of_case_is_a_change_under_any_default_collation(local, admin):
    admin.rows(f"ALTER DATABASE {admin.name} SET DEFAULT_DDL_COLLATION = 'en-ci'")
    people(local, name="ann")
    people(local, name="Ann")
    assert local.rows("raw.people") == [(1, "Ann")]

    admin.rows("ALTER TABLE raw.people DROP COLUMN name")  # as an earlier version of the kit made it
    admin.rows('ALTER TABLE raw.people ADD COLUMN "NAME" VARCHAR')
    admin.rows("UPDATE raw.people SET name = 'Ann'")
    assert admin.value("SELECT COUNT(*) FROM raw.people WHERE name = 'ANN'") == 1
    people(local, name="ANN")
    assert admin.rows("SELECT name FROM raw.people WHERE name <> 'Ann'") == [("ANN",)]


def test_a_commit_that_the_session_does_not_see_yet_is_still_a_conflict(local, admin):
    local.load("raw.t", [{"id": 1}], key="id")
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"id": 2}], mode="merge", key="id")
    stage.warehouse.rows("EMULATE LAG 2")
    local.load("raw.t", [{"id": 2}], mode="merge", key="id")

    with pytest.raises(ConflictError, match=r"Another run changed raw\.t"):
        stage.publish()
    assert local.rows("raw.t") == [(1,), (2,)]


def test_columns_are_listed_past_the_limit_of_one_show(admin, monkeypatch):
    for table in ("raw.a", "raw.b", "staging.c"):
        admin.reshape(table, None, {"x": types.INTEGER, "y": types.TEXT}, transient=table == "raw.a")
    whole = admin.shapes()
    monkeypatch.setattr("kit.engines.snowflake.tables._SHOW_LIMIT", 3)

    assert admin.shapes() == whole and len(whole) == 3
    assert [admin.show_one("TABLE", table)["kind"] for table in ("raw.a", "raw.b")] == ["TRANSIENT", "TABLE"]
