import asyncio
import gzip
import io
import os
import signal
import ssl
import threading
import time
import traceback
import zipfile
from itertools import count, pairwise
from urllib.parse import parse_qsl, quote

import jwt
import pytest
import trustme
from OpenSSL import crypto

import kit
from tests.support import Reply, Server, expect

ONE = [{"id": 1}]
KEY = "zz+9/q"


def in_turn(*replies):
    rest = iter(replies)
    return lambda request: next(rest, ONE)


def children(api, number, **options):
    return api.stream("c/{parent.id}", parent=[{"id": n} for n in range(number)], **options)


def test_passing_failures_are_retried(read, server):
    def cut_short(request):
        request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n[]")

    replies = iter(
        [lambda r: Reply({}, 503), lambda r: None, cut_short, lambda r: time.sleep(1), lambda r: ONE]
    )
    server.routes["/a"] = lambda request: next(replies)(request)
    assert read(kit.api(server.url, timeout=0.5).stream("a")) == ONE
    assert (read.extract.receipt.requests, read.extract.receipt.retries) == (5, 4)
    server.routes["/a"] = Reply("down", 500)
    with pytest.raises(kit.SourceError, match=r"answered 500 .*down\. It was tried 3 times"):
        read(kit.api(server.url, retries=2).stream("a"))


def test_on_response_judges_errors_inside_a_200(read, server):
    server.routes["/a"] = in_turn({"error": "busy"})
    assert read("a", on_response=lambda page: "retry" if page.get("error") else None) == ONE


@pytest.mark.parametrize(
    ("header", "value", "wait"),
    [
        ("Retry-After", lambda: 2, 2),
        ("X-RateLimit-Reset", lambda: 2, 2),
        ("X-RateLimit-Reset", lambda: time.time() + 2, 2),
        ("RateLimit-Reset", lambda: 1_600_000_000, 0),
        ("Retry-After", lambda: "Wed, 21 Oct 2015 07:28:00 GMT", 0),
    ],
)
def test_a_429_waits_as_long_as_it_says(read, server, header, value, wait):
    server.routes["/a"] = lambda r: ONE if server.requests[1:] else Reply({}, 429, {header: value()})
    if wait:
        with pytest.raises(kit.SourceError, match="asks for a wait of 2 s, and the limit is 1 s"):
            read(kit.api(server.url, max_wait=1).stream("a"))
    else:
        assert read(kit.api(server.url, max_wait=0).stream("a")) == ONE


def test_rate_limit_headers_slow_all_workers_before_the_limit(read, server):
    lock, window = threading.Lock(), {"ends": 0, "left": 0}

    def limited(request):
        with lock:
            if time.time() >= window["ends"]:
                window.update(ends=time.time() + 0.4, left=6)
            window["left"] -= 1
            headers = {"X-RateLimit-Remaining": max(0, window["left"]), "X-RateLimit-Reset": window["ends"]}
            return Reply(ONE, 200 if window["left"] >= 0 else 429, headers)

    server.routes["*"] = limited
    api = kit.api(server.url)
    read(api.stream("first"))  # from its answer on, the API is known to have a limit
    assert len(read(children(api, 16))) == 16
    assert read.extract.receipt.retries == 0


def test_retry_after_and_a_declared_rate_hold_back_the_next_request(read, server):
    times = []
    server.routes["*"] = lambda r: (
        times.append(time.time()) or (ONE if times[1:] else Reply({}, 429, {"Retry-After": 0.5}))
    )
    read(children(kit.api(server.url, rate="3/s"), 3))
    assert times[1] - times[0] >= 0.5
    assert sum(later - earlier for earlier, later in pairwise(times)) >= 1


def test_workers_run_side_by_side_and_back_off(read, server):
    together = threading.Barrier(8, timeout=20)
    server.routes["*"] = lambda request: [{"id": together.wait()}]
    assert len(read(children(kit.api(server.url), 8))) == 8
    room = threading.Semaphore(2)

    def narrow(request):
        if not room.acquire(blocking=False):
            return Reply({}, 429)
        time.sleep(0.01)
        room.release()
        return ONE

    server.routes["*"] = narrow
    assert len(read(children(kit.api(server.url), 100))) == 100
    assert read.extract.receipt.retries < 60


