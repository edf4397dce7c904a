"""Running a SQL model: a `.sql` file as a stage of its own, or a `%%kit` cell in a notebook's stage."""

from collections.abc import Callable
from typing import Any

from kit.project.config import Project, load_project, using
from kit.project.context import RunContext, running
from kit.project.errors import ConfigError
from kit.stages.connection import connect
from kit.stages.models import Model, parse_cell
from kit.stages.stage import Stage
from kit.stages.stage import stage as open_stage


def publish_model(project: Project, context: RunContext, model: Model, values: dict[str, Any]) -> None:
    with using(project), running(context):
        stage = open_stage()
        model.draft(stage, values)
        stage.publish()


def run_cell(
    line: str, cell: str, variables: dict[str, Any], adapt: Callable[[Model], Model] = lambda model: model
) -> Any:
    """Draft the cell's table, or with no `-- table:` give its rows. Each `:name` is that variable."""
    if line.strip():
        raise ConfigError("%%kit takes no arguments.", next_step="Put settings below it: `-- table: ...`.")
    stage = _stage_among(variables)
    model = adapt(parse_cell(stage.project if stage else load_project(), cell, "This cell"))
    values = {name: variables[name] for name in model.parameters() if name in variables}
    if model.table and stage:
        model.draft(stage, values)
        return stage.table(model.table)
    if model.table:
        raise ConfigError(
            f"There is no stage to draft {model.table} in.",
            next_step='Run `stage = kit.stage("layer/name")` in a cell above.',
        )
    for name in model.lines.keys() - {"params", "dialect"}:
        raise model.error(model.lines[name], f"`{name}` needs a table.", "Add a line `-- table: layer.name`.")
    return model.expression(stage or connect(), values)


def _stage_among(variables: dict[str, Any]) -> Stage | None:
    """The variable `stage`, else the only stage. IPython keeps old results under names that start with _."""
    stages = {name: value for name, value in variables.items() if isinstance(value, Stage) and name[0] != "_"}
    if "stage" not in stages and len(set(map(id, stages.values()))) > 1:
        raise ConfigError(
            f"%%kit cannot choose among the stages {', '.join(stages)}.",
            next_step="Name one of them `stage`.",
        )
    return stages.get("stage") or next(iter(stages.values()), None)
