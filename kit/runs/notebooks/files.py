"""A notebook as a file: injecting parameters, and saving it without secrets."""

import copy
import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat

from kit.project.secrets import scrub
from kit.project.system import replace_file
from kit.runs import parameters

INJECTED = "injected-parameters"
HIDDEN = "_kit_secrets"  # the kernel's variable for values that the notebook's text must not hold
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def parameterize(
    notebook: nbformat.NotebookNode, values: dict[str, Any]
) -> tuple[nbformat.NotebookNode, str]:
    """A copy with the values injected as papermill would, and code that hands over the secret ones."""
    hidden = {name: value for name, value in values.items() if parameters.is_hidden(value)}
    code = {name: parameters.as_code(value) for name, value in values.items()}
    code |= {name: f"{HIDDEN}[{name!r}]" for name in hidden}
    notebook, cells = copy.deepcopy(notebook), []
    for number, cell in enumerate(notebook.cells, 1):
        cell.metadata["kit_cell"] = number
        if INJECTED not in cell.metadata.get("tags", []):  # an earlier run's values must not linger
            cells.append(cell)
        if lines := [f"{name} = {code[name]}" for name in parameters.declared_in(cell) if name in code]:
            cell.source = parameters.override(cell.source, code)
            source = "\n".join(["# Parameters", *lines])
            cells.append(nbformat.v4.new_code_cell(source, metadata={"tags": [INJECTED]}))
    notebook.cells = cells
    notebook.metadata["papermill"] = {"parameters": {n: parameters.saved(v) for n, v in values.items()}}
    handover = f"{HIDDEN} = {parameters.as_code(hidden)}\n"
    for name in (name for name, value in hidden.items() if isinstance(value, str)):
        handover += f"__import__('kit.project.secrets').project.secrets.register({code[name]})\n"
    return notebook, handover


def save_notebook(notebook: dict[str, Any], file: Path) -> None:
    """Write the notebook and its log afresh, so that a secret learnt late is gone from earlier cells too."""
    clean = _scrub_notebook(notebook)
    replace_file(file, json.dumps(clean, indent=1).encode())
    lines = []
    for cell in clean["cells"]:
        for output in cell.get("outputs", []):
            text = output.get("text") or output.get("data", {}).get("text/plain")
            text = text or "\n".join(output.get("traceback", []))
            lines.append(f"[cell {cell['metadata'].get('kit_cell', '+')}]\n{text.rstrip()}\n")
    replace_file(file.with_suffix(".log"), "".join(lines).encode(errors="replace"))


def _scrub_notebook(notebook: dict[str, Any]) -> dict[str, Any]:
    """A copy without secrets. The format's own words stay, so that it is still a notebook."""
    cells = [_scrub_fields(cell, "source", "metadata") for cell in notebook["cells"]]
    for cell in cells:
        if "outputs" in cell:
            cell["outputs"] = [_scrub_output(output) for output in _join_streams(cell["outputs"])]
    return _scrub_fields(notebook, "metadata") | {"cells": cells}


def plain_traceback(lines: list[str]) -> str:
    """Without colours, whose codes could fall in the middle of a secret."""
    return _COLOURS.sub("", "\n".join(lines))


def _scrub_output(output: dict[str, Any]) -> dict[str, Any]:
    if "traceback" in output:
        output = {**output, "traceback": plain_traceback(output["traceback"]).split("\n")}
    clean = _scrub_fields(output, "text", "evalue", "traceback", "metadata")
    if "data" in output:
        pictures = ("image/png", "image/jpeg")
        clean["data"] = {
            kind: data if kind in pictures else scrub(data) for kind, data in output["data"].items()
        }
    return clean


def _scrub_fields(node: dict[str, Any], *fields: str) -> dict[str, Any]:
    return {key: scrub(value) if key in fields else value for key, value in node.items()}


def _join_streams(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A secret may arrive in pieces, each flushed by itself."""
    joined: list[dict[str, Any]] = []
    for name, group in groupby(outputs, key=lambda output: output.get("name")):
        pieces = list(group)
        joined += [{**pieces[0], "text": "".join(piece["text"] for piece in pieces)}] if name else pieces
    return joined
