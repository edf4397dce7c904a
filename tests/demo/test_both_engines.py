"""The NHL demo on Snowflake gives the rows that it gives on DuckDB."""

import re

import nbformat
import papermill
import pytest

from kit.demo.scaffold import EXAMPLE
from tests.demo.pipeline import TABLES, install


@pytest.mark.slow
def test_two_demo_runs_on_each_engine_leave_no_difference(local, snowflake_target):
    install(local)
    local.configure(targets={"prod": snowflake_target()})

    for target in ("dev", "prod", "dev", "prod"):
        done = local.kit("demo", "--days", 2, "--target", target)
        assert done.returncode == 0, done.stdout + done.stderr

    compared = local.kit("diff", "dev", "prod")
    assert compared.returncode == 0, compared.stdout + compared.stderr
    assert int(re.match(r"Compared (\d+) .*: no difference", compared.stdout)[1]) >= len(TABLES)
    assert local.rows("curated.standings", "checksum", target="prod") == local.rows(
        "curated.standings", "checksum"
    )

    papermill.execute_notebook(EXAMPLE / "notebooks/explore/snowpark.ipynb", "out.ipynb", progress_bar=False)
    shown = [str(cell.get("outputs")) for cell in nbformat.read("out.ipynb", 4).cells]
    assert sum("goal_difference" in output.lower() for output in shown) == 2
