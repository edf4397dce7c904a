"""The foreground scheduler."""

import re
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import CroniterError

from kit.project.config import Project, Schedule, load_project
from kit.project.errors import ConfigError, KitError
from kit.runs import alerts, resuming, summary
from kit.runs.graph import read_graph, select
from kit.runs.records import Run
from kit.runs.runner import plan_tasks, run, schedule_named
from kit.runs.schedules.cron import check_line, cron_line, next_time


def chosen_schedules(project: Project, names: Iterable[str] = ()) -> dict[str, Schedule]:
    """The named schedules, or all, each with a valid name, line and zone."""
    if not project.schedules:
        raise ConfigError(
            "kit.toml has no schedule.", next_step='Add [schedules.nightly] with cron = "0 3 * * *".'
        )
    chosen = {name: schedule_named(project, name) for name in names or project.schedules}
    for name, schedule in chosen.items():
        try:
            if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
                raise ValueError("its name may hold only letters, digits, _ and -")
            check_line(cron_line(schedule))
            next_time(schedule, datetime.now(UTC))
        except (ValueError, KeyError, OSError, CroniterError) as error:
            raise ConfigError(
                f"[schedules.{name}] is not valid: {error}",
                next_step='Write it like cron = "30 2 * * mon-fri" and timezone = "Europe/Oslo".',
            ) from None
    return chosen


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
    alerts.check_settings(project)
    graph = read_graph(project)
    for name, schedule in schedules.items():  # a wrong stage or parameter should not wait for the night
        record = Run(
            id="", project="", target=project.target(schedule.target).name, as_of=now(), schedule=name
        )
        plan_tasks(
            project, record, [graph[s] for s in select(project, graph, schedule.stages)], {}, whole=True
        )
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
