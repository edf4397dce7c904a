import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qsl

import jwt
import nbformat
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import kit
from tests.support import Reply, expect

NOTEBOOK = Path(__file__).parents[2] / "notebooks/explore/bigquery_feed.ipynb"


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr("kit.sources.rest.client.FIRST_BACKOFF", 0.005)


def publish(server, rows, path="in", **options):
    server.requests.clear()
    stage = kit.stage("raw/a")
    stage.load("raw.a", rows, key="id")
    stage.send(kit.api(server.url, workers=1, retries=1).sink(path, **options), "raw.a")
    return stage.publish().sent


def people(*names):
    return [{"id": number, "name": name} for number, name in enumerate(names)]


def received(server):
    return [row["name"] for request in server.requests for row in request.json()]


def ledger(table="raw__a"):
    warehouse = kit.stage("raw/look").warehouse
    return warehouse.rows(f"SELECT row_key, status, reason FROM _kit.sent__{table} ORDER BY row_key")


def test_only_changed_rows_are_sent_to_each_sink(project, server):
    project.configure_target(send=True)
    server.routes["*"] = {}
    [sent] = publish(server, people("a", "b", "c"), batch=2)
    assert (sent["accepted"], sent["requests"], received(server)) == (3, 2, ["a", "b", "c"])
    publish(server, people("a", "B", "c", "d"))
    assert received(server) == ["B", "d"]
    publish(server, people("a", "B", "c", "d"))
    assert server.requests == []
    assert publish(server, people("a", "B", "c", "d"), "other")[0]["accepted"] == 4


def test_rows_are_mapped_into_any_body_exactly(project, server):
    project.configure_target(send=True)
    server.routes["/in"] = Reply(b"", 204)
    row = {"id": "a|b", "day": date(2024, 1, 2), "n": Decimal("12345678901234567890.5"), "tags": {"k": [1.5]}}
    publish(server, [row], row=lambda row: {"data": row}, body=lambda rows: {"rows": rows})
    assert json.loads(server.requests[0].body, parse_float=Decimal) == {
        "rows": [{"data": row | {"day": "2024-01-02"}}]
    }


def test_a_failed_send_goes_on_with_the_same_keys(local, server):
    local.configure_target(send=True)
    server.routes["/in"] = lambda request: Reply({}, 503 if request.json()[0]["name"] == "b" else 200)
    with pytest.raises(kit.SourceError, match="1 of its rows were accepted"):
        publish(server, people("a", "b"), batch=1, id_field="once")
    tries = server.requests[1:]
    server.routes["/in"] = {}
    publish(server, people("a", "b"), batch=1, id_field="once")
    assert received(server) == ["b"]
    assert len({(r.headers["Idempotency-Key"], r.json()[0]["once"]) for r in tries + server.requests}) == 1
    publish(server, people("a", "B"), id_field="once")
    assert server.requests[0].json()[0]["once"] != tries[0].json()[0]["once"]


@pytest.mark.parametrize(
    ("refuse", "options"),
    [
        (lambda at: Reply({"message": "too rude"}, 422), {}),
        (lambda at: {"errors": [{"index": at, "message": "too rude"}]}, {}),
        (lambda at: {"bad": at}, {"rejected": lambda reply: {reply["bad"]: "too rude"} if reply else {}}),
    ],
    ids=["status", "listed", "own"],
)
def test_rejected_rows_are_recorded_and_tried_again(local, server, refuse, options):
    def answer(request):
        names = [row["name"] for row in request.json()]
        return refuse(names.index("rude")) if "rude" in names else {}

    local.configure_target(send=True)
    server.routes["/in"] = answer
    [sent] = publish(server, people("a", "rude", "c"), **options)
    assert (sent["accepted"], sent["rejected"]) == (2, 1)
    assert [(key, "too rude" in reason) for key, status, reason in ledger() if status == "rejected"] == [
        ("1", True)
    ]
    server.routes["/in"] = {}
    publish(server, people("a", "rude", "c"), **options)
    assert (received(server), {status for _, status, _ in ledger()}) == (["rude"], {"accepted"})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"ok": False, "error": "bad channel"}, "errors that name no rows"),
        (Reply("<html>Sign in</html>"), "HTML page"),
        (Reply({}, 400), "accepted none"),
        ([{"success": True}, {"success": False}], "errors that name no rows"),
        ({"result": {"failed_count": 3}}, "errors that name no rows"),
        (Reply("", 302, {"Location": "/elsewhere"}), "may not have arrived"),
    ],
)
def test_an_unclear_reply_acknowledges_nothing(local, server, reply, message):
    local.configure_target(send=True)
    server.routes = {"/in": reply, "/elsewhere": {}}
    with pytest.raises(kit.SourceError, match=message):
        publish(server, people(*"x" * 150))
    server.routes["/in"] = {}
    assert publish(server, people(*"x" * 150))[0]["accepted"] == 150


