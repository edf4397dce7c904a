"""Work tables and files, which go when the draft that needed them does."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from kit.engines import open_warehouse
from kit.engines.base import Warehouse
from kit.project.config import Project, Target


@dataclass
class Work:
    warehouse: Warehouse
    relations: set[str] = field(default_factory=set)
    folders: list[Path] = field(default_factory=list)

    def new_folder(self) -> Path:
        self.folders.append(folder := self.warehouse.folder / uuid4().hex)
        folder.mkdir()
        return folder

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Own the work relations made inside. No other thread may draft on this warehouse meanwhile."""
        before = set(self.warehouse.work)
        try:
            yield
        finally:
            self.relations |= set(self.warehouse.work) - before

    def adopt(self, select: str) -> None:
        """Own the work relations that a query reads."""
        self.relations |= {relation for relation in list(self.warehouse.work) if relation in select}

    def release(self) -> None:
        self.warehouse.release(self.relations)
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)


def scratch_warehouse(project: Project, folder: Path) -> Warehouse:
    """An empty DuckDB warehouse in a folder, which keeps no undo log."""
    target = Target(engine="duckdb", path=str(folder / "scratch.duckdb"), keep_days=0)
    target.__dict__["name"] = "scratch"
    return open_warehouse(project, target)
