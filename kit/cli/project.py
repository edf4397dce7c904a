"""`kit init`, `kit demo` and `kit report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kit.cli.app import TargetOption, YesOption, app, confirm


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder.")] = Path(),
    empty: Annotated[bool, Option("--empty", help="Leave out the NHL pipeline.")] = False,
    workflow: Annotated[
        bool, Option("--workflow", help="Add a GitHub workflow that reviews pull requests.")
    ] = False,
) -> None:
    """Make a new project. It overwrites no file."""
    from kit.demo import scaffold

    print(*scaffold.init(folder, empty), sep="\n")
    offer = "`kit init --workflow` adds a GitHub workflow that runs `kit plan` on each pull request."
    print(scaffold.add_workflow(folder) if workflow else offer)
    step = "add a notebook under notebooks/raw/, then `kit run`" if empty else "try `kit demo`"
    print(f"Next: in that folder, {step}.")


@app.command()
def demo(
    days: Annotated[int, Option(min=1, help="How many more days to load. The season has 192.")] = 14,
    target: Annotated[str, Option("--target", "-t", help="A target in kit.toml.")] = "demo",
    yes: YesOption = False,
) -> None:
    """Run the NHL pipeline on an invented season, offline."""
    from kit.demo import tour

    project = tour.demo_project()
    chosen = project.target(target)
    if chosen.is_protected:
        confirm(f"Load invented games into the protected target {chosen.name}?", yes)
    tour.demo(project, chosen, days)


@app.command()
def report(
    run: Annotated[str | None, Argument(help="A run's id. By default, the newest run.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, kit-report/index.html.")
    ] = None,
    target: TargetOption = None,
) -> None:
    """Write one HTML page about a run and those before it."""
    from kit.project.config import load_project
    from kit.runs.report import write_report

    print(f"Wrote {write_report(load_project(), run, target, output)}")
