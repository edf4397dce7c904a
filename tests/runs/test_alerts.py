import shutil

import pytest

import kit
from tests.runs.helpers import failed_run, fails_until, loader
from tests.support import Reply, expect


@pytest.fixture
def received(local, server):
    """The alerts that a webhook has had."""
    server.routes["/zz9-hook"] = {}
    local.write(".env", "HOOK=zz9-hook\n")
    local.configure(alerts={"urls": [server.url.replace("http", "json") + "/${HOOK}"]})
    return lambda: [request.json() for request in server.requests]


def test_one_alert_for_a_failure_one_for_the_recovery_and_then_none(local, received):
    loader(local, "raw/a", fails_until("fixed"))
    loader(local, "raw/b", rows="[{'name': 'row value 4711'}]")
    loader(local, "staging/a")
    suite = local.suite("raw.b", expect("expect_column_values_to_be_null", column="name"))

    run = failed_run()

    [alert] = received()
    assert (alert["type"], alert["title"]) == ("failure", "test on dev failed")
    for part in ("raw/a failed in cell 2. AssertionError", "GateError: raw.b", "raw/b committed nothing"):
        assert part in alert["message"]
    assert f"Not run: staging/a.\nNext: `kit runs {run.id}`" in alert["message"]
    assert "row value" not in alert["message"]

    local.write("fixed", "")
    suite.unlink()
    shutil.rmtree(local.root / ".kit/runs")  # as on a blank machine
    kit.run()
    kit.run("raw/a")
    assert [alert["title"] for alert in received()] == ["test on dev failed", "test on dev recovered"]


def test_notices_share_one_alert(local, received):
    local.load("raw.a", [{"id": 0}])
    loader(local, "raw/a", rows="[{'id': n, 'name': None if n else 'row value'} for n in range(50)]")
    local.suite(
        "raw.a",
        expect("expect_column_values_to_be_null", column="name", on_fail="quarantine"),
        expect("expect_table_row_count_to_equal", value=1, severity="warning"),
    )

    kit.run()

    [alert] = received()
    assert alert["type"] == "warning"
    assert all(f"{kind} in raw.a" in alert["message"] for kind in ("Warning", "Quarantine", "Schema change"))
    assert "row value" not in alert["message"]


def test_an_alert_that_cannot_be_sent_is_reported_and_changes_nothing(local, server, received, capsys):
    good = local.settings["alerts"]["urls"]
    server.routes["/down"] = Reply({}, 500)
    local.configure(
        alerts={"urls": ["nonsense://zz9", "json://${NOWHERE}", good[0].replace("${HOOK}", "down"), *good]}
    )
    loader(local, "raw/a")
    local.suite("raw.a", expect("expect_table_row_count_to_equal", value=5, severity="warning"))

    run = kit.run()

    assert [problem.split()[4] for problem in run.problems] == ["1", "2", "3"]
    assert server.requests[-1].path == "/zz9-hook"
    printed = capsys.readouterr().err
    assert "was not sent" in printed and "zz9" not in printed


def test_a_scheduled_run_that_cannot_start_alerts_where_asked(local, received):
    local.configure(schedules={"nightly": {"cron": "0 3 * * *", "stages": ["raw/gone"]}})
    local.configure(targets={"prod": {"engine": "duckdb"}})
    for settings in ({"targets": ["prod"]}, {"targets": ["dev"], "on": ["recovery"]}, {"on": ["failure"]}):
        local.configure(alerts=settings)
        with pytest.raises(kit.ConfigError):
            kit.run(schedule="nightly")
    [alert] = received()
    assert "raw/gone" in alert["message"]


def test_a_misspelt_event_is_refused(local):
    local.configure(alerts={"on": ["failures"]})
    with pytest.raises(kit.ConfigError, match="Did you mean failure"):
        kit.run()


def test_an_alert_gives_an_apis_status_but_not_its_reply(local, server, received):
    server.routes["/items"] = Reply({"error": "row value 4711"}, 403)
    loader(local, "raw/a", rows=f"kit.api({server.url!r}).stream('items')")
    failed_run()
    message = server.requests[-1].json()["message"]
    assert "Error: HTTP 403." in message
    assert "row value" not in message


def test_an_alert_names_a_missing_secret(local, received):
    loader(local, "raw/a", "kit.secret('SHOP_TOKEN')")
    failed_run()
    assert "The secret SHOP_TOKEN is not in" in received()[0]["message"]


def test_an_alert_says_why_no_stage_could_start(local, received):
    loader(local, "raw/a")
    local.configure(targets={"prod": {"engine": "snowflake", "connection": "absent", "database": "NHL"}})
    failed_run(target="prod")
    assert "has no connection 'absent'" in received()[0]["message"]


def test_an_alert_says_when_a_commits_outcome_is_unknown(local, received):
    lose_the_link = """
from kit.engines.duckdb.warehouse import DuckDBWarehouse
rows, down = DuckDBWarehouse.rows, []
def cut(self, sql):
    found = [] if down else rows(self, sql)
    if down or sql == "COMMIT":
        down.append(sql)
        raise kit.WarehouseError("The link is down.", query_id="01b2-77")
    return found
DuckDBWarehouse.rows = cut
"""
    loader(local, "raw/a", lose_the_link)
    local.notebook("raw/b", "import kit\nraise kit.WarehouseError('No.\\nState: odd', query_id='01b2-77')")

    run = failed_run()

    [alert] = received()
    assert "The outcome of the last commit of raw/a is unknown" in alert["message"]
    assert "raw/a committed nothing" not in alert["message"]
    assert local.rows("raw.a") == [(1,)]
    error = run.stages["raw/b"].error
    assert (error.cause, error.state, error.query_id) == ("No.\nState: odd", "", "01b2-77")
