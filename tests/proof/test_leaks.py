"""A secret of each kind is planted, everything fails, and whatever the kit printed or kept is searched."""

import json
import logging
import socket
from base64 import b64encode
from urllib.parse import quote

import pytest

import kit
from tests.proof.leaky import GIVEN, core, fail_in_every_way, indiscreet_api, leaks_in, secret
from tests.proof.runs import REPOSITORY
from tests.support import Reply, expect, snowflake_if_slow

NAMES = [
    *("X-Amz-Signature", "X-Amz-Security-Token", "X-Amz-Credential", "X-Auth-Token", "X-Auth-Key", "X-Auth"),
    *("Ocp-Apim-Subscription-Key", "Proxy-Authorization", "PRIVATE-TOKEN", "DD-APPLICATION-KEY", "Cookie"),
    *("x-functions-key", "X-Goog-Api-Key", "subscription-key", "client_secret", "clientSecret"),
    *("sig", "key", "apikey", "jwt", "consumer_key", "app_key"),
    *("X-Secret-Id", "X-Api-Key-Id", "secret_access", "password_confirm", "api_token_prod"),
]


@pytest.fixture
def places(server):
    """The API's address, and a port of ours on which nothing listens."""
    server.routes["*"] = indiscreet_api
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield server.url, f"127.0.0.1:{held.getsockname()[1]}"


def test_a_credential_is_scrubbed_without_its_scheme(local, server):
    server.routes["*"] = Reply({"error": "k-1234567 has expired"}, 403)
    api = kit.api(server.url, headers={"Authorization": "SSWS k-1234567"})

    with pytest.raises(kit.SourceError, match=r"\*\*\* has expired"):
        api.stream("users").preview()


def leaks_in_files(root):
    found = {}
    for file in filter(lambda file: file.is_file() and file.name != ".env", root.rglob("*")):
        kinds = set(leaks_in(file.read_bytes()))
        if "tokens" in file.parts:  # the one place that must keep a credential
            assert file.suffix == ".lock" or file.stat().st_mode & 0o077 == 0
            kinds -= {"refresh", "rotated"}
        found |= {str(file.relative_to(root)): kinds} if kinds else {}
    return found


def test_the_search_finds_a_secret_however_it_is_spelt():
    value = secret("bearer").encode()
    spellings = [value, quote(value), value.hex(), *(b64encode(b"x" * n + value) for n in range(3))]

    assert [leaks_in(text) for text in spellings] == [["bearer"]] * 6


def test_a_notebook_is_shown_no_secret(local, server, places, capsys, caplog):
    """No runner scrubs what Jupyter shows, so the errors and displays must be clean themselves."""
    caplog.set_level(logging.DEBUG, "urllib3")
    fail_in_every_way(kit.stage("raw/t"), *places)

    sent = "".join(f"{one.handler.path} {one.query} {one.headers} {one.body}" for one in server.requests)
    assert {*GIVEN, "access", "rotated", "cookie"} - set(leaks_in(sent)) == {
        "jwt"
    }  # a signing key is never sent
    assert leaks_in("".join(capsys.readouterr()) + caplog.text) == []
    assert leaks_in_files(local.root) == {}


@pytest.mark.parametrize("where", ["headers", "params"])
@pytest.mark.parametrize("whose", ["api", "stream"])
def test_plain_text_under_a_credentials_name_is_scrubbed(local, server, places, where, whose):
    for name in [*NAMES, "sort_key", "author", "X-Api-Version"]:
        kind = f"{name} {where} {whose}"
        given = {"api": {}, "stream": {}} | {whose: {where: {name: secret(kind)}}}
        server.routes["/t"] = Reply({"message": f"{secret(kind)} is refused"}, 401)
        with pytest.raises(kit.SourceError, match="is refused") as refusal:
            kit.api(server.url, **given["api"]).stream("t", **given["stream"]).preview()
        shown = name == "X-Api-Version" or (name not in NAMES and (whose, where) == ("stream", "params"))
        assert leaks_in(str(refusal.value), [kind]) == ([kind] if shown else [])


def test_a_parameter_that_holds_a_credential_is_in_no_record(local):
    given = {
        "api_token_prod": core("named"),
        "url": f"postgresql://u:a/{core('url')}@h/db",
        "odbc": f"Server=h;Uid=u;Pwd={{a;{core('odbc')}}}",
        "libpq": f"host=h password={core('libpq')}",
        "link": f"https://h/export?sig={core('link')}&a=1",
    }
    names = ", ".join(given)
    local.notebook("raw/t", f"print({names}); raise ValueError({names})", parameters=f"{names} = {('',) * 5}")

    code, said = local.cli("run", *(f"-p{name}={value}" for name, value in given.items()))

    kept = b"".join(file.read_bytes() for file in (local.root / ".kit").rglob("*") if file.is_file())
    assert code == 1 and "ValueError" in said
    assert leaks_in(said.encode() + kept, ["named", "url", "odbc", "libpq", "link"]) == []


