"""`kit report`: one self-contained HTML page about a target's runs and tables."""

from datetime import UTC, datetime
from pathlib import Path

import jinja2

from kit.display import times
from kit.project.config import Project
from kit.project.errors import ConfigError
from kit.project.secrets import scrub
from kit.runs import records, summary
from kit.runs.report import diagrams, facts
from kit.runs.report.catalog import read_catalog
from kit.runs.report.notebooks import notebook_html

RECENT_RUNS = 20
FOLDER = "kit-report"


def write_report(project: Project, run_id: str | None, target: str | None, output: Path | None) -> Path:
    """Report on one run, by default the newest, and on its target's runs before it."""
    runs = _runs(project, run_id, target)
    run, recent = runs[0], runs[:RECENT_RUNS][::-1]
    now = datetime.now(UTC)
    tables = facts.tables(runs, project.layers)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "number": "{:,}".format,
        "moment": times.moment,
        "ago": times.ago,
        "span": times.span,
        "scrub": scrub,
    }
    catalog, no_catalog = read_catalog(project, run.target)
    page = pages.get_template("page.html").render(
        run=run,
        now=now,
        recent=recent,
        summary=summary,
        timeline=facts.timeline(run, now),
        notebooks={name: notebook_html(Path(run.folder), stage) for name, stage in run.stages.items()},
        tables=tables,
        catalog=catalog,
        no_catalog=no_catalog,
        gates=facts.gates(run),
        schema_changes=facts.schema_changes(runs[:RECENT_RUNS]),
        stage_graph=diagrams.stage_graph(run),
        lineage=diagrams.lineage(tables),
        entities=diagrams.entities(tables),
    )
    try:
        files = [output.resolve()] if output else _default_files(project)
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ConfigError(
            f"The report cannot be written: {error}", next_step="Give another --output."
        ) from None
    return files[0]


def _default_files(project: Project) -> list[Path]:
    """JupyterLab hides .kit/, so the page also goes in a folder that is as private, and as ignored by git."""
    folder = project.root / FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return [folder / "index.html", project.private() / "report.html"]


def _runs(project: Project, run_id: str | None, target: str | None) -> list[records.Run]:
    runs = [
        run for run in records.read_runs(project, target and project.target(target).name) if run.is_ordinary
    ]
    if not runs:
        raise ConfigError(
            f"There is no run{f' on {target}' if target else ''} to report on.",
            next_step="Start one with `kit run`, or `kit demo`.",
        )
    chosen = records.find_run(project, run_id) if run_id else runs[0]
    return [chosen, *(run for run in runs if run.target == chosen.target and run.id < chosen.id)]
