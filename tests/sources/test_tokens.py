import os
from pathlib import Path

import pytest

import kit
from kit.project.config import current
from kit.sources.tokens import TokenStore
from tests.sources.files.conftest import sftp_server  # noqa: F401

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


def store_at(project, place):
    project.configure_target(token_store=place)
    return TokenStore(*current(), "someone")


def keeps_a_private_file(store, folder):
    assert store.load() == {}
    for token in ("one", "two"):
        store.save({"token": token})
        assert store.load() == {"token": token}
    assert [file.stat().st_mode & 0o777 for file in folder.iterdir()] == [0o600]


def test_a_token_at_a_file_url_is_private(local, tmp_path):
    keeps_a_private_file(store_at(local, f"file://{tmp_path}/kept"), tmp_path / "kept")


def test_a_token_goes_only_to_a_known_sftp_host_and_is_private(local, sftp_server, tmp_path, monkeypatch):  # noqa: F811
    served, url, options = sftp_server
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    store = store_at(local, f"{url}/tokens")
    with pytest.raises(kit.SourceError, match="HostKeyNotVerifiable"):
        store.save({"token": "one"})
    assert not (served / "tokens").exists()

    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "known_hosts").write_text(Path(options["known_hosts"]).read_text())
    keeps_a_private_file(store, served / "tokens")
