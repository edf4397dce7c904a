"""What a table was built with. A run stores it in each entry, and `kit plan` compares it with the working copy."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from kit.gates.suite import suite_file, suite_path
from kit.project.config import Project, StageSettings
from kit.stages.feeds import code_of
from kit.stages.scanning import project_modules

SETTINGS = "settings"


def of_stage(project: Project, stage: str, params: Mapping[str, Any]) -> dict[str, str]:
    """A hash of the stage's file and of each module that it imports, by path, and one of its settings."""
    file, settings = project.notebook(stage), project.settings
    files = [file, *project_modules(project, file)] if file else []
    needs = project.stages.get(stage, StageSettings()).needs
    chosen = [params, needs, settings.sql_dialect, settings.max_quarantine]
    texts = {project.relative(file): code_of(file) for file in files}
    texts[SETTINGS] = json.dumps(chosen, sort_keys=True, default=str)
    return {name: _digest(text) for name, text in texts.items()}


def of_suite(project: Project, table: str) -> dict[str, str]:
    path = suite_path(project, table)
    return {suite_file(table): _digest(path.read_text("utf-8", "replace"))} if path.is_file() else {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
