import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from msgspec import Raw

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


def test_a_long_number_keeps_every_digit_as_text_and_as_json(local):
    """The emulator reads JSON through doubles, so it cannot show this for Snowflake."""
    long, key = "12345678.123456789012", "id 12345678901234567890e-1"
    words = ["1.0", "[x]", f"{long}e5, {long}", "\\u00e9" + long]
    document = {"n": Decimal(long), "small": Raw(b"0.00000012"), "whole": 2.0, key: words}
    local.load("raw.t", [{"id": 1, "j": document}])

    assert picked(n="j.n", small="j.small", whole="j.whole") == {
        "n": [long],
        "small": ["0.00000012"],
        "whole": ["2"],
    }
    assert list(picked(**{f"w{at}": [["j", key, at]] for at in range(4)}).values()) == [
        [word] for word in words
    ]
    assert picked(n=("j.n", "json"), none=("j.none", "json")) == {"n": [long], "none": [None]}


def test_a_long_number_is_never_rounded_into_its_type(local):
    numbers = {"a": b"12345678901234567.0", "b": b"1.00000000000000000001", "c": b"1.00000000000000000001E+3"}
    local.load("raw.t", [{"id": 1, "j": {name: Raw(text) for name, text in numbers.items()}}])

    assert picked(a=("j.a", "int"), c=("j.c", "decimal(38, 17)")) == {
        "a": [12345678901234567],
        "c": [Decimal("1000.00000000000000001")],
    }
    for path in ("j.b", "j.c"):
        with pytest.raises(kit.KitError, match="00001"):
            picked(n=(path, "int"))


def test_pick_takes_what_types_takes(project):
    toronto = "timestamp('America/Toronto')"
    given = {
        "flag": ("yes", "boolean"),
        "one": (1, "boolean"),
        "epoch": (1704067200, "timestamp('UTC')"),
        "n": (" 1.5e1", "int"),
        "ratio": (0.1 + 0.2, "float"),
        "zoned": ("2024-07-01 08:00", toronto),
        "repeated": ("2024-11-03T01:30:00", f"{toronto} later"),
        "blob": ("é", "binary"),
    }
    record = {name: value for name, (value, _) in given.items()}
    project.load("raw.declared", [record], types={name: type_ for name, (_, type_) in given.items()})
    project.load("raw.t", [{"id": 1, "j": record}])

    found = picked(**{name: (f"j.{name}", type_) for name, (_, type_) in given.items()})

    assert [{name: value for name, [value] in found.items()}] == project.records("raw.declared")
    assert found["flag"] == [True] and found["zoned"] == [datetime(2024, 7, 1, 12, tzinfo=UTC)]
    with pytest.raises(kit.KitError, match=r"01:30.*earlier"):
        picked(at=("j.repeated", toronto))


def test_many_fields_of_one_column_each_get_their_own_value(local):
    local.load("raw.t", [{"id": 1, "j": {f"f{n}": n for n in range(60)}}])

    assert picked(**{f"c{n}": (f"j.f{n}", "int") for n in range(60)}) == {f"c{n}": [n] for n in range(60)}


def test_a_number_as_text_keeps_its_value_but_not_its_spelling(project):
    project.load("raw.t", [{"id": 1, "j": Raw(b'{"a": 1.10, "b": 100.00, "c": 9007199254740993}')}])

    assert picked(a="j.a", b="j.b", c="j.c") == {"a": ["1.1"], "b": ["100"], "c": ["9007199254740993"]}


def test_a_short_number_with_an_exponent_keeps_its_value(local):
    numbers, key = ["9007199254740993e0", "-1e-400", "1.23456789E-320"], "1e-400, 2e-400"
    words = [key, "\x1e-400"]
    items = ", ".join([*numbers, *map(json.dumps, words)])
    local.load("raw.t", [{"id": 1, "j": Raw(f'{{"{key}": [{items}]}}'.encode())}])

    found = picked(**{f"v{at}": [["j", key, at]] for at in range(5)})

    assert [value for [value] in found.values()] == numbers + words
