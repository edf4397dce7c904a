import json
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest

import kit
from kit.engines import open_warehouse
from kit.engines.overlay import Overlay
from kit.project.config import load_project
from tests.servers import program
from tests.support import expect

ORDERS = "-- key: id\nselect id, shop, cents * 2 as gross from raw.orders"
MODELS = {
    "staging/orders": ORDERS,
    "staging/shops": "-- key: shop\nselect distinct shop from raw.orders",
    "curated/large": "-- kind: view\nselect orders.id, gross from staging.orders join raw.orders as r using (id) "
    "where orders.gross > 250",
    "curated/ids": "select id from staging.orders",
    "analytics/totals": "select count(*) as orders, sum(gross) as gross from curated.large",
    "analytics/ids": "select max(id) as last from curated.ids",
}


def model(project, stage, text):
    project.write(f"notebooks/{stage}.sql", text)


def build(project, models=MODELS):
    rows = [{"id": n, "shop": f"shop-{n % 2}", "cents": n * 100, "email": f"ann{n}@x.org"} for n in (1, 2, 3)]
    project.load("raw.orders", rows, key="id")
    for stage, text in models.items():
        model(project, stage, text)
    kit.run(quiet=True)


def stored(target=None):
    """Every row of every table that the target holds, a plan's copies included."""
    settings = load_project()
    with closing(open_warehouse(settings, settings.target(target))) as warehouse:
        warehouse.schemas += ("_kit_plan",)
        with warehouse.hold():
            return {
                name: (
                    shape,
                    sorted(map(repr, warehouse.rows(f"SELECT * FROM {warehouse.dialect.table(name)}"))),
                )
                for name, shape in warehouse.shapes().items()
            }


def counts(tables):
    found = {name: (table.inserted, table.updated, table.deleted) for name, table in tables.items()}
    return {name: three for name, three in found.items() if any(three) and tables[name].kind != "view"}


def run_counts(run):
    return counts(
        {name: receipt for stage in run.stages.values() for name, receipt in stage.committed().items()}
    )


def test_a_plan_says_what_the_run_then_does_and_leaves_the_target_as_it_was(project):
    project.configure_target(
        **({"path": "dev.duckdb"} if "path" in project.settings["targets"]["dev"] else {})
    )
    build(project)
    shutil.rmtree(project.root / ".kit")
    before = stored()
    assert repr(kit.plan()) == "Plan for dev: no stage differs from what was last published."

    model(
        project,
        "staging/orders",
        ORDERS.replace("cents * 2", "case when id = 3 then 0 else cents * 2 end + id - 2"),
    )
    plan = kit.plan()

    assert stored() == before
    assert not list(project.root.glob(".kit/plans/dev/plan_*"))
    assert {name: stage.reason for name, stage in plan.stages.items()} == {
        "staging/orders": "notebooks/staging/orders.sql changed",
        "curated/large": "it reads staging.orders",
        "curated/ids": "it reads staging.orders",
        "analytics/totals": "it reads curated.large, staging.orders",
    }
    assert {name: (t.inserted, t.updated, t.deleted, t.columns) for name, t in plan.tables.items()} == {
        "staging.orders": (0, 2, 0, {"gross": 2}),
        "curated.large": (0, 0, 1, {}),
        "analytics.totals": (1, 0, 1, {"orders": 1, "gross": 1}),
    }
    assert plan.success
    assert counts(plan.tables) == run_counts(kit.run(quiet=True))
    assert not kit.plan().stages


@pytest.mark.slow_on_snowflake
def test_a_renamed_column_breaks_its_readers(project):
    build(project, {name: MODELS[name] for name in ("staging/orders", "curated/large", "analytics/totals")})
    before = stored()
    model(
        project,
        "staging/orders",
        "-- key: id\nselect id, length(shop) as shop, cents * 2 as total from raw.orders",
    )

    code, printed = project.cli("plan", "--json", "--markdown", "plan.md")

    found = json.loads(printed)
    assert code == 1
    assert [stage["status"] for stage in found["stages"].values()] == ["runs", "fails", "skipped"]
    assert "gross" in found["stages"]["curated/large"]["error"]
    orders = found["tables"]["staging.orders"]
    assert (orders["added"], orders["dropped"]) == ({"total": "int64"}, ["gross"])
    assert (orders["retyped"], orders["columns"]) == ({"shop": ["string", "int64"]}, {"shop": 3})
    assert "| staging.orders | gross | dropped |" in (project.root / "plan.md").read_text()
    assert stored() == before


