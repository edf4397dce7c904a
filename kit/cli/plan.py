"""kit plan."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kit.cli.app import TargetOption, app
from kit.cli.runs import ParamOption, _params
from kit.project.errors import ConfigError
from kit.project.system import collector_paused


@app.command()
def plan(
    stages: Annotated[
        list[str] | None, Argument(help="Run these too. Only a stage that is named may fetch a source.")
    ] = None,
    param: ParamOption = None,
    target: TargetOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the review as JSON.")] = False,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Also write it as Markdown.")] = None,
    rows: Annotated[bool, Option("--rows", help="Show some changed rows, and errors in full.")] = False,
) -> None:
    """Show what the working copy would do to a target, and change nothing there.

    It exits 1 if a stage or a gate would fail, and 3 if a stage could not be planned.
    """
    with collector_paused():
        from kit.admin.plan import plan
        from kit.display.blocks import show

    atexit.register(gc.freeze)  # a last collection would only delay the exit
    review = plan(*stages or (), target=target, params=_params(param), rows=rows)
    if as_json:
        print(review.to_json())
    else:
        show(review.blocks())
    if markdown:
        try:
            markdown.write_text(review.to_markdown(), encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"{markdown} cannot be written: {error.strerror}.") from None
    raise typer.Exit(1 if review.fails else 3 if review.not_planned else 0)
