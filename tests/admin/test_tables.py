import pyarrow.parquet as pq
import pytest

import kit
from tests.support import expect


def test_adopt_hands_a_table_over(project):
    project.load("raw.t", [{"id": 1}])

    assert project.cli("adopt", "raw.t", "staging/other")[0] == 2
    assert project.cli("adopt", "raw.t", "raw/other")[0] == 0
    stage = kit.stage("raw/other")
    stage.load("raw.t", [{"id": 2}])
    stage.publish()
    assert project.rows("raw.t") == [(2,)]


def test_drop_asks_and_then_leaves_no_copy(project):
    project.suite(
        "raw.t", expect("expect_column_values_to_be_between", column="id", max_value=5, on_fail="quarantine")
    )
    project.load("raw.t", [{"id": 1}, {"id": 9}])
    project.load("raw.t", [{"id": 2}, {"id": 8}])

    assert (project.cli("drop", "raw.t")[0], project.rows("raw.t")) == (2, [(2,)])
    assert project.cli("drop", "raw.t", "--yes")[0] == 0
    catalog = kit.connect().catalog()
    assert (sorted(catalog.shapes), catalog.entries) == (["_kit.commits", "_kit.head", "_kit.versions"], {})


@pytest.mark.slow_on_snowflake
def test_a_dropped_column_is_in_no_copy_and_no_rollback_brings_it_back(project):
    project.configure(project={"max_quarantine": 1})
    project.configure_target(landing="landing")
    project.suite(
        "raw.t", expect("expect_column_values_to_be_between", column="n", max_value=5, on_fail="quarantine")
    )
    for n in (1, 2):
        rows = [{"id": 1, "n": n, "email": "ann@x"}, {"id": 2, "n": 7 + n, "email": "bob@x"}]
        project.load("raw.t", rows, key="id")
        project.publish("history", "raw.h", rows[:1], key="id", at=f"2024-01-0{n}")
        project.publish("history", "raw.fresh", [{"id": 1, "n": n}], key="id", at=f"2024-01-0{n}")

    for column, said in (("id", "cannot do without"), ("mail", "Did you mean email")):
        code, printed = project.cli("drop", "raw.t", "--column", column, "--yes")
        assert code == 2 and said in printed
    for table in ("raw.t", "raw.h"):
        assert project.cli("drop", table, "--column", "email", "--yes")[0] == 0

    assert [name for name, shape in kit.connect().catalog().shapes.items() if "email" in shape] == []
    [landed] = project.root.glob("landing/*/*/*.parquet")
    assert "email" not in pq.read_schema(landed).names
    assert project.rows("raw.h") == project.rows("raw.fresh")
    assert project.rows("raw.h", as_of=3) == project.rows("raw.fresh", as_of=3)
    project.load("raw.again", kit.files("landing/dev/raw.t"))
    assert project.rows("raw.again") == [(1, 2)]
    assert project.cli("rollback", 4, "--yes")[0] == 0
    assert project.records("raw.t") == [{"id": 1, "n": 1}]


def test_a_protected_target_discards_data_only_by_its_name(local, monkeypatch):
    local.configure(targets={"prod": {"engine": "duckdb", "protected": True}})
    local.notebook("raw/t", "import kit; s = kit.stage(); s.load('raw.t', [{'id': 1}]); s.publish()")
    assert local.kit("run").returncode == 0
    assert local.cli("clone", "dev", "prod")[0] == 0  # it was empty

    for command in ("clone dev prod", "drop raw.t -t prod", "rollback 1 -t prod"):
        code, said = local.cli(*command.split(), "--yes")
        assert code == 2 and "KIT_CONFIRM=prod" in said
    monkeypatch.setenv("KIT_CONFIRM", "prod")
    code, said = local.cli("rollback", "last", "-t", "prod", "--yes")
    assert code == 2 and "no record of a run on prod" in said
    assert local.rows("raw.t", target="prod") == [(1,)]

    assert local.cli("clone", "dev", "prod")[0] == 0
    monkeypatch.delenv("KIT_CONFIRM")
    assert local.kit("drop", "raw.t", "-t", "prod", input="prod\n").returncode == 0
    assert kit.connect("prod").tables() == []


def test_a_diff_without_a_stored_key_names_the_columns_that_differ(project):
    project.configure(targets={"other": {"engine": "duckdb"}})
    for target, cents in (("dev", 5), ("other", 6)):
        stage = kit.stage("raw/t", target=target)
        stage.write("raw.t", [{"id": 1, "shop": "a", "cents": cents}, {"id": 2, "shop": "a", "cents": 1}])
        stage.publish()

    def diff(*options):
        return project.cli("diff", "dev", "other", "raw.t", *options)

    assert "1 only in dev; 1 only in other\n  Columns: cents (1)\n" in diff()[1]
    code, said = diff("--key", "id,shop")
    assert code == 1 and "1 changed\n  Columns: cents (1)\n" in said
    code, said = diff("--key", "shop")
    assert code == 2 and "repeat a key" in said


def test_what_is_built_on_a_cut_copy_or_a_dropped_column_is_rebuilt(local):
    local.configure(targets={"small": {"engine": "duckdb"}})
    local.publish("history", "raw.h", [{"id": n, "email": "x"} for n in range(3)], key="id")

    def build(target):
        stage = kit.stage("staging/t", target)
        stage.write("staging.t", stage.sql("select count(*) as n, max(checksum) as c from raw.h"))
        stage.publish()
        return local.rows("staging.t", target=target)[0]

    _, checksum = build("dev")
    assert local.cli("clone", "dev", "small", "--limit", 2)[0] == 0
    assert local.cli("drop", "raw.h", "--column", "email", "--yes")[0] == 0

    assert build("small") == (2, checksum)
    assert build("dev") == (3, local.rows("raw.h", "checksum")[0][0]) != (3, checksum)
