"""A connector with its config: its secrets, its catalog, and the credentials that it rotates."""

import hashlib
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, combinations, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import yaml

from kit.project.config import Project, Target
from kit.project.credentials import is_credential_name, leaves, register_credentials
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import reveal, scrub
from kit.sources.airbyte.protocol import Message, messages
from kit.sources.cursor.fingerprint import Fingerprint, digest
from kit.sources.tokens import TokenStore

# The values under these names tell whose token is stored. Changing the list would orphan stored tokens.
_NAMES_AN_ACCOUNT = re.compile(
    r"(?i)(pass(word|wd|phrase)|(^|[_-])(pass|pin|sig|jwt)|pwd|secret|token|credentials?|authorization|cookie"
    r"|signature|-auth(entication)?|account_json|(api|access|private|secret|account|subscription|auth|app"
    r"|application|consumer|license|functions|master|signing)[_-]?key)([_ -]?(key|value|hash|json|\d+))?$"
)


class Connector:
    """Its config's secrets stay unrevealed until a run names the target."""

    def __init__(
        self, name: str, command: list[str], config: dict[str, Any], manifest: str | None = None
    ) -> None:
        self.name, self._command, self._config, self._manifest = name, command, config, manifest
        self._secret_names: set[Any] | None = None
        self._catalogs: dict[str, dict[str, dict[str, Any]]] = {}  # by target
        register_credentials(reveal(config))

    def config(self, project: Project, target: Target) -> dict[str, Any]:
        return msgspec.to_builtins(project.reveal(self._config, target), enc_hook=str)

    def fingerprint(self, root: Path, stream: str) -> Fingerprint:
        manifest = self._manifest and digest(self._read_manifest(root))
        is_credential = partial(self._is_credential, root)
        return Fingerprint(
            is_credential, connector=self.name, stream=stream, config=self._config, manifest=manifest
        )

    def catalog(self, project: Project, target: Target) -> dict[str, dict[str, Any]]:
        streams = self._catalogs.setdefault(target.name, {})
        if not streams:
            found = [one.catalog["streams"] for one in self.run(project, target, "discover") if one.catalog]
            for stream in chain(*found):
                name = stream["name"]
                streams[f"{stream.get('namespace')}.{name}" if name in streams else name] = stream
        return streams

    def run(
        self, project: Project, target: Target, action: str, **files: Any
    ) -> Generator[Message, None, None]:
        """Each of `files`, and the config, reaches the connector in a private file that is then removed."""
        configured, secret_names = self.config(project, target), self._secrets(project.root)
        account = [
            v for name, v in _texts(configured) if name in secret_names or _NAMES_AN_ACCOUNT.search(name)
        ]
        store = TokenStore(project, target, "airbyte", self.name, sorted(account) or configured)

        def rotate(config: dict[str, Any]) -> None:
            config = {key: value for key, value in config.items() if not key.startswith("__injected")}
            register_credentials(config, secret_names)
            store.save({"configured": configured, "rotated": config})

        with store.locked(), TemporaryDirectory(dir=project.private("airbyte")) as folder:
            saved = store.load()
            store.save(saved)  # a store that cannot be written must fail before a token is spent
            then, rotated = saved.get("configured", {}), saved.get("rotated", {})
            is_credential = partial(self._is_credential, project.root)
            files["config"] = (
                configured | rotated
                if then == configured
                else _carried(then, rotated, configured, is_credential)
            )
            register_credentials([configured, files["config"]], secret_names)
            command = [
                *self._command,
                action,
                *(["--manifest-path", self._manifest] if self._manifest else []),
            ]
            for name, content in files.items():
                command += [f"--{name}", str(Path(folder, f"{name}.json"))]
                Path(command[-1]).write_text(json.dumps(content))
            yield from messages(self.name, command, project.root, rotate)

    def _read_manifest(self, root: Path) -> Any:
        try:
            return yaml.safe_load((root / str(self._manifest)).read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise ConfigError(f"The manifest {self._manifest} could not be read: {error}") from None

    def _is_credential(self, root: Path, name: str) -> bool:
        return name in self._secrets(root) or is_credential_name(name)

    def _secrets(self, root: Path) -> set[Any]:
        """The names of the settings that the connector's spec marks as secret."""
        if self._secret_names is None:
            spec = self._read_manifest(root) if self._manifest else []
            if not self._manifest:
                with suppress(SourceError):  # what keeps it from starting will show in the next run
                    spec = [
                        one.spec
                        for one in messages(self.name, [*self._command, "spec"], root, lambda _: None)
                    ]
            marked = (place for place, value in leaves(spec) if value and place[-1:] == ("airbyte_secret",))
            self._secret_names = {place[-2] for place in marked}
        return self._secret_names


def had_released_digest(config: dict[str, Any], saved: str) -> bool:
    """The first release hashed the settings that it did not scrub. More are scrubbed now, so try each choice."""
    public = [leaf for leaf in leaves(config) if scrub(leaf[1]) == leaf[1]]
    scrubbed = [leaf for leaf in leaves(config) if leaf not in public]
    choices = (chosen for size in range(len(scrubbed) + 1) for chosen in combinations(scrubbed, size))
    texts = (json.dumps(sorted(map(json.dumps, [*public, *chosen]))) for chosen in islice(choices, 4096))
    return any(hashlib.sha256(text.encode()).hexdigest().startswith(saved) for text in texts)


def _texts(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for place, value in leaves(config):
        if value and isinstance(value, str):
            yield next(key for key in reversed(place) if isinstance(key, str)), value


def _carried(then: Any, rotated: Any, now: Any, is_credential: Callable[[str], bool]) -> dict[str, Any]:
    """The user's edited config, with the credentials that the connector rotated. Its other changes are
    dropped, since it may have derived them from a setting that the user has changed."""
    merged = dict(now)
    for key, value in rotated.items():
        if all(isinstance(config.get(key), dict) for config in (then, rotated, now)):
            merged[key] = _carried(then[key], value, now[key], is_credential)
        elif now.get(key) == then.get(key) and any(is_credential(name) for name, _ in _texts({key: value})):
            merged[key] = value
    return merged
