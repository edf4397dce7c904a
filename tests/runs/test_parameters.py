from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from kit.runs.parameters import as_code, declared
from tests.runs.helpers import loader, runs


def arrives(cell, value):
    return eval(as_code(declared(cell)["x"].typed(value, "raw/a")))


@pytest.mark.parametrize(
    ("cell", "value", "expected"),
    [
        ("x = 'a=b'", "0042", "0042"),
        ("x: str = None", "1.10", "1.10"),
        ("x = None", "007", "007"),
        ("x = ''", "None", "None"),
        ("x = ''", date(2024, 1, 2), "2024-01-02"),
        ("x = 1", "-042", -42),
        ("x = 1", str(2**70), 2**70),
        ("x: float = 1", "2", 2.0),
        ("x = 7 / 2", "2.5", 2.5),
        ("x = True", "False", False),
        ("x = Decimal('1')", "1.10", Decimal("1.10")),
        ("%time pass\nx = dt.date(2020, 1, 1)", "2024-01-02", date(2024, 1, 2)),
        ("x = date.today() - timedelta(days=7)", "2024-01-02", date(2024, 1, 2)),
        ("x = datetime.now(UTC).date()", "2024-01-02", date(2024, 1, 2)),
        ("x = date.today().isoformat()", "2024-01-02", "2024-01-02"),
        ("x: datetime.date | None = None", "2024-01-02", date(2024, 1, 2)),
        ("x: 'Optional[int]' = 3", "none", None),
        ("x: datetime", "2024-01-02T03:00Z", datetime(2024, 1, 2, 3, tzinfo=UTC)),
        ("x = timedelta(days=1)", "2h", timedelta(hours=2)),
        ("x = Path('a') / 'b'", "c/d", Path("c/d")),
        ("x: Literal['a.b', 2] = 2", "a.b", "a.b"),
        ("x: list[date] = []", '["2024-01-02"]', [date(2024, 1, 2)]),
        ("x = (1, 2)", "[3]", (3,)),
        ("x = {'a': f()}", '{"b": null}', {"b": None}),
        ("w, x = 'a', 1", "5", 5),
        ("x: Mine = 1", "5", 5),
    ],
)
def test_a_value_takes_the_declared_type(local, cell, value, expected):
    assert repr(arrives(cell, value)) == repr(expected)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("x = 1", "ten"),
        ("x = 1", "1.5"),
        ("x = 1", True),
        ("x = ''", 1.10),
        ("x = False", "maybe"),
        ("x = Decimal(1)", "much"),
        ("x: date | None = None", "2024-13-01"),
        ("x: Literal['a'] = 'a'", "b"),
        ("x: list[int] = []", '["a"]'),
        ("x = []", "a,b"),
    ],
)
def test_a_value_of_another_type_is_refused(local, cell, value):
    with pytest.raises(kit.ConfigError, match="raw/a declares x as"):
        arrives(cell, value)


@given(st.text())
def test_text_stays_text(text):
    assert arrives("x = ''", text) == text


def test_a_misspelt_or_mistyped_parameter_is_refused_before_any_cell_runs(local):
    local.notebook("raw/first", "open('ran', 'w')")
    local.notebook("staging/a", "pass", parameters="start_date = '2024-01-01'\nlimit = 5")

    misspelt = local.kit("run", "-p", "strat_date=2024-02-02")
    assert misspelt.returncode == 2
    assert "Did you mean start_date? Valid names: limit, start_date." in misspelt.stderr
    with pytest.raises(kit.ConfigError, match="limit as int, and 'ten'"):
        kit.run(params={"limit": "ten"})
    with pytest.raises(kit.ConfigError, match="No selected stage declares the parameter limit"):
        kit.run("raw", params={"limit": 1})
    assert not (local.root / "ran").exists()
    assert runs() == []


def test_values_reach_the_notebook_as_typed(local):
    cell = "from datetime import date\ncode = ''\nversion: str = None\nday = date(2020, 1, 1)"
    loader(local, "raw/a", rows="[{'seen': repr((code, version, day, date.min.year))}]", parameters=cell)

    done = local.kit("run", "-p", "code=0042", "-p", "version=1.10", "-p", "day=2024-01-02")

    assert done.returncode == 0, done.stderr
    assert local.rows("raw.a") == [("('0042', '1.10', datetime.date(2024, 1, 2), 1)",)]


def test_the_run_outranks_the_stage_which_outranks_the_target(local):
    local.notebook("raw/a", "pass", parameters="a = b = c = d = 'cell'")
    local.configure_target(params={"a": "target", "b": "target", "c": "target", "elsewhere": 1})
    local.configure(stages={"raw/a": {"params": {"a": "stage", "b": "stage"}}})

    plan = kit.run(params={"a": "run"}, dry_run=True)

    assert plan.stages["raw/a"].params == {"a": "run", "b": "stage", "c": "target"}
    local.configure(stages={"raw/a": {"params": {"e": 1}}})
    with pytest.raises(kit.ConfigError, match=r"raw/a does not declare.* e\."):
        kit.run(dry_run=True)


def test_what_the_parameters_cell_computes_from_a_parameter_follows_it(local):
    cell = "région = region = 'eu'; path = f'{region}.csv'  # a comment\nif région == 'us':\n    unit = 'mi'\nn = 1"
    loader(local, "raw/a", rows="[{'path': path, 'unit': unit, 'n': n}]", parameters=cell)
    kit.run(params={"region": "us", "région": "us", "n": 2})
    assert local.rows("raw.a") == [("us.csv", "mi", 2)]
