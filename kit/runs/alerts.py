"""One message for a run, through Apprise. It holds no secrets and no row values."""

import socket

from kit.project.config import Project, Target
from kit.project.errors import ConfigError, KitError, nearest
from kit.project.secrets import scrub
from kit.runs import summary
from kit.runs.records import Run

EVENTS = ("failure", "recovery", "warning", "quarantine", "schema_change", "deprecation")
MAX_NOTICES = 30


def check_settings(project: Project) -> None:
    """A misspelt name would silence the alerts, and nobody would know."""
    for setting, valid in (("on", EVENTS), ("targets", tuple(project.targets))):
        for name in set(getattr(project.alerts, setting) or ()) - set(valid):
            raise ConfigError(f"[alerts] {setting} cannot hold {name!r}. {nearest(name, valid)}")


def tell(project: Project, target: Target, run: Run, recovered: list[str]) -> list[str]:
    """Send what there is to say of a run. Gives the problems met."""
    wanted = EVENTS if project.alerts.on is None else project.alerts.on
    raised = [*(note for stage in run.stages.values() for note in stage.notices()), *run.notices]
    notices = [note for note in raised if note.kind in wanted]
    lines = [
        f"{note.kind.replace('_', ' ').capitalize()} in {note.table}: {note.message}" for note in notices
    ]
    if len(lines) > MAX_NOTICES:
        lines[MAX_NOTICES:] = [f"And {len(lines) - MAX_NOTICES} more."]
    if run.status != "succeeded" and "failure" in wanted:
        cause, state, next_step = summary.failure_lines(run, safe=True)
        kind, headline, lines = "failure", "failed", [cause, f"State: {state}", *lines, f"Next: {next_step}"]
    elif run.status == "succeeded" and recovered and "recovery" in wanted:
        kind, headline = "success", "recovered"
        lines.insert(0, f"Run {run.id} succeeded. Working again: {', '.join(recovered)}.")
    elif lines:
        kind, headline = "warning", "needs a look"
        lines = [f"Run {run.id} {run.status}.", *lines, f"Next: {summary.details(run)}"]
    else:
        return []
    return _send(project, target, kind, headline, lines)


def tell_refusal(project: Project, target: Target, schedule: str, error: KitError) -> None:
    """A scheduled run could not start. It has read no row, so its error can quote none."""
    if project.alerts.on is None or "failure" in project.alerts.on:
        lines = [f"The schedule {schedule} could not start its run.", f"{type(error).__name__}: {error}"]
        for problem in _send(project, target, "failure", "failed", lines):
            summary.warn(problem)


def _send(project: Project, target: Target, kind: str, headline: str, lines: list[str]) -> list[str]:
    if project.alerts.targets is not None and target.name not in project.alerts.targets:
        return []
    problems = []
    for number, url in enumerate(project.alerts.urls, 1):
        try:
            import apprise

            service = apprise.Apprise()
            if not service.add(project.expand(url, target)):
                raise ConfigError("Apprise does not know this kind of URL.")
            title = f"{project.settings.name} on {target.name} {headline}"
            body = "\n".join([*lines, f"Where: {project.root} on {socket.gethostname()}"])
            if not service.notify(scrub(body), scrub(title), kind, body_format="text"):
                raise KitError("The service refused it, or could not be reached.")
        except Exception as error:
            # A URL is a credential, and a library's message may quote it.
            why = error.cause if isinstance(error, KitError) else type(error).__name__
            problems.append(f"The alert to URL {number} of [alerts] was not sent. {why}")
    return problems
