"""A stage's notebook, with its parameters settled."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import nbformat

from kit.project.config import Project, Target
from kit.project.errors import ConfigError, nearest
from kit.project.secrets import reveal
from kit.runs import parameters
from kit.runs.plan import Node

INJECTED = "injected-parameters"
HIDDEN = "_kit_secrets"  # the kernel's variable for values that the notebook's text must not hold


@dataclass
class Notebook:
    node: Node
    content: nbformat.NotebookNode
    declared: dict[str, parameters.Parameter]
    values: dict[str, Any]  # what the run sets
    timeout: float | None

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
            if value is not msgspec.UNSET and not parameters.is_hidden(value)
        }

    def parameterized(self) -> tuple[nbformat.NotebookNode, str]:
        """A copy with the values injected as papermill would, and code that hands over the secret ones."""
        hidden = {name: value for name, value in self.values.items() if parameters.is_hidden(value)}
        code = {name: parameters.as_code(value) for name, value in self.values.items()}
        code |= {name: f"{HIDDEN}[{name!r}]" for name in hidden}
        notebook, cells = copy.deepcopy(self.content), []
        for number, cell in enumerate(notebook.cells, 1):
            cell.metadata["kit_cell"] = number
            if INJECTED not in cell.metadata.get("tags", []):  # an earlier run's values must not linger
                cells.append(cell)
            lines = [f"{name} = {code[name]}" for name in _declared_in(cell) if name in code]
            if lines:
                source = "\n".join(["# Parameters", *lines])
                cells.append(nbformat.v4.new_code_cell(source, metadata={"tags": [INJECTED]}))
        notebook.cells = cells
        notebook.metadata["papermill"] = {"parameters": self.saved_values()}
        handover = f"{HIDDEN} = {parameters.as_code(hidden)}\n"
        for name in (name for name, value in hidden.items() if isinstance(value, str)):
            handover += f"__import__('kit.project.secrets').project.secrets.register({code[name]})\n"
        return notebook, handover


def prepare(
    project: Project, target: Target, nodes: list[Node], given: dict[str, Any]
) -> dict[str, Notebook]:
    """Read the notebooks, and type the values of the parameters that each declares."""
    notebooks = {node.name: _read(node) for node in nodes}
    for stage, notebook in notebooks.items():
        own = notebook.node.settings.params
        refuse_undeclared(own, [notebook], f"{stage} does not declare, though kit.toml gives it,")
        for name, value in (target.params | own | given).items():
            if name in notebook.declared:
                notebook.values[name] = notebook.declared[name].typed(_expand(value, project, target), stage)
        notebook.parameterized()  # a value that cannot be passed is refused now
    return notebooks


def refuse_undeclared(names: Iterable[str], notebooks: Iterable[Notebook], opening: str) -> None:
    valid = {name for notebook in notebooks for name in notebook.declared}
    for name in sorted(set(names) - valid):
        raise ConfigError(
            f"{opening} the parameter {name}. {nearest(name, valid)}",
            "No stage has run.",
            "Correct the name, or assign it in the notebook's cell that is tagged `parameters`.",
        )


def _expand(value: Any, project: Project, target: Target) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item, project, target) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, project, target) for item in value]
    return reveal(project.expand(value, target)) if type(value) is str else value


def _read(node: Node) -> Notebook:
    try:
        text = node.notebook.read_text(encoding="utf-8-sig")
        if node.notebook.suffix == ".py":
            import jupytext

            content = jupytext.reads(text, fmt="py")
        else:
            content = nbformat.reads(text, as_version=4)
        content = nbformat.v4.upgrade(content)
        declared = {name: found for cell in content.cells for name, found in _declared_in(cell).items()}
    except Exception as error:
        raise ConfigError(
            f"{node.notebook} cannot be read: {type(error).__name__}: {str(error)[:200]}",
            "No stage has run.",
            "Open the notebook and correct it.",
        ) from None
    timeout = node.settings.timeout
    return Notebook(
        node, content, declared, {}, parameters.duration(timeout).total_seconds() if timeout else None
    )


def _declared_in(cell: nbformat.NotebookNode) -> dict[str, parameters.Parameter]:
    tagged = cell.cell_type == "code" and "parameters" in cell.metadata.get("tags", [])
    return parameters.declared(cell.source) if tagged else {}
