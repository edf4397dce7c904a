"""A secret follows the target, and hiding a value never changes what is loaded or sent."""

import signal
import time
from base64 import b64encode
from urllib.parse import parse_qsl

import jwt
import pytest

import kit
from tests.support import Reply

ONE = [{"id": 1}]


def everything_sent(server):
    sent = "".join(f"{r.handler.path} {r.headers} {r.body}" for r in server.requests)
    server.requests.clear()
    return sent


def test_a_secret_has_the_value_of_the_target_that_is_loaded(local, server):
    local.configure(targets={"prod": {"engine": "duckdb", "path": ".kit/prod.duckdb", "send": True}})
    for target in ("dev", "prod"):
        local.write(f".env.{target}", f"TOKEN=of-{target}-{'x' * 30}\nURL={server.url}/at-{target}\n")
    server.routes["*"] = {"id": 1, "status": "done", "access_token": "granted"}
    token, url, auth = kit.secret("TOKEN"), kit.secret("URL"), kit.auth
    api = kit.api(url, headers={"X-A": f"Key {token}"}, params={"a": token})
    parts = {"params": {"b": token}, "headers": {"X-B": "Key " + token}}
    streams = [
        api.stream(f"s/{token}?c={token}", body={"d": [token]}, **parts),
        api.stream("s", form={"d": token}),
        api.job("j", poll=f"p/{token}", download=f"d/{token}", **parts),
        *(
            kit.api(url, sign_in).stream("s")
            for sign_in in (
                auth.bearer(token),
                auth.api_key(token, param="k"),
                auth.basic("ann", token),
                auth.jwt(token, algorithm="HS256"),
                auth.oauth(f"{url}/token", token, token, token, fields={"e": token}),
                auth.session(f"{url}/login", {"password": token}, "access_token", headers={"X-C": token}),
            )
        ),
    ]
    sink = api.sink(f"in/{token}", **parts)
    for target, other in (("dev", "prod"), ("prod", "dev")):
        stage, value = kit.stage("raw/a", target=target), f"of-{target}-{'x' * 30}"
        for stream in streams:
            stream.preview()
        stage.load("raw.a", streams[0], mode="replace")
        stage.load("raw.b", ONE, key="id")
        stage.send(sink, "raw.b")
        stage.publish()
        bearers = [r.headers.get("Authorization", "") for r in server.requests]
        assert f"Basic {b64encode(f'ann:{value}'.encode()).decode()}" in bearers
        assert [jwt.decode(one[7:], value, ["HS256"]) for one in bearers if one.count(".") == 2]
        assert target == "dev" or server.requests[-1].path == f"/at-prod/in/{value}"
        sent = everything_sent(server)
        assert f"of-{other}" not in sent and f"at-{other}" not in sent and "***" not in sent


def test_a_rotated_secret_keeps_the_cursor_and_another_plain_value_does_not(read, server, monkeypatch):
    def stream(token, key):
        monkeypatch.setenv("TOKEN", token)
        api = kit.api(f"{server.url}/{kit.secret('TOKEN')}?t={kit.secret('TOKEN')}", params={"key": key})
        return api.stream("a", cursor=kit.cursor("id", param="since"))

    server.routes["*"] = ONE
    read(stream("first-token", "PROJECT-A"))
    saved = {"state": read.extract.state}
    read(stream("second-token", "PROJECT-A"), saved)
    assert server.requests[-1].query["since"] == "1"
    with pytest.raises(kit.ConfigError, match=r"in params\.key"):
        read(stream("second-token", "PROJECT-B"), saved)


def test_a_hidden_value_stays_whole_in_rows_links_and_cursors(local, server):
    tenant, day = "tenant-north", "2024-03-05"

    def answer(request):
        page = int(request.query.get("page", 1))
        assert page == 1 or request.query["of"] == tenant
        link = f"?of={tenant}&page={page + 1}" if page < 3 else None
        return {"data": [{"id": page, "of": tenant, "at": day}], "next": link}

    server.routes["/a"] = answer
    api = kit.api(server.url, headers={"X-Tenant": tenant, "X-Day": day})
    cursor = kit.cursor("at", param="since", lookback=0)
    stream = api.stream("a", "data", key="id", paging=kit.paging.link("next"), cursor=cursor)
    local.load("raw.a", stream)
    assert local.load("raw.a", stream).unchanged == 3
    assert server.requests[-1].query["since"] == day
    assert local.rows("raw.a") == [(page, tenant, day) for page in (1, 2, 3)]


def test_a_plain_header_is_hidden_for_previews_exports_and_sinks(local, server):
    def echo(request):
        return {"said": request.headers["X-Odd"]}

    local.configure_target(send=True)
    server.routes = {"/a": lambda r: echo(r) | {"data": ONE}, "*": lambda r: Reply(echo(r), 400)}
    api, shown = kit.api(server.url), []
    shown.append(repr(api.stream("a", "data", headers={"X-Odd": "hush-of-a-preview"}).preview()))
    with pytest.raises(kit.SourceError) as raised:
        local.load("raw.a", api.job("job", headers={"X-Odd": "hush-of-a-job"}))
    stage = kit.stage("raw/a")
    stage.load("raw.a", ONE, key="id")
    stage.send(api.sink("in/hush-of-a-sink", headers={"X-Odd": "hush-of-a-sink"}), "raw.a")
    shown += [str(raised.value), repr(stage.publish().sent)]
    shown.append(repr(stage.warehouse.rows("SELECT * FROM _kit.sent__raw__a")))
    assert all("***" in one and "hush" not in one for one in shown)


@pytest.mark.parametrize("token", ["data.access_token", "access_token"])
def test_a_rotated_token_inside_a_wrapper_is_saved(read, server, token):
    spent = []

    def grant(request):
        spent.append(dict(parse_qsl(request.body.decode()))["refresh_token"])
        return {
            "data": {"access_token": "access", "refresh_token": f"turn-{len(spent)}", "expires_in": 0.001}
        }

    server.routes = {"/token": grant, "/a": ONE}
    stream = kit.api(server.url, kit.auth.oauth("token", "app", refresh_token="turn-0", token=token)).stream(
        "a"
    )
    assert read(stream) == read(stream) == ONE
    assert spent == ["turn-0", "turn-1"]


def test_a_token_that_is_being_spent_is_saved_despite_an_interrupt(local, server):
    def grant(request):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.2)
        return {"access_token": "access", "refresh_token": "the-new-one"}

    server.routes["/token"] = grant
    with pytest.raises(KeyboardInterrupt):
        kit.api(server.url, kit.auth.oauth("token", "app", refresh_token="the-old-one")).stream("a").preview()
    [stored] = local.root.glob(".kit/tokens/dev/*.json")
    assert "the-new-one" in stored.read_text()