def test_a_sunset_is_reported(local, server):
    server.routes["/a"] = Reply(ONE, headers={"Sunset": "Sat, 31 Dec 2033 23:59:59 GMT"})
    stage = kit.stage("raw/a")
    stage.load("raw.a", kit.api(server.url).stream("a"))
    assert [n.kind for n in stage.publish().notices if "2033" in n.message] == ["deprecation"]


def test_it_runs_inside_an_event_loop_and_can_be_interrupted(read, server):
    async def cell():
        return read("a")

    server.routes["/a"] = ONE
    assert asyncio.run(cell()) == ONE
    release = threading.Event()
    server.routes["*"] = lambda request: signal.raise_signal(signal.SIGINT) or release.wait(20) or ONE
    with pytest.raises(KeyboardInterrupt):
        read(children(kit.api(server.url, workers=1), 50))
    release.set()
    time.sleep(0.2)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "reply", [lambda r: Reply(f"bad {r.handler.path} {KEY}", 400), lambda r: time.sleep(0.3)]
)
@pytest.mark.parametrize("how", ["auth", "params"])
def test_a_key_in_the_query_is_in_no_error(read, server, reply, how, caplog):
    caplog.set_level("DEBUG")
    server.routes["/a"] = reply
    signed = kit.auth.api_key(KEY, param="api_key") if how == "auth" else {"api_key": KEY}
    with pytest.raises(kit.SourceError) as raised:
        read(kit.api(server.url, timeout=0.2, retries=0, **{how: signed}).stream("a"))
    assert server.requests[0].query == {"api_key": KEY}
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert KEY not in shown and quote(KEY, safe="") not in shown


def test_a_misspelt_option_is_named_without_the_secret():
    with pytest.raises(kit.ConfigError, match=r"no option heder\. Did you mean header") as raised:
        kit.auth.api_key("hunter22", heder="X-Key")
    assert "hunter22" not in str(raised.value)


def test_a_sign_in_page_is_no_data(project, server):
    page = Reply("<!DOCTYPE html><html>Sign in</html>", headers={"Content-Type": "text/html"})
    server.routes["/a"] = lambda r: ONE if r.query["page"] == "1" else page
    with pytest.raises(kit.SourceError, match=r"page=2 answered 200 \(text/html\)"):
        project.load("raw.a", kit.api(server.url).stream("a", paging=kit.paging.page()))
    with pytest.raises(kit.KitError):
        project.rows("raw.a")


