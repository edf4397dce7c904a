from pathlib import Path

import pyarrow as pa
import pytest
import sqlglot
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import kit
from kit.engines.snowflake.provision import JOBS, Provisioning
from kit.project.config import load_project
from kit.project.errors import ConfigError, WarehouseError
from tests.support import expect

EVERYTHING = {
    "retention_days": 7,
    "storage": {
        "lake": {"provider": "s3", "locations": ["s3://nhl/in/"], "aws_role_arn": "arn:aws:iam::1:role/r"},
        "blobs": {
            "provider": "azure",
            "locations": ["azure://nhl.blob.core.windows.net/in/"],
            "azure_tenant_id": "t",
        },
    },
    "shares": {"partners": {"views": ["analytics.standings"], "accounts": ["league.media"]}},
    "replicate_to": ["league.backup"],
}


def write_keys(project, name):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    project.write(
        f"{name}.pub",
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode(),
    )
    return project.write(f"{name}.p8", private.decode())


def script(local, **provision):
    local.configure(targets={"dev": {"engine": "snowflake", "database": "nhl", "provision": provision}})
    project = load_project()
    return Provisioning(project, project.target()).script()


def test_the_script_is_as_recorded_and_parses(local):
    expected = script(local, **EVERYTHING) + "\n"

    assert local.kit("provision").stdout == expected == Path(__file__).with_name("provision.sql").read_text()
    statements = [
        found.sql("snowflake", comments=False) for found in sqlglot.parse(expected, read="snowflake") if found
    ]
    assert len(statements) == expected.count(";")
    assert all(
        s.startswith(("GRANT", "ALTER", "REVOKE OWNERSHIP ON FUTURE")) or " IF NOT EXISTS " in s
        for s in statements
    )


def test_a_private_key_is_refused_and_never_shown(local):
    secret = write_keys(local, "key").read_text().splitlines()[1]

    with pytest.raises(ConfigError, match="PEM public key") as raised:
        script(local, public_keys={"loader": "key.p8"})
    assert secret not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replicate_to": ["a.b; DROP DATABASE x"]}, "not an account's name"),
        ({"shares": {"s": {"views": ["raw.games"], "accounts": []}}}, "only views in analytics"),
        ({"storage": {"s": {"provider": "s3", "locations": []}}}, "needs aws_role_arn"),
        ({"public_keys": {"loder": "x"}}, "Did you mean loader"),
    ],
)
def test_wrong_settings_are_named(local, settings, message):
    with pytest.raises(ConfigError, match=message):
        script(local, **settings)


def test_duckdb_needs_no_provisioning(local):
    done = local.kit("provision")

    assert (done.returncode, "needs no setting up" in done.stderr) == (2, True)


@pytest.fixture
def provisioned(local, emulator, snowflake_target, monkeypatch):
    """A target with a user for each job, and a target `reports` that signs in as the reporter."""
    target, key = snowflake_target(), write_keys(local, "key")
    users = {
        job: emulator.address | {"user": f"{target['database']}_{job}", "private_key_file": str(key)}
        for job in JOBS
    }
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", emulator.connections(**users))
    layers = {layer: {"connection": "transformer"} for layer in ("staging", "curated", "analytics")}
    dev = {
        "connection": "operator",
        "layers": {"raw": {"connection": "loader"}, **layers},
        "provision": {
            "connection": "emulator",
            "public_keys": dict.fromkeys(JOBS, "key.pub"),
            "replicate_to": ["league.backup"],
        },
    }
    local.configure(targets={"dev": target | dev, "reports": target | {"connection": "reporter"}})
    project = load_project()
    for _ in range(2):
        Provisioning(project, project.target()).apply()
    return local


def test_the_roles_suffice_and_the_reporter_reads_analytics_only(provisioned, emulator):
    for goals in (1, 2.5):  # the second widens each table
        provisioned.publish("write", "raw.games", pa.table({"id": [1], "goals": [goals]}), key="id")
        stage = kit.stage("curated/games")
        stage.history("curated.games", stage.table("raw.games"), key="id")
        stage.write("curated.latest", stage.changes("raw.games"))
        stage.publish()
        stage = kit.stage("analytics/games")
        stage.view("analytics.games", stage.table("curated.latest"))
        stage.publish()

    assert provisioned.rows("analytics.games", target="reports") == [(1, 2.5)]
    for hidden in ("raw.games", "curated.games", "_kit.undo__raw__games"):
        with pytest.raises(kit.KitError):
            kit.connect("reports").sql(f"select * from {hidden}").to_pyarrow()
    with pytest.raises(WarehouseError, match=r"shows no such object to the role .*_LOADER"):
        kit.stage("raw/games").warehouse.rows("SELECT * FROM curated.games")
    with pytest.raises(WarehouseError, match=r"_TRANSFORMER of \w+ lacks a privilege"):
        kit.stage("curated/games").warehouse.rows("DELETE FROM raw.games")
    database = provisioned.settings["targets"]["dev"]["database"]
    loads = [sent for sent in emulator.statements(database) if sent["sql"].startswith('INSERT INTO "RAW"')]
    assert {(sent["user"], sent["warehouse"]) for sent in loads} == {
        (f"{database}_LOADER", f"{database}_LOAD_WH")
    }
    assert provisioned.kit("drop", "raw.games", "--yes").returncode == 0


