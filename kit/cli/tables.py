"""Commands on tables and targets."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import kit
from kit.cli.app import TargetOption, YesOption, app, confirm
from kit.display.blocks import show

if TYPE_CHECKING:
    from kit.project.config import Target

Table = Annotated[str, typer.Argument(help="A table, as layer.table.")]


def confirm_discard(target: "Target", question: str, yes: bool) -> None:
    """Ask before discarding data. A protected target takes only its name, typed or in KIT_CONFIRM."""
    if not target.is_protected:
        confirm(question, yes)
        return
    answer = os.environ.get("KIT_CONFIRM")
    if answer != target.name:
        with suppress(typer.Abort):
            answer = typer.prompt(f"{question} {target.name} is protected, so type its name")
    if answer != target.name:
        raise kit.ConfigError(
            f"The target {target.name} is protected, and --yes is not enough to discard its data.",
            "Nothing was changed.",
            f"Type its name when asked, or set KIT_CONFIRM={target.name}.",
        )


@app.command()
def drop(
    table: Table,
    column: Annotated[str | None, typer.Option(help="Remove only this column, from the past too.")] = None,
    target: TargetOption = None,
    yes: YesOption = False,
) -> None:
    """Remove a table, or one column, with every copy that the kit keeps."""
    from kit.admin.drop import describe_column_drop, describe_drop, drop_column, drop_table
    from kit.values.names import table_name

    connection = kit.connect(target)
    catalog, table = connection.catalog(), table_name(table, connection.project.layers)
    print(describe_drop(catalog, table) if column is None else describe_column_drop(catalog, table, column))
    confirm_discard(connection.target, "Go on?", yes)
    if column is None:
        drop_table(catalog, table)
    else:
        drop_column(catalog, table, column)
    print(f"Dropped {table}." if column is None else f"Dropped {column} from {table}.")


@app.command()
def adopt(
    table: Table,
    stage: Annotated[str, typer.Argument(help="Its new owner, as layer/name.")],
    target: TargetOption = None,
) -> None:
    """Hand a table to another stage."""
    from kit.admin import tables

    print(f"{table} passed from {tables.adopt(kit.connect(target), table, stage)} to {stage}.")


class _Quarantine(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--replay=TABLE` is a released form, and a flag takes no value."""
        parts = (arg.split("=", 1) if arg.startswith("--replay=") else [arg] for arg in args)
        return super().parse_args(ctx, [arg for part in parts for arg in part])


@app.command(cls=_Quarantine)
def quarantine(
    table: Annotated[str | None, typer.Argument(help="Only this table's rows.")] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Send the table's held rows through the gate again.")
    ] = False,
    target: TargetOption = None,
    yes: YesOption = False,
) -> None:
    """List the rows that gates set aside, or replay them."""
    from kit.admin import tables
    from kit.runs.recording import command_run

    connection = kit.connect(target)
    if not replay:
        show(tables.HeldRows(connection.catalog(), table and table.lower()).blocks())
        return
    if table is None:
        raise kit.ConfigError("--replay needs a table.", next_step="Name one that `kit quarantine` lists.")
    if connection.target.is_protected:
        confirm(f"{connection.target.name} is protected. Publish the rows that pass?", yes)
    with command_run(connection.project, connection.target, f"replay {table}") as run:
        show(tables.replay(connection, table, run).blocks())


@app.command()
def rollback(
    run: Annotated[
        str, typer.Argument(help="A run's id, a commit's number, or last: the target's newest run.")
    ],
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
    from kit.runs.records import find_run, read_runs

    project = load_project()
    if run == "last":
        target = project.target(target).name
        if (last := next(read_runs(project, target), None)) is None:
            raise kit.ConfigError(
                f"This project has no record of a run on {target}.",
                next_step="Choose the target with --target, or give a run's id or a commit's number.",
            )
        run = last.id
    elif not run.isdecimal():
        with suppress(kit.ConfigError):  # a run on another machine has no record here
            record = find_run(project, run)
            run, target = record.id, target or record.target
    connection = kit.connect(target)
    plan = plan_rollback(connection.catalog(), run, cascade)
    show(plan.blocks())
    confirm_discard(connection.target, "Go on?", yes)
    with command_run(connection.project, connection.target, f"rollback {run}") as plan.commit.run:
        undo = f"kit rollback --target {connection.target.name} {plan.commit.run}"
        print(f"Done, as commit {plan.commit.apply()}. To undo this: {undo}")


@app.command()
def clone(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The target to copy.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="The target to fill.")],
    tables: Annotated[list[str] | None, typer.Option(help="Only these tables, parted by commas.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many rows of each table.")] = None,
    at: Annotated[str | None, typer.Option(help="As it was at this time, or after this run.")] = None,
    include: Annotated[
        list[str] | None, typer.Option(help="Also copy these, though they may hold personal values.")
    ] = None,
    yes: YesOption = False,
) -> None:
    """Copy one target into another, with its personal columns masked."""
    from kit.admin.clone import Clone

    copy = Clone(kit.connect(source), kit.connect(to), _listed(tables), limit, at, _listed(include))
    if lost := copy.overwrites():
        confirm_discard(copy.to.target, f"{to} already holds {', '.join(lost)}. Discard all of these?", yes)
    copy.apply()
    show(copy.blocks())


@app.command()
def diff(
    a: Annotated[str, typer.Argument(help="A target.")],
    b: Annotated[str, typer.Argument(help="Another target.")],
    table: Annotated[str | None, typer.Argument(help="Compare only this table.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(help="Match the table's rows by these columns, parted by commas.")
    ] = None,
) -> None:
    """Compare the schemas and rows of two targets. Exits 1 if they differ."""
    from kit.admin.diff import diff

    found = diff(kit.connect(a), kit.connect(b), table, _listed(key))
    show(found.blocks())
    raise typer.Exit(0 if found.same else 1)


def _listed(option: list[str] | None) -> list[str]:
    return [name.strip() for given in option or () for name in given.split(",")]
