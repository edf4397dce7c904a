import hashlib
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import kit
from kit.project.config import current
from kit.sources.base import Reading
from kit.sources.tokens import TokenStore

COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("scripted_connector.py"))]
USERS = {
    "name": "users",
    "supported_sync_modes": ["full_refresh", "incremental"],
    "source_defined_primary_key": [["id"]],
    "default_cursor_field": ["updatedAt"],
}


def record(id_, at="2024-01-01T00:00:00Z", stream="users", **more):
    return {"type": "RECORD", "record": {"stream": stream, "data": {"id": id_, "updatedAt": at}, **more}}


def state(place):
    stream = {"stream_descriptor": {"name": "users"}, "stream_state": {"place": place}}
    return {"type": "STATE", "state": {"type": "STREAM", "stream": stream}}


def status(name):
    return {"type": "TRACE", "trace": {"type": "STREAM_STATUS", "stream_status": {"status": name}}}


def rotated(**config):
    return {"type": "CONTROL", "control": {"type": "CONNECTOR_CONFIG", "connectorConfig": {"config": config}}}


def users(project, *lines, config=None, stream=USERS, exit=0, stderr="", **options):
    project.write(
        "script.json", json.dumps({"stream": stream, "lines": lines, "exit": exit, "stderr": stderr})
    )
    return kit.airbyte(COMMAND, config=config).stream("users", **options)


def load(project, *lines, mode=None, **options):
    return project.load("raw.users", users(project, *lines, **options), mode=mode)


def given(project):
    return json.loads((project.root / "given.json").read_text())


def test_state_commits_with_the_rows(project):
    load(project, record(1), state(1), "a stray print\n", record(9, stream="other"), record(2), state(2))
    assert "state" not in given(project)
    load(project, record(70000000000000000001))
    load(project)

    assert given(project)["state"] == [state(2)["state"]]
    assert project.rows("raw.users", "id") == [(1,), (2,), (70000000000000000001,)]


def test_an_old_connectors_state_goes_back_as_it_came(local):
    load(local, record(1), {"type": "STATE", "state": {"data": {"users": 1}}})
    load(local)
    assert given(local)["state"] == {"users": 1}


def test_an_older_record_does_not_overwrite_a_newer_one(local):
    load(local, record(1, "2024-01-01T10:30:00Z"), state(1))
    load(local, record(1, "2024-01-01T12:00:00+02:00"))
    assert local.rows("raw.users") == [(1, "2024-01-01T10:30:00Z")]


FAULT = {"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": "The quota is spent"}}}


@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        ([FAULT], {"exit": 1}, "The quota is spent"),
        ([FAULT, status("COMPLETE")], {}, "The quota is spent"),
        ([], {"exit": 137, "stderr": "out of memory"}, "exit code 137. out of memory"),
        ([status("INCOMPLETE")], {}, "unfinished"),
        ([status("RUNNING")], {}, "unfinished"),
        (['{"type": "REC'], {}, "broken message"),
    ],
)
def test_a_connector_that_fails_commits_nothing(local, ending, options, message):
    load(local, record(1), state(1))
    with pytest.raises(kit.SourceError, match=message):
        load(local, record(2), state(2), *ending, **options)
    load(local)

    assert local.rows("raw.users", "id") == [(1,)]
    assert given(local)["state"] == [state(1)["state"]]


def test_a_replace_and_a_keyless_stream_read_everything(local):
    load(local, record(1), state(1))
    load(local, record(2), state(2), mode="replace")
    assert "state" not in given(local)
    assert local.rows("raw.users", "id") == [(2,)]

    keyless = USERS | {"source_defined_primary_key": []}
    for _ in range(2):
        local.load("raw.keyless", users(local, record(3), state(3), stream=keyless))
    assert given(local)["catalog"]["streams"][0]["sync_mode"] == "full_refresh"
    assert local.rows("raw.keyless", "id") == [(3,)]


def test_a_keyless_stream_that_is_only_incremental_appends_and_stops_at_a_new_config(local):
    options = {"stream": USERS | {"source_defined_primary_key": [], "supported_sync_modes": ["incremental"]}}
    load(local, record(1), state(1), **options)
    load(local, record(2), state(2), **options)
    assert local.rows("raw.users", "id") == [(1,), (2,)]
    with pytest.raises(kit.ConfigError, match="has changed"):
        load(local, config={"start": "2020"}, **options)


