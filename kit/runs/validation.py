"""What `kit check` and `kit run --dry-run` find without running a stage: syntax errors, and SQL that names a
table or a column that its inputs lack. SQL runs on empty copies of those inputs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from kit import engines
from kit.project.config import Project, Target
from kit.project.errors import ConfigError, KitError
from kit.query.translate.sql import translate
from kit.runs import summary
from kit.runs.discovery import layer_of
from kit.runs.graph import Graph, read_graph
from kit.runs.scratch import Scratch
from kit.runs.tasks import Task, prepare
from kit.stages.connection import Connection
from kit.stages.magic import publish_model
from kit.stages.models import Model
from kit.values.names import COMMIT


def validate(project: Project, target_name: str | None = None) -> None:
    """Check every stage of the project, and that its SQL runs on every target's engine."""
    graph, target = read_graph(project), project.target(target_name)
    # A notebook's parameters may need secrets, which a check should not.
    models = prepare(project, target, [node for node in graph.values() if node.is_model], {})
    tasks = {name: models.get(name) or Task(node, {}) for name, node in graph.items()}
    validate_tasks(project, target, graph, tasks, summary.say, project.targets.values())


def validate_tasks(
    project: Project,
    target: Target,
    graph: Graph,
    tasks: dict[str, Task],
    say: summary.Say,
    also_for: Iterable[Target] = (),
) -> None:
    """Raise one error for all that is wrong with these stages, which are in the graph's order."""
    problems = [task.node.usage.error.cause for task in tasks.values() if task.node.usage.error]
    if any(task.node.usage.models for task in tasks.values()):
        with engines.sharing(), Connection(project, target) as stored:
            trial = _Trial(stored, graph, say, {each.engine for each in (target, *also_for)})
            # Opening the file for each statement would take longer with every table in it.
            with trial.scratch.connection.warehouse.hold(write=True):
                for task in tasks.values():
                    problems += trial.check(task)
        if trial.unchecked:
            say(f"Columns not checked, for want of an input or a parameter: {summary.some(trial.unchecked)}.")
    if problems:
        raise ConfigError(
            "\n".join(problems),
            "No stage has run.",
            "Correct the code. If a notebook is about to add that column, run the notebook first.",
        )


class _Trial:
    def __init__(self, stored: Connection, graph: Graph, say: summary.Say, run_on: set[str]) -> None:
        self.stored, self.graph, self.say, self.run_on = stored, graph, say, run_on
        self.scratch = Scratch(stored.project, stored.target)
        self.known: dict[str, bool] = {}  # for each table met: whether the scratch has its columns
        self.unchecked: list[str] = []

    def check(self, task: Task) -> list[str]:
        node, problems = task.node, []
        if node.is_model:  # its stored columns may be out of date
            self.known |= dict.fromkeys(node.usage.writes, False)
        for model in () if node.usage.error else node.usage.models:
            try:
                if self._has_inputs(task, model):
                    self._try(task, model)
                    self._translate(task, model)
                elif node.name not in self.unchecked:
                    self.unchecked.append(node.name)
            except KitError as error:
                problems.append(error.cause)
        return problems

    def _has_inputs(self, task: Task, model: Model) -> bool:
        layers = self.stored.project.layers
        if model.reads(layers) & task.node.usage.writes or model.reads_elsewhere(layers):
            return False
        if COMMIT in model.query.lower():  # the copies lack it
            return False
        copied = [self._copy(table, model) for table in sorted(model.reads(layers))]
        return all(copied) and {*model.defaults, *task.values} >= set(model.parameters())

    def _try(self, task: Task, model: Model) -> None:
        try:
            if task.node.is_model:
                # A view must stand on published tables, which the copies are not.
                table = replace(model, kind="table") if model.kind == "view" else model
                context = self.scratch.context(task.node.name, task.open_values())
                publish_model(self.scratch.project, context, table, task.values)
                self.known |= dict.fromkeys(task.node.usage.writes, True)
            else:
                model.expression(self.scratch.connection, task.values)
        except KitError:
            if model.dialect == self.scratch.connection.target.engine or self.stored.target.is_file:
                raise
            model.expression(self.stored, task.values)  # it may be SQL that only the target's engine has

    def _translate(self, task: Task, model: Model) -> None:
        """The scratch is a DuckDB, which runs SQL that another target's engine lacks."""
        project = self.stored.project
        if all(target.is_file for target in project.targets.values()):
            return
        shape_of, values = self.scratch.connection.catalog().shape, model.defaults | task.values
        for engine in sorted(self.run_on):
            with model.located():
                translate(model.query, model.dialect, engine, shape_of, values, portable=True)

    def _copy(self, table: str, reader: Model) -> bool:
        """Give the scratch an empty table with the stored one's columns, if there is one."""
        if table not in self.known:
            shape = self._catalog and self._catalog.shape(table)
            self.known[table] = bool(shape)
            warehouse = self.scratch.connection.warehouse
            if shape:
                with warehouse.hold(write=True):
                    # With this column, a table that has no entry would pass for a crash's leftover.
                    warehouse.reshape(table, None, {name: shape[name] for name in shape if name != COMMIT})
            elif self._catalog and not self._is_written(table):
                raise reader.error(
                    reader.line_with(table),
                    f"No stage writes {table}, and the target {self.stored.target.name} has no such table.",
                )
        return self.known[table]

    def _is_written(self, table: str) -> bool:
        peers = (node for name, node in self.graph.items() if layer_of(name) == layer_of(table))
        return any(node.usage.may_write(table) for node in peers)

    @cached_property
    def _catalog(self) -> Any:
        try:
            return self.stored.catalog()
        except KitError as error:
            self.say(f"The target's columns could not be read. {error.cause}")
            return None
