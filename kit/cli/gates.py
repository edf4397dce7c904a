"""`kit check` and `kit suggest`."""

from typing import Annotated

import typer

from kit.cli.app import TargetOption, app


@app.command()
def check(
    tables: Annotated[list[str] | None, typer.Argument(help="Tables to gate; all by default.")] = None,
    docs: Annotated[bool, typer.Option("--docs", help="Also build Great Expectations' Data Docs.")] = False,
    suites_only: Annotated[bool, typer.Option("--suites-only", help="Do not open the warehouse.")] = False,
    target: TargetOption = None,
) -> None:
    """Validate the suites and the stages' queries, and gate the tables that are stored."""
    import kit
    from kit.display.blocks import show
    from kit.gates import refuse_stray_suites
    from kit.gates.data_docs import build_data_docs
    from kit.gates.stored import judge_stored, valid_suites
    from kit.project.config import load_project
    from kit.runs.redaction import note_surroundings
    from kit.runs.validation import validate

    project = load_project()
    suites = valid_suites(project)
    print(f"Valid suites: {len(suites)}")
    if suites_only:
        refuse_stray_suites(project, set(), None)
        return
    connection = kit.connect(target)
    validate(project, connection.target.name)
    for each in project.targets.values():  # Data Docs show the runs of every target
        note_surroundings(project, each)
    report = judge_stored(connection, tables or ())
    show(report.blocks() if report.verdicts else ["No table was gated."])
    if waiting := sorted(set(tables or suites) - set(connection.tables())):
        print(f"Not stored yet: {', '.join(waiting)}")
    if docs:
        print(f"Data Docs: {build_data_docs(project, report.results)}")
    raise typer.Exit(0 if report.success else 1)


@app.command()
def suggest(
    table: Annotated[str, typer.Argument(help="A stored table, as layer.table.")], target: TargetOption = None
) -> None:
    """Write a first suite for a table. An existing one is never overwritten."""
    import kit
    from kit.gates import authoring
    from kit.gates.stored import stored_subject

    connection = kit.connect(target)
    subject = stored_subject(connection, connection.catalog(), table)
    print(f"Wrote {authoring.suggest(connection.warehouse, subject)}")
