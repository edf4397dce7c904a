import hashlib
import random
from datetime import UTC, date, datetime

import ibis
import pytest

import kit
from kit.stages import publishing
from tests.support import snowflake_if_slow

T = "curated.h"
JAN, FEB, MAR, APR = (datetime(2024, month, 1, tzinfo=UTC) for month in range(1, 5))


def snap(project, rows, at=None, key="id", **options):
    return project.publish("history", T, rows, key=key, at=at, **options)


def periods(project, *columns):
    return project.rows(T, "id", "valid_from", "valid_to", *columns)


def test_a_key_that_returns_has_two_versions_with_a_gap(project):
    for at, ids in ((JAN, [1, 2]), (FEB, [2]), (MAR, [1, 2])):
        snap(project, [{"id": id, "v": "a"} for id in ids], at)

    assert periods(project, "is_current") == [
        (1, JAN, FEB, False),
        (1, MAR, None, True),
        (2, JAN, None, True),
    ]


def test_a_repeated_or_null_key_is_named(project):
    with pytest.raises(kit.GateError, match=r"(?s)repeat a key \(id\).*For example: 1"):
        snap(project, [{"id": 1, "tier": "gold"}, {"id": 1, "tier": "tin"}])
    with pytest.raises(kit.GateError, match="key column region"):
        snap(project, [{"region": None, "sku": "k1"}], key=["region", "sku"])
    assert kit.connect().tables() == []


def test_null_is_a_value(project):
    for at, phone in ((JAN, None), (FEB, "555"), (MAR, None)):
        snap(project, [{"id": 1, "phone": phone}], at)

    assert periods(project, "phone") == [(1, JAN, FEB, None), (1, FEB, MAR, "555"), (1, MAR, None, None)]


def test_values_that_concatenate_alike_still_differ(project):
    snap(project, [{"id": 1, "a": "a-", "b": "b"}, {"id": 2, "a": None, "b": "z"}], JAN)
    snap(project, [{"id": 1, "a": "a", "b": "-b"}, {"id": 2, "a": "", "b": "z"}], FEB)

    assert len(set(project.rows(T, "checksum"))) == 4


def test_the_checksum_is_the_documented_sha1(project):
    snap(project, [{"id": 1, "n": 4.0, "day": date(2024, 1, 2), "s": "é;", "none": None, "j": {"a": 1}}])

    assert project.rows(T, "checksum") == [(hashlib.sha1("day=2024-01-02;n=4;s=é;;;".encode()).hexdigest(),)]


def test_a_new_column_opens_versions_only_where_it_has_a_value(project):
    snap(project, [{"id": 1}, {"id": 2}], JAN)
    snap(project, [{"id": 1, "size": "L"}, {"id": 2, "size": None}], FEB)

    assert periods(project, "size") == [(1, JAN, FEB, None), (1, FEB, None, "L"), (2, JAN, None, None)]


def test_a_run_that_is_overtaken_at_its_gate_is_told_so(project, monkeypatch):
    snap(project, [{"id": 1, "v": "a"}], JAN)
    winner, loser = (kit.stage("curated/h") for _ in range(2))
    for stage in (winner, loser):
        stage.history(T, [{"id": 1, "v": "b"}, {"id": 2, "v": "c"}], key="id", at=FEB)
    judge = publishing._judge

    def overtaken(*arguments):
        monkeypatch.setattr(publishing, "_judge", judge)
        winner.publish()
        return judge(*arguments)

    monkeypatch.setattr(publishing, "_judge", overtaken)
    with pytest.raises(kit.ConflictError):
        loser.publish()
    assert project.rows(T, "v", "is_current") == [("a", False), ("b", True), ("c", True)]


def test_of_two_runs_with_one_change_one_is_refused(project):
    snap(project, [{"id": 1, "v": "a"}], JAN)
    stages = [kit.stage("curated/h") for _ in range(2)]
    for stage in stages:
        stage.history(T, [{"id": 1, "v": "b"}], key="id")
    stages[0].publish()
    with pytest.raises(kit.ConflictError):
        stages[1].publish()
    assert project.rows(T, "v", "is_current") == [("a", False), ("b", True)]


def test_untracked_columns_update_in_place(project):
    for at, tier, seen in ((JAN, "a", 1), (FEB, "a", 2), (MAR, "b", 3), (JAN, "a", 1)):
        snap(project, [{"id": 1, "tier": tier, "seen": seen}], at, track="tier")

    assert periods(project, "tier", "seen") == [(1, JAN, MAR, "a", 2), (1, MAR, None, "b", 3)]


def test_dated_snapshots_load_together_repeat_and_correct(project):
    days = [{"id": 1, "day": at.date(), "v": v} for at, v in ((JAN, "a"), (FEB, "a"), (MAR, "a"), (APR, "b"))]
    snap(project, days, "day")
    again = snap(project, days, "day")
    snap(project, [{"id": 1, "day": FEB.date(), "v": "x"}], "day")

    assert (again.inserted, again.updated, again.deleted) == (0, 0, 0)
    assert periods(project, "v") == [
        (1, JAN, FEB, "a"),
        (1, FEB, MAR, "x"),
        (1, MAR, APR, "a"),
        (1, APR, None, "b"),
    ]


def test_an_empty_snapshot_does_not_close_everything_unless_allowed(project):
    snap(project, [{"id": 1}], JAN)
    with pytest.raises(kit.GateError):
        snap(project, [], FEB)
    snap(project, [], FEB, allow_empty=True)
    assert periods(project) == [(1, JAN, FEB)]


def test_reading_as_of_a_date_and_joining_facts(project):
    snap(project, [{"id": 1, "day": JAN, "v": "a"}, {"id": 1, "day": MAR, "v": "b"}], "day")
    history = kit.connect().table(T)
    facts = ibis.memtable({"who": [1, 1, 1], "on": [date(2023, 1, 1), date(2024, 2, 29), date(2024, 3, 1)]})

    assert kit.valid_at(history, "2024-02-29").v.to_list() == ["a"]
    joined = kit.join_valid(facts, history, on={"who": "id"}, at="on").order_by("on")
    assert (joined.columns, joined.v.to_list()) == (("who", "on", "v"), [None, "a", "b"])


def modelled(observed):
    """Versions from {(id, day): value, or None where the key was absent}."""
    versions = []
    for (id, day), value in sorted(observed.items()):
        current = versions[-1] if versions and versions[-1][0] == id and versions[-1][2] is None else None
        if current and current[3] != value:
            current[2] = day
        if value and not (current and current[3] == value):
            versions.append([id, day, None, value])
    return [tuple(version) for version in versions]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 40))])
@snowflake_if_slow
def test_any_sequence_of_snapshots_matches_a_plain_model(project, seed):
    chance, ids, observed = random.Random(seed), range(12), {}
    for _ in range(7):
        full = chance.random() < 0.6
        days = chance.sample(
            [datetime(2024, 1, day, tzinfo=UTC) for day in range(1, 8)], chance.choice([1, 1, 3])
        )
        rows = [
            {"id": id, "day": day, "v": chance.choice("aab")} for day in days for id in chance.sample(ids, 8)
        ]
        observed |= {(id, day): None for day in days for id in ids if full}
        observed |= {(row["id"], row["day"]): row["v"] for row in rows}
        snap(project, rows, "day", deletes=full)

        assert periods(project, "v") == modelled(observed)
