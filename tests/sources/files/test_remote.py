"""FTP, SFTP, S3 (moto) and Azure Blob (Azurite)."""

import gzip

import pytest

import kit
from tests.servers import PASSWORD

TABLE = "raw.orders"


def test_new_and_changed_files_load(local, remote):
    source = kit.files(f"{remote.url}/**/*.csv*", storage_options=remote.options)
    assert local.load(TABLE, source).rows == 0
    remote.put("a #1.csv", b"id,qty\n1,5\n")
    remote.put("old/b.csv.gz", gzip.compress(b"id,qty\n2,6\n"))
    assert local.load(TABLE, source).inserted == 2
    assert local.load(TABLE, source).received == 0

    remote.put("a #1.csv", b"id,qty\n1,7\n")  # the same size, maybe in the same second
    assert local.load(TABLE, source).received == 1
    assert local.rows(TABLE) == [(1, 7), (2, 6)]
    names = kit.connect().table(TABLE).to_pyarrow()["_kit_file"].to_pylist()
    assert any(name.endswith("/a #1.csv") for name in names) and "reader" not in str(names)


def test_a_missing_folder_or_bucket_is_an_error(local, remote):
    with pytest.raises(kit.SourceError, match="does not exist"):
        local.load(TABLE, kit.files(f"{remote.missing}/*.csv", storage_options=remote.options))


@pytest.mark.parametrize("remote", ["ftp", "sftp", "azure"], indirect=True)  # moto takes any key
def test_a_refused_sign_in_is_an_error_without_the_credential(local, remote):
    remote.put("a.csv", b"id\n1\n")
    with pytest.raises(kit.SourceError, match="credentials") as caught:
        local.load(TABLE, kit.files(f"{remote.url}/*.csv", storage_options=remote.refused))

    assert not any(secret in str(caught.value) for secret in ("not-the-password", "p%40ss", "d3Jvbmc"))


def test_a_secret_may_stand_in_the_url_unencoded(local, ftp, monkeypatch):
    monkeypatch.setenv("FTP_PASSWORD", PASSWORD)
    ftp.put("a.csv", b"id\n1\n")
    source = kit.files(f"ftp://reader:{kit.secret('FTP_PASSWORD')}@{ftp.url.partition('@')[2]}/*.csv")
    receipt = local.load(TABLE, source)

    assert local.rows(TABLE) == [(1,)]
    assert PASSWORD not in f"{source} {receipt}"


def test_a_secret_is_that_of_the_target_that_is_loaded(local, ftp):
    local.configure(targets={"dev": {"engine": "duckdb"}, "live": {"engine": "duckdb"}})
    local.write(".env.dev", "FTP_LOGIN=not-the-password\n")
    local.write(".env.live", f"FTP_LOGIN='{PASSWORD}'\n")
    ftp.put("a.csv", b"id\n1\n")
    secret, place = kit.secret("FTP_LOGIN"), ftp.url.partition("@")[2]
    in_url = kit.files(f"ftp://reader:{secret}@{place}/*.csv")
    in_options = kit.files(f"ftp://reader@{place}/*.csv", storage_options={"password": secret})
    stage = kit.stage("raw/orders", target="live")

    for source in (in_url, in_options):
        assert stage.load(TABLE, source).count().to_pyarrow().as_py() == 1


def test_an_unknown_sftp_host_is_refused(local, sftp, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = {name: value for name, value in sftp.options.items() if name != "known_hosts"}
    with pytest.raises(kit.SourceError, match="known_hosts"):
        local.load(TABLE, kit.files(f"{sftp.url}/*.csv", storage_options=options))


def test_a_landing_folder_may_be_remote(local, remote):
    local.configure_target(
        landing=remote.url, landing_options={k: v or [] for k, v in remote.options.items()}
    )
    local.write("in/a.csv", "id\n1\n")
    local.load(TABLE, kit.files("in/*.csv"))
    local.write("in/b.csv", "id\n2\n")
    local.load(TABLE, kit.files("in/*.csv"))
    local.load("raw.again", kit.files(f"{remote.url}/dev/{TABLE}", storage_options=remote.options))

    assert local.rows("raw.again") == [(1,), (2,)]
