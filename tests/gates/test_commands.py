"""Authoring suites, `kit check` and Data Docs."""

import json
import re

import pyarrow as pa
import pytest

import kit
from kit.gates.data_docs import build_data_docs
from kit.gates.gx.adapter import import_gx
from tests.gates import oracle
from tests.support import expect

NOT_NULL = expect("expect_column_values_to_not_be_null", column="name")


def orders(first, count, **more):
    rows = [
        {"id": n, "name": f"n{n % 3}", "total": n * 2, "note": None} | more
        for n in range(first, first + count)
    ]
    return pa.Table.from_pylist(rows)


@pytest.mark.slow_on_snowflake
def test_a_suggested_suite_passes_today_survives_growth_and_is_never_overwritten(project):
    project.publish("write", "raw.orders", orders(0, 40), key="id")

    assert project.kit("suggest", "raw.orders").returncode == 0

    file = project.root / "expectations/raw/orders.json"
    written = file.read_text()
    assert len(import_gx().ExpectationSuite(**json.loads(written)).expectations) > 5
    stage = kit.stage("raw/orders")
    stage.write("raw.orders", orders(40, 900, name="new", total=0.5, note=1, more=1), key="id", mode="merge")
    assert stage.check().results["raw.orders"]["success"]
    stage.write("raw.orders", orders(40, 1, total="many"), key="id")
    assert not stage.check().success
    again = project.kit("suggest", "raw.orders")
    assert (again.returncode, file.read_text()) == (2, written) and "exists" in again.stderr


def test_a_notebook_saves_a_suite_of_the_librarys_own_classes(local):
    gx, stage = import_gx(), kit.stage("raw/orders")
    gx.get_context(mode="ephemeral")
    small = gx.expectations.ExpectColumnValuesToBeBetween(column="total", max_value={"$PARAMETER": "most"})
    stage.write("raw.orders", orders(0, 4))

    file = stage.save_suite(
        "raw.orders", gx.ExpectationSuite("orders", [small], suite_parameters={"most": 4})
    )

    assert stage.check().failing("raw.orders").total.to_list() == [6]
    written = file.read_text()
    with pytest.raises(kit.GateError, match="no expectations"):
        stage.save_suite("raw.orders", [])
    assert file.read_text() == written


@pytest.mark.slow_on_snowflake
def test_check_gates_what_is_stored(project):
    project.load("raw.orders", [{"name": "a"}, {"name": None}])
    project.load("raw.other", [{"name": "a"}])
    project.suite("raw.orders", NOT_NULL)

    failed = project.kit("check")

    assert failed.returncode == 1 and "1 of 2 rows" in failed.stdout
    assert project.kit("check", "raw.other").returncode == 0


def test_check_validates_suites_with_no_warehouse(local):
    local.notebook("raw/orders", 'stage.load("raw.orders", [])')
    local.suite("raw.orders", NOT_NULL)
    assert local.kit("check").returncode == 0
    assert local.kit("check", "raw.ordres").returncode == 2
    assert not (local.root / ".kit/dev.duckdb").exists()

    stray = local.suite("raw.ordres", NOT_NULL)
    done = local.kit("check", "--suites-only")
    assert done.returncode == 1 and "expectations/raw/ordres.json" in done.stderr

    stray.write_text("{")
    local.suite("raw.orders")
    done = local.kit("check")
    assert (
        done.returncode == 1
        and "ordres.json does not parse" in done.stderr
        and "no expectations" in done.stderr
    )


@pytest.mark.slow
def test_data_docs_show_runs_and_the_check_with_values_as_text_and_no_id(local):
    markup = "<img src=x onerror=alert(1)>"
    local.suite(
        "raw.orders",
        expect("expect_column_values_to_be_in_set", column="name", value_set=["a"], severity="warning"),
        expect("expect_column_max_to_be_between", column="name", min_value="a", severity="warning"),
        expect("unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch}", severity="info"),
    )
    load = f"stage.load('raw.orders', [{{'name': {markup!r}}}])"
    local.notebook("raw/orders", "import kit; stage = kit.stage('raw/orders')", load, "stage.publish()")
    assert local.kit("run").returncode == 0

    done = local.kit("check", "--docs")

    site = local.root / ".kit/data_docs"
    assert done.returncode == 0 and str(site / "index.html") in done.stdout
    results = [page.read_text("utf-8") for page in (site / "validations").rglob("*.html")]
    assert len(results) == 2 and all("&#60;img src=x" in page and "must belong" in page for page in results)
    assert all("<title>test: Data Docs</title>" in page for page in results)
    index = (site / "index.html").read_text("utf-8")
    assert "<h1>test: Data Docs" in index and "<script" not in index
    assert [(site / link).is_file() for link in re.findall('href="(.*?)"', index)] == [True] * 3
    everything = "".join(page.read_text("utf-8") for page in site.rglob("*.html"))
    assert markup not in everything and not re.search(r"\?d=|dataContextId", everything)


def test_data_docs_render_every_type(local, caplog):
    import_gx()
    stage = kit.stage("raw/generated")
    for table in ("raw.judged", "raw.other"):
        stage.write(table, oracle.generate(1, 40, 0.15), key="id")
    stage.save_suite(
        "raw.judged", [*oracle.expectations(1), expect("expect_column_values_to_be_null", column="no")]
    )

    results = stage.check().results
    local.suite(
        "raw.other", expect("expect_column_values_to_be_in_table", column="n", to="raw.judged.added_since")
    )

    index = build_data_docs(stage.project, results)

    assert len(list(index.parent.rglob("*.html"))) == 5
    assert "added_since" in (index.parent / "expectations/raw/other.html").read_text("utf-8")
    assert [record.message[-300:] for record in caplog.records if record.levelname == "ERROR"] == []


def test_check_judges_a_view_by_its_suite(local):
    local.load("raw.orders", [{"name": "a"}, {"name": None}])
    stage = kit.stage("analytics/names")
    stage.view("analytics.names", stage.table("raw.orders"))
    stage.publish()

    assert [local.cli(*command)[0] for command in (["suggest", "analytics.names"], ["check"])] == [0, 0]
    local.suite("analytics.names", NOT_NULL | {"meta": {"on_fail": "quarantine"}})
    code, printed = local.cli("check")
    assert code == 1 and "Gate failed: analytics.names" in printed