def test_static_sign_ins_and_secrets_in_text(read, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t!")
    server.routes["/a"] = lambda request: [{"seen": request.headers["Authorization"]}]
    for options, seen in (
        ({"auth": kit.auth.bearer(kit.secret("TOKEN"))}, "Bearer s3cr3t!"),
        ({"auth": kit.auth.basic("ann", "pw")}, "Basic YW5uOnB3"),
        ({"auth": kit.auth.api_key("k1", header="Authorization", prefix="Token ")}, "Token k1"),
        ({"headers": {"Authorization": f"Key {kit.secret('TOKEN')}"}}, "Key s3cr3t!"),
    ):
        assert read(kit.api(server.url, **options).stream("a")) == [{"seen": seen}]


@pytest.mark.parametrize("how", ["link", "redirect", "parent"])
def test_credentials_stay_with_their_host(read, server, how):
    with Server() as other:
        other.routes["/b"] = {"data": ONE}
        away = f"{other.url}/b?page=2&key=query-secret"
        server.routes["/a"] = (
            {"data": [], "next": away} if how == "link" else Reply({}, 302, {"Location": away})
        )
        auth = [kit.auth.bearer("bearer-secret"), kit.auth.api_key("query-secret", param="key")]
        api = kit.api(server.url, auth=auth, headers={"X-A": "api-secret"}, params={"p": "param-secret"})
        own = {"records": "data", "headers": {"X-B": "own-secret"}, "params": {"q": "own-secret"}}
        if how == "parent":
            read(api.stream("{parent.url}", parent=[{"url": f"{other.url}/b?page=2"}], **own))
        else:
            assert read(api.stream("a", paging=kit.paging.link("next"), **own)) == ONE
    [request] = other.requests
    assert request.query == {"page": "2"} and "secret" not in str(request.headers)


def test_a_link_on_a_redirected_page_gets_no_credentials(read, server):
    with Server() as other:
        other.routes = {"/b": {"data": [], "next": "/c"}, "/c": {"data": ONE}}
        server.routes["/a"] = Reply({}, 302, {"Location": f"{other.url}/b"})
        assert read("a", records="data", headers={"X-B": "secret"}, paging=kit.paging.link("next")) == ONE
    assert [request.headers["X-B"] for request in other.requests] == [None, None]


class Issuer:
    """Single-use refresh tokens, and one valid access token."""

    def __init__(self, server, expires_in=3600):
        self.numbers, self.access, self.refresh, self.expires_in = count(2), None, "refresh-1", expires_in
        self.grants = []
        server.routes = {"/token": self.grant, "*": self.guard}

    def grant(self, request):
        self.grants.append(form := dict(parse_qsl(request.body.decode())))
        if form.get("refresh_token", self.refresh) != self.refresh:
            return Reply({"error": "invalid_grant"}, 400)
        number = next(self.numbers)
        self.access, self.refresh = f"access-{number}", f"refresh-{number}"
        return {"access_token": self.access, "refresh_token": self.refresh, "expires_in": self.expires_in}

    def guard(self, request):
        return ONE if request.headers["Authorization"] == f"Bearer {self.access}" else Reply({}, 401)


def test_one_request_renews_a_token_for_all_workers(read, server):
    issuer = Issuer(server)
    api = kit.api(
        server.url, auth=kit.auth.oauth(f"{server.url}/token", "app", "app-secret", scopes=["a", "b"])
    )
    read(children(api, 20))
    issuer.access = "revoked"
    assert len(read(children(api, 20))) == 20
    grant = {
        "grant_type": "client_credentials",
        "client_id": "app",
        "client_secret": "app-secret",
        "scope": "a b",
    }
    assert issuer.grants == [grant, grant]
    server.routes["*"] = Reply({}, 401)
    with pytest.raises(kit.SourceError, match="401"):
        read(api.stream("a"))
    assert len(issuer.grants) == 3


def test_a_token_is_renewed_before_it_expires(read, server):
    issuer = Issuer(server, expires_in=0.2)
    stream = kit.api(server.url, auth=kit.auth.oauth("token", "app", "app-secret")).stream("a")
    read(stream)
    time.sleep(0.16)
    read(stream)
    assert (len(issuer.grants), read.extract.receipt.retries) == (2, 0)


@pytest.mark.parametrize("store", [None, "../tokens", "memory://tokens"])
def test_a_rotated_refresh_token_outlives_a_failed_gate(project, server, store):
    issuer = Issuer(server)
    project.configure_target(**{"token_store": f"{store}/{server.server_port}"} if store else {})

    def stream():
        auth = kit.auth.oauth(f"{server.url}/token", "app", "app-secret", refresh_token="refresh-1")
        return kit.api(server.url, auth=auth).stream("a")

    suite = project.suite("raw.a", expect("expect_column_values_to_be_null", column="id"))
    with pytest.raises(kit.GateError):
        project.load("raw.a", stream())
    suite.unlink()
    assert project.load("raw.a", stream()).inserted == 1
    assert [grant["refresh_token"] for grant in issuer.grants] == ["refresh-1", "refresh-2"]
    kept = list(project.root.glob(".kit/tokens/dev/*.json"))
    assert len(kept) == (store is None)
    assert os.name == "nt" or all(file.stat().st_mode & 0o077 == 0 for file in kept)


def test_a_signed_token_and_a_session(read, server):
    key = "k" * 32
    server.routes["/a"] = lambda r: [jwt.decode(r.headers["Authorization"][7:], key, ["HS256"])]
    [claims] = read(kit.api(server.url, auth=kit.auth.jwt(key, {"iss": "me"}, "HS256")).stream("a"))
    assert (claims["iss"], claims["exp"] - claims["iat"]) == ("me", 600)
    server.routes["/login"] = lambda r: Reply(
        {"s": {"id": r.json()["user"]}}, headers={"Set-Cookie": "sid=c1; Path=/"}
    )
    server.routes["/a"] = lambda r: [{"seen": r.headers["X-Session"] or r.headers["Cookie"]}]
    for options, seen in (({"token": "s.id", "header": "X-Session"}, "ann"), ({}, "sid=c1")):
        auth = kit.auth.session("login", {"user": "ann"}, **options)
        assert read(kit.api(server.url, auth=auth).stream("a")) == [{"seen": seen}]


@pytest.mark.parametrize("login", ["login", "auth/login"])
def test_a_form_login_that_redirects_keeps_its_cookie_and_posts_once(read, server, login):
    server.routes[f"/{login}"] = Reply("", 302, {"Location": "/home", "Set-Cookie": "sid=first"})
    server.routes["/a"] = lambda r: [{"seen": r.headers["Cookie"]}]
    auth = kit.auth.session(login, form={"password": "hunter22"})
    assert read(kit.api(server.url, auth).stream("a")) == [{"seen": "sid=first"}]
    assert [(r.method, r.body) for r in server.requests] == [
        ("POST", b"password=hunter22"),
        *[("GET", b"")] * 2,
    ]


def test_cookies_follow_their_updates_and_stay_with_their_host(read, server):
    with Server() as other:
        other.routes["/c"] = lambda r: [{"seen": r.headers["Cookie"]}]
        server.routes["/login"] = Reply({}, headers={"Set-Cookie": "sid=1"})
        server.routes["/a"] = Reply("", 302, {"Location": "/b", "Set-Cookie": "sid=2"})
        server.routes["/b"] = Reply("", 302, {"Location": f"{other.url}/c"})
        assert read(kit.api(server.url, kit.auth.session("login")).stream("a")) == [{"seen": None}]
    assert [r.headers["Cookie"] for r in server.requests] == [None, "sid=1", "sid=2"]


@pytest.mark.parametrize(
    ("status", "to", "method"),
    [(301, "/b", "POST"), (302, "/a/", "POST"), (302, "/b", "GET"), (303, "/b", "GET"), (307, "/b", "POST")],
)
def test_a_body_follows_only_an_endpoint_that_has_moved(read, server, status, to, method):
    server.routes = {"/a": Reply("", status, {"Location": to}), to: ONE}
    read("a", body={"q": 1})
    assert (server.requests[1].method, bool(server.requests[1].body)) == (method, method == "POST")


def test_a_private_authority_and_a_client_certificate(read, local, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(local.root / "ca.pem")
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(local.root / "me.pem")
    secure = Server()
    secure.socket, secure.routes["/a"] = context.wrap_socket(secure.socket, server_side=True), ONE
    url, auth = secure.url.replace("http", "https"), kit.auth.certificate("me.pem")
    with secure:
        assert read(kit.api(url, auth=auth, verify="ca.pem").stream("a")) == ONE
        with pytest.raises(kit.SourceError, match="private authority"):
            read(kit.api(url, auth=auth).stream("a"))
        with pytest.raises(kit.SourceError, match="got no answer"):
            read(kit.api(url, verify="ca.pem", retries=0).stream("a"))
        hashed = crypto.load_certificate(crypto.FILETYPE_PEM, authority.cert_pem.bytes()).subject_name_hash()
        folder = local.write(f"authorities/{hashed:08x}.0", authority.cert_pem.bytes().decode()).parent
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder))
        assert read(kit.api(url, auth=auth).stream("a")) == ONE