def test_a_comment_runs_one_stage_and_a_skipped_table_keeps_what_it_was_built_with(local):
    build(local)
    model(local, "staging/orders", ORDERS + "\n/* Tax is later. */")
    plan = kit.plan()
    assert (list(plan.stages), plan.tables) == (["staging/orders"], {})
    assert repr(plan).startswith("Plan for dev: no row would change.")
    for _ in range(2):
        run = kit.run(quiet=True)
        assert run.stages["staging/orders"].outcome.tables["staging.orders"].refresh == "skipped"
        assert not kit.plan().stages
    assert not run.stages["staging/orders"].commits

    (local.root / "notebooks/curated/ids.sql").unlink()
    plan = kit.plan()
    assert plan.abandoned == ["curated.ids"]
    assert "no stage writes any more" in plan.stages["analytics/ids"].error


def test_values_show_only_with_rows_and_personal_ones_never(local):
    local.configure(project={"personal": ["raw.orders.email"]})
    build(local, {"staging/orders": "-- key: id\nselect id, shop, email from raw.orders"})
    local.suite("staging.orders", expect("expect_column_values_to_be_in_set", column="shop", value_set=["x"]))
    model(local, "staging/mail", "select upper(email) as mail, '<b>|@' || shop as shop from raw.orders")
    model(local, "staging/bad", "select cast(shop as int) as n from raw.orders")

    plan, with_rows = kit.plan(), kit.plan(rows=True)

    assert plan.gates == {"staging.orders": "failed", "staging.mail": "passed"}
    assert "fails for 3 of 3 rows" in repr(plan)
    for shown in (repr(plan), plan.to_json(), plan.to_markdown(), plan._repr_html_()):
        assert "shop-" not in shown
    for shown in (repr(with_rows), with_rows.to_json(), with_rows.to_markdown(), with_rows._repr_html_()):
        assert "shop-1" in shown
        assert "x.org" not in shown.lower()
    assert "\\<b\\>\\|@\u2060shop-1" in with_rows.to_markdown()


def test_old_rows_and_a_notebooks_own_error_show_no_personal_value(local):
    local.configure(project={"personal": ["raw.orders.email"]})
    build(local, {"staging/orders": "-- key: id\nselect id, email, email as contact from raw.orders"})
    model(local, "staging/orders", "-- key: id\nselect id, shop as contact from raw.orders")
    local.notebook(
        "staging/own",
        "import kit\nstage = kit.stage()\nrows = stage.table('raw.orders').to_pandas()",
        "int(rows.email[0])\nstage.write('staging.own', rows)",
    )

    plan = kit.plan(rows=True)

    assert plan.tables["staging.orders"].sample
    assert "ValueError" in plan.stages["staging/own"].error
    assert "x.org" not in plan.to_json()


READER = """
import json, os, kit
stage = kit.stage()
rate = json.load(open("rate.json")) * int(os.environ.get("FACTOR", 1))
orders = stage.table("raw.orders")
stage.write("staging.orders", orders.select("id", gross=orders.cents * rate), key="id")
stage.publish()
"""


def test_a_data_file_or_a_variable_that_a_stage_reads_makes_it_differ(local, monkeypatch):
    def planned():
        plan = kit.plan()
        return [(stage.status, stage.reason) for stage in plan.stages.values()], counts(plan.tables)

    monkeypatch.setenv("FACTOR", "2")
    local.write("rate.json", "2")
    local.notebook("staging/orders", READER)
    build(local, {})
    assert planned() == ([], {})

    monkeypatch.delenv("FACTOR")
    local.write("rate.json", "3")
    assert planned() == ([("runs", "$FACTOR, rate.json changed")], run_counts(kit.run(quiet=True)))

    (local.root / "rate.json").unlink()
    assert planned() == ([("fails", "rate.json changed")], {})
    subprocess.run(["git", "init", "-q"], cwd=local.root, check=True)
    local.write(".gitignore", "rate.json")
    assert planned() == ([], {})


def test_an_incomplete_review_is_no_success(local):
    model(local, "raw/rates", "select 1 as rate")

    code, printed = local.cli("plan")

    assert (code, kit.plan().success) == (3, False)
    assert printed.startswith("Plan for dev: incomplete, with 1 stage not planned.")
    assert "kit plan raw/rates" in printed


