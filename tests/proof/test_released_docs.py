"""A program that follows the first release's manual keeps working."""

from datetime import date

import pytest

from kit.demo.api import serve
from tests.proof.release import released
from tests.test_docs import examples, follow_tutorial

pytestmark = pytest.mark.slow
PAGES = (
    "databases files gates history nhl operations raw-tables reverse-etl snowflake stages"  # those with code
)


@pytest.mark.parametrize("name", PAGES.split())
def test_a_pages_examples_run_in_order(local, tmp_path, name):
    page = released(tmp_path / "released", "docs") / "docs" / f"{name}.md"
    assert examples(page)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})


def test_its_tutorial_works_as_written(local, tmp_path):
    follow_tutorial(local, released(tmp_path / "released", "docs") / "docs/tutorial.md")


def test_its_nhl_project_runs(local):
    released(local.root, "kit.toml", "notebooks", "expectations")
    with serve(today=date(2023, 10, 20)) as url:
        for end in ("2023-10-14", "2023-10-16"):
            done = local.kit(
                "run", f"--param=base_url={url}", "--param=start=2023-10-10", f"--param=end={end}"
            )
            assert done.returncode == 0, done.stdout + done.stderr
    assert len(local.rows("analytics.league_table")) == 32
