"""Schedules as a crontab, a GitHub Actions workflow or an Airflow DAG."""

import json
import re
import shlex
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

from croniter import croniter
from jinja2 import Environment, PackageLoader

from kit.project.config import Project, Schedule, Target
from kit.project.errors import ConfigError
from kit.runs import summary
from kit.runs.graph import Node, read_graph, select
from kit.runs.schedules.cron import cron_line
from kit.runs.schedules.scheduler import chosen_schedules
from kit.stages.scanning import project_modules

_KIT = [sys.executable, "-m", "kit"]


def export(project: Project, tool: str, names: Iterable[str] = ()) -> str:
    writer = {"cron": _crontab, "github": _workflow, "airflow": _dags}[tool]
    return writer(project, chosen_schedules(project, names))


def _crontab(project: Project, schedules: dict[str, Schedule]) -> str:
    lines = []
    for name, schedule in schedules.items():
        _stages(project, schedule)
        line, flag = cron_line(schedule), "--now"
        lines.append(f"# {name}: {line} in {schedule.timezone}")
        if any(shifts := _minutes_from_here(ZoneInfo(schedule.timezone))):
            # Most crons ignore CRON_TZ, so cron asks each hour and the kit knows the zone.
            lines.append("# This machine keeps another time, so cron asks each hour whether the run is due.")
            written = croniter.expand(line)[0][0]
            minutes = {
                (int(m) + shift) % 60
                for m in (range(60) if written == ["*"] else written)
                for shift in shifts
            }
            line, flag = f"{','.join(map(str, sorted(minutes)))} * * * *", "--if-due"
        log = f".kit/schedule.{name}.log"
        command = f"cd {shlex.quote(str(project.root))} && mkdir -p .kit && {shlex.join(_KIT)}"
        if re.search(r"[\r\n\\]", command):
            raise ConfigError(
                f"A crontab cannot hold the line break or backslash in {command!r}.",
                next_step="Move the project, or its Python, to a plainer path.",
            )
        escaped = command.replace("%", "\\%")  # to cron, a bare % ends the command
        lines.append(f"{line} {escaped} schedule {name} {flag} >> {log} 2>&1")
    return "\n".join(lines) + "\n"


def _minutes_from_here(zone: ZoneInfo) -> set[int]:
    """How far this machine's clock is ahead of a zone's, over the coming year."""
    now = datetime.now(UTC)
    moments = (now + timedelta(hours=hours) for hours in range(366 * 24))
    clocks = (
        (at.astimezone().replace(tzinfo=None), at.astimezone(zone).replace(tzinfo=None)) for at in moments
    )
    return {(here - there) // timedelta(minutes=1) for here, there in clocks}


def _workflow(project: Project, schedules: dict[str, Schedule]) -> str:
    triggers = {(_github_line(schedule), schedule.timezone) for schedule in schedules.values()}
    if len(dict(triggers)) < len(triggers):
        raise ConfigError(
            "Two schedules have one cron line in different zones, and a workflow cannot tell them apart.",
            next_step="Export each by name, into a workflow of its own.",
        )
    jobs = {}
    for name, schedule in schedules.items():
        target, stages = project.target(schedule.target), _stages(project, schedule)
        files = {file for node in stages for file in (node.file, *project_modules(project, node.file))}
        code = "\n".join(file.read_text(encoding="utf-8") for file in files)
        _refuse_blank_machine(name, target, code)
        settings = repr((project.alerts, schedule, target, [node.settings for node in stages]))
        secrets = {*re.findall(r"""\bsecret\(\s*\\?["'](\w+)""", code), *re.findall(r"\$\{(\w+)\}", settings)}
        secrets |= {key for key in project.env_files(target) if re.fullmatch(r"(?!KIT_|GITHUB_)\w+", key)}
        jobs[name] = {"cron": _github_line(schedule), "target": target.name, "secrets": sorted(secrets)}
    return _render(
        "workflow.yml",
        project=project.settings.name,
        triggers=sorted(triggers),
        jobs=jobs,
        **_checkout(project),
    )


def plan_workflow(project: Project) -> tuple[Path, str]:
    """Where the workflow for pull requests belongs, and its text."""
    remote = [name for name, target in project.targets.items() if not target.is_file]
    target = remote[-1] if remote and "prod" not in remote else "prod"
    file = _repository(project) / ".github" / "workflows" / "kit-plan.yml"
    return file, _render("plan.yml", target=target, **_checkout(project))


def _repository(project: Project) -> Path:
    folders = (project.root, *project.root.parents)
    return next((folder for folder in folders if (folder / ".git").exists()), project.root)


def _checkout(project: Project) -> dict[str, str]:
    """How a workflow sets the project up."""
    listed = (project.root / "requirements.txt").exists()
    install = "." if (project.root / "pyproject.toml").exists() and not listed else "-r requirements.txt"
    if install != "." and not listed:
        summary.warn(
            "The workflow installs requirements.txt. Add that file, with the address of layerkit in it."
        )
    folder = project.root.relative_to(_repository(project)).as_posix()
    return {"folder": folder, "python": "{}.{}".format(*sys.version_info), "install": install}


def _github_line(schedule: Schedule) -> str:
    *fields, weekday = cron_line(schedule).split()
    minutes, *_, weekdays = croniter.expand(cron_line(schedule))[0]
    if minutes == ["*"] or any(int(later) - int(minute) < 5 for minute, later in pairwise(minutes)):
        raise ConfigError(
            f"GitHub runs a workflow every five minutes at most, and {schedule.cron!r} asks for more."
        )
    return " ".join([*fields, ",".join(map(str, weekdays)) if "7" in weekday else weekday])  # its Sunday is 0


def _refuse_blank_machine(name: str, target: Target, code: str) -> None:
    def is_local(place: str | None) -> bool:
        return not place or place.startswith("file:") or not re.search(r"://|\$\{", place)

    if target.engine == "duckdb":
        lost, remedy = "DuckDB file", f"Give [schedules.{name}] a Snowflake target"
    elif re.search(r"\brefresh_token\b|\bairbyte\(", code) and is_local(target.token_store):
        lost, remedy = (
            "renewed tokens",
            f"Set token_store under [targets.{target.name}] to a place that lasts",
        )
    else:
        return
    raise ConfigError(
        f"GitHub gives each run a blank machine, so the {lost} of the target {target.name} would be lost.",
        "Nothing was written.",
        f"{remedy}, or export to cron or airflow.",
    )


def _dags(project: Project, schedules: dict[str, Schedule]) -> str:
    dags = {}
    for name, schedule in schedules.items():
        nodes = {node.name: node for node in _stages(project, schedule)}
        tasks = {}
        for stage, node in nodes.items():
            before = {other for other in node.upstream if other in nodes}
            implied = {far for other in before for far in nodes[other].upstream}
            command = shlex.join([*_KIT, "run", stage, "--schedule", name])
            tasks[stage] = (re.sub(r"[^\w-]", ".", stage), command, sorted(before - implied))
        dag_id = re.sub(r"[^\w-]", "_", f"{project.settings.name}_{name}")
        dags[dag_id] = (cron_line(schedule), schedule.timezone, tasks)
    return _render("dags.py", dags=dags, root=str(project.root))


def _stages(project: Project, schedule: Schedule) -> list[Node]:
    graph = read_graph(project)
    return [graph[name] for name in select(project, graph, schedule.stages)]


def _render(template: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("kit.runs.schedules"),
        variable_start_string="<<",  # GitHub has its own use for braces
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(json=json.dumps, repr=repr)
    return templates.get_template(f"{template}.jinja").render(values)