def test_a_plan_fetches_only_named_sources_and_sends_lands_and_alerts_nothing(local, server, monkeypatch):
    server.routes |= {"/orders": [{"id": 1}], "*": {}}
    local.configure_target(send=True, landing="landed")
    local.configure(alerts={"urls": [f"{server.url}/alert"]})
    opening = f"import kit\nstage = kit.stage()\napi = kit.api({server.url!r})\n"
    load = opening + "stage.load('{}', api.stream('orders', key='id'))\nstage.publish()"
    local.notebook("raw/shop", load.format("raw.orders"), parameters="token = ''")
    local.configure(stages={"raw/shop": {"params": {"token": "${SHOP_TOKEN}"}}})
    monkeypatch.setenv("SHOP_TOKEN", "a-long-token")
    local.write("lib/money.py", "RATE = 2")
    local.notebook(
        "staging/orders",
        opening + "from lib.money import RATE\norders = stage.table('raw.orders')",
        "stage.write('staging.orders', orders.mutate(n=orders.id * RATE), key='id')",
        "stage.send(api.sink('crm'), 'staging.orders')\nstage.publish()",
    )
    kit.run(quiet=True)
    landed, before = list(local.root.glob("landed/**/*")), stored()
    server.requests.clear()
    monkeypatch.delenv("SHOP_TOKEN")
    server.routes["/orders"] = [{"id": 1}, {"id": 2}]
    local.write("lib/money.py", "RATE = 30")
    local.suite("raw.orders", expect("expect_column_values_to_be_between", column="id", min_value=2))
    local.notebook("curated/feed", load.format("curated.feed"))
    model(local, "analytics/feed", "select * from curated.feed")
    model(local, "raw/rates", "select 1 as rate")
    model(local, "staging/rates", "select * from raw.rates")
    local.notebook("curated/own", "import kit\nkit.run('staging')\nkit.stage().write('curated.own', [])")

    plan = kit.plan()

    assert {name: stage.status for name, stage in plan.stages.items()} == {
        "raw/shop": "checked",
        "staging/orders": "runs",
        "curated/feed": "not planned",
        "curated/own": "not planned",
        "analytics/feed": "not planned",
        "raw/rates": "not planned",
        "staging/rates": "not planned",
    }
    assert plan.stages["staging/orders"].reason == "lib/money.py changed"
    assert (plan.gates["raw.orders"], plan.success) == ("failed", False)
    assert plan.stages["raw/shop"].reason == "expectations/raw/orders.json changed"
    assert not server.requests

    (local.root / "expectations/raw/orders.json").unlink()
    for stage in ("curated/own", "curated/feed"):
        (local.root / f"notebooks/{stage}.ipynb").unlink()
    with pytest.raises(kit.ConfigError, match="SHOP_TOKEN"):
        kit.plan("raw/shop")
    monkeypatch.setenv("SHOP_TOKEN", "a-long-token")
    plan = kit.plan("raw/shop")

    assert counts(plan.tables) == {"raw.orders": (1, 0, 0), "staging.orders": (1, 1, 0)}
    assert {request.path for request in server.requests} == {"/orders"}
    assert (list(local.root.glob("landed/**/*")), stored()) == (landed, before)


MEDDLER = """
import kit
stage = kit.stage()
stage.write("staging.mine", stage.table("raw.orders").select("id").to_pandas())
stage.publish()
connection = kit.connect()
with connection.warehouse.hold(write=True):
    connection.warehouse.rows("DELETE FROM raw.orders")
    try:
        connection.warehouse.rows("DROP TABLE staging.shops")
    except kit.ConfigError:
        assert connection.table("raw.orders").count().execute() == 0
        stage.session.sql("DELETE FROM raw.orders").collect()
"""


@pytest.mark.slow
def test_a_stages_own_statements_do_not_reach_the_target(project):
    build(project, {"staging/shops": MODELS["staging/shops"]})
    project.notebook("staging/mine", MEDDLER)
    before = stored()

    stage = kit.plan(rows=True).stages["staging/mine"]

    assert "Snowpark" in stage.error
    on_snowflake = project.settings["targets"]["dev"]["engine"] == "snowflake"
    assert stage.status == ("not planned" if on_snowflake else "fails")
    assert stored() == before


@pytest.mark.slow
def test_a_plan_refuses_rows_that_a_policy_hides_as_the_run_would(local, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})
    build(local, {"staging/orders": ORDERS})
    admin = kit.connect().warehouse
    admin.rows("CREATE MASKING POLICY raw.mask AS (v STRING) RETURNS STRING -> '***'")
    admin.rows("ALTER TABLE staging.orders MODIFY COLUMN shop SET MASKING POLICY raw.mask")
    model(local, "staging/orders", ORDERS.replace("* 2", "* 3"))

    assert "hides values or rows" in kit.plan(rows=True).stages["staging/orders"].error


