"""A connector with its config: its secrets, its catalog, and the credentials that it rotates."""

import hashlib
import json
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import yaml

from kit.project.config import Project, Target
from kit.project.credentials import leaves, register_credentials
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import scrub
from kit.sources.airbyte.protocol import Message, messages
from kit.sources.tokens import TokenStore


class Connector:
    def __init__(
        self, name: str, command: list[str], config: dict[str, Any], manifest: str | None = None
    ) -> None:
        self.name, self._command, self._manifest = name, command, manifest
        self._config = msgspec.to_builtins(config, enc_hook=str)
        self._secret_names: set[Any] | None = None
        self._streams: dict[str, dict[str, Any]] = {}
        register_credentials(self._config)

    def settings_digest(self) -> str:
        """It changes with the config, but not with a credential."""
        public = sorted(json.dumps(leaf) for leaf in leaves(self._config) if scrub(leaf[1]) == leaf[1])
        return hashlib.sha256(json.dumps(public).encode()).hexdigest()[:12]

    def catalog(self, project: Project, target: Target) -> dict[str, dict[str, Any]]:
        if not self._streams:
            catalogs = [
                message.catalog for message in self.run(project, target, "discover") if message.catalog
            ]
            for stream in (stream for catalog in catalogs for stream in catalog["streams"]):
                taken = stream["name"] in self._streams
                self._streams[f"{stream.get('namespace')}.{stream['name']}" if taken else stream["name"]] = (
                    stream
                )
        return self._streams

    def run(
        self, project: Project, target: Target, action: str, **files: Any
    ) -> Generator[Message, None, None]:
        """Each of `files`, and the config, reaches the connector in a private file that is then removed."""
        secret_names = self._secrets(project.root)
        credentials = register_credentials(self._config, secret_names)
        store = TokenStore(project, target, "airbyte", self.name, credentials or self._config)

        def rotate(config: dict[str, Any]) -> None:
            config = {key: value for key, value in config.items() if not key.startswith("__injected")}
            register_credentials(config, secret_names)
            store.save({"configured": self._config, "rotated": config})

        with store.locked(), TemporaryDirectory(dir=project.private("airbyte")) as folder:
            saved = store.load()
            files["config"] = _carried(saved.get("configured", {}), saved.get("rotated", {}), self._config)
            register_credentials(files["config"], secret_names)
            command = [
                *self._command,
                action,
                *(["--manifest-path", self._manifest] if self._manifest else []),
            ]
            for name, content in files.items():
                command += [f"--{name}", str(Path(folder, f"{name}.json"))]
                Path(command[-1]).write_text(json.dumps(content))
            yield from messages(self.name, command, project.root, rotate)

    def _secrets(self, root: Path) -> set[Any]:
        """The names of the settings that the connector's spec marks as secret."""
        if self._secret_names is None:
            spec = []
            if self._manifest:
                try:
                    spec = yaml.safe_load((root / self._manifest).read_bytes())
                except (OSError, yaml.YAMLError) as error:
                    raise ConfigError(f"The manifest {self._manifest} could not be read: {error}") from None
            else:
                with suppress(SourceError):  # what keeps it from starting will show in the next run
                    spec = [
                        one.spec
                        for one in messages(self.name, [*self._command, "spec"], root, lambda _: None)
                    ]
            marked = (place for place, value in leaves(spec) if value and place[-1:] == ("airbyte_secret",))
            self._secret_names = {place[-2] for place in marked}
        return self._secret_names


def _carried(then: dict[str, Any], rotated: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """The user's config with the connector's changes, but for settings that the user has changed since."""
    merged = dict(now)
    for key, value in rotated.items():
        if now.get(key) == then.get(key):
            merged[key] = value
        elif all(isinstance(config.get(key), dict) for config in (then, rotated, now)):
            merged[key] = _carried(then[key], value, now[key])
    return merged
