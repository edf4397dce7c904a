"""kit provision."""

from typing import Annotated

import typer

from kit.cli.app import TargetOption, app


@app.command()
def provision(
    target: TargetOption = None,
    apply: Annotated[bool, typer.Option("--apply", help="Run the script instead of printing it.")] = False,
) -> None:
    """Print the script that sets up a Snowflake target: schemas, warehouses, roles and users."""
    from kit.engines import provisioning
    from kit.project.config import load_project

    project = load_project()
    setup = provisioning(project, project.target(target))
    print(f"Ran {setup.apply()} statements." if apply else setup.script())
