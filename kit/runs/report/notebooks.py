"""A stage's executed notebook as an HTML document, which the report shows in a sandboxed frame."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter

from kit.runs.records import StageRun


def notebook_html(folder: Path, stage: StageRun) -> str | None:
    """None where the stage left no notebook that can be read. The saved one is already free of secrets."""
    try:
        notebook = nbformat.read(folder / (stage.notebook or ""), as_version=4)
    except (OSError, ValueError, nbformat.ValidationError):
        return None
    cells = notebook.cells
    numbers = {str(cell.get("execution_count")): cell.metadata.get("kit_cell", "+") for cell in cells}

    def renumber(line: str) -> str:
        """The kernel counts the cells that it ran. Errors and logs count the cells of the stage's file."""
        return re.sub(r"Cell In ?\[(\d+)\]", lambda found: f"Cell {numbers.get(found[1], '?')}", line)

    for output in (output for cell in cells for output in cell.get("outputs", [])):
        if "traceback" in output:
            output.traceback = list(map(renumber, output.traceback))
    # Papermill's own banners point at the kernel's number.
    notebook.cells = [c for c in cells if "papermill-error-cell-tag" not in c.metadata.get("tags", [])]
    failed = stage.error.cell if stage.error else None
    return str(_exporter().from_notebook_node(notebook, {"failed": failed})[0])


@cache
def _exporter() -> Any:
    return HTMLExporter(
        template_name="basic",
        template_file="notebook.html",
        extra_template_paths=[str(Path(__file__).parent)],
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
