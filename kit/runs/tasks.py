"""A stage that is ready to run: its file read, and its parameters settled."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kit.project.config import Project, Target
from kit.project.errors import ConfigError, nearest
from kit.project.secrets import reveal
from kit.runs import parameters
from kit.runs.graph import Node
from kit.runs.parameters import Parameter


@dataclass
class Task:
    node: Node
    declared: dict[str, Parameter]
    notebook: Any = None  # None for a SQL model
    values: dict[str, Any] = field(default_factory=dict)  # what the run sets
    timeout: float | None = None
    missing: dict[str, ConfigError] = field(default_factory=dict)  # the parameters whose secrets are not set

    def saved_values(self) -> dict[str, Any]:
        return {name: parameters.saved(value) for name, value in self.values.items()}

    def default(self, name: str) -> Any:
        default = self.declared[name].default
        return default if default is msgspec.UNSET else parameters.saved(default)

    def open_values(self) -> dict[str, Any]:
        """Defaults and given values alike, as JSON, leaving out secrets."""
        values = {name: parameter.default for name, parameter in self.declared.items()} | self.values
        return {
            name: parameters.saved(value)
            for name, value in values.items()
            if value is not msgspec.UNSET and not parameters.is_hidden(value) and name not in self.missing
        }

    def refuse_missing(self) -> None:
        for error in self.missing.values():
            raise error


def prepare(project: Project, target: Target, nodes: list[Node], given: dict[str, Any]) -> dict[str, Task]:
    """Read the stages' files, and type the values of the parameters that each declares."""
    tasks = {node.name: _model(node) if node.is_model else _notebook(node) for node in nodes}
    for stage, task in tasks.items():
        settings = task.node.settings
        refuse_undeclared(settings.params, [task], f"{stage} does not declare, though kit.toml gives it,")
        for name, value in (target.params | settings.params | given).items():
            if name not in task.declared:
                continue
            try:
                value = _expand(value, project, target)
            except ConfigError as error:  # a plan needs no secret of a stage that it does not run
                task.missing[name] = error
            else:
                task.values[name] = task.declared[name].typed(value, stage)
        parameters.as_code(task.values)  # a value that cannot be passed is refused now
        task.timeout = parameters.duration(settings.timeout).total_seconds() if settings.timeout else None
    return tasks


def refuse_undeclared(names: Iterable[str], tasks: Iterable[Task], opening: str) -> None:
    tasks = list(tasks)
    valid = {name for task in tasks for name in task.declared}
    for name in sorted(set(names) - valid):
        for error in (task.node.usage.error for task in tasks if task.node.is_model):
            if error:  # that model may be the one that declares it
                raise error
        raise ConfigError(
            f"{opening} the parameter {name}. {nearest(name, valid)}",
            "No stage has run.",
            "Correct the name, or declare it: in a notebook's cell that is tagged `parameters`, "
            "or as :name in a SQL model.",
        )


def _expand(value: Any, project: Project, target: Target) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item, project, target) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, project, target) for item in value]
    return reveal(project.expand(value, target)) if type(value) is str else value


def _model(node: Node) -> Task:
    declared = {}
    for model in () if node.usage.error else node.usage.models:
        declared = {name: Parameter(name, Any, msgspec.UNSET) for name in model.parameters()}
        for name, default in model.defaults.items():
            declared[name] = Parameter(name, Any if default is None else type(default), default)
    return Task(node, declared)


def _notebook(node: Node) -> Task:
    import nbformat  # slow to import, and models need none

    try:
        text = node.file.read_text(encoding="utf-8-sig")
        if node.file.suffix == ".py":
            import jupytext

            notebook = jupytext.reads(text, fmt="py")
        else:
            notebook = nbformat.reads(text, as_version=4)
        notebook = nbformat.v4.upgrade(notebook)
        declared = {n: found for cell in notebook.cells for n, found in parameters.declared_in(cell).items()}
    except Exception as error:
        raise ConfigError(
            f"{node.file} cannot be read: {type(error).__name__}: {str(error)[:200]}",
            "No stage has run.",
            "Open the notebook and correct it.",
        ) from None
    return Task(node, declared, notebook)
