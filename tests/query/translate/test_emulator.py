"""The emulator must refuse what the translator is not to send, or the other tests prove little."""

from contextlib import closing

import pytest

import kit
from kit.engines import open_warehouse
from kit.project.config import load_project

FROM = "FROM (SELECT 9223372036854775807::NUMBER(19, 0) AS n, '2024-01-31'::DATE AS d) AS t"


def test_the_emulator_refuses_and_widens_as_snowflake_does(local, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})
    project = load_project()
    with closing(open_warehouse(project, project.target())) as warehouse:
        for field in (
            "SUM(n > 1)",
            "AVG(n > 1)",
            "QUANTILE(n, 0.5)",
            "PERCENTILE_CONT(n, 0.5)",
            "MEDIAN(n) OVER (ORDER BY n)",
            "COUNT(DISTINCT n) OVER (ORDER BY n)",
            "SUM(n) OVER (ROWS 1 PRECEDING)",
            "d + INTERVAL (1) DAY",
            "IBIS_UDFS.PUBLIC.ARRAY_SUM([1])",
        ):
            with pytest.raises(kit.KitError):
                warehouse.rows(f"SELECT {field} {FROM}")
        wider = f"SELECT n + 1 AS more {FROM}"

        assert warehouse.rows(wider) == [(2**63,)]
        assert str(warehouse.describe(wider)["more"]) == "decimal(20, 0)"