@pytest.mark.slow  # a new process imports Great Expectations
def test_data_docs_keep_no_secret_that_only_a_run_asked_for(local, monkeypatch):
    kinds = ("env file", "webhook", "bearer")
    values = [secret(kind) for kind in kinds]
    local.write(".env", f"PLAIN={values[0]}\nNOISE=warning\n")
    local.write(".env.dev", f"HOOK={values[1]}\n")
    monkeypatch.setenv("SHOP_TOKEN", values[2])
    echoed = [*values, quote(values[0]), b64encode(values[1].encode()).decode(), "harmless"]
    local.load("raw.t", [{"a": text} for text in echoed])
    wanted = expect("expect_column_values_to_be_in_set", column="a", value_set=values[:1])
    local.suite(
        "raw.t", wanted | {"description": values[1], "notes": values[2], "severity": "warning"}, wanted
    )

    done = local.kit("check", "--docs")

    site = local.root / ".kit/data_docs"
    assert any("harmless" in page.read_text("utf-8") for page in site.rglob("*.html")), done.stderr
    assert (leaks_in(done.stdout + done.stderr), leaks_in_files(site)) == ([], {})


@snowflake_if_slow
def test_a_run_keeps_no_secret(project, server, places, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    project.write(".env", f"HOOK={core('webhook')}\nPLAIN={secret('env file')}\n")
    server.routes[f"/{core('webhook')}"] = {}
    project.configure(alerts={"urls": [server.url.replace("http", "json") + "/${HOOK}"]})
    start = f"import kit, os; from tests.proof.leaky import *; stage = kit.stage(); url = {server.url!r}"
    endings = {
        "sources": f"fail_in_every_way(stage, *{places}); raise ValueError([secret(kind) for kind in GIVEN])",
        "gate": "stage.load('raw.gated', list(apis(url))[2].stream('fine', 'items')); stage.publish()",
        "death": "print(api_token, kit.secret('PLAIN').reveal(), flush=True); os._exit(1)",
        "fine": "plain = {'p': kit.secret('PLAIN')}\n"
        "for n, api in enumerate(apis(url)):\n"
        "    stream = api.stream('fine', 'items', key='id', params=plain, cursor=kit.cursor('id'))\n"
        "    n in (2, 7) and stage.load(f'raw.fine{n}', stream)\n"
        "stage.publish()",
    }
    for name, ending in endings.items():
        project.notebook(f"raw/{name}", start, ending, parameters="api_token = ''")
    project.suite("raw.gated", expect("expect_column_values_to_be_null", column="id"))

    run = project.kit("run", "-p", f"api_token={secret('parameter')}")
    said = [project.cli(*command) for command in (["runs", "--json"], ["runs", "last"], ["report"])]

    for ending in ("ValueError", "GateError", "KernelDied", "1 of 4 stages finished"):
        assert ending in run.stdout
    assert [code for code, _ in said] == [0, 0, 0]
    [alert] = [request.body for request in server.requests if core("webhook") in request.path]
    warehouse = kit.connect().warehouse
    tables = {name: warehouse.rows(f"SELECT * FROM {name}") for name in warehouse.shapes()}
    assert {"raw.fine2", "_kit.versions", "_kit.stage_runs", "_kit.rejected__raw__gated"} <= tables.keys()
    texts = {
        "output": run.stdout + run.stderr,
        "commands": repr(said),
        "alert": alert,
        "tables": repr(tables),
    }
    assert {place: kinds for place, text in texts.items() if (kinds := leaks_in(text))} == {}
    assert leaks_in_files(project.root) == {}


def test_a_refused_snowflake_password_is_in_no_record(local, emulator, monkeypatch):
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS_EMULATOR_PASSWORD", secret("snowflake"))
    local.configure(targets={"dev": {"engine": "snowflake", "connection": "emulator", "database": "NONE"}})
    local.notebook("raw/t", "import kit; kit.stage().publish()")

    code, said = local.cli("run")

    assert code == 1 and "Could not sign in" in said
    assert (leaks_in(said), leaks_in_files(local.root)) == ([], {})


def test_a_hidden_header_value_changes_nothing_that_a_run_goes_by(local, server):
    """The values are also a table's name, a kind of notice, a field of the record and a parameter."""
    server.routes["/orders"] = Reply([{"id": 1}], headers={"Sunset": "2033"})
    local.notebook(
        "raw/orders",
        "import kit, os; stage = kit.stage()\n"
        "headers = {'X-A': 'orders', 'X-B': 'deprecation', 'X-C': 'inserted', 'X-Tenant': tenant}\n"
        f"stream = kit.api({server.url!r}, headers=headers).stream('orders', add={{'of': tenant}})\n"
        "stage.load('raw.orders', stream); assert os.path.exists('mended'); stage.publish()",
        parameters="tenant = ''",
    )
    assert local.cli("run", "-p", "tenant=north-shop")[0] == 1
    local.write("mended", "")

    assert "tenant is a secret" in local.cli("run", "--resume")[1]
    code, said = local.cli("run", "--resume", "-p", "tenant=north-shop")

    assert code == 0, said
    assert local.rows("raw.orders") == [(1, "north-shop")]
    warehouse = kit.connect().warehouse
    assert warehouse.rows("SELECT DISTINCT stage FROM _kit.stage_runs") == [("raw/orders",)]
    record = json.loads(local.cli("runs", "last", "--json")[1])
    assert record["stages"]["raw/orders"]["outcome"]["tables"]["raw.orders"]["inserted"] == 1