@pytest.mark.slow
def test_what_the_operator_rebuilds_stays_with_its_layers_role(provisioned):
    def run(goals):
        provisioned.publish("write", "raw.games", pa.table({"id": [1], "goals": [goals]}), key="id")
        stage = kit.stage("analytics/games")
        stage.view("analytics.games", stage.table("raw.games").mutate(sent=int(goals)))
        stage.publish()

    run(1)
    run(2.5)
    assert [provisioned.cli("rollback", commit, "--yes")[0] for commit in (4, 3)] == [0, 0]
    assert provisioned.rows("analytics.games", target="reports") == [(1, 1, 1)]

    run(3)
    assert provisioned.rows("analytics.games", target="reports") == [(1, 3, 3)]


def test_a_role_that_cannot_read_the_source_gets_a_copy_of_the_rows(provisioned, snowflake_target):
    provisioned.load("raw.games", [{"id": 1}])
    provisioned.configure(targets={"other": snowflake_target()})
    stage = kit.stage("raw/games", "other")
    stage.load("raw.games", [{"id": 2}])
    stage.publish()

    assert provisioned.cli("clone", "other", "dev", "--yes")[0] == 0
    provisioned.load("raw.games", [{"id": 3}], mode="append")
    assert provisioned.rows("raw.games") == [(2,), (3,)]


def test_a_wrong_key_is_named(provisioned):
    write_keys(provisioned, "key")

    with pytest.raises(WarehouseError, match="_operator at emulator: it does not accept this private key"):
        kit.connect().table("raw.games")


def test_the_loader_cannot_read_a_later_layers_undo_log_even_from_an_earlier_set_up(
    provisioned, snowflake_admin
):
    def loader_reads():
        return kit.stage("raw/games").warehouse.rows("SELECT n FROM _kit.undo__staging__games")

    for n in (1, 2):
        provisioned.publish("write", "staging.games", pa.table({"n": [n]}))
    with pytest.raises(WarehouseError, match="shows no such object"):
        loader_reads()

    project = load_project()
    name = project.target().database
    snowflake_admin.cursor().execute(
        f"GRANT OWNERSHIP ON ALL TABLES IN SCHEMA {name}._KIT TO ROLE {name}_STATE"
    )
    assert loader_reads() == [(1,)]
    Provisioning(project, project.target()).apply()
    with pytest.raises(WarehouseError, match="shows no such object"):
        loader_reads()
    provisioned.publish("write", "staging.games", pa.table({"n": [3]}))


def test_what_others_have_set_up_stays(local, emulator, snowflake_target):
    target = snowflake_target() | {"warehouse": "SHARED_WH", "provision": {"retention_days": 7}}
    local.configure(targets={"dev": target})
    admin, name, project = kit.connect().warehouse, target["database"], load_project()
    for statement in [
        f"ALTER DATABASE {name} SET DATA_RETENTION_TIME_IN_DAYS = 90",
        "CREATE WAREHOUSE SHARED_WH AUTO_SUSPEND = 3600",
        f"GRANT OWNERSHIP ON FUTURE TABLES IN DATABASE {name} TO ROLE OTHERS",
        "CREATE SCHEMA raw",
        "CREATE TABLE raw.earlier (n INT)",
    ]:
        admin.rows(statement)

    Provisioning(project, project.target()).apply()

    admin.rows("CREATE TABLE raw.later (n INT)")
    assert [admin.show_one("TABLE", table)["owner"] for table in ("raw.earlier", "raw.later")] == [
        "OTHERS"
    ] * 2
    assert admin.rows(f"SHOW PARAMETERS LIKE 'DATA_RETENTION_TIME_IN_DAYS' IN DATABASE {name}")[0][1] == "90"
    assert admin.rows("SHOW PARAMETERS LIKE 'AUTO_SUSPEND' IN WAREHOUSE SHARED_WH")[0][1] == "3600"