def test_a_plan_starts_again_when_a_run_changes_what_it_read(local, monkeypatch):
    build(local, {"staging/orders": ORDERS})
    model(local, "staging/orders", ORDERS.replace("* 2", "* 3"))
    nights, begin = [[{"id": 4, "shop": "shop-0", "cents": 1}]], Overlay.begin

    def begin_beside_a_run(overlay, head):
        while nights:
            local.load("raw.orders", nights.pop(), key="id", mode="merge")
            model(local, "staging/orders", ORDERS)
            kit.run(quiet=True)
            model(local, "staging/orders", ORDERS.replace("* 2", "* 3"))
        begin(overlay, head)

    monkeypatch.setattr(Overlay, "begin", begin_beside_a_run)

    assert counts(kit.plan().tables) == {"staging.orders": (0, 4, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_the_overlay_goes_after_a_crash_and_holds_only_changed_tables(project, ending):
    build(project, {name: MODELS[name] for name in ("staging/orders", "staging/shops", "curated/ids")})
    before = stored()
    model(project, "staging/orders", ORDERS.replace("* 2", "* 3"))
    model(project, "curated/ids", MODELS["curated/ids"] + " where id > 0")
    waiter = project.notebook(
        "analytics/wait",
        "import kit, pathlib, time\nstage = kit.stage()\nstage.table('curated.ids')",
        "copies = ' '.join(sorted(kit.connect().warehouse.copies))",
        "pathlib.Path('copies.new').write_text(copies)\npathlib.Path('copies.new').rename('copies')",
        "time.sleep(120)\nstage.write('analytics.never', [])",
    )
    with subprocess.Popen([sys.executable, "-m", "kit", "plan"], cwd=project.root) as planning:
        while not (project.root / "copies").exists():
            assert planning.poll() is None
            time.sleep(0.1)
        getattr(planning, ending)()

    copies = "_kit.commits _kit.head _kit.undo__staging__orders _kit.versions staging.orders"
    assert (project.root / "copies").read_text() == copies
    if ending == "kill":
        waiter.unlink()
        kit.plan()
    assert not list(project.root.glob(".kit/plans/dev/plan_*"))
    assert stored() == before


def test_init_adds_a_workflow_that_passes_actionlint(local):
    assert "--workflow" in local.cli("init")[1]
    assert local.cli("init", "--workflow")[0] == 0

    file = local.root / ".github/workflows/kit-plan.yml"
    checked = subprocess.run([program("actionlint"), file], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    assert all(step in file.read_text() for step in ("kit check", "pytest", "kit plan"))


@pytest.mark.slow
def test_a_plan_on_an_empty_target_leaves_it_empty_and_a_scripts_table_counts_as_differing(project):
    model(project, "raw/rates", "select 1 as rate")
    model(project, "staging/rates", "select * from raw.rates")

    assert counts(kit.plan("raw").tables) == {"raw.rates": (1, 0, 0), "staging.rates": (1, 0, 0)}
    assert stored() == {}

    project.load("raw.rates", [{"rate": 1}])
    assert "does not record" in kit.plan().stages["raw/rates"].reason


@pytest.mark.slow_on_snowflake
def test_a_plan_runs_the_stages_that_are_behind_their_inputs_and_no_others(project):
    clock = {"staging/clock": "select current_timestamp as seen"}
    build(project, MODELS | clock)
    project.load("raw.orders", [{"id": 1, "shop": "shop-1", "cents": 700}], key="id", mode="merge")

    plan = kit.plan()

    assert plan.stages["staging/orders"].reason == "it is behind raw.orders"
    assert not {"analytics/ids", "staging/clock"} & plan.stages.keys()
    ran = run_counts(kit.run(quiet=True))
    assert counts(plan.tables) == {name: ran[name] for name in ("staging.orders", "analytics.totals")}
    assert ran.keys() - plan.tables.keys() <= {"staging.clock"}
    assert not kit.plan().stages


@pytest.mark.slow_on_snowflake
def test_a_view_is_behind_a_new_column_of_its_table(project):
    build(
        project,
        {
            "staging/all": "-- kind: view\nselect * from raw.orders",
            "curated/all": "select * from staging.all",
        },
    )
    project.load("raw.orders", [{"id": 4, "note": "new"}], key="id", mode="merge")

    assert kit.plan().tables["curated.all"].added == {"note": "string"}
    kit.run(quiet=True)
    assert not kit.plan().stages


def test_a_plan_rebuilds_a_table_that_lost_a_column(local):
    build(local, {"staging/orders": ORDERS})
    assert local.cli("drop", "staging.orders", "--column", "gross", "--yes")[0] == 0

    plan = kit.plan()

    assert plan.stages["staging/orders"].reason == "it has to rebuild staging.orders"
    assert plan.tables["staging.orders"].added == {"gross": "int64"}
