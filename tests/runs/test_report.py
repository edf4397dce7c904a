"""`kit report`, from real runs, read in a real browser."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import kit
from kit.project.config import load_project
from kit.project.context import TableReceipt
from kit.runs.records import Run, StageRun
from kit.runs.report import write_report
from tests.support import expect

HOSTILE = "<img src=x onerror=\"document.title='run'\"></table>{{ 7 * 7 }}"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


def stage(project, name, *lines):
    project.notebook(name, f"import kit\nstage = kit.stage({name!r})", *lines, "stage.publish()")


def shop(project, orders):
    stage(project, "raw/shop", f"stage.load('raw.orders', {orders!r})")
    stage(
        project,
        "staging/shop",
        "orders = stage.table('raw.orders')",
        "stage.write('staging.orders', orders, key='order_id')",
        "stage.write('staging.buyers', orders.select('buyer').distinct(), key='buyer')",
    )
    stage(project, "analytics/shop", "stage.view('analytics.sales', stage.table('staging.orders'))")
    project.suite(
        "staging.orders", expect("expect_column_value_lengths_to_be_between", column="buyer", max_value=9)
    )


def test_a_failed_night_is_told_on_one_offline_page(local, browser):
    first = {"order_id": 1, "buyer": "ann", "address": {"city": "Oslo"}}
    shop(local, [first])
    kit.run(quiet=True)
    shop(local, [first, {"order_id": 2, "buyer": HOSTILE, "coupon": "x"}])
    with pytest.raises(kit.KitError):
        kit.run(quiet=True)

    assert local.kit("report", "--output", "out/a report.html").returncode == 0
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((local.root / "out" / "a report.html").as_uri())

    def texts(selector):
        return page.locator(selector).all_text_contents()

    assert (len(requested), page.title(), texts("img, script")) == (1, "test on dev: failed", [])
    assert "staging/shop committed nothing" in page.inner_text("#failure")
    assert "kit run --resume --target dev" in texts("#failure code")
    assert [texts(f"#stages .diagram .{status} title") for status in ("succeeded", "failed", "skipped")] == [
        ["raw/shop"],
        ["staging/shop"],
        ["analytics/shop"],
    ]
    raw, staging = (bar.bounding_box() for bar in page.locator(".track rect").all())
    assert 0 < raw["x"] < raw["x"] + raw["width"] <= staging["x"] + 1
    assert HOSTILE in texts("#gates details[open] .rows td")
    assert [text.split(": ")[1] for text in texts("#tables tr:has-text('raw.orders') rect title")] == [
        "1 rows",
        "2 rows",
    ]
    assert len(texts("#tables tr:has-text('stale')")) == 3
    assert "coupon" in page.inner_text("#schema")
    assert page.locator("#lineage path").count() >= 3
    assert {"raw.orders", "staging.buyers", "analytics.sales"} <= set(texts("#lineage title"))
    assert (len(texts("#entities path.many")), "address" in texts("#entities .idle text")) == (1, True)
    assert page.locator("#stages iframe").count() == 2
    failed = page.frame_locator("#stages details[open] iframe")
    assert "in cell 5" in page.inner_text("#failure")
    assert failed.locator("section:visible").first.inner_text().startswith("Cell 5: failed\nstage.publish()")
    assert "It did not start" in texts("#stages .empty")[0]
    page.click("#stages .diagram .succeeded a")
    assert "stage.load" in page.frame_locator("[id='stage-raw/shop'] iframe").locator("body").inner_text()
    page.click("#lineage a:has-text('staging.buyers')")
    assert "It reads raw.orders" in page.inner_text("#catalog details[open]")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("#tables .tag").first.bounding_box()["x"] < 330
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_an_earlier_run_and_a_table_that_reads_itself_can_be_reported(local):
    stage(local, "raw/a", "stage.load('raw.a', [{'n': 1}])")
    earlier = kit.run(quiet=True)
    stage(local, "raw/a", "stage.write('raw.a', stage.sql('select n + 1 as n from raw.a'))")
    later = kit.run(quiet=True)

    assert later.id in write_report(load_project(), None, None, None).read_text(encoding="utf-8")
    page = write_report(load_project(), earlier.id, None, None).read_text(encoding="utf-8")
    assert (earlier.id in page, later.id in page) == (True, False)


def test_the_catalog_shows_the_tables_as_they_are_now_or_says_why_not(local, browser):
    local.load("raw.orders", [{"id": 1, "doc": {HOSTILE: 1, "deep": {"n": 2}}}], key="id")
    local.write("notebooks/staging/orders.sql", f"select\n  id + 1 as n, -- {HOSTILE}\nfrom raw.orders")
    local.suite("staging.orders", expect("expect_column_values_to_not_be_null", column="n"))
    run = kit.run(quiet=True)
    local.load("raw.orders", [{"id": 2, "doc": {HOSTILE: 1, "deep": {"n": 2}}}], key="id")

    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(write_report(load_project(), run.id, None, None).as_uri())
    for summary in page.locator("#catalog summary").all():
        summary.click()

    raw, staged = page.locator("#catalog details").all_inner_texts()
    assert "doc.deep.n int" in raw and "behind" not in raw
    for part in (HOSTILE, "← raw.orders.id", "It is behind raw.orders", "to_not_be_null", "Last published"):
        assert part in staged
    assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 390)

    (local.root / local.settings["targets"]["dev"]["path"]).write_text("no database")
    assert "dev could not be read" in write_report(load_project(), None, None, None).read_text("utf-8")


def test_without_a_run_there_is_no_report(local):
    done = local.kit("report")

    assert (done.returncode, "no run to report on" in done.stderr) == (2, True)


def test_a_notebook_is_shown_with_one_numbering_and_without_secrets_or_live_markup(local, browser, server):
    local.write(".env", "API_TOKEN=hunter2hunter2\n")
    markup = HOSTILE + f"<script>document.body.innerText = 'ran'</script><img src='{server.url}/a.png'>"
    local.notebook(
        "raw/a",
        f"import kit, IPython.display as d; print(kit.secret('API_TOKEN').reveal()); d.HTML({markup!r})",
        "1 / n",
        parameters="n = 1",
    )
    with pytest.raises(kit.KitError, match="in cell 3"):
        kit.run(params={"n": 0}, quiet=True)

    file = write_report(load_project(), None, None, None)

    assert file.relative_to(local.root).parts == ("kit-report", "index.html")
    assert (file.parent / ".gitignore").read_text() == "*\n" and "hunter2" not in file.read_text("utf-8")
    page = browser.new_page()
    page.goto(file.as_uri())
    notebook = page.frame_locator("iframe")
    labels = notebook.locator("section > small").all_text_contents()
    assert labels == ["Cell 1", "Added by the run", "Cell 2", "Cell 3: failed"]
    assert "Cell 3, line 1" in notebook.locator(".output_error").inner_text()
    assert not server.requests and page.title() == "test on dev: failed"
    assert all(
        page.locator(f"#{name} .empty").count()
        for name in ("gates", "tables", "catalog", "lineage", "entities")
    )


def test_a_hundred_stages_and_each_tables_refresh_stay_readable(local, browser):
    raw, staging = ([f"{layer}/table_{n}" for n in range(50)] for layer in ("raw", "staging"))
    run = Run(id="1", project="test", target="dev", as_of=datetime.now(UTC), status="succeeded")
    run.graph = {name: [] for name in raw} | dict.fromkeys(staging, raw)
    run.stages = {name: StageRun(name=name, status="succeeded") for name in run.graph}
    receipt = TableReceipt(refresh="rebuilt", reason="its query changed")
    run.stages[staging[0]].outcome.tables["staging.t"] = receipt
    run.folder = str(local.root / ".kit/runs/1")
    Path(run.folder).mkdir(parents=True)
    run.save()

    page = browser.new_page()
    page.goto(write_report(load_project(), None, None, None).as_uri())

    drawn = page.locator("#stages .diagram")
    assert drawn.locator("path").count() == 100 and drawn.bounding_box()["height"] < 1700
    assert drawn.locator("text").first.bounding_box()["height"] >= 12
    assert page.inner_text("td.refresh").split() == ["rebuilt", "its", "query", "changed"]
