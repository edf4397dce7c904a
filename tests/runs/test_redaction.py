from pathlib import Path

import nbformat
import pytest

import kit
from kit.project.config import load_project
from kit.project.secrets import scrub
from kit.runs.redaction import note_surroundings
from tests.runs.helpers import (
    WAIT,
    failed_run,
    fails_until,
    loader,
    model,
    runs,
    saved_text,
    statuses,
    until,
    waiting_run,
)
from tests.support import expect

REVERSED = "[{'seen': ' '.join(value[::-1] for value in (first, second, api_token, typed))}]"


def test_secret_parameters_reach_the_stage_and_no_saved_file(local, monkeypatch, capsys):
    monkeypatch.setenv("ONE", "zz+9/q-first")
    monkeypatch.setenv("TWO", "zz+9/q-second")
    cell = "import kit\nfirst = second = api_token = ''\ntyped = kit.secret('ONE')"
    shown = ["print(first, second.reveal(), api_token)", "{typed.reveal(): first}"]
    loader(
        local, "raw/a", *shown, rows=REVERSED, after=["raise ValueError(first + api_token)"], parameters=cell
    )
    given = {
        "first": "${ONE}",
        "second": kit.secret("TWO"),
        "api_token": "zz+9/q-third",
        "typed": "zz+9/q-fourth",
    }

    run = failed_run(params=given)

    assert local.rows("raw.a") == [("tsrif-q/9+zz dnoces-q/9+zz driht-q/9+zz htruof-q/9+zz",)]
    assert run.params == {"first": "${ONE}", "second": "***", "api_token": "***", "typed": "***"}
    assert "zz+9" not in saved_text(run) + repr(run) + str(capsys.readouterr())
    assert "zz+9" not in str(local.rows("_kit.runs") + local.rows("_kit.stage_runs"))
    nbformat.validate(nbformat.read(Path(run.folder, "raw.a.ipynb"), 4))
    with pytest.raises(kit.ConfigError, match=r"is a secret, so run .* did not save it"):
        kit.run(resume=True)


def test_secrets_that_only_a_kernel_knew_are_scrubbed_even_if_it_dies(local):
    local.write(".env", "PARTNER=zz+9/q-dotenv\n")
    loader(local, "raw/early", "print('zz+9' + '/q-late')", "print(open('.env').read())")
    loader(local, "raw/gated", rows="[{'line': open('.env').read()}]")
    local.suite("raw.gated", expect("expect_column_values_to_be_null", column="line"))
    local.configure(stages={"staging/dies": {"needs": ["raw/early"]}})
    local.notebook(
        "staging/dies",
        "token = 'zz+9' + '/q-late'\nfor letter in token: print(letter, end='', flush=True)",
        "import kit.project.secrets, os\nkit.project.secrets.register(token)\nos._exit(1)",
    )

    run = failed_run()

    assert Path(run.folder, "staging.dies.log").read_text() == "[cell 1]\n***\n"
    assert "PARTNER=***" in saved_text(run)
    assert "zz+9/q" not in saved_text(run)


def test_a_notebook_saved_during_a_cell_is_scrubbed(local, monkeypatch):
    monkeypatch.setenv("PARTNER", "zz+9/q-running")
    local.notebook(
        "raw/a", "import kit\nprint('it', 'is', kit.secret('PARTNER').reveal(), flush=True)" + WAIT
    )
    with waiting_run(local):
        [run] = runs()
        until(lambda: "it is" in Path(run.folder, "raw.a.ipynb").read_text())
        assert "it is ***" in Path(run.folder, "raw.a.ipynb").read_text()


def test_a_reference_to_a_secret_survives_resume(local):
    local.write(".env", "PARTNER=zz+9/q\n")
    loader(local, "raw/a", fails_until("fixed"), rows="[{'size': len(url)}]", parameters="url = ''")
    failed_run(params={"url": "x/${PARTNER}"})
    local.write("fixed", "")
    kit.run(resume=True)
    assert local.rows("raw.a") == [(8,)]


def test_harmless_settings_are_left_readable(local, monkeypatch):
    harmless = (
        "DEBUG=true\nPORT=5432\nREGION=eu-west-1\nSCHEMA=analytics\nSEASON=20232024\nKIT_TARGET=staging"
    )
    local.write(".env", f"{harmless}\nDB_PASSWORD=abc\nNHL=k3yk3yk3y\nDB=postgres://me:hunter22@host/db")
    monkeypatch.setenv("GITHUB_TOKEN", "from-the-shell")
    project = load_project()

    note_surroundings(project, project.target())

    assert scrub(harmless) == harmless
    assert scrub("abc k3yk3yk3y hunter22 from-the-shell") == "*** *** *** ***"


def test_a_parameter_that_looks_like_a_credential_is_saved_nowhere(local):
    cell = "api_token_prod = url = ''"
    loader(
        local,
        "raw/a",
        "print(api_token_prod, url)",
        "raise ValueError(url + api_token_prod)",
        parameters=cell,
    )
    model(local, "raw/b", "select cast(:api_token_prod as integer) as n, :url as url")

    code, said = local.cli("run", "-p", "api_token_prod=zz9-token", "-p", "url=postgresql://u:zz9/b@h/db")

    [run] = runs()
    assert (code, set(statuses(run).values())) == (1, {"failed"})
    assert "zz9" not in said + saved_text(run) + str(local.rows("_kit.runs") + local.rows("_kit.stage_runs"))
