import json
import re
from datetime import UTC, date, datetime
from functools import cache, partial
from operator import itemgetter

import pytest

from kit.project.credentials import register_sent
from kit.project.secrets import Secret
from kit.sources.cursor.fingerprint import Fingerprint, digest


def changes(before, after):
    return Fingerprint(**after).changes(json.loads(json.dumps(Fingerprint(**before).hashes)))


def test_only_hashes_are_stored():
    stored = Fingerprint(
        host="shop.test", params={"odd_name": "hunter2-plain"}, where=lambda r: "in-code"
    ).hashes
    assert sorted(stored) == ["host", "params.odd_name", "where"]
    assert all(re.fullmatch("sha256:[0-9a-f]{20}", value) for value in stored.values())


def test_a_rotated_credential_is_no_change_and_any_other_value_is():
    def params(n):
        return {
            "key": Secret(f"made-as-secret-{n}", "KEY"),
            "q": f"sig={Secret(f'in-text-{n}', 'SIG')}",
            "api_token_prod": f"plain-token-{n}",
            "login": {"password": f"nested-{n}", "url": f"postgresql://u:pass/word-{n}@h/db"},
        }

    assert changes({"params": params(1)}, {"params": params(2)}) == []
    before, after = ({"key": f"PROJECT-{n}", "tenant": f"tenant-{n}", "same": 1} for n in "AB")
    register_sent([before, after], unless_harmless=True)
    assert changes({"params": before}, {"params": after}) == ["params.key", "params.tenant"]


def test_a_function_is_known_by_its_syntax_tree():
    def spelt_out(record):
        """Neither this nor the argument's name counts."""
        return record['a'] and (record["b"])  # fmt: skip

    both, either = (lambda r: r["a"] and r["b"]), (lambda r: r["a"] or r["b"])
    assert digest(both) == digest(spelt_out) != digest(either)
    assert digest(lambda r: r["a"] > r["b"]) != digest(lambda r: r["b"] > r["a"])
    assert digest(lambda r: lambda: 1) != digest(lambda r: lambda: 2)
    assert digest(eval("lambda r: r[0] and r[1]")) != digest(eval("lambda r: r[0] or r[1]"))


class Above:
    def __init__(self, least):
        self.least = least

    def __call__(self, record):
        return record["n"] > self.least


def through_a_helper(value):
    def helper(record):
        return record["n"] == value or helper(record["inner"])

    return lambda r: any(helper(one) for one in r)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda r: r["n"] > n,
        lambda n: lambda r, least=n: r["n"] > least,
        lambda n: eval("lambda r: r in ids", {"ids": {"a", "b", n}}),
        lambda n: eval("lambda r: r > day", {"day": date(2024, 1, n)}),
        lambda n: partial(max, n),
        lambda n: re.compile(f"a{n}").match,
        through_a_helper,
        lambda n: cache(lambda r: r > n),
        lambda n: type("Rules", (), {"keeps": lambda self, r: r > n})(),
        itemgetter,
        Above,
    ],
)
def test_a_function_is_known_by_the_values_that_it_captures(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_a_captured_reading_of_the_clock_or_credential_is_no_change():
    def make(n):
        now, api_token = datetime(2024, 1, n, microsecond=n, tzinfo=UTC), f"token-{n}"
        return lambda r: r["at"] < now and r["by"] != api_token

    assert digest(make(1)) == digest(make(2))


def test_a_definition_of_the_first_release_carries_on_unless_the_source_changed():
    parent = {"host": '"shop.test"', "path": '"/shops"'}
    saved = {
        "host": '"shop.test"',
        "params": '{"key": "***", "password_confirm": "old", "shop": "eu-west-1"}',
        "where": '["\'id\'", "0", ">"]',
        "cursor": '["at", "since"]',
        "parent": json.dumps(parent),
    }
    params = {"key": Secret("rotated-since", "KEY"), "password_confirm": "new", "shop": "eu-west-1"}
    register_sent(params, unless_harmless=True)
    now = {
        "host": "shop.test",
        "params": params,
        "where": lambda r: r["id"] > 0,
        "cursor": ["at", "since"],
        "parent": Fingerprint(host="shop.test", path="/shops"),
        "a_part_of_later_releases": 1,
    }
    assert Fingerprint(**now).changes(saved) == []
    for name, other in {
        "params": params | {"shop": "us-east-1"},
        "where": lambda r: r["id"] >= 0,
        "parent": Fingerprint(host="shop.test", path="/stores"),
        "body": {"new": 1},
        "cursor": None,
    }.items():
        assert Fingerprint(**now | {name: other}).changes(saved) == [name]
