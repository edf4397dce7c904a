"""A project of each format must open whole in every later release, and a newer one is refused."""

import json
import runpy
import shutil
import tarfile
from datetime import UTC, datetime

import pytest

import kit
from kit.engines.catalog import FORMAT
from tests.proof import checks, shop
from tests.proof.make_stored import DAYS, SEED, TILLS, add_till, archive
from tests.proof.release import released
from tests.proof.runs import STAGES, Forked, notes

SHOPS = shop.history_of(SEED)


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, local):
    unpack(local, request.param)
    return local


def unpack(project, format):
    with tarfile.open(archive(format)) as packed:
        packed.extractall(project.root, filter="data")
    project.format = format
    project.configure(project={"layers": ["raw", "staging", "curated"], "max_quarantine": 1})
    project.configure_target(keep_days=36500)  # or the next commit would forget a past that is years old


def tables_of(project):
    """Format 1 had no SQL models."""
    later = {"curated.sales", "curated.ranks"} if project.format == 1 else set()
    return shop.model(SHOPS[0], 0).keys() - {"held", *later}


def expect_day(project, day, **when):
    for table, rows in shop.model(SHOPS[day], day).items():
        if table in tables_of(project):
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


def carry_on(project, server, control, first):
    """Run the next day, the same day again, and the day after. `first` is what the first may do to a table."""
    server.routes["*"] = api = shop.Api()
    (control / "orders.json").write_text(json.dumps({"engine": project.settings["targets"]["dev"]["engine"]}))
    stages = [stage for stage in STAGES if list(project.root.glob(f"notebooks/{stage}.*"))]
    derived = {table for table in tables_of(project) if not table.startswith("raw.")} - {
        "staging.large_orders"
    }

    def run(day):
        api.shop, server.requests = SHOPS[day], []
        (control / "refreshes").unlink(missing_ok=True)
        environment = {"SHOP_URL": server.url, "PROOF_CONTROL": str(control)}
        ending = Forked(project.root, environment, stages, started=datetime.now(UTC)).wait()
        assert (ending.finished, ending.said) == (stages, "")
        expect_day(project, day)
        refreshes = dict(notes(control / "refreshes"))
        assert refreshes.keys() == derived
        return refreshes

    assert set(run(DAYS[1] + 1).values()) <= first
    assert {one.query["since"][:10] for one in server.requests if one.path in ("/orders", "/customers")} == {
        "2024-03-06"
    }
    assert kit.connect().warehouse.value("SELECT format_version FROM _kit.head") == FORMAT
    assert run(DAYS[1] + 1) == dict.fromkeys(derived, "skipped")
    # A history that is dated by a column reads all its snapshots whenever they change.
    assert run(DAYS[1] + 2) == dict.fromkeys(derived, "incremental") | {"curated.customers": "rebuilt"}


def test_runs_carry_on_from_the_cursors_and_rebuild_a_table_at_most_once(stored, server, tmp_path):
    # Format 1 has no definitions. A later one's lapse when a release compiles its queries differently.
    carry_on(stored, server, tmp_path, {"rebuilt"} if stored.format == 1 else {"rebuilt", "incremental"})


def copy_database(source, copy):
    """Every table of one connection's database to another's, with its types, and then the views."""
    tables = {}
    for schema, table, column, type_, precision, scale in source.execute(
        "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE "
        "FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA IN ('_KIT', 'RAW', 'STAGING', 'CURATED') "
        "ORDER BY ORDINAL_POSITION"
    ).fetchall():
        columns = tables.setdefault(f"{schema}.{table}", {})
        columns[column] = f"NUMBER({precision}, {scale})" if type_ == "NUMBER" else type_
    entries = source.execute("SELECT entry FROM _kit.versions ORDER BY commit_id").fetchall()
    views = {
        e["name"].upper(): e["definition"] for (text,) in entries if "definition" in (e := json.loads(text))
    }
    for schema in {table.partition(".")[0] for table in tables}:
        copy.execute(f"CREATE SCHEMA {schema}")
    for table in tables.keys() - views.keys():
        columns = tables[table]
        copy.execute(
            f"CREATE TABLE {table} ({', '.join(f'{json.dumps(c)} {t}' for c, t in columns.items())})"
        )
        row = ", ".join("PARSE_JSON(%s)" if t == "VARIANT" else f"CAST(%s AS {t})" for t in columns.values())
        if rows := source.execute(f"SELECT * FROM {table}").fetchall():
            select = " UNION ALL ".join([f"SELECT {row}"] * len(rows))
            copy.execute(f"INSERT INTO {table} {select}", [value for one in rows for value in one])
    for view, definition in views.items():
        copy.execute(f"CREATE VIEW {view} AS {definition}")


@pytest.mark.slow
def test_a_snowflake_database_of_the_first_release_carries_on(
    local, emulator, snowflake_target, server, tmp_path, request
):
    """That release reads INFORMATION_SCHEMA, which only its own emulator has. So the database is made there."""
    from snowflake.connector import connect

    code = released(tmp_path / "released", "kit", "tests")
    first = runpy.run_path(str(code / "tests/snowflake_fixtures.py"))["Emulator"]()
    request.addfinalizer(first.stop)
    unpack(local, 1)
    shutil.rmtree(local.root / ".kit")
    local.configure(targets={"dev": (target := snowflake_target())})
    server.routes["*"] = api = shop.Api()
    environment = {
        "SHOP_URL": server.url,
        "PYTHONPATH": str(code),
        "SNOWFLAKE_CONNECTIONS": first.connections(),
    }
    with connect(**first.settings) as old, connect(**emulator.settings, database=target["database"]) as new:
        old.cursor().execute(f"CREATE DATABASE {target['database']}")
        for day in DAYS:
            api.shop = SHOPS[day]
            done = local.kit("run", env=environment)
            assert done.returncode == 0, done.stdout + done.stderr
        old.cursor().execute(f"USE DATABASE {target['database']}")
        copy_database(old.cursor(), new.cursor())

    assert kit.connect().warehouse.value("SELECT format_version FROM _kit.head") == 1
    expect_day(local, DAYS[1])
    expect_day(local, DAYS[0], as_of=json.loads(local.cli("runs", "--json")[1])[-1]["id"])
    carry_on(local, server, tmp_path, {"rebuilt"})
    assert local.cli("run", "staging", "curated")[0] == 0  # it takes over the first release's claim


@pytest.mark.parametrize("stored", range(2, FORMAT + 1), indirect=True)
def test_definitions_descriptions_and_a_cursor_in_chunks_are_all_there(stored, capsys):
    sales = kit.connect().catalog().entries["curated.sales"]
    assert sales.query.digest and sales.query.origins["most"] == ["curated.spend.most"]
    assert sales.descriptions[""].startswith("Each order") and sales.descriptions["pieces"].endswith("lines")
    assert kit.connect().warehouse.value("SELECT COUNT(*) FROM _kit.states") > 1

    add_till(stored, TILLS)
    runpy.run_path("tills.py")

    assert capsys.readouterr().out.split()[-1] == "1"
    assert stored.rows("raw.tills") == [(number,) for number in range(TILLS + 1)]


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
