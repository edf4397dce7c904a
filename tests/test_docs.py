import inspect
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import msgspec
import pytest
import typer

import kit
from kit.cli.app import app
from kit.demo.api import serve
from kit.project.config import Project
from kit.stages import Stage

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("docs/*.md"), ROOT / "README.md"])
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(page):
    """Each fenced block's language, title and text."""
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', page.read_text())


def examples(page):
    return [code for language, title, code in blocks(page) if (language, title) == ("python", "")]


def undocumented(names):
    return sorted(
        name for name in set(names) if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MANUAL)
    )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.stem != "tutorial"], ids=lambda p: p.stem
)
def test_a_pages_examples_run_in_order(local, page):
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_sketches_parse_and_links_lead_somewhere(page):
    for language, _, code in blocks(page):
        if language == "python":
            compile(code, page.name, "exec")
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                path
            )


def test_the_tutorial_works_as_written(local):
    tutorial = ROOT / "docs" / "tutorial.md"
    (local.root / "kit.toml").unlink()
    assert local.cli("init", ".", "--empty")[0] == 0
    with serve(today=date(2023, 11, 15)) as url:
        cells = {}
        for _, title, code in blocks(tutorial):
            cells.setdefault(title, []).append(code.replace("http://127.0.0.1:8765/v1", url))
        parameters, *rest = cells["notebooks/raw/games.ipynb"]
        local.notebook("raw/games", *rest, parameters=parameters)
        local.notebook("staging/games", *cells["notebooks/staging/games.ipynb"])
        local.write("kit.toml", "\n".join([(local.root / "kit.toml").read_text(), *cells["kit.toml"]]))
        for command in "".join(cells["run"]).splitlines():
            done = local.kit(*command.split()[1:])
            assert done.returncode == 0, done.stdout + done.stderr
    exec("\n".join(examples(tutorial)), {})
    assert len(local.rows("staging.games")) > 100


def test_every_public_name_and_argument_is_documented():
    api = kit.api("http://127.0.0.1:1")
    calls = [getattr(kit, name) for name in kit.__all__]
    calls += [getattr(module, name) for module in (kit.auth, kit.paging) for name in module.__all__]
    calls += [value for name, value in vars(Stage).items() if not name.startswith("_") and name != "blocks"]
    calls += [api.stream, api.job, api.sink]
    functions = [call for call in calls if inspect.isroutine(call)]
    arguments = [p for call in functions for p in inspect.signature(call).parameters.values()]

    assert undocumented([*kit.__all__, *(call.__name__ for call in functions)]) == []
    assert (
        undocumented(
            p.name for p in arguments if p.name != "self" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        )
        == []
    )


def test_every_command_and_option_has_help_and_is_documented():
    commands = typer.main.get_command(app).commands
    options = [p for command in commands.values() for p in command.params if not getattr(p, "hidden", False)]

    assert [part.name for part in (*commands.values(), *options) if not part.help] == []
    assert (
        undocumented(
            [*(f"kit {name}" for name in commands), *(p.opts[0] for p in options if p.opts[0][0] == "-")]
        )
        == []
    )


def test_every_setting_is_documented():
    settings = msgspec.json.schema_components([Project])[1].values()

    assert undocumented(name for table in settings for name in table["properties"]) == []


def test_importing_kit_and_its_command_loads_no_engine():
    heavy = [
        "duckdb",
        "ibis",
        "pandas",
        "polars",
        "pyarrow",
        "snowflake.connector",
        "great_expectations",
        "papermill",
        "sqlalchemy",
        "rich",
    ]
    code = f"import sys, kit, kit.cli; print([name for name in {heavy} if name in sys.modules])"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
