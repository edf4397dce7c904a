from datetime import UTC, datetime, timedelta

import pytest

import kit
from kit.project.config import Schedule, load_project
from kit.runs.schedules.cron import next_time
from kit.runs.schedules.scheduler import chosen_schedules, run_once, serve
from tests.runs.helpers import fails_until, loader, runs, statuses


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("0 6 * * *", "America/New_York", "03-08 12:00", ["03-09 11:00", "03-10 10:00", "03-11 10:00"]),
        ("30 2 * * *", "America/New_York", "03-09 12:00", ["03-10 07:30", "03-11 06:30"]),
        ("30 2,3 * * *", "America/New_York", "03-09 12:00", ["03-10 07:30", "03-11 06:30"]),
        ("30 1 * * *", "America/New_York", "11-02 12:00", ["11-03 05:30", "11-04 06:30"]),
        ("30 1 * * *", "America/New_York", "11-03 06:10", ["11-04 06:30"]),
        ("15 * * * *", "America/New_York", "11-03 05:00", ["11-03 05:15", "11-03 06:15", "11-03 07:15"]),
        ("15 * * * *", "America/New_York", "03-10 06:00", ["03-10 06:15", "03-10 07:15", "03-10 08:15"]),
        ("*/30 * * * *", "Europe/Oslo", "10-27 00:10", ["10-27 00:30", "10-27 01:00", "10-27 01:30"]),
        ("15 2 * * *", "Australia/Lord_Howe", "10-05 00:00", ["10-05 15:45", "10-06 15:15"]),
        ("0 9 * * mon-fri", "Asia/Kolkata", "03-08 03:30", ["03-11 03:30"]),
        ("@daily", "UTC", "02-28 00:00", ["02-29 00:00"]),
    ],
)
def test_due_times_across_daylight_saving(cron, zone, after, expected):
    moment, found = datetime.fromisoformat(f"2024-{after}Z"), []
    for _ in expected:
        moment = next_time(Schedule(cron=cron, timezone=zone), moment)
        found.append(f"{moment:%m-%d %H:%M}")
    assert found == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"cron": "0 3 * *"},
        {"cron": "0 3 * * * *"},
        {"cron": "61 3 * * *"},
        {"cron": "0 3 30 2 *"},
        {"cron": "0 3 L * *"},
        {"cron": "0 22-2 * * *"},
        {"cron": "0 9-9 * * *"},
        {"cron": "0 3 * * fri-mon"},
        {"cron": "0 3 */2 * mon"},
        {"cron": "0 3 1-31 * mon"},
        {"cron": "0 3 * * *", "timezone": "Mars/Olympus"},
    ],
)
def test_a_wrong_schedule_is_refused(local, settings):
    local.configure(schedules={"nightly": settings})
    with pytest.raises(kit.ConfigError, match=r"\[schedules.nightly\] is not valid"):
        chosen_schedules(load_project())


def test_lines_that_every_scheduler_reads_alike_are_accepted(local):
    lines = [
        "*/15 0-23 * * *",
        "0 3 1,15 * MON",
        "0 3 * jan-mar 6-7",
        "5-50/5 22,23,0-2 */2 * *",
        "0 0 * * 0-6",
    ]
    local.configure(schedules={f"s{n}": {"cron": line} for n, line in enumerate([*lines, "0 0 * */3 */2"])})
    assert len(chosen_schedules(load_project())) == 6


def test_a_misspelt_parameter_stops_the_scheduler_at_once(local):
    local.notebook("raw/a", "pass", parameters="start = 1")
    local.configure(schedules={"nightly": {"cron": "0 3 * * *", "params": {"strat": 2}}})
    with pytest.raises(kit.ConfigError, match="Did you mean start"):
        serve(load_project())


def test_the_scheduler_outlives_a_failure_resumes_it_and_runs_afresh(local):
    loader(local, "raw/a", rows="[{'n': n}]", parameters="n = 0")
    loader(local, "staging/a", fails_until("fixed"))
    local.configure(targets={"night": {"engine": "duckdb"}})
    local.configure(schedules={"nightly": {"cron": "0 3 * * *", "target": "night", "params": {"n": 7}}})
    clock = [datetime(2024, 1, 1, 2, 59, tzinfo=UTC)]

    def sleep(seconds):
        clock[0] += timedelta(seconds=seconds)
        if clock[0] == datetime(2024, 1, 1, 12, tzinfo=UTC):
            local.write("fixed", "")
        if clock[0] > datetime(2024, 1, 2, 4, tzinfo=UTC):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        serve(load_project(), now=lambda: clock[0], sleep=sleep)

    assert [list(statuses(run).values()) for run in reversed(runs())] == [
        ["succeeded", "failed"],
        ["reused", "succeeded"],
        ["succeeded", "succeeded"],
    ]
    assert local.rows("raw.a", target="night") == [(7,)]


def test_if_due_runs_only_what_is_due(local):
    loader(local, "raw/a")
    elsewhen = f"{(datetime.now(UTC).minute + 30) % 60} * * * *"
    local.configure(schedules={"later": {"cron": elsewhen}, "always": {"cron": "* * * * *"}})
    run_once(load_project(), only_due=True)
    assert [run.schedule for run in runs()] == ["always"]
