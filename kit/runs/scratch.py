"""A throwaway DuckDB on which a project's stages run in this process."""

import shutil
import tempfile
import weakref
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kit.project.config import Project, Target
from kit.project.context import RunContext
from kit.stages.connection import Connection


class Scratch:
    """It has no suites until some are copied in, and lasts as long as its connection or a table from it."""

    def __init__(self, project: Project, target: Target) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="kit-scratch-"))
        self.project = project.on_scratch(self.folder, target)
        self.connection = Connection(self.project, self.project.target(target.name))
        weakref.finalize(self.connection, shutil.rmtree, self.folder, ignore_errors=True)

    def context(self, stage: str, params: dict[str, Any] | None = None, gates: bool = False) -> RunContext:
        return RunContext(
            id="scratch",
            stage=stage,
            target=self.connection.target.name,
            folder=str(self.folder),
            started=datetime.now(UTC),
            params=params or {},
            gates=gates,
        )
