"""SQL models and %%kit cells, under `kit run`."""

import subprocess
import sys
from datetime import date

import pytest

import kit
from kit.runs.notebooks.kernels import Kernels
from tests.runs.helpers import failed_run, loader, model, runs, statuses
from tests.support import expect

ORDERS = [{"id": 1, "cents": 100, "note": "a"}, {"id": 2, "cents": 250, "note": "it's :x"}]


def test_models_of_each_kind_run_in_order_with_bound_parameters_and_no_kernel(local, monkeypatch, capsys):
    monkeypatch.setattr(Kernels, "__init__", None)
    local.load("raw.orders", ORDERS)
    model(
        local,
        "staging/shop/orders",
        "-- notebooks/staging/shop/orders.sql: a comment",
        "-- key: id",
        "-- description: One row for each order.",
        '-- params: rate = 2, note = "a", day = 2024-01-01',
        "select",
        "  -- A heading",
        "  id,",
        "  cents * :rate as gross, -- With tax",
        "  note = :note as picked, :day as day, ':rate' as text",
        "from raw.orders;",
    )
    model(local, "staging/big", "-- kind: view", "select id from staging.orders where gross > 500")
    header = ["-- kind: history", "-- key: id", "-- at: :day", "-- params: {day: 2024-01-01}"]
    model(local, "curated/orders", *header, "select id, gross from staging.orders")

    run = kit.run(params={"rate": "3", "note": "it's :x", "day": "2024-02-03"})

    day = date(2024, 2, 3)
    assert local.rows("staging.orders") == [(1, 300, False, day, ":rate"), (2, 750, True, day, ":rate")]
    assert local.rows("staging.big") == [(2,)]
    assert [(n, at.day) for n, at in local.rows("curated.orders", "gross", "valid_from")] == [
        (300, 3),
        (750, 3),
    ]
    assert run.graph["staging/big"] == ["staging/shop/orders"]
    assert "staging.orders: rebuilt (" in capsys.readouterr().out
    described = kit.connect().catalog().entry("staging.orders").descriptions
    assert described == {"": "One row for each order.", "gross": "With tax"}


def test_a_failed_model_gives_its_file_and_line_and_stops_only_its_readers(local):
    local.load("raw.orders", ORDERS)
    model(local, "staging/column", "-- key: id", "select id,", "  cnets", "from raw.orders")
    model(
        local, "staging/syntax", "-- key: id", "select id", "from raw.orders", "where (id > 1", "order by 1"
    )
    model(local, "staging/setting", "-- Orders.", "-- kye: id", "select id from raw.orders")
    model(local, "staging/flag", "-- allow_empty: maybe", "select id from raw.orders")
    model(local, "staging/unset", "select id", "from raw.orders where id = :id")
    model(local, "staging/writes", "", "delete from raw.orders")
    model(local, "staging/good", "select id from raw.orders")
    model(local, "curated/good", "from staging.good")
    model(local, "curated/waits", "from staging.syntax")

    run = failed_run()

    errors = {name: stage.error for name, stage in run.stages.items() if stage.error}
    lines = {"column": 3, "syntax": 5, "setting": 2, "flag": 1, "unset": 2, "writes": 2}
    assert set(errors) == {f"staging/{name}" for name in lines}
    for name, line in lines.items():
        assert errors[f"staging/{name}"].cause.startswith(f"notebooks/staging/{name}.sql, line {line}: ")
    assert errors["staging/column"].source == "  cnets"
    assert "Did you mean key" in errors["staging/setting"].cause
    assert (run.stages["curated/waits"].status, local.rows("curated.good")) == ("skipped", [(1,), (2,)])


def test_a_model_past_its_timeout_is_ended_and_the_others_run(local):
    model(local, "raw/a", "select count(*) as n from range(10000000000000) t(i) where i % 7 = 3")
    model(local, "raw/b", "select 1 as id")
    local.configure(stages={"raw/a": {"timeout": 3}})
    assert failed_run().stages["raw/a"].error.type == "Timeout"
    assert local.rows("raw.b") == [(1,)]


def test_checks_on_views_and_later_tables_fail_the_run_until_they_pass(local):
    model(local, "staging/orders", "-- references: customer -> curated.customers.id", "select 7 as customer")
    model(local, "curated/customers", "-- params: id = 8", "select :id as id from staging.orders")
    model(local, "curated/ids", "-- kind: view", "select id from curated.customers")
    local.suite("curated.ids", expect("expect_column_values_to_be_between", column="id", max_value=7))

    run = failed_run()

    assert (set(statuses(run).values()), run.error.type) == ({"succeeded"}, "GateError")
    assert {table for table, result in run.deferred.items() if not result["success"]} == {
        "staging.orders",
        "curated.ids",
    }
    assert failed_run(resume=True).error.type == "GateError"
    assert kit.run(params={"id": 7}).status == "succeeded"


@pytest.mark.slow
def test_cells_and_shared_code_work_alike_under_the_runner_and_in_plain_papermill(local):
    local.load("raw.orders", ORDERS)
    local.write("lib/money.py", "RATE = 2")
    file = local.notebook(
        "staging/shop/orders",
        "import kit\nfrom lib.money import RATE\nstage = kit.stage('staging/shop/orders')",
        "%%kit\n-- table: staging.orders\n-- key: id\nselect id, cents * :RATE + :extra as gross from raw.orders",
        "%%kit\nselect sum(gross) as total from staging.orders",
        "assert _.total.to_list() == [700 + 2 * extra]\nstage.publish()",
        parameters="extra = 0",
    )

    kit.run(params={"extra": 1})
    assert local.rows("staging.orders") == [(1, 201), (2, 501)]

    command = [
        sys.executable,
        "-m",
        "papermill",
        "-k",
        "python3",
        "-l",
        "python",
        file,
        local.root / "out.ipynb",
    ]
    subprocess.run(command, check=True, capture_output=True, cwd=file.parent)
    assert local.rows("staging.orders") == [(1, 200), (2, 500)]
    script = local.write("scripts/rate.py", "import kit\nfrom lib.money import RATE\nprint(RATE)")
    assert subprocess.check_output([sys.executable, script], text=True) == "2\n"


