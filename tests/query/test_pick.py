from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import kit


def picked(**columns):
    return (
        kit.pick(kit.connect().table("raw.t"), "id", **columns)
        .order_by("id")
        .drop("id")
        .to_pyarrow()
        .to_pydict()
    )


def test_paths_give_typed_columns(project):
    team = {
        "abbrev": "TOR",
        "score": 3,
        "p": 0.5,
        "at": "2024-01-01T02:00:00+02:00",
        "on": "2024-01-02",
        "a.b": [True],
    }
    project.load(
        "raw.t", [{"id": 1, "homeTeam": team | {"cash": 10.25}}, {"id": 2, "homeTeam": {"score": None}}]
    )

    assert picked(
        team="home_team.abbrev",
        goals=("home_team.score", "int"),
        p=("home_team.p", "float"),
        at=("home_team.at", "timestamp('UTC')"),
        on=("homeTeam.on", "date"),
        flag=([["home_team", "a.b", 0]], "boolean"),
        cash=("home_team.cash", "decimal(10, 2)"),
    ) == {
        "team": ["TOR", None],
        "goals": [3, None],
        "p": [0.5, None],
        "at": [datetime(2024, 1, 1, tzinfo=UTC), None],
        "on": [date(2024, 1, 2), None],
        "flag": [True, None],
        "cash": [Decimal("10.25"), None],
    }


def test_the_first_path_that_fits_is_taken(project):
    project.load("raw.t", [{"id": 1, "name": "Jets", "city": "A"}, {"id": 2, "name": {"default": "Leafs"}}])

    assert picked(a=["name", "name.default"], b=["name.default", "name"], c=["city.default", "city"]) == {
        "a": ["Jets", "Leafs"],
        "b": ["Jets", "Leafs"],
        "c": ["A", None],
    }


def test_a_value_that_fits_no_path_is_an_error(project):
    project.load("raw.t", [{"id": 1, "j": {"n": 4.5, "o": {"x": 1}}}])

    with pytest.raises(kit.KitError, match=r"j\.n.*4\.5"):
        picked(n=("j.n", "int"))
    with pytest.raises(kit.KitError, match=r"j\.o"):
        picked(o="j.o")
    with pytest.raises(kit.ConfigError, match="no column"):
        picked(n="k.n")


def test_a_long_decimal_keeps_its_digits(project):
    project.load("raw.t", [{"id": 1, "j": {"n": Decimal("1234567890123456.7891"), "s": '"1.5'}}])

    assert picked(n=("j.n", "decimal(38, 4)")) == {"n": [Decimal("1234567890123456.7891")]}


def test_json_that_is_stored_as_text_is_parsed(project):
    project.load("raw.t", [{"id": 1, "s": '{"a": 1}'}, {"id": 2, "s": "plain"}])

    assert picked(a=("s.a", "int")) == {"a": [1, None]}
