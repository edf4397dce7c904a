"""Where rotated credentials are kept: outside the warehouse, so that no failed gate can lose one."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import BaseFileLock, FileLock

from kit.project.config import Project, Target
from kit.project.errors import SourceError
from kit.sources.storage import Location, Store


class TokenStore:
    """One entry. `identity` says whose it is, and is kept only as a hash. Where it holds the configured
    credential, a user who configures a new one starts a new entry."""

    def __init__(self, project: Project, target: Target, *identity: Any) -> None:
        name = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:32]
        private = project.private("tokens", target.name)
        home = project.expand(target.token_store, target).rstrip("/") if target.token_store else private
        self._lock = FileLock(private / f"{name}.lock")
        self._location, self._root = Location(f"{home}/{name}.json"), project.root

    def locked(self) -> BaseFileLock:
        """Hold it from `load` to `save`, so that two stages never spend one single-use token."""
        return self._lock

    def load(self) -> dict[str, Any]:
        with self._opened("read") as (store, path):
            try:
                return json.loads(store.fs.cat_file(path))
            except FileNotFoundError:
                return {}

    def save(self, values: dict[str, Any]) -> None:
        """Save what `load` gave before a token is spent, so that a store that cannot be written fails first."""
        with self._opened("written") as (store, path):
            store.write_private(path, json.dumps(values).encode())

    @contextmanager
    def _opened(self, action: str) -> Iterator[tuple[Store, str]]:
        try:
            with self._location.open(self._root) as store:
                yield store, store.path(self._location.path)
        except Exception as error:  # each storage driver has errors of its own
            raise SourceError(
                f"The token store at {self._location} could not be {action}: {getattr(error, 'cause', error)}",
                next_step="Check the target's token_store, and that an SFTP host's key is in "
                "~/.ssh/known_hosts. If a token was lost, configure a new one.",
            ) from None
