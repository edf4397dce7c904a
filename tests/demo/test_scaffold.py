import json
import subprocess

import nbformat
import pytest

from kit import ConfigError
from kit.demo.scaffold import EXAMPLE, init
from kit.project.config import load_project
from kit.runs.graph import read_graph


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_a_new_project_holds_the_pipeline(tmp_path):
    init(tmp_path / "a" / "b")

    graph = read_graph(load_project(tmp_path / "a" / "b"))
    assert graph["analytics/league"].upstream == sorted(set(graph) - {"analytics/league"})
    assert len(list(tmp_path.glob("a/b/expectations/*/*.json"))) == 12


def test_an_empty_project_has_no_stage_and_takes_its_folders_name(tmp_path):
    init(tmp_path / "café's shop", empty=True)

    project = load_project(tmp_path / "café's shop")
    assert (project.settings.name, read_graph(project)) == ("café's shop", {})


def test_git_gets_no_secret_and_no_output(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    init(tmp_path, empty=True)
    for name in (".env", ".env.prod", "mine"):
        (tmp_path / name).write_text("TOKEN=private")
    output = nbformat.v4.new_output("stream", text="private")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("rows", outputs=[output])])
    nbformat.write(notebook, tmp_path / "notebooks" / "mine.ipynb")

    git(tmp_path, "add", ".")

    assert not {".env", ".env.prod", "mine"} & set(git(tmp_path, "ls-files").split())
    (cell,) = json.loads(git(tmp_path, "show", ":notebooks/mine.ipynb"))["cells"]
    assert (cell["source"], cell["outputs"]) == (["rows"], [])
    assert "private" in (tmp_path / "notebooks" / "mine.ipynb").read_text()


def test_nothing_is_overwritten_and_a_second_init_changes_nothing(tmp_path):
    mine = tmp_path / "notebooks" / "raw" / "nhl.ipynb"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")

    assert "Kept your notebooks/raw/nhl.ipynb." in init(tmp_path)
    (tmp_path / "expectations" / "raw" / "games.json").unlink()
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    init(tmp_path)

    assert mine.read_text() == "mine"
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(ConfigError, match="cannot be made"):
        init(tmp_path / "taken")


def test_the_notebooks_that_are_handed_out_hold_no_outputs():
    cells = [cell for file in EXAMPLE.glob("notebooks/*/*.ipynb") for cell in nbformat.read(file, 4).cells]
    assert cells
    assert not any(cell.get("outputs") for cell in cells)