def test_the_environments_proxy_is_used(read, server, monkeypatch):
    with Server() as proxy:
        proxy.routes["/a"], server.routes["/a"] = lambda r: [{"asked": r.handler.path}], ONE
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "none.invalid")
        assert read("a") == [{"asked": f"{server.url}/a"}]
        for direct in ("127.0.0.1", "127.0.0.0/8"):
            monkeypatch.setenv("no_proxy", direct)
            assert read("a") == ONE


def zipped(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name.replace("_", "."), content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("body", "headers", "options"),
    [
        ('\ufeff[\n {"a": "é"},\n {"a": "012"}]', {}, {}),
        ('{"a": "é"}\n\n{"a": "012"}\n', {"Content-Type": "application/x-ndjson"}, {}),
        ("a\r\né\r\n012\r\n".encode("latin-1"), {"Content-Type": "text/csv; charset=latin-1"}, {}),
        (
            '[{"a": "é"}, {"a": "012"}]'.encode("latin-1"),
            {"Content-Type": "application/json;charset=latin1"},
            {},
        ),
        ("<r><i><a>é</a></i><i><a>012</a></i></r>", {"Content-Type": "text/xml"}, {"records": "r.i"}),
        (
            "<r><i><a>é</a></i><i><a>012</a></i></r>".encode("latin-1"),
            {"Content-Type": "text/xml; charset=ISO-8859-1"},
            {"records": "r.i"},
        ),
        ('[{"a": "é"}, {"a": "012"}]', {"Content-Type": "application/json; charset=utf8mb4"}, {}),
        (gzip.compress('[{"a": "é"}, {"a": "012"}]'.encode()), {"Content-Encoding": "gzip"}, {}),
        (gzip.compress("a\né\n012".encode()), {}, {"format": "csv"}),
        (zipped(one_csv="a\né", two_jsonl='{"a": "012"}'), {"Content-Type": "application/zip"}, {}),
    ],
    ids=["json", "lines", "csv", "charset", "xml", "latin xml", "unknown charset", "encoded", "gzip", "zip"],
)
def test_formats(read, server, body, headers, options):
    server.routes["/a"] = Reply(body, headers=headers)
    assert read("a", **options) == [{"a": "é"}, {"a": "012"}]


