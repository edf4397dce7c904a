"""`kit.airbyte`: the streams of an Airbyte connector as sources."""

import re
import sys
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from kit.project.config import current
from kit.project.errors import ConfigError
from kit.sources.airbyte.connector import Connector
from kit.sources.airbyte.stream import Stream
from kit.sources.calls import Dict, checked
from kit.sources.cursor.options import DuplicatesOption

PYTHON = "3.11"  # many connectors do not run on a later one
_PACKAGE = re.compile(r"(?:airbyte-)?(?:source-)?([a-z0-9][a-z0-9-]*)\s*([=<>~!].*)?")


class Airbyte:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def __repr__(self) -> str:
        return f"kit.airbyte({self._connector.name!r})"

    def streams(self) -> list[str]:
        """The names of the connector's streams.

        Example:
            kit.airbyte("airbyte-source-faker", {"count": 100}).streams()
        """
        return sorted(self._connector.catalog(*current()))

    @checked
    def stream(
        self,
        name: str,
        key: Any = None,
        types: Dict = None,
        duplicates: DuplicatesOption = "refuse",
        keep_deleted: bool = False,
        accept_altered: bool = False,
    ) -> Stream:
        """One stream, for `stage.load`. With a key it is read incrementally, if the connector can do that.

        An incremental stream with a key merges, and an older record never overwrites a newer one. One that is
        only incremental and has no key appends; if it has a cursor field, records that are already stored are
        left out. Any other replaces the table. A load commits nothing if the connector exits with an error,
        reports one, leaves the stream unfinished, or writes a broken record or a line of 128 MB.

        Args:
            name: One of the names that `streams()` gives.
            key: The field or fields that tell records apart. By default, the stream's primary key.
            types: Ibis type names by field. A value that does not fit fails the load.
            duplicates: Records that differ but share a key and a cursor value, with no state between them,
                fail the load. "last" keeps the last one sent.
            keep_deleted: True stores a record that has `_ab_cdc_deleted_at`. Otherwise it deletes its row.
            accept_altered: True loads a record in which the connector cut or nulled a value, with a warning.
                Otherwise it fails the load.

        Example:
            stage.load("raw.customers", stripe.stream("customers"))
        """
        return Stream(self._connector, name, key, types, duplicates, keep_deleted, accept_altered)


@checked
def airbyte(
    connector: str | PathLike[str] | Sequence[str],
    config: Dict = None,
    version: str | None = None,
) -> Airbyte:
    """An Airbyte source connector, run as a process of its own.

    uv installs a package, or airbyte-cdk for a manifest, in a cached Python 3.11 environment. The config
    reaches the connector in a private file under .kit/, which is removed afterwards, and the settings that it
    marks as secret are masked. A rotated credential goes to the token store. The connector's other changes to
    its config last until you edit yours.

    Args:
        connector: A package such as "airbyte-source-stripe", the path of a manifest from the project's
            folder, or a command as a list.
        config: The connector's settings. Give credentials through `kit.secret`.
        version: The package's, such as "2.1.0" or ">=2,<3". For a manifest, that of airbyte-cdk: by default 7.

    Example:
        stripe = kit.airbyte("airbyte-source-stripe", {"account_id": "acct_1", "client_secret": kit.secret("KEY")})
        stage.load("raw.customers", stripe.stream("customers"))
    """
    settings = dict(config or {})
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
