"""Commands on tables and targets."""

from contextlib import suppress
from typing import Annotated

import typer

import kit
from kit.cli.app import TargetOption, YesOption, app, confirm

Table = Annotated[str, typer.Argument(help="A table, as layer.table.")]


@app.command()
def drop(table: Table, target: TargetOption = None, yes: YesOption = False) -> None:
    """Remove a table with every copy that the kit keeps."""
    from kit.admin import tables

    connection = kit.connect(target)
    print(tables.describe_drop(connection, table))
    confirm("Go on?", yes)
    tables.drop(connection, table)
    print(f"Dropped {table}.")


@app.command()
def adopt(
    table: Table,
    stage: Annotated[str, typer.Argument(help="Its new owner, as layer/name.")],
    target: TargetOption = None,
) -> None:
    """Hand a table to another stage."""
    from kit.admin import tables

    print(f"{table} passed from {tables.adopt(kit.connect(target), table, stage)} to {stage}.")


@app.command()
def quarantine(
    table: Annotated[str | None, typer.Argument(help="Show only this table's rows.")] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Send its held rows through the gate again.")
    ] = None,
    target: TargetOption = None,
    yes: YesOption = False,
) -> None:
    """List the rows that gates set aside, or replay them."""
    from kit.admin import tables
    from kit.runs.recording import command_run

    connection = kit.connect(target)
    if replay is None:
        print(tables.HeldRows(connection.catalog(), table and table.lower()))
        return
    if connection.target.is_protected:
        confirm(f"{connection.target.name} is protected. Publish the rows that pass?", yes)
    with command_run(connection.project, connection.target, f"replay {replay}") as run:
        print(tables.replay(connection, replay, run))


@app.command()
def rollback(
    run: Annotated[str, typer.Argument(help="A run's id, or a commit's number.")],
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Also undo the later runs that built on it.")
    ] = False,
    target: TargetOption = None,
    yes: YesOption = False,
) -> None:
    """Restore the rows and cursors from before a run."""
    from kit.admin.rollback import plan_rollback
    from kit.project.config import load_project
    from kit.runs.recording import command_run
    from kit.runs.records import find_run

    with suppress(kit.ConfigError):  # a run on another machine has no record here
        if not run.isdecimal():
            record = find_run(load_project(), run)
            run, target = record.id, target or record.target
    connection = kit.connect(target)
    plan = plan_rollback(connection.catalog(), run, cascade)
    print(plan)
    confirm("Go on?", yes)
    with command_run(connection.project, connection.target, f"rollback {run}") as plan.commit.run:
        print(f"Done, as commit {plan.commit.apply()}. To undo this: kit rollback {plan.commit.run}")


@app.command()
def clone(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The target to copy.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="The target to fill.")],
    tables: Annotated[list[str] | None, typer.Option(help="Only these tables, parted by commas.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many rows of each table.")] = None,
    at: Annotated[str | None, typer.Option(help="As it was at this time, or after this run.")] = None,
    yes: YesOption = False,
) -> None:
    """Copy one target into another, cursors included."""
    from kit.admin.clone import Clone

    listed = [name.strip() for given in tables or () for name in given.split(",")]
    copy = Clone(kit.connect(source), kit.connect(to), listed, limit, at)
    if lost := copy.overwrites():
        confirm(f"{to} already holds {', '.join(lost)}. Discard all of these?", yes)
    copy.apply()
    print(copy)


@app.command()
def diff(
    a: Annotated[str, typer.Argument(help="A target.")],
    b: Annotated[str, typer.Argument(help="Another target.")],
    table: Annotated[str | None, typer.Argument(help="Compare only this table.")] = None,
) -> None:
    """Compare the schemas and rows of two targets. Exits 1 if they differ."""
    from kit.admin.diff import diff

    found = diff(kit.connect(a), kit.connect(b), table)
    print(found)
    raise typer.Exit(0 if found.same else 1)
