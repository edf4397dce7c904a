"""Text that means something to SQL, HTML, a URL, a path or a shell stays text from end to end."""

import ast
import re
import shlex
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote

import ibis
import pytest
import yaml

import kit
from kit.gates.data_docs import build_data_docs
from tests.support import Project, expect, snowflake_if_slow

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = [
    "'; DROP TABLE raw.t; --",
    '"; DROP TABLE raw.t; --',
    "ends in a backslash\\",
    "\\'); $$ /* ? :1 %s $1",
    "{{ 7 * 7 }} {parent.id} ${HOME} $(touch pwned)",
    "../../up?a=b&c#d%2F",
    "line\r\nX-Injected: 1",
    "\\N",
    "\u202eß😀",
    MARKUP,
]
SHELL = 'it\'s "a" $(touch pwned) `touch pwned` 100% {{x}} [a]*; #'


def test_values_and_names_stay_text_along_the_whole_write_path(project, server):
    parents = [{"id": text, "ok": text != HOSTILE[0], text: text} for text in HOSTILE]
    server.routes["/parents"] = parents
    server.routes["*"] = lambda request: [{"path": unquote(request.path), "query": request.query["q"]}]
    api = kit.api(server.url)
    held = expect(
        "expect_column_values_to_be_in_set", column="id", value_set=HOSTILE[1:], on_fail="quarantine"
    )
    project.suite("raw.t", held | {"meta": held["meta"] | {"notes": HOSTILE}, "description": HOSTILE[0]})
    shown = []

    for day in ("2024-01-01", "2024-01-02"):
        stage = kit.stage(f"raw/{HOSTILE[0].replace('/', '')}{MARKUP}")
        table = stage.load("raw.t", api.stream("parents", key="id"))
        children = api.stream("of/{parent.id}", params={"q": "{parent.id}"}, parent=parents)
        stage.load("raw.children", children)
        stage.history("raw.versions", table.select("id", "ok"), key="id", at=day)
        stage.view(
            "raw.v",
            table.filter(table.id.isin(HOSTILE[:6])).select("id", literal=ibis.literal("".join(HOSTILE))),
        )
        shown += [stage._repr_html_(), stage.check()._repr_html_(), stage.publish()._repr_html_()]
        parents[-1] = parents[-1] | {"ok": False}
    shown += [api.stream("parents").preview(10)._repr_html_(), kit.connect()._repr_html_()]

    stored = project.records("raw.t")
    assert sorted([value for value in row.values() if isinstance(value, str)] for row in stored) == sorted(
        [text, text] for text in HOSTILE[1:]
    )
    assert project.rows("raw.children", "parent_id", "path", "query") == sorted(
        (t, f"/of/{t}", t) for t in HOSTILE
    )
    assert project.rows("raw.versions", "id") == sorted((text,) for text in [*HOSTILE[1:], MARKUP])
    assert (
        project.rows("raw.v")
        == project.rows("raw.v", as_of=1)
        == sorted((t, "".join(HOSTILE)) for t in HOSTILE[1:6])
    )
    assert kit.connect().quarantined("raw.t").id.to_list() == HOSTILE[:1]
    assert all(one.path.count("/") <= 2 and "X-Injected" not in one.headers for one in server.requests)
    assert "&lt;img" in "".join(shown) and "<img" not in "".join(shown)


