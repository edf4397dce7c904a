import subprocess
import sys

import pytest

import kit
from kit.demo.scaffold import init
from tests.runs.helpers import model
from tests.support import expect


def rows(table):
    return sorted(tuple(row.values()) for row in table.to_pyarrow().to_pylist())


def test_a_model_runs_on_fixtures_whose_absent_columns_are_null(local):
    model(
        local,
        "staging/orders",
        "-- key: id",
        "-- params: rate = 2",
        "with o as (select * from raw.orders), c as (select * from raw.customers)",
        "select o.id, cents * :rate as gross, o.tip + 1 as tip, upper(c.name) as name,",
        "  date_trunc('day', o.placed::timestamp) as day",
        "from o left join c on o.customer = c.id where gross > 0",
    )
    local.suite("staging.orders", expect("expect_column_values_to_not_be_null", column="name"))
    given = {"raw.orders": [{"id": 1, "cents": 5, "customer": 7}], "raw.customers": []}

    assert rows(kit.testing.run("staging/orders", given, {"rate": 3})["staging.orders"]) == [
        (1, 15, None, None, None)
    ]
    assert rows(kit.testing.run("staging/orders", given, {"rate": 0})["staging.orders"]) == []
    with pytest.raises(kit.GateError, match=r"staging\.orders"):
        kit.testing.run("staging/orders", given, gates=True)
    with pytest.raises(kit.ConfigError, match="Did you mean rate"):
        kit.testing.run("staging/orders", given, {"rat": 3})
    assert kit.connect().tables() == []


def test_a_notebook_runs_with_its_cells_and_modules_and_changes_no_target(local):
    local.load("raw.orders", [{"id": 9, "cents": 1, "tip": 2}])
    local.write("lib/fees.py", "FEE = 10")
    local.write("notebooks/staging/beside.py", "EXTRA = 100")
    local.notebook(
        "staging/orders",
        "%load_ext autoreload\nimport kit, beside\nfrom lib.fees import FEE\nstage = kit.stage('staging/orders')",
        "t = stage.table('raw.orders')\n"
        "stage.write('staging.orders', t.select('id', n=t.cents + FEE + beside.EXTRA, tip=t.tip + 1))",
        "%%kit\n-- table: staging.total\nselect sum(n) * :times as n from staging.orders",
        "stage.publish()",
        parameters="times = 1",
    )

    tables = kit.testing.run("staging/orders", {"raw.orders": [{"id": 1, "cents": 5}]}, {"times": 2})

    assert {name: rows(table) for name, table in tables.items()} == {
        "staging.orders": [(1, 115, None)],
        "staging.total": [(230,)],
    }
    assert (kit.connect().tables(), local.rows("raw.orders")) == (["raw.orders"], [(9, 1, 2)])


@pytest.mark.slow
def test_the_test_that_a_new_project_gets_passes(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    init(tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}/.t"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout
