"""When a schedule is due, and the foreground scheduler."""

import re
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter

from kit.project.config import Project, Schedule, load_project
from kit.project.errors import ConfigError, KitError
from kit.runs import resuming, summary
from kit.runs.runner import run, schedule_named

_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
# Only what every cron understands, so that an export means the same.
_VALUE = r"(\d+|[a-z]{3})"
_PART = rf"((\*|{_VALUE}-{_VALUE})(/\d+)?|{_VALUE})"
_FIELD = rf"{_PART}(,{_PART})*"
_LONGEST_SHIFT = timedelta(hours=3)


def chosen_schedules(project: Project, names: Iterable[str] = ()) -> dict[str, Schedule]:
    """The named schedules, or all, each checked by planning its run."""
    if not project.schedules:
        raise ConfigError(
            "kit.toml has no schedule.", next_step='Add [schedules.nightly] with cron = "0 3 * * *".'
        )
    chosen = {name: schedule_named(project, name) for name in names or project.schedules}
    for name, schedule in chosen.items():
        try:
            if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
                raise ValueError("its name may hold only letters, digits, _ and -")
            if not re.fullmatch(rf"{_FIELD}( {_FIELD}){{4}}", cron_line(schedule), re.IGNORECASE):
                raise ValueError("cron needs five fields: minute, hour, day, month and weekday")
            next_time(schedule, datetime.now(UTC))
        except (ValueError, KeyError, OSError, CroniterError) as error:
            raise ConfigError(
                f"[schedules.{name}] is not valid: {error}",
                next_step='Write it like cron = "30 2 * * mon-fri" and timezone = "Europe/Oslo".',
            ) from None
    return chosen


def cron_line(schedule: Schedule) -> str:
    return _ALIASES.get(schedule.cron, " ".join(schedule.cron.split()))


def next_time(schedule: Schedule, after: datetime) -> datetime:
    """The first instant that is due after `after`, in UTC.

    A set time runs once on the days when clocks change: a skipped 02:30 at 03:30, a repeated 01:30 the
    first time. A line for every hour follows real time instead, so it has no gap and no double.
    """
    zone, line = ZoneInfo(schedule.timezone), cron_line(schedule)
    every_hour = croniter.expand(line)[0][1] == ["*"]
    walls = croniter(line, after.astimezone(zone).replace(tzinfo=None) - _LONGEST_SHIFT)
    due: list[datetime] = []
    while True:
        wall = walls.get_next(datetime)
        first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if due and first > min(due) + _LONGEST_SHIFT:
            return min(due)
        skipped = second < first
        instants = [first] if not every_hour else [] if skipped else [first, second]
        due += [instant for instant in instants if instant > after]


def run_once(project: Project, names: Iterable[str] = (), only_due: bool = False) -> None:
    minute, failures = datetime.now(UTC).replace(second=0, microsecond=0), []
    for name, schedule in chosen_schedules(project, names).items():
        if not only_due or next_time(schedule, minute - timedelta(seconds=1)) == minute:
            try:
                fire(project, name)
            except KitError as error:
                failures.append(error)
    if failures:
        raise failures[0]


def fire(project: Project, name: str) -> None:
    """Finish what the schedule's last run left, then run afresh, so that one bad stage stales no others."""
    resume_failed(project, name)
    run(schedule=name, root=project.root)


def resume_failed(project: Project, name: str) -> None:
    target = project.target(schedule_named(project, name).target)
    history = resuming.history(project, target.name)
    last = next((earlier for earlier in history if earlier.schedule == name), None)
    if last and resuming.unfinished_run(history, last.stages, name) is last:
        try:
            run(schedule=name, resume=True, root=project.root)
        except KitError as error:
            summary.warn(str(error))


def serve(
    project: Project,
    names: Iterable[str] = (),
    now: Callable[[], datetime] = lambda: datetime.now(UTC),
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Run the schedules, one run at a time, until a signal ends the process."""
    schedules = chosen_schedules(project, names)
    for name in schedules:
        run(schedule=name, dry_run=True, quiet=True, root=project.root)
    due = {name: next_time(schedule, now()) for name, schedule in schedules.items()}
    for name in schedules:
        resume_failed(project, name)
    while True:
        name = min(due, key=due.__getitem__)
        summary.say(
            f"Next: {name} at {due[name].astimezone(ZoneInfo(schedules[name].timezone)):%Y-%m-%d %H:%M %Z}"
        )
        while (left := (due[name] - now()).total_seconds()) > 0:
            sleep(min(left, 30))  # short naps, since the clock may be set, or the machine suspended
        try:
            fire(load_project(project.root), name)
        except (KitError, OSError) as error:
            summary.warn(str(error))
        due[name] = next_time(schedules[name], max(now(), due[name]))