def test_a_new_setting_reads_from_the_start_but_a_new_credential_does_not(local):
    load(local, record(1), state(1), config={"start": "2024", "pin": "first-pin"})
    load(local, config={"start": "2024", "pin": "second-pin"})
    assert "state" in given(local)
    load(local, record(0), record(1), config={"start": "2020", "pin": "second-pin"})

    assert "state" not in given(local)
    assert local.rows("raw.users", "id") == [(0,), (1,)]


@pytest.mark.parametrize(("option", "left"), [("full_refresh", [(2,)]), ("reset_cursor", [(1,), (2,)])])
def test_rows_that_only_the_old_config_gave_stop_the_stage_until_the_user_chooses(local, option, left):
    load(local, record(1), state(1), config={"account": "a"})
    with pytest.raises(kit.SourceError, match=f"(?s)no longer gives.*{option}"):
        load(local, record(2), state(2), config={"account": "b"})
    stage = kit.stage("raw/users", **{option: True})
    stage.load("raw.users", users(local, record(2), state(2), config={"account": "b"}))
    stage.publish()
    load(local, config={"account": "b"})

    assert local.rows("raw.users", "id") == left


def test_a_rotated_credential_outlives_a_failure_and_gives_way_to_a_new_one(local):
    first = {"start": "2024", "auth": {"refresh_token": "token-one", "scope": "a"}}
    turn = rotated(start="2024", auth={"refresh_token": "token-two", "scope": "a"})
    with pytest.raises(kit.SourceError, match=r"refused \*\*\*"):
        load(local, turn, config=first, exit=1, stderr="refused token-two")

    load(local, record(1), config={"start": "2020", "auth": {"refresh_token": "token-one", "scope": "b"}})
    assert given(local)["config"] == {"start": "2020", "auth": {"refresh_token": "token-two", "scope": "b"}}
    load(local, record(1), config={"auth": {"refresh_token": "token-new"}})
    assert given(local)["config"] == {"auth": {"refresh_token": "token-new"}}


def test_the_config_is_on_no_command_line_and_stays_in_no_file(local):
    with pytest.raises(kit.SourceError, match=r"bad \*\*\*"):
        load(local, config={"pin": "known-by-spec"}, exit=1, stderr="bad known-by-spec")

    assert given(local)["config"] == {"pin": "known-by-spec"}
    assert "known-by-spec" not in str(given(local)["arguments"])
    kept = [file.read_bytes() for file in (local.root / ".kit").rglob("*") if file.is_file()]
    assert not any(b"known-by-spec" in content for content in kept)


def test_a_value_that_the_connector_altered_fails_the_load_unless_accepted(local):
    stage, altered = (
        kit.stage("raw/users"),
        record(1, meta={"changes": [{"field": "bio", "change": "NULLED"}]}),
    )
    with pytest.raises(kit.SourceError, match=r"nulled a value .* bio"):
        stage.load("raw.users", users(local, altered))
    stage.load("raw.users", users(local, altered, accept_altered=True))
    assert any("nulled a value" in notice.message for notice in stage.publish().notices)


def test_epochs_in_text_compare_as_times_and_a_future_one_can_be_corrected(local):
    load(local, record(1, "1000000000"), record(1, "999999999"), record(2, "2903299200"), state(1))
    load(local, record(1, "999999998"), record(2, "1700000000"))
    assert local.rows("raw.users") == [(1, "1000000000"), (2, "1700000000")]


def test_a_deletion_in_a_change_log_deletes_the_row(project):
    def change(id_, deleted_at=None):
        made = record(id_)
        made["record"]["data"]["_ab_cdc_deleted_at"] = deleted_at
        return made

    load(project, change(1), change(2), change(3), change(3, "2024-01-02"), state(1))
    load(project, change(1, "2024-01-02"), change(4, "2024-01-02"), change(4), state(2))
    assert project.rows("raw.users", "id") == [(2,), (4,)]
    load(project, change(2, "2024-01-03"), keep_deleted=True)
    assert project.rows("raw.users", "id") == [(2,), (4,)]


