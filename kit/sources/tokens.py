"""Where rotated credentials are kept: outside the warehouse, so that no failed gate can lose one."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from kit.project.config import Project, Target
from kit.project.errors import SourceError
from kit.project.system import replace_file


class TokenStore:
    """One entry. `identity` says whose it is, and is kept only as a hash. Where it holds the configured
    credential, a user who configures a new one starts a new entry."""

    def __init__(self, project: Project, target: Target, *identity: Any) -> None:
        name = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:32]
        private = project.private("tokens", target.name)
        home = project.expand(target.token_store, target).rstrip("/") if target.token_store else str(private)
        self._lock = FileLock(private / f"{name}.lock")
        self._location = f"{home}/{name}.json"
        self._file = None if "://" in home else project.root / Path(self._location).expanduser()

    def locked(self) -> BaseFileLock:
        """Hold it from `load` to `save`, so that two stages never spend one single-use token."""
        return self._lock

    def load(self) -> dict[str, Any]:
        with self._reaching("read"):
            try:
                if self._file:
                    return json.loads(self._file.read_bytes())
                with self._remote("rb") as file:
                    return json.load(file)
            except FileNotFoundError:
                return {}

    def save(self, values: dict[str, Any]) -> None:
        with self._reaching("written"):
            if not self._file:
                with self._remote("wb") as file:
                    file.write(json.dumps(values).encode())
                return
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(self._file, json.dumps(values).encode(), mode=0o600, durable=True)

    def _remote(self, mode: str) -> Any:
        import fsspec

        opened = fsspec.open(self._location, mode)
        opened.fs.invalidate_cache()
        return opened

    @contextmanager
    def _reaching(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each storage driver has errors of its own
            raise SourceError(
                f"The token store at {self._location} could not be {action}: {error}",
                next_step="Check the target's token_store. If a token was lost, configure a new one.",
            ) from None