def test_a_masked_role_reads_no_clear_value_from_the_kits_copies(provisioned):
    def publish(**columns):
        provisioned.publish("write", "raw.people", pa.table({"id": [1, 2], **columns}), key="id")

    publish(email=["a@x", "b@x"], goals=[1, 1])
    loader, transformer = kit.stage("raw/people").warehouse, kit.stage("staging/people").warehouse
    shown = f"CASE WHEN CURRENT_ROLE() = '{loader.target.database}_LOADER' THEN v ELSE '***' END"
    loader.rows(f"CREATE MASKING POLICY raw.mask AS (v STRING) RETURNS STRING -> {shown}")
    loader.rows("ALTER TABLE raw.people MODIFY COLUMN email SET MASKING POLICY raw.mask")
    provisioned.configure(project={"max_quarantine": 1})
    at_most = expect("expect_column_values_to_be_between", column="goals", max_value=5, on_fail="quarantine")
    provisioned.suite("raw.people", at_most)

    publish(email=["c@x", "d@x"], goals=[2, 9])

    copies = "SELECT email FROM _kit.undo__raw__people UNION ALL SELECT email FROM _kit.held__raw__people"
    assert sorted(loader.rows(copies)) == [("a@x",), ("d@x",)]
    assert transformer.rows(copies) == [("***",)] * 2


def test_the_planner_can_plan_and_cannot_write(provisioned):
    provisioned.configure_target(plan={"connection": "planner"})
    provisioned.load("raw.games", [{"id": 1}], key="id")
    provisioned.write("notebooks/staging/games.sql", "-- key: id\nselect id, 1 as goals from raw.games")
    kit.run(quiet=True)
    provisioned.write("notebooks/staging/games.sql", "-- key: id\nselect id, 2 as goals from raw.games")
    dev = provisioned.settings["targets"]["dev"]
    provisioned.configure(targets={"plans": dev | {"connection": "planner", "layers": {}}})

    assert kit.plan().tables["staging.games"].columns == {"goals": 1}
    for table in ("staging.games", "_kit.head"):
        with pytest.raises(WarehouseError, match=r"_PLANNER of \w+ lacks a privilege"):
            kit.connect("plans").warehouse.rows(f"DELETE FROM {table}")


@pytest.mark.slow
def test_a_schemas_tag_reaches_undo_logs_and_a_plans_clones_or_they_are_refused(provisioned, emulator):
    def publish(email):
        provisioned.write(model, f"-- key: id\nselect id, '{email}' as email from raw.games")
        provisioned.publish("write", "staging.people", [{"id": 1, "email": email}], key="id")

    dev, model = provisioned.settings["targets"]["dev"], "notebooks/staging/people.sql"
    provisioned.configure_target(plan={"connection": "planner"})
    provisioned.configure(targets={"admin": dev | {"connection": "emulator", "layers": {}}})
    provisioned.load("raw.games", [{"id": 1}], key="id")
    publish("a@x")
    admin, name = kit.connect("admin").warehouse, dev["database"]
    shown = f"CASE WHEN CURRENT_ROLE() = '{name}_TRANSFORMER' THEN v ELSE '***' END"
    admin.rows(f"CREATE MASKING POLICY staging.mask AS (v STRING) RETURNS STRING -> {shown}")
    admin.rows("ALTER TAG staging.personal SET MASKING POLICY staging.mask")
    admin.rows(f"ALTER SCHEMA {name}.STAGING SET TAG staging.personal = 'yes'")

    with pytest.raises(WarehouseError, match=r"(?s)cannot set those tags.*granted APPLY"):
        publish("b@x")
    assert "_kit.undo__staging__people" not in admin.shapes()
    admin.rows(f"GRANT APPLY ON TAG {name}.STAGING.PERSONAL TO ROLE {name}_TRANSFORMER")
    publish("b@x")
    assert admin.rows("SELECT email FROM _kit.undo__staging__people") == [("***",)]

    provisioned.write(model, "-- key: id\nselect id, 'c@x' as email from raw.games")
    for refusal in ("cannot set those tags", "hides values"):
        planned = provisioned.kit("plan", "--rows")
        said = " ".join((planned.stdout + planned.stderr).split())
        assert refusal in said and "b@x" not in said
        admin.rows(f"GRANT APPLY ON TAG {name}.STAGING.PERSONAL TO ROLE {name}_PLANNER")
