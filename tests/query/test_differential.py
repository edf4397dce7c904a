import pytest

from kit.query.incremental import Refresh
from kit.query.restriction import Restriction
from tests.query.differential import play


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 10))])
def test_every_refresh_equals_plain_duckdb(project, seed):
    refreshes = play(project, seed, rounds=4)

    assert refreshes.keys() == {"skipped", "incremental", "rebuilt"} or seed


BROKEN_RULES = {
    "a join ignores its other side's changes": (Refresh, "_touched", lambda *given: []),
    "a null is no group": (
        Restriction,
        "matches",
        lambda *given, matches=Restriction.matches: matches(*given).replace("IS NOT DISTINCT FROM", "="),
    ),
    "a group is computed from its changed rows alone": (
        Restriction,
        "of_keys",
        lambda self, select, version, keys: self.joined(
            select,
            version,
            {
                alias: delta.rows(version)
                for alias, s in select.sources.items()
                if (delta := self.delta(s.relation))
            },
        ),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_a_rule_that_is_broken_on_purpose_is_caught(local, monkeypatch, rule):
    monkeypatch.setattr(*BROKEN_RULES[rule])

    with pytest.raises(AssertionError, match="other rows"):
        play(local, 0, rounds=30, models=10)
