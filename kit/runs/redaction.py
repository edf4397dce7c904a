"""Which values a run treats as secrets, and how they are kept out of a saved notebook."""

import os
import re
from itertools import groupby
from typing import Any

from kit.project.config import Project, Target
from kit.project.credentials import register_credentials
from kit.project.secrets import register, scrub

_SETTING_NAME = re.compile(
    r"^KIT_|(^|_)(env|mode|level|region|host|port|user|username|account|role|database|db|schema|warehouse"
    r"|bucket|dir|path|file|tz|timezone|date|start|end|name|base_url)$",
    re.I,
)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def note_surroundings(project: Project, target: Target) -> None:
    """Register what a cell could print without ever asking `kit.secret` for it."""
    for name, value in os.environ.items():
        if len(value) >= 8 and name not in ("PWD", "OLDPWD"):
            register_credentials({name: value})
    for name, value in project.env_files(target).items():
        register_credentials({name: value})
        # Masking a harmless setting such as DEBUG=true or REGION=eu-west-1 would garble every log.
        is_setting = _SETTING_NAME.search(name) and re.fullmatch(r"[\w./:-]+", value)
        if len(value) >= 6 and not is_setting and not re.fullmatch(r"[\d.:-]{,10}", value):
            register(value)


def scrub_notebook(notebook: dict[str, Any]) -> dict[str, Any]:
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
