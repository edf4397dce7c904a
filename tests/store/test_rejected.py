import pytest

import kit
from tests.support import expect


@pytest.mark.slow_on_snowflake
def test_a_run_keeps_the_newest_draft_that_failed_its_gate(project):
    project.suite("raw.t", expect("expect_column_values_to_be_between", column="n", max_value=5))

    for select in ("6 as n, 'x' as old", "7 as n"):
        project.write("notebooks/raw/t.sql", f"select {select}")
        assert project.kit("run").returncode == 1

    assert kit.connect().rejected("raw.t").to_pyarrow().to_pylist() == [{"n": 7}]