class Parsed(HTMLParser):
    """What a page shows, and apart from that its tags, comments and scripts."""

    def __init__(self, page):
        super().__init__()
        self.text = self.markup = ""
        self.feed(page.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.markup += f"{tag} {attributes}"

    def handle_comment(self, comment):
        self.markup += comment

    def handle_data(self, data):
        if self.cdata_elem:
            self.markup += data
        else:
            self.text += data


def test_names_values_and_notes_stay_text_in_data_docs(local, caplog):
    def text(place):
        return f"{place} \"'></script><pwned a=b> <!-- &lt; ![a](pwned.png) {{{{ 7 * 7 }}}}"

    stage, column = kit.stage("raw/t"), {"column": "a"}
    stage.load("raw.t", [{"a": text("row"), "b": {text("key"): text("nested")}}])
    in_set = expect("expect_column_values_to_be_in_set", **column, value_set=[text("set")])
    condition = {"type": "comparison", "column": {"name": "a"}, "operator": "<", "parameter": text("when")}
    local.suite(
        "raw.t",
        in_set | {"description": text("description")},
        in_set | {"notes": [text("notes")], "meta": {"notes": text("meta"), text("name"): text("other")}},
        in_set | {"meta": {"notes": {"format": "markdown", "content": [text("markdown")]}}},
        expect("expect_column_values_to_be_null", **column, row_condition=condition),
        expect("expect_column_values_to_be_null", column="b"),
        expect("expect_column_values_to_be_null", column=text("column")),
        expect("expect_column_values_to_match_regex", **column, regex=text("regex")),
        expect("expect_column_distinct_values_to_equal_set", **column, value_set=[text("distinct")]),
        expect("expect_table_columns_to_match_ordered_list", column_list=[text("list")]),
        expect("unexpected_rows_expectation", unexpected_rows_query=f"FROM {{batch}} -- {text('query')}"),
    )

    index = build_data_docs(stage.project, stage.check().results)

    pages = [Parsed(page) for page in index.parent.rglob("*.html")]
    assert len(pages) == 3 and not [record for record in caplog.records if record.levelname == "ERROR"]
    assert [found for page in pages for found in re.findall(".{,60}pwned", page.markup)] == []
    shown = "".join(page.text for page in pages)
    places = ["row", "set", "description", "notes", "when", "column", "regex", "distinct", "list"]
    assert [place for place in places if text(place) not in shown] == []


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_names_of_tables_and_runs_are_refused(local, text):
    local.load("raw.t", [{"id": 1}])

    for command in (
        ["drop", f"raw.{text}", "--yes"],
        ["rollback", text, "--yes"],
        ["suggest", f"raw.{text}"],
        ["runs", text],
    ):
        assert local.cli(*command)[0] == 2
    assert local.rows("raw.t") == [(1,)]


@pytest.fixture
def odd(project, monkeypatch):
    """The project in a folder whose name a shell, a glob or SQL would misread."""
    moved = Project(project.root.parent / SHELL)
    moved.configure(**project.settings)
    monkeypatch.chdir(moved.root)
    return moved


@snowflake_if_slow
def test_folders_files_stages_and_parameters_stay_text_in_a_run_and_its_report(odd):
    odd.write(f"inbox/{SHELL}{MARKUP}.csv", f"id,{MARKUP}\n1,{MARKUP}\n")
    odd.suite(
        "raw.files",
        expect("expect_column_values_to_be_null", column="img_src_x_onerror_alert_1", severity="warning"),
    )
    odd.notebook(
        f"raw/{SHELL}{MARKUP}",
        "import kit; stage = kit.stage()",
        "stage.load('raw.files', kit.files('inbox/*.csv')); stage.load('raw.t', [{'text': text}]); stage.publish()",
        "raise ValueError(text)",
        parameters="text = ''",
    )
    text = "".join(HOSTILE).replace("${HOME}", "")  # in a parameter, that names a secret

    code, said = odd.cli("run", "-p", f"text={text}")

    assert code == 1 and "ValueError" in said
    assert odd.rows("raw.t") == [(text,)]
    assert odd.rows("raw.files") == [(1, MARKUP)]
    assert odd.cli("report")[0] == 0
    page = (odd.root / ".kit/report.html").read_text()
    assert "&lt;img" in page and "<img" not in page
    assert not list(odd.root.parent.rglob("pwned"))


def test_a_question_mark_in_the_path_of_a_duckdb_file_is_refused(local):
    """DuckDB would look for its log in another folder."""
    local.configure_target(path="what?/dev.duckdb")

    with pytest.raises(kit.ConfigError, match=r"\?"):
        local.load("raw.t", [{"id": 1}])


def scheduled(folder, monkeypatch):
    project = Project(folder)
    target = {"engine": "snowflake", "database": "D"}
    schedules = {"nightly": {"cron": "0 3 * * *", "target": "prod", "params": {"text": SHELL}}}
    project.configure(project={"name": "".join(HOSTILE)}, targets={"prod": target}, schedules=schedules)
    project.notebook(f"raw/{SHELL}", "import kit; kit.stage().publish()", parameters="text = ''")
    monkeypatch.chdir(project.root)
    return project


@pytest.mark.parametrize("name", [SHELL, "a\\%b", "a\n* * * * * touch pwned #"])
def test_a_crontab_keeps_the_folders_name_or_refuses_it(local, monkeypatch, name):
    project = scheduled(local.root.parent / name, monkeypatch)

    code, crontab = project.cli("schedule", "--export", "cron")

    if code:
        assert code == 2 and name != SHELL
        return
    [line] = [line for line in crontab.splitlines() if not line.startswith("#")]
    # As cron reads it: a backslash protects the next character, and a bare % ends the command.
    command = re.match(r"(?:\\.|[^%])*", line.split(" ", 5)[5])[0]
    command = re.sub(r"\\(.)", lambda pair: "%" if pair[1] == "%" else pair[0], command)
    change_folder = command.partition(" && mkdir")[0]
    assert subprocess.check_output(f"{change_folder} && pwd", shell=True, text=True) == f"{project.root}\n"


def test_a_dag_and_a_workflow_keep_names_as_text(local, monkeypatch):
    project = scheduled(local.root.parent / SHELL, monkeypatch)
    (local.root.parent / ".git").mkdir()
    project.write("requirements.txt", "")

    dag = ast.parse(project.cli("schedule", "--export", "airflow")[1])
    workflow = yaml.safe_load(project.cli("schedule", "--export", "github")[1])

    texts = [
        node.value for node in ast.walk(dag) if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    [command] = [text for text in texts if "--schedule" in text]
    assert str(project.root) in texts
    assert shlex.split(command)[-4:] == ["run", f"raw/{SHELL}", "--schedule", "nightly"]
    assert workflow["defaults"]["run"]["working-directory"] == SHELL
    assert workflow["name"].startswith("".join(HOSTILE[:8]))
    assert not any("pwned" in step.get("run", "") for step in workflow["jobs"]["run-nightly"]["steps"])
