"""A stage stays sound under threads, repeats, interruptions and lost connections."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pandas as pd
import pytest

import kit
from kit.engines.base import CommitUnknownError


def leftovers(stage):
    return [*stage.warehouse.work, *stage.warehouse.folder.rglob("*.parquet")]


def test_threads_load_different_tables_of_one_stage(project):
    stage = kit.stage("raw/many")
    tables = 40 if stage.target.engine == "duckdb" else 8

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stage.load(f"raw.t{n}", [{"id": n}, {"id": n}], key="id"), range(tables)))
    stage.load("raw.t0", [{"id": 0}], key="id")  # it must release no other draft's work
    stage.publish()

    union = " union all ".join(f"select {n} as n, id from raw.t{n}" for n in range(tables))
    assert sorted(kit.connect().sql(union).to_pandas().values.tolist()) == [[n, n] for n in range(tables)]
    assert leftovers(stage) == []


def test_work_tables_and_files_go_with_their_draft(project):
    stage = kit.stage("raw/frames")
    stage.write("raw.t", pd.DataFrame({"id": [0]}), key="id")
    one = len(leftovers(stage))

    for n in range(100 if stage.target.engine == "duckdb" else 3):
        stage.write("raw.t", pd.DataFrame({"id": [n]}), key="id")
    with pytest.raises(kit.GateError):
        stage.load("raw.bad", [{"id": None}], key="id")
    assert 0 < len(leftovers(stage)) == one

    stage.check()
    stage.publish()
    assert leftovers(stage) == []


@pytest.mark.parametrize("after", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_publish_that_is_interrupted_at_any_statement_can_be_called_again(project, monkeypatch, after):
    stage = kit.stage("raw/t")
    rows, left = stage.warehouse.rows, [None]

    def interrupted(sql, *more, **options):
        if left[0] is not None:
            left[0] -= 1
            if left[0] == -1:
                if after:
                    rows(sql, *more, **options)
                raise KeyboardInterrupt
        return rows(sql, *more, **options)

    monkeypatch.setattr(stage.warehouse, "rows", interrupted)
    for moment in count():
        stage.load("raw.t", [{"n": moment}], mode="append")
        left[0] = moment
        try:
            stage.publish()
            break
        except KeyboardInterrupt:
            assert stage.table("raw.t").count().execute() == moment + 1
            stage.publish()

    assert moment > 8 and project.rows("raw.t") == [(n,) for n in range(moment + 1)]
    assert leftovers(stage) == []


def test_a_commit_whose_answer_is_lost_for_good_has_an_unknown_outcome(project, monkeypatch):
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"n": 1}], mode="append")
    rows, down = stage.warehouse.rows, []

    def failing(sql, *more, **options):
        if down:
            raise kit.WarehouseError("The link is down.")
        found = rows(sql, *more, **options)
        if sql == "COMMIT":
            down.append(True)
            raise CommitUnknownError("No answer.")
        return found

    with monkeypatch.context() as patch, pytest.raises(kit.WarehouseError) as error:
        patch.setattr(stage.warehouse, "rows", failing)
        stage.publish()

    assert error.value.commit_status == "unknown"
    stage.publish()
    assert project.rows("raw.t") == [(1,)]


def test_a_load_resolves_secrets_against_its_own_stages_target(local):
    local.configure(targets={"prod": {"engine": "duckdb"}})
    local.write(".env.dev", "TOKEN=short-dev\n")
    local.write(".env.prod", "TOKEN=the-longer-one-of-prod\n")
    prod = kit.stage("raw/t", target="prod")
    kit.stage("raw/t", target="dev")

    loaded = prod.load("raw.t", ({"size": len(kit.secret("TOKEN").reveal())} for _ in range(1)))

    assert loaded["size"].to_list() == [22]
