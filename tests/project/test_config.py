import base64
import json
from urllib.parse import quote

import pytest

import kit
from kit.project.config import load_project
from kit.project.secrets import reveal, scrub


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[targets.dev]\nengine = "duckdb"\npth = "x"', r"targets\.dev\.pth\. Did you mean path\?"),
        ('[stages."raw/a"]\nretry = 1', "Did you mean retries"),
        ("[projet]", "Did you mean project"),
        ('[targets.dev]\nengine = "sqlite"', "sqlite.*engine"),
        ('[targets.dev]\nengine = "snowflake"', "database ="),
        ("[targets.dev", "kit.toml is not valid"),
    ],
)
def test_a_wrong_setting_is_named(local, text, said):
    local.write("kit.toml", text)

    with pytest.raises(kit.ConfigError, match=said):
        kit.connect()


def test_the_target_comes_from_the_call_then_the_environment_then_the_default(local, monkeypatch):
    local.configure(targets={"test": {"engine": "duckdb"}})
    monkeypatch.chdir(local.write("notebooks/raw/a.py", "").parent)
    assert load_project().target().name == "dev"
    monkeypatch.setenv("KIT_TARGET", "test")
    assert (load_project().target().name, load_project().target("dev").name) == ("test", "dev")
    with pytest.raises(kit.ConfigError, match="Did you mean test"):
        kit.connect("tset")


def test_a_secret_comes_from_the_environment_then_the_targets_file_then_dot_env(local, monkeypatch):
    local.configure(targets={"test": {"engine": "duckdb"}})
    local.write(".env", "A=from-env-file\nB=from-env-file\nC=pa$$${word}")
    local.write(".env.test", "A=from-target\nB=from-target")
    monkeypatch.setenv("A", "from-environment")
    assert kit.secret("B").reveal() == "from-env-file"
    kit.stage("raw/a", target="test")

    assert [kit.secret(name).reveal() for name in "ABC"] == ["from-environment", "from-target", "pa$$${word}"]
    with pytest.raises(kit.ConfigError, match="secret D"):
        kit.secret("D")


def test_a_secret_prints_masked_and_is_scrubbed_in_any_encoding(local):
    value = 'zz+9/q "é" long'
    local.write(".env", f"KEY='{value}'")
    secret = kit.secret("KEY")

    assert "zz" not in f"{secret} {secret!r} {secret!s} {[secret]}"
    assert reveal({"h": [f"Bearer {secret}"]}) == {"h": [f"Bearer {value}"]}
    for spelling in (
        value,
        quote(value),
        json.dumps(value),
        base64.b64encode(f"me:{value}".encode()).decode(),
    ):
        assert "***" in scrub(spelling)
    assert "zz" not in str(kit.KitError(f"sent {value}"))


def test_a_scratch_keeps_its_own_state_but_the_projects_tokens(local, tmp_path):
    local.configure_target(token_store="vault")
    project = load_project()
    scratch = project.on_scratch(tmp_path, project.target())
    assert scratch.private("work").is_relative_to(tmp_path / ".kit")
    assert (scratch.private("tokens"), scratch.target().token_store) == (project.private("tokens"), "vault")
