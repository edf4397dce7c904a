"""Airbyte's own code, installed by uv on the first run. Neither connector leaves this machine."""

import shutil
from pathlib import Path
from urllib.parse import parse_qs

import pytest

import kit
from tests.support import Reply


@pytest.mark.slow
def test_a_published_connector_at_a_pinned_version(local):
    config = {"count": 20, "seed": 1, "always_updated": False, "parallelism": 1}
    users = kit.airbyte("airbyte-source-faker", config=config, version="7.2.1").stream("users")
    first, second = local.load("raw.users", users), local.load("raw.users", users)

    assert (first.key, first.inserted, second.received) == (["id"], 20, 0)
    assert local.rows("raw.users", "id") == [(id_,) for id_ in range(1, 21)]


def test_a_version_that_does_not_exist_is_named(local):
    with pytest.raises(kit.SourceError, match=r"0\.0\.999"):
        kit.airbyte("source-faker==0.0.999").streams()


@pytest.mark.slow
def test_a_manifest_keeps_its_state_and_its_single_use_token(local, server):
    tickets, spent = [{"id": 1, "updatedAt": "2024-02-01T00:00:00Z"}], []

    def token(request):
        spent.extend(parse_qs(request.body.decode())["refresh_token"])
        return {"access_token": "access-token", "refresh_token": f"refresh-{len(spent)}", "expires_in": 1}

    server.routes = {"/token": token, "/tickets": lambda request: {"tickets": tickets}}
    shutil.copy(Path(__file__).with_name("manifest.yaml"), local.root)
    config = {
        "url": server.url,
        "credentials": {"client_secret": "client-secret", "refresh_token": "refresh-0"},
    }
    stream = kit.airbyte("manifest.yaml", config=config).stream("tickets")
    local.load("raw.tickets", stream)
    tickets[0] = {"id": 2, "updatedAt": "2024-03-01T00:00:00Z"}
    local.load("raw.tickets", stream)

    assert local.rows("raw.tickets", "id") == [(1,), (2,)]
    assert server.requests[-1].query["since"] == "2024-02-01T00:00:00Z"
    assert len(spent) > 1 and spent == [f"refresh-{n}" for n in range(len(spent))]

    server.routes["/tickets"] = Reply({"message": "no such desk"}, 403)
    with pytest.raises(kit.SourceError, match="no such desk"):
        local.load("raw.tickets", stream)