def test_a_reply_that_echoes_the_rows_or_counts_no_failure_accepts_them(local, server):
    local.configure_target(send=True)
    server.routes["/in"] = lambda request: {"saved": request.json(), "num_errors": 0, "failed": []}
    assert publish(server, [{"id": 1, "status": "failed", "error": "declined"}])[0]["accepted"] == 1


def test_acknowledgements_follow_a_sink_whatever_is_hidden_in_its_address(project, server, monkeypatch):
    def sent_to(path, **options):
        return publish(server, people("a"), path, **options)[0]["sent"]

    project.configure_target(send=True)
    server.routes["*"] = {}
    north, south = (f"{side}-{server.server_port}" for side in ("north", "south"))
    assert sent_to(north) == 1
    assert [sent_to(one, headers={"X-Tenant": one}) for one in (north, south, north, south)] == [0, 1, 0, 0]
    monkeypatch.setenv("HOOK", "first-secret")
    assert sent_to(kit.secret("HOOK")) == 1
    monkeypatch.setenv("HOOK", "second-secret")
    assert sent_to(kit.secret("HOOK")) == 0
    # The first release stored the masked address alone.
    warehouse = kit.stage("raw/look").warehouse
    with warehouse.hold(write=True):
        warehouse.rows("UPDATE _kit.sent__raw__a SET sink = split_part(sink, ' #', 1)")
    assert (sent_to("plain"), sent_to(kit.secret("HOOK"))) == (1, 0)


def test_nothing_leaves_a_preview_a_dev_target_or_a_failed_gate(local, server):
    assert publish(server, people("a")) == []
    local.configure_target(send=True)
    preview = kit.stage("raw/a").send(kit.api(server.url).sink("in"), "raw.a", preview=True)
    assert (preview["pending"], preview["body"]) == (1, people("a"))
    local.suite("raw.a", expect("expect_column_values_to_be_null", column="name"))
    with pytest.raises(kit.GateError):
        publish(server, people("b"))
    assert server.requests == []


def test_a_table_needs_a_key(local, server):
    local.load("raw.a", people("a"))
    with pytest.raises(kit.ConfigError, match="has no key"):
        kit.stage("raw/a").send(kit.api(server.url).sink("in"), "raw.a", preview=True)


class BigQuery:
    """insertAll's limits and replies, and the token exchange of a service account."""

    def __init__(self, server):
        self.key, self.rows, self.timeouts = rsa.generate_private_key(65537, 2048), {}, 1
        self.token_uri = f"{server.url}/token"
        server.routes["/token"] = self.grant
        server.routes["/projects/my-project/datasets/nhl/tables/player_totals/insertAll"] = self.insert

    def account(self):
        pem = self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return json.dumps(
            {"client_email": "feed@example.com", "token_uri": self.token_uri, "private_key": pem.decode()}
        )

    def grant(self, request):
        form = dict(parse_qsl(request.body.decode()))
        jwt.decode(form["assertion"], self.key.public_key(), ["RS256"], audience=self.token_uri)
        return {"access_token": "granted-token", "expires_in": 3600}

    def insert(self, request):
        if request.headers["Authorization"] != "Bearer granted-token":
            return Reply({"error": {"code": 401}}, 401)
        rows = request.json()["rows"]
        if (
            len(request.body) > 10 * 2**20
            or len(rows) > 50_000
            or any(len(r["insertId"]) > 128 for r in rows)
        ):
            return Reply({"error": {"code": 400, "status": "INVALID_ARGUMENT"}}, 400)
        reasons = ["invalid" if row["json"]["goals"] < 0 else "stopped" for row in rows]
        if "invalid" not in reasons:
            reasons, self.timeouts = ["timeout"] * self.timeouts, 0
            self.rows |= {row["insertId"]: row["json"] for row in rows[len(reasons) :]}
        errors = [{"index": at, "errors": [{"reason": reason}]} for at, reason in enumerate(reasons)]
        return {"kind": "bigquery#tableDataInsertAllResponse"} | ({"insertErrors": errors} if errors else {})


def test_the_bigquery_notebook(local, server, monkeypatch):
    def run_notebook():
        scope = {}
        for cell in nbformat.read(NOTEBOOK, 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, scope)
                scope["base_url"] = server.url

    bigquery = BigQuery(server)
    rows = [{"id": n, "goals": -1 if n == 7 else n, "note": "x" * 25_000 * (n > 500)} for n in range(1100)]
    local.load("analytics.player_totals", rows, key="id")
    run_notebook()
    assert server.requests == []
    local.configure_target(send=True)
    monkeypatch.setenv("GOOGLE_CREDENTIALS", bigquery.account())
    run_notebook()
    assert sorted(bigquery.rows.values(), key=lambda row: row["id"]) == rows[:7] + rows[8:]
    assert max(len(request.body) for request in server.requests) < 10**7
    assert [key for key, status, _ in ledger("analytics__player_totals") if status == "rejected"] == ["7"]
