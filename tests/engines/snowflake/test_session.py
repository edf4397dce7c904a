"""Signing in, whose session and compute it is, and what a run's claim costs."""

import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest

import kit
from kit.engines import open_warehouse
from kit.engines.snowflake.connection import settings_for
from kit.project.config import LayerAccess, load_project
from kit.project.errors import ConfigError, WarehouseError
from kit.runs import claims
from kit.runs.stopping import Stop


@pytest.fixture
def database(local, emulator, snowflake_target):
    local.configure(targets={"dev": snowflake_target()}, stages={"raw/big": {"warehouse": "LARGE_WH"}})
    return local.settings["targets"]["dev"]["database"]


def opened(**options):
    project = load_project()
    return closing(open_warehouse(project, project.target(), **options))


def ask(**options):
    with opened(**options) as warehouse:
        return warehouse.value("SELECT 42")


def test_stages_that_start_together_prompt_once_for_single_sign_on(local, database, emulator, monkeypatch):
    def browse(url):
        prompts.append(url)
        threading.Thread(target=lambda: urllib.request.urlopen(url).close(), daemon=True).start()
        return True

    prompts, cache = [], local.root / "tokens"
    cache.mkdir(0o700)
    sso = emulator.address | {"user": "someone", "authenticator": "externalbrowser"}
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", emulator.connections(sso=sso))
    monkeypatch.setenv("SF_TEMPORARY_CREDENTIAL_CACHE_DIR", str(cache))
    monkeypatch.setattr("webbrowser.open_new", browse)
    local.configure_target(connection="sso")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: ask(), range(6))) == [42] * 6
    assert len(prompts) == 1


def test_workload_identity_comes_from_variables(local, monkeypatch):
    """The connector sends such a token only to Snowflake's own hosts, so this stops short of signing in."""
    given = {"account": "a", "authenticator": "WORKLOAD_IDENTITY", "workload_identity_provider": "OIDC"}
    for key, value in given.items():
        monkeypatch.setenv(f"SNOWFLAKE_{key.upper()}", value)
    local.configure(targets={"dev": {"engine": "snowflake", "database": "nhl"}})
    project = load_project()

    assert settings_for(project, project.target(), LayerAccess()) == given


def test_a_blocked_upload_says_so_and_keeps_the_other_drafts(local, database):
    stage = kit.stage("raw/t")
    stage.load("raw.a", [{"id": 1}])
    stage.warehouse.rows(f"ALTER DATABASE {database} SET EMULATE_BLOCKED_STORAGE = TRUE")

    with pytest.raises(WarehouseError, match=r"(?s)\(PUT\) failed.*proxy"):
        stage.load("raw.b", [{"id": 2}])
    stage.publish()
    assert local.rows("raw.a") == [(1,)]


def test_a_stage_has_its_compute_and_an_error_its_query_id(database, emulator):
    with opened(layer="raw", stage="raw/big") as warehouse:
        assert warehouse.rows_of_each([f"SELECT {n}" for n in range(12)]) == [[(n,)] for n in range(12)]
        with pytest.raises(WarehouseError) as raised:
            warehouse.rows_of_each(["SELECT 1", "SELECT nothing"])

    assert raised.value.query_id in str(raised.value)
    assert emulator.statements(database)[-1]["warehouse"] == "LARGE_WH"


def test_a_given_session_is_used_and_left_open_and_tidy(database, emulator, snowflake_target):
    from snowflake.snowpark import Session

    other = snowflake_target()["database"]
    with Session.builder.configs(emulator.settings).create() as session:
        with opened(session=session) as warehouse:
            work = warehouse.materialize("SELECT CAST('0.12345678901234567891' AS DECIMAL(38, 20)) AS n")
            session.connection.cursor().execute(f"USE DATABASE {other}")
            assert warehouse.arrow(f"SELECT n FROM {work}")["n"][0].as_py() == Decimal(
                "0.12345678901234567891"
            )
            assert warehouse.session is session

        with pytest.raises(Exception, match="does not exist"):
            session.connection.cursor().execute(f"SELECT * FROM {work}")


def test_what_is_no_session_is_named(database):
    with pytest.raises(ConfigError, match="takes a Snowpark session, not a str"):
        kit.stage("raw/t", session="nhl")


def test_a_held_claim_needs_no_compute_and_outlasts_a_queue(database, emulator, monkeypatch):
    def sent():
        return [one["sql"].split()[0] for one in emulator.statements(database)[before:]]

    def until_beats(count):
        assert any(time.sleep(0.05) or sent().count("COMMENT") >= count for _ in range(1000))

    project, stop, before = load_project(), Stop(), 0
    monkeypatch.setattr(claims, "LEASE_SECONDS", 2.0)
    with claims.claim_warehouse(project, project.target(), "run", stop, print):
        until_beats(3)
        assert sent()[-4:] in (
            ["SHOW", "COMMENT"] * 2,
            ["COMMENT", "SHOW"] * 2,
        )  # the first also reads the row
        monkeypatch.setattr(claims, "LEASE_SECONDS", 0.1)
        emulator.delay(database, 0.2)
        until_beats(5)
    assert not stop.reason
