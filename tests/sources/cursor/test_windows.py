from datetime import UTC, datetime, timedelta

import pytest

import kit
from kit.sources.base import Reading
from kit.sources.cursor.windows import WindowPlan

NOON, HOUR = datetime(2024, 3, 2, 12, tzinfo=UTC), timedelta(hours=1)


def second_start(cursor, seen, keyed=True, forget=()):
    """Where a read starts a day after one at noon."""

    def plan(now, state):
        reading = Reading(project=None, target=None, table="raw.t", folder=None, started=now)
        return WindowPlan(cursor, reading, state, keyed=keyed)

    first = plan(NOON, None)
    first.note(seen)
    state = {name: value for name, value in first.state().items() if name not in forget}
    return plan(NOON + 24 * HOUR, state).windows[0].start


@pytest.mark.parametrize(
    ("options", "keyed", "hours"),
    [({}, True, 1), ({}, False, 0), ({"lookback": 0}, True, 0), ({"lookback": "3h"}, False, 3)],
)
def test_a_keyed_read_looks_back_by_default(options, keyed, hours):
    assert second_start(kit.cursor("at", **options), [NOON], keyed) == NOON - hours * HOUR


@pytest.mark.parametrize(
    ("options", "seen", "hours"),
    [
        ({}, ["2024-03-02T06:59:00"], 13),
        ({}, [], 13),
        ({"lookback": "5m"}, ["2024-03-02 06:59:00"], 12),
        ({}, ["2024-03-02T06:59:00-05:00"], 1),
        ({"lookback": 0, "format": "epoch"}, [], 0),
    ],
)
def test_hours_that_may_not_have_come_yet_are_read_again(options, seen, hours):
    cursor = kit.cursor("at", start="2024-03-01", step="1h", **options)
    assert second_start(cursor, seen) == NOON - hours * HOUR
    assert second_start(cursor, seen, forget=("zoned", "complete_until")) <= NOON - hours * HOUR


@pytest.mark.parametrize(("seen", "back"), [(1709380800, 3600), (1709380800000, 3600000), (5000, 0)])
def test_an_epoch_without_a_format_looks_back_too(seen, back):
    assert second_start(kit.cursor("at"), [seen]) == seen - back


@pytest.mark.parametrize("unit", [1, 1000])
def test_an_epoch_in_the_future_moves_no_cursor(unit):
    noon, far = int(NOON.timestamp()) * unit, 2_900_000_000 * unit

    assert second_start(kit.cursor("at", lookback=0), [far, noon]) == noon
    assert second_start(kit.cursor("at", lookback=0), [5000, far]) == far  # a counter
