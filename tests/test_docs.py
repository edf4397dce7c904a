import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from docs import make_reference as reference
from kit.demo.api import serve
from kit.stages import Stage

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("docs/*.md"), ROOT / "README.md", ROOT / "CHANGELOG.md"])
TAKE_COLUMNS = {"kit.pick", "stage.describe"}  # their keywords are the user's own column names


def blocks(page):
    """Each fenced block's language, title and text."""
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', page.read_text())


def examples(page):
    return [code for language, title, code in blocks(page) if (language, title) == ("python", "")]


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
    follow_tutorial(local, ROOT / "docs" / "tutorial.md")


def follow_tutorial(local, tutorial):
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


def test_the_readmes_pipeline_runs(local):
    with serve(today=date(2023, 11, 15)) as url:
        for _, title, code in blocks(ROOT / "README.md"):
            if title:
                local.write(title, code.replace("https://api-web.nhle.com/v1", url))
        done = local.kit("run")

    assert done.returncode == 0, done.stdout + done.stderr
    counted = sum(games for (games,) in local.rows("analytics.home_games", "games"))
    assert counted == len(local.rows("raw.games")) > 100


def faults(function, takes_columns=False):
    """What a public function's signature and docstring lack."""
    given, explained = reference.parameters(function), reference.arguments(function)
    found = [
        f"**{p.name} hides its arguments" for p in given if p.kind == p.VAR_KEYWORD and not takes_columns
    ]
    found += [f"{p.name} is not under Args" for p in given if p.name not in explained]
    found += [f"{name} is no argument" for name in explained if name not in {p.name for p in given}]
    if not (example := reference.section(function, "Example")):
        found.append("no Example")
    compile(example, function.__name__, "exec")
    return found


def test_every_public_function_explains_each_argument_and_has_an_example():
    functions = {name: function for _, name, function in reference.public_functions()}
    found = {name: faults(function, name in TAKE_COLUMNS) for name, function in functions.items()}

    assert {"kit.auth.oauth", "kit.testing.run", "stage.load", "connection.sql", "db.query"} <= set(found)
    assert {name: lacks for name, lacks in found.items() if lacks} == {}


def test_an_undocumented_argument_is_found_even_if_the_text_mentions_it():
    def load(table, key=None, **options):
        """Load by key.

        Args:
            table: Its name, which may end in
                key: and more.
            mode: Gone since.
        """

    assert faults(load) == [
        "**options hides its arguments",
        "key is not under Args",
        "options is not under Args",
        "mode is no argument",
        "no Example",
    ]


def test_a_new_method_counts_as_public(monkeypatch):
    monkeypatch.setattr(Stage, "tidy", lambda self, table: None, raising=False)
    found = {name: faults(function) for _, name, function in reference.public_functions()}

    assert found["stage.tidy"] == ["table is not under Args", "no Example"]


def test_every_command_has_help_and_a_page_that_uses_it():
    commands = reference.commands()
    options = [p for command in commands.values() for p in command.params if not getattr(p, "hidden", False)]
    manual = "\n".join(page.read_text() for page in PAGES if page != reference.PAGE)

    assert [part.name for part in (*commands.values(), *options) if not part.help] == []
    assert [name for name in commands if not re.search(rf"\bkit {name}\b", manual)] == []


def test_every_setting_is_explained_in_the_reference_or_on_its_page():
    def is_explained(setting):
        if not (page := reference.page_of(setting)):
            return setting in reference.SETTINGS
        name = setting.rpartition(".")[2]
        return re.search(rf"`{name}`|\b{name} = ", (ROOT / "docs" / page).read_text())

    settings = dict(reference.settings())

    assert [setting for setting in settings if not is_explained(setting)] == []
    assert set(reference.SETTINGS) <= set(settings)


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "Run: python docs/make_reference.py"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()

    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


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
