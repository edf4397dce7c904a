"""`kit.airbyte`: the streams of an Airbyte connector as sources."""

import re
import sys
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from kit.project.config import current
from kit.project.errors import ConfigError
from kit.project.secrets import reveal
from kit.sources.airbyte.connector import Connector
from kit.sources.airbyte.stream import Stream
from kit.sources.calls import checked

PYTHON = "3.11"  # many connectors do not run on a later one
_PACKAGE = re.compile(r"(?:airbyte-)?(?:source-)?([a-z0-9][a-z0-9-]*)\s*([=<>~!].*)?")


class Airbyte:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def __repr__(self) -> str:
        return f"kit.airbyte({self._connector.name!r})"

    def streams(self) -> list[str]:
        return sorted(self._connector.catalog(*current()))

    @checked
    def stream(self, name: str, key: Any = None, types: Mapping[Any, Any] | None = None) -> Stream:
        """`key` defaults to the stream's own. One with a key is read incrementally, where it can be."""
        return Stream(self._connector, name, key, types)


@checked
def airbyte(
    connector: str | PathLike[str] | Sequence[str],
    config: Mapping[str, Any] | None = None,
    version: str | None = None,
) -> Airbyte:
    """`connector` is a package's name, a manifest's path, or a command as a list. `version` is the
    package's, or for a manifest that of airbyte-cdk."""
    settings = reveal(dict(config or {}))
    if isinstance(connector, list | tuple) and connector:
        command = [fspath(part) for part in connector]
        return Airbyte(Connector(" ".join([Path(command[0]).stem, *command[1:]]), command, settings))
    text = fspath(connector) if isinstance(connector, str | PathLike) else ""
    pin = version if not version or version[0] in "=<>~!" else f"=={version}"
    if text.endswith((".yaml", ".yml", ".json")):
        command = _through_uv(f"airbyte-cdk{pin or '>=7,<8'}", "source-declarative-manifest")
        return Airbyte(Connector(text, command, settings, manifest=text))
    if found := _PACKAGE.fullmatch(text):
        name = f"airbyte-source-{found[1]}"
        return Airbyte(
            Connector(name, _through_uv(name + (pin or found[2] or ""), f"source-{found[1]}"), settings)
        )
    raise ConfigError(
        f"{connector!r} names no connector.",
        next_step='Give a package such as "airbyte-source-stripe", a .yaml file, or a command as a list.',
    )


def _through_uv(requirement: str, program: str) -> list[str]:
    """uv builds the environment once and keeps it in its cache."""
    python = sys.executable if sys.version.startswith(f"{PYTHON}.") else PYTHON
    return [find_uv_bin(), "tool", "run", "--quiet", "--python", python, "--from", requirement, program]
