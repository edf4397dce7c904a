"""A history remembers every observation of a key, in a table that does not grow with the nights."""

import random
from datetime import UTC, datetime

import pytest

import kit
from kit.engines.catalog import Catalog
from tests.store.test_history import modelled, periods, snap

SEEN = "_kit.seen__curated__h"


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


def observe(project, observed, values):
    """`values` holds one for each id and time."""
    observed |= values
    rows = [{"id": id, "day": at, "v": value} for (id, at), value in values.items()]
    return snap(project, rows, "day", deletes=False)


def stored():
    return Catalog.read(kit.stage("curated/h").warehouse).stored(SEEN)


def test_nightly_snapshots_add_no_rows_and_still_end_a_late_one(project):
    observed = {}
    for nights in ([2], [2, 4], [4, 6, 8]):
        observe(project, observed, {(id, day(night)): "a" for night in nights for id in range(20)})
        assert stored().rows == 20
    observe(project, observed, {(id, day(5)): "b" for id in range(12)})

    assert periods(project, "v") == modelled(observed)
    assert (0, day(5), day(6), "b") in periods(project, "v")


def test_a_rollback_forgets_an_observation(local):
    observed = {}
    for night, ids in ((1, 20), (4, 10), (5, 20)):
        forgotten = dict(observed)
        observe(local, observed, {(id, day(night)): "a" for id in range(ids)})
    assert local.cli("rollback", stored().commit, "--yes")[0] == 0
    for night, ids, value in ((7, 20, "a"), (2, 20, "b")):
        observe(local, forgotten, {(id, day(night)): value for id in range(ids)})

    assert periods(local, "v") == modelled(forgotten)
    assert {(0, day(2), day(4), "b"), (19, day(2), day(7), "b")} <= {*periods(local, "v")}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))])
def test_snapshots_with_gaps_and_late_ones_match_a_plain_model(local, seed):
    chance, observed = random.Random(seed), {}
    for night in range(4, 20, 2):
        days = chance.sample(range(1, night), chance.choice([0, 1, 2])) + [night] * (chance.random() < 0.8)
        values = {
            (id, day(number)): chance.choice("aaab")
            for number in days or [night]
            for id in chance.sample(range(16), chance.choice([3, 12, 15]))
        }
        observe(local, observed, values)

        assert periods(local, "v") == modelled(observed)
