"""A project that format 1 wrote must open whole in every later release, and a newer one is refused."""

import json
import tarfile

import pytest

import kit
from kit.engines.catalog import FORMAT
from tests.proof import checks, shop
from tests.proof.make_stored import DAYS, SEED, archive
from tests.proof.runs import STAGES, Forked

SHOPS = shop.history_of(SEED)


@pytest.fixture(params=[format for format in range(1, FORMAT + 1) if archive(format).exists()])
def stored(request, local):
    with tarfile.open(archive(request.param)) as packed:
        packed.extractall(local.root, filter="data")
    local.configure(project={"layers": ["raw", "staging", "curated"], "max_quarantine": 1})
    local.configure_target(keep_days=36500)  # or the next commit would forget a past that is years old
    return local


def expect_day(project, day, **when):
    for table, rows in shop.model(SHOPS[day], day).items():
        if table != "held":
            found = [
                {name: row[name] for name in row.keys() - {"checksum"}}
                for row in project.records(table, **when)
            ]
            assert checks.bag(found) == checks.bag(rows), table


def test_rows_history_held_rows_runs_and_the_past_are_all_there(stored):
    runs = json.loads(stored.cli("runs", "--json")[1])

    assert [run["status"] for run in runs] == ["failed", "succeeded", "succeeded"]
    assert "GateError" in stored.cli("runs", "last")[1]
    assert stored.rows("_kit.runs", "run_id") == sorted((run["id"],) for run in runs)
    expect_day(stored, DAYS[1])
    expect_day(stored, DAYS[0], as_of=runs[-1]["id"])
    held = kit.connect().quarantined("raw.orders").select("id", "rev").to_pyarrow().to_pylist()
    assert held and checks.bag(held) == checks.bag(shop.model(SHOPS[DAYS[1]], DAYS[1])["held"])
    assert shop.POISON["sku"] in kit.connect().rejected("raw.products").sku.to_list()
    assert stored.cli("report")[0] == 0


def test_the_next_run_carries_on_from_the_cursors(stored, server, tmp_path):
    server.routes["*"] = api = shop.Api()
    api.shop = SHOPS[DAYS[1] + 1]
    (tmp_path / "orders.json").write_text('{"engine": "duckdb"}')

    ending = Forked(stored.root, {"SHOP_URL": server.url, "PROOF_CONTROL": str(tmp_path)}, STAGES).wait()

    assert (ending.finished, ending.said) == (list(STAGES), "")
    assert {one.query["since"][:10] for one in server.requests if one.path in ("/orders", "/customers")} == {
        "2024-03-06"
    }
    expect_day(stored, DAYS[1] + 1)


def test_its_last_good_run_can_be_rolled_back(stored):
    run = json.loads(stored.cli("runs", "--json")[1])[1]["id"]

    assert stored.cli("rollback", run, "--yes")[0] == 0
    expect_day(stored, DAYS[0])
    assert kit.connect().warehouse.value("SELECT format_version FROM _kit.head") == FORMAT


def test_a_warehouse_of_a_newer_format_is_refused_and_left_alone(project):
    project.load("raw.t", [{"id": 1}])
    project.notebook(
        "raw/t", "import kit; stage = kit.stage(); stage.load('raw.t', [{'id': 2}]); stage.publish()"
    )
    project.configure(targets={"other": {"engine": "duckdb"}})
    warehouse = kit.connect().warehouse
    with warehouse.transaction():
        warehouse.rows(f"UPDATE _kit.head SET format_version = {FORMAT + 1}")
    before = warehouse.shapes()
    refusal = f"in format {FORMAT + 1}, and this version of the kit reads format {FORMAT}"

    with pytest.raises(kit.WarehouseError, match=f"(?s){refusal}.*Upgrade"):
        project.rows("raw.t")
    for command in (
        "run",
        "check",
        "quarantine",
        "drop raw.t --yes",
        "rollback 1 --yes",
        "diff dev other",
        "clone dev other --yes",
        "clone other dev --yes",
    ):
        code, said = project.cli(*command.split())
        assert code and refusal in " ".join(said.split()), (command, said)

    assert (warehouse.shapes(), warehouse.rows("SELECT id FROM raw.t")) == (before, [(1,)])


def test_a_run_record_of_a_newer_format_is_refused_and_left_alone(stored):
    file = max(stored.root.glob(".kit/runs/*/run.json"))
    file.write_text(newer := json.dumps({"format": FORMAT + 1, "id": {"of": "a new shape"}}))

    for command in (["runs"], ["report"], ["run", "--resume"]):
        code, said = stored.cli(*command)
        assert code and f"format {FORMAT + 1}" in said and "Upgrade" in said
    assert file.read_text() == newer
