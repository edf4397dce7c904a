"""The demo's notebook and its report, read in a real JupyterLab."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.demo.pipeline import install
from tests.runs.test_report import browser  # noqa: F401

# What game_type 2 means, a field of raw.plays.details, where points comes from, and how fresh it is.
ANSWERS = ("2 the regular season", "details.shotType", "raw.boxscores.assists", "Last published")


@pytest.fixture
def lab(local, tmp_path_factory):
    """The address of a JupyterLab over the project, which asks the web for nothing."""
    home = tmp_path_factory.mktemp("jupyter")
    options = [
        "--ip=127.0.0.1",
        "--port=0",
        "--no-browser",
        "--allow-root",
        f"--ServerApp.root_dir={local.root}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    environment = os.environ | {"JUPYTER_CONFIG_DIR": str(home), "JUPYTER_RUNTIME_DIR": str(home)}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], env=environment) as server:
        try:
            while not list(home.glob("jpserver-*.html")):  # written after the server's details
                assert server.poll() is None
                time.sleep(0.1)
            details = json.loads(next(home.glob("jpserver-*.json")).read_text())
            yield f"http://127.0.0.1:{details['port']}/lab?token={details['token']}"
        finally:
            server.terminate()


@pytest.mark.slow
def test_a_newcomer_learns_the_data_from_the_notebook_and_from_the_report(local, lab, browser):  # noqa: F811
    install(local)
    local.configure(targets={"demo": {"engine": "duckdb", "path": "demo.duckdb"}})
    assert local.kit("demo", "--days", 9).returncode == local.kit("report").returncode == 0
    page = browser.new_page(viewport={"width": 1200, "height": 5000})  # cells out of sight are not drawn
    page.set_default_timeout(120_000)
    page.goto(lab)
    page.wait_for_selector(".jp-Launcher")

    def command(name, **arguments):
        page.evaluate("async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments])

    command("docmanager:open", path="notebooks/explore/nhl.ipynb")
    page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext?.session?.kernel?.status == 'idle'")
    command("notebook:run-all-cells")
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(0)")
    for answer in ANSWERS:
        page.locator(".jp-OutputArea:visible", has_text=answer).first.wait_for()
    assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()

    command("docmanager:open", path="kit-report/index.html")
    report = page.frame_locator(".jp-HTMLViewer iframe")
    for table in ("raw.plays", "analytics.player_totals"):
        report.locator("#lineage a", has_text=table).click()
        report.locator(f"[id='table-{table}']").wait_for()
    assert all(answer in report.locator("#catalog").inner_text() for answer in ANSWERS)
    report.locator("#stages .diagram a", has_text="raw/nhl").click()
    notebook = report.locator("[id='stage-raw/nhl'] iframe")  # Playwright cannot enter a frame this deep
    notebook.wait_for()
    assert "published commit" in notebook.get_attribute("srcdoc")