def test_a_csv_response_is_split_as_a_file_is(read, server):
    server.routes["/a"] = Reply(
        '\ufeffid;note\r\n1;"x;y"\r\n\r\n;\r\n2;\r\n', headers={"Content-Type": "text/csv"}
    )
    assert read("a") == [{"id": "1", "note": "x;y"}, {"id": None, "note": None}, {"id": "2", "note": None}]


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (b"", {}, "could not be read as json"),
        (b'{"a": [1, 2', {}, "could not be read as json"),
        (b'["\xff"]', {}, "could not be read as json"),
        ("a,b\n1,2,3", {"format": "csv"}, "line 2: the row has 3 fields"),
        ('<!DOCTYPE r [<!ENTITY e "x">]><r>&e;</r>', {"format": "xml"}, "could not be read as xml"),
        (b" " * 3000, {}, "in one piece"),
        (gzip.compress(b" " * 3000), {}, "in one piece"),
        ({"results": ONE}, {"records": "result"}, "nothing at the records path result. Did you mean results"),
        ({"data": None, "error": "denied"}, {"records": "data"}, "nothing at the records path"),
        ({"days": [{"games": ONE}]}, {"records": "days.*.gmes"}, "Did you mean games"),
    ],
    ids=range(10),
)
def test_a_bad_response_is_never_an_empty_load(read, server, monkeypatch, body, options, message):
    monkeypatch.setattr("kit.sources.rest.formats.MAX_PAGE", 2000)
    server.routes["/a"] = Reply(body)
    with pytest.raises(kit.SourceError, match=message):
        read("a", **options)


def test_bodies_and_values_stay_text(read, server):
    server.routes["*"] = lambda r: [{"url": r.handler.path, "body": r.body.decode()}]
    odd = [{"id": "a/../b?x=1#", "n": 7}]
    [row] = read(
        "p/{parent.id}", parent=odd, params={"q": "{parent.id}", "on": True}, body={"n": "{parent.n}"}
    )
    assert (row["url"], row["body"]) == (
        "/p/a%2F..%2Fb%3Fx%3D1%23?q=a%2F..%2Fb%3Fx%3D1%23&on=true",
        '{"n":7}',
    )
    assert read("p", form={"a": "b&c", "n": [1, 2]})[0]["body"] == "a=b%26c&n=1&n=2"
    with pytest.raises(kit.SourceError, match="line break"):
        read("p", parent=[{"id": "a\r\nX: 1"}], headers={"X-Id": "{parent.id}"})


@pytest.fixture
def exports(server):
    states = ["queued", "Completed"]
    server.routes["/exports"] = lambda r: Reply({"id": r.json()["kind"]}, 202, {"Location": "/exports/all"})
    server.routes["/exports/all"] = lambda r: {
        "status": states.pop(0) if states[1:] else states[0],
        "url": "/file",
    }
    server.routes["/file"] = Reply(zipped(a_csv="id\n1\n2", b_csv="id\n3"))
    return states


@pytest.mark.parametrize("poll", [None, "exports/{job.id}"])
def test_an_export_is_submitted_polled_and_downloaded(read, server, exports, poll):
    job = kit.api(server.url).job("exports", body={"kind": "all"}, poll=poll, every=0, types={"id": "int64"})
    assert read(job) == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert [r.method for r in server.requests] == ["POST", "GET", "GET", "GET"]


@pytest.mark.parametrize(
    ("state", "message"), [("failed", "ended as failed"), ("busy", "still busy at its deadline")]
)
def test_an_export_that_fails_or_never_ends(read, server, exports, state, message):
    exports[1] = state
    with pytest.raises(kit.SourceError, match=message):
        read(kit.api(server.url).job("exports", body={"kind": "all"}, every=0.05, deadline=0.5))