def test_a_reader_of_a_table_that_nothing_writes_any_more_fails(local):
    local.load("raw.manual", ORDERS)  # as a script would
    writer = model(local, "raw/orders", "select 1 as id")
    gone = loader(local, "raw/gone")
    for name in ("orders", "gone", "manual"):
        model(local, f"staging/{name}", f"select id from raw.{name}")
    kit.run()
    writer.write_text("-- table: raw.sales\nselect 1 as id")
    gone.unlink()

    run = failed_run()

    assert run.stages["staging/manual"].status == "succeeded"
    for name in ("orders", "gone"):
        error = run.stages[f"staging/{name}"].error
        assert f"raw.{name}, which no stage writes any more" in error.cause
        assert f"`kit drop raw.{name} --target dev`" in error.next_step


def test_a_moved_notebook_keeps_its_tables_and_cursors(local, server):
    server.routes["/items"] = [{"id": 1, "at": 5}]
    source = f"kit.api({server.url!r}).stream('items', key='id', cursor=kit.cursor('at', start=0))"
    file = loader(local, "raw/items", rows=source)
    reader = model(local, "staging/items", "select id from raw.items")
    kit.run()
    reader.rename(reader.with_name("goods.sql")).write_text(
        "-- table: staging.items\nselect id from raw.items"
    )
    (file.parent / "shop").mkdir()
    file.rename(file.parent / "shop" / "goods.ipynb")

    kit.run("staging")
    receipt = kit.run().stages["raw/shop/goods"].outcome.tables["raw.items"]

    assert (receipt.cursor_before, receipt.inserted) == (5, 0)
    assert {entry.owner for entry in kit.connect().catalog().tables().values()} == {
        "raw/shop/goods",
        "staging/goods",
    }
    local.load("raw.script", ORDERS)
    model(local, "raw/taken", "-- table: raw.script", "select 1 as id")
    assert "belongs to the stage raw/script" in failed_run("raw/taken").stages["raw/taken"].error.cause


def test_a_check_and_a_dry_run_find_syntax_errors_and_unknown_columns(local):
    local.load("raw.orders", ORDERS)
    model(local, "staging/a", "-- key: id", "select id, cents as amount from raw.orders")
    model(local, "staging/later", "select anything from raw.not_loaded_yet")
    loader(local, "raw/not_loaded_yet")
    model(local, "staging/outside", "select stage from _kit.commits")
    reader = model(local, "curated/a", "-- kind: view", "select amount from staging.a")
    assert local.cli("run", "--dry-run")[0] == local.cli("check")[0] == 0

    reader.write_text("select\n  cents\nfrom staging.a")
    model(local, "curated/b", "select from where")
    model(local, "curated/c", "select * from raw.odrers")
    local.notebook("curated/d", "pass", "x = (")
    local.notebook("curated/e", "%%kit\nselect nope from raw.orders")

    for command in (["run", "--dry-run"], ["check"]):
        code, said = local.cli(*command)
        assert code == 2
        places = (
            "a.sql, line 2",
            "b.sql, line 1",
            "c.sql, line 1",
            "d.ipynb, cell 2, line 1",
            "e.ipynb, cell 1, line 2",
        )
        for place in places:
            assert f"notebooks/curated/{place}: " in said
    assert (runs(), kit.connect().tables()) == ([], ["raw.orders"])


def test_advice_names_the_target_and_the_parameters(local):
    local.configure(targets={"prod": {"engine": "duckdb"}})
    advise = "import kit\nraise kit.KitError('No.', next_step=kit.project.context.command('run', 'raw/a'))"
    local.notebook("raw/a", advise, parameters="region = ''\nn = [1]\nunset = 1")
    with pytest.raises(kit.KitError) as raised:
        kit.run(target="prod", params={"region": "New York", "n": [2]})
    assert "`kit run raw/a --target prod -p 'region=New York' -p 'n=[2]'`" in raised.value.next_step


def test_a_check_passes_several_models_over_stored_tables(local):
    for table, columns in (("customers", "*"), ("orders", "id"), ("stamps", "id, _kit_commit as version")):
        local.load(f"raw.{table}", [{"id": 1}])
        local.write(f"notebooks/staging/{table}.sql", f"select {columns} from raw.{table}")

    code, said = local.cli("check")

    assert code == 0, said


def test_a_check_names_what_another_targets_engine_lacks(local):
    local.load("raw.docs", [{"doc": {"a": 1}}])
    model(local, "staging/keys", "select len(json_keys(doc)) as n from raw.docs")
    assert local.cli("check")[0] == 0
    local.configure(targets={"prod": {"engine": "snowflake", "connection": "absent", "database": "SHOP"}})

    code, said = local.cli("check")

    assert (code, "keys.sql, line 1: " in said, "json_keys" in said.lower()) == (2, True, True)
    assert local.cli("run", "--dry-run")[0] == 0
