"""kit lineage."""

from typing import Annotated

import typer

import kit
from kit.cli.app import TargetOption, app
from kit.display.blocks import show


@app.command()
def lineage(
    name: Annotated[str, typer.Argument(help="A table or a column, as layer.table or layer.table.column.")],
    downstream: Annotated[bool, typer.Option("--downstream", help="Show what is built on it.")] = False,
    target: TargetOption = None,
) -> None:
    """Print where a published table or column comes from."""
    from kit.stages.describing import lineage_lines

    show(lineage_lines(kit.connect(target).catalog(), name, downstream))
