"""Backups in a folder and in a real S3 server: whole, private, and never held in memory."""

import hashlib
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import boto3
import pyrage
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from offramp.backups import places
from offramp.backups.places import BackupError, store_at
from offramp.backups.reading import backups_in, read_file, read_identities
from offramp.backups.writing import prune, write_backup
from offramp.local import programs
from offramp.local.processes import ChildProcess, free_port
from offramp.model.backup import BackupInfo, BackupInput
from offramp.model.controls import checked
from offramp.model.errors import BadInput
from tests.harness.waiting import eventually

MINIO = programs.Package("minio-server", "2025.01.20.14.49.07", ("minio",), "never")
KEY = pyrage.x25519.Identity.generate()


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.faults)])
async def place(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield str(tmp_path / "backups")
        return
    address = f"127.0.0.1:{free_port()}"
    settings = {"ACCESS_KEY_ID": "offramp", "SECRET_ACCESS_KEY": "not-a-secret"}
    settings |= {"ENDPOINT_URL": f"http://{address}", "EC2_METADATA_DISABLED": "true"}
    settings |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "none"))
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own = {
        "ROOT_USER": "offramp",
        "ROOT_PASSWORD": "not-a-secret",
        "UPDATE": "off",
        "BROWSER": "off",
    }
    env = {f"MINIO_{name}": value for name, value in own.items()} | {"HOME": str(tmp_path)}
    words = [
        (await programs.provide(MINIO))["minio"],
        "server",
        tmp_path / "s3",
        "--address",
        address,
    ]
    server = ChildProcess(words, tmp_path / "minio.log", env)

    def has_bucket():
        with suppress(BotoCoreError, ClientError):
            return boto3.session.Session().client("s3").create_bucket(Bucket="kept")

    try:
        await eventually(has_bucket)
        yield "s3://kept/etcd"
    finally:
        server.kill()


async def snapshot(megabytes=1, is_cut=False):
    whole, chunk = hashlib.sha256(), b"a Secret" * 4096
    for _ in range(32 * megabytes):
        whole.update(chunk)
        yield chunk
    yield b"" if is_cut else whole.digest()


def info(place, number=0, uid="ours"):
    at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
    about = {"cluster_uid": uid, "taken_at": at, "revision": number, "etcd_version": ""}
    return BackupInfo(place=place, name=f"offramp-{uid}-{number}.db", member="cp-1", **about)


@pytest.mark.faults
@pytest.mark.parametrize("keys", [[], [str(KEY.to_public())]], ids=["plain", "encrypted"])
async def test_a_backup_reads_back_whole_and_memory_does_not_grow_with_it(place, keys, tmp_path):
    store_at(place).names()
    tracemalloc.start()
    written = await write_backup(info(place), snapshot(200), b"keys", keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70 << 20 and backups_in(place, "ours") == [written]
    with store_at(place).read(written.name) as file:
        assert (b"a Secret" in file.read(4096)) == (not keys)
    (tmp_path / "key").write_text(f"\ufeff# a comment\r\n{KEY}\r\n")
    sizes, files, identities = [], [], read_identities(tmp_path / "key", written)
    read_file(written, written.name, identities, lambda chunk: sizes.append(len(chunk)))
    read_file(written, written.files, identities, files.append)
    assert sum(sizes) == written.size_bytes == (200 << 20) + 32 and files == [b"keys"]


@pytest.mark.parametrize("keys", [[], [str(KEY.to_public())]], ids=["plain", "encrypted"])
async def test_a_snapshot_that_is_cut_short_leaves_nothing(place, keys):
    with pytest.raises(BackupError, match="does not match its own checksum"):
        await write_backup(info(place), snapshot(20, is_cut=True), None, keys)
    assert store_at(place).names() == []


async def test_a_backup_that_reads_back_otherwise_does_not_count(tmp_path, monkeypatch):
    def read(self, name):
        (self.path / name).write_text("damaged")
        return (self.path / name).open("rb")

    monkeypatch.setattr(places._Folder, "read", read)
    with pytest.raises(BackupError, match="reads back otherwise"):
        await write_backup(info(str(tmp_path)), snapshot(), None, [])
    assert list(tmp_path.iterdir()) == []


async def test_a_backup_that_has_changed_since_is_not_restored(place):
    written = await write_backup(info(place), snapshot(), None, [])
    with store_at(place).write(written.name) as file:
        file.write(b"damaged")
    with pytest.raises(BackupError, match="has changed since"):
        read_file(written, written.name, [], lambda _: None)


async def test_only_this_clusters_oldest_backups_are_pruned(place):
    clone = info(place, 0).but(cluster="a-drill")
    for each in (clone, info(place, 1, "theirs"), *(info(place, number) for number in (2, 3, 4))):
        newest = await write_backup(each, snapshot(), b"keys", [])
    assert prune(newest, keep=2) == ["offramp-ours-2.db"]
    assert [each.revision for each in backups_in(place, "")] == [4, 3, 1, 0]
    assert len(store_at(place).names()) == 12


@pytest.mark.parametrize(
    "given", ["", "s3:/bucket", "gs://bucket", "s3://", "s3://key:secret@bucket"]
)
def test_a_place_that_is_neither_a_folder_nor_a_bucket_is_refused(given):
    with pytest.raises(BadInput, match="should be a folder, or like s3://bucket/prefix"):
        checked(BackupInput, {"to": given})