def test_a_record_that_a_keyless_stream_sends_again_is_stored_once(local):
    options = {"stream": USERS | {"source_defined_primary_key": [], "supported_sync_modes": ["incremental"]}}
    load(local, record(1), state(1), **options)
    load(local, record(1), record(2), state(2), **options)
    assert local.rows("raw.users", "id") == [(1,), (2,)]


def test_an_edit_wins_over_a_config_that_the_connector_migrated(local):
    first = {"repository": "a", "refresh_token": "token-one"}
    migrated = first | {"repositories": ["a"], "credentials": {"kind": "oauth", "refresh_token": "token-two"}}
    load(local, rotated(**migrated), record(1), config=first)
    load(local, config=first)
    assert given(local)["config"] == migrated
    load(local, record(1), config=first | {"repository": "b"})
    assert given(local)["config"] == first | {"repository": "b", "credentials": migrated["credentials"]}


def test_an_edited_manifest_reads_from_the_start(local, monkeypatch):
    monkeypatch.setattr("kit.sources.airbyte._through_uv", lambda *_: COMMAND)
    users(local, record(1), state(1))
    for manifest, carries_on in (
        ('{"path": "a"}', False),
        ('{ "path":"a" }', True),
        ('{"path": "b"}', False),
    ):
        local.write("desk.json", manifest)
        local.load("raw.users", kit.airbyte("desk.json").stream("users"))
        assert ("state" in given(local)) == carries_on


def test_a_token_store_that_cannot_be_written_fails_before_the_connector_runs(local):
    (local.root / "tokens").symlink_to("nowhere/at/all")
    local.configure_target(token_store="tokens")
    with pytest.raises(kit.SourceError, match="could not be written"):
        load(local, rotated(refresh_token="token-two"), config={"refresh_token": "token-one"})
    assert not (local.root / "given.json").exists()


def test_the_config_has_the_secrets_of_the_target_that_is_loaded(local):
    local.configure(targets={"prod": {"engine": "duckdb", "path": "prod.duckdb"}})
    for target in ("dev", "prod"):
        local.write(f".env.{target}", f"TOKEN=token-of-{target}")
    stream = users(local, record(1), config={"token": kit.secret("TOKEN")})
    kit.stage("raw/users", target="prod").load("raw.users", stream)
    assert given(local)["config"] == {"token": "token-of-prod"}


def test_a_state_and_a_token_of_the_first_release_carry_on(local):
    config = {"start": "2024", "refresh_token": "token-one", "token_scope": "only-scrubbed-now"}
    stream = users(local, config=config)
    project, target = current()
    store = TokenStore(project, target, "airbyte", stream.connector.name, ["token-one"])
    store.save({"configured": config, "rotated": config | {"refresh_token": "token-two"}})
    public = json.dumps(['[["start"], "2024"]', '[["token_scope"], "only-scrubbed-now"]'])
    saved = {
        "definition": {"connector": json.dumps(stream.connector.name), "stream": '"users"'},
        "settings": hashlib.sha256(public.encode()).hexdigest()[:12],
        "sent": [state(1)["state"]],
    }
    place = {"folder": project.private("spool"), "started": datetime.now(UTC), "state": saved}
    reading = Reading(project=project, target=target, table="raw.users", **place)

    stream.read(reading)
    assert (given(local)["state"], given(local)["config"]["refresh_token"]) == (saved["sent"], "token-two")
    users(local, config=config | {"start": "2020"}).read(reading)
    assert "state" not in given(local)


def test_a_preview_stops_the_connector_early(local):
    shown = repr(users(local, *(record(f"user-{n}") for n in range(5000)), exit=1).preview(2))
    assert "user-1" in shown and "user-2" not in shown


def test_wrong_names_are_refused(local):
    users(local)
    assert kit.airbyte(COMMAND).streams() == ["users"]
    for connector, message in (
        (COMMAND, "Did you mean users"),
        (["no-such-program"], "could not be started"),
        ("gone.yaml", "could not be read"),
    ):
        with pytest.raises(kit.ConfigError, match=message):
            local.load("raw.users", kit.airbyte(connector).stream("usres"))
    with pytest.raises(kit.ConfigError, match="names no connector"):
        kit.airbyte("--help")
