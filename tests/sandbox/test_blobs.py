import hashlib
import json
import os
import shutil
import socket
import stat
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload

from nexus_temporal import blobs
from nexus_temporal.blobs import BlobStoreError, MissingBlobError, open_store
from nexus_temporal.cipher import Cipher, WrongKeyError, load_key
from nexus_temporal.errors import InputError
from nexus_temporal.execution import guard
from nexus_temporal.host.codec import Codec
from nexus_temporal.workflow.outbox import OFFLOAD_BYTES

KEY, OTHER_KEY = bytes(range(32)), bytes(32)


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    """A new SeaweedFS holds up writes for its first 15 seconds."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder = tmp_path_factory.mktemp("weed")
    credentials = [{"accessKey": "test-id", "secretKey": "test-secret"}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as stack:
        ports = {
            f"{part}.port{kind}": stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
    command += ["-master.peers=none"]
    command += ["-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", f"-s3.config={folder / 's3.json'}"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]}
        )
    try:
        make_bucket = urllib.request.Request(
            f"http://127.0.0.1:{ports['filer.port']}/buckets/runs/", method="POST"
        )
        deadline = time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(make_bucket).close()
                break
            except OSError:
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
        yield f"http://127.0.0.1:{ports['s3.port']}"
    finally:
        server.kill()
        server.wait()
        for name, port in ports.items():  # it puts these in /tmp whatever it is told
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture
def bucket(s3_endpoint, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return f"s3://runs/{tmp_path.name}"


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path / "blobs")


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_another_process_gets_what_was_put(location, key):
    contents = [b"", b"same", b"same", os.urandom(6 * 2**20), *(b"%d" % n for n in range(40))]
    digests = open_store(location, key).put_many(iter(contents))
    assert digests == [hashlib.sha256(data).hexdigest() for data in contents]
    reader = open_store(location, key)
    assert [reader.get(digest) for digest in digests] == contents
    assert reader.has(digests[0])
    assert not reader.has("0" * 64)
    with pytest.raises(MissingBlobError, match="same --blob-store"):
        reader.get("0" * 64)


def test_prefixes_of_a_bucket_are_separate_stores(bucket):
    assert not open_store(f"{bucket}/b").has(open_store(f"{bucket}/a").put(b"data"))


def test_refused_credentials_are_not_a_missing_blob(bucket, monkeypatch):
    digest = open_store(bucket).put(b"data")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(BlobStoreError, match="Cannot use the blob store s3://runs"):
        open_store(bucket).get(digest)


def test_a_blob_is_written_once_in_a_private_folder(tmp_path, store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(store.put, [b"data"] * 8))
    [file] = files(tmp_path)
    before = file.stat().st_ino
    store.put(b"data")
    assert file.stat().st_ino == before
    assert stat.S_IMODE((tmp_path / "blobs").stat().st_mode) == 0o700


def test_contents_reach_the_disk_before_the_name_does(tmp_path, store, monkeypatch):
    synced = []
    digest = hashlib.sha256(b"data").hexdigest()
    monkeypatch.setattr(blobs, "sync", lambda path: synced.append((path.stat().st_ino, store.has(digest))))
    store.put(b"data")
    [file] = files(tmp_path)
    assert synced == [(path.stat().st_ino, path != file) for path in (file, file.parent, file.parent.parent)]


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_a_damaged_blob_is_refused(tmp_path, key):
    store = open_store(str(tmp_path), key)
    digest = store.put(b"data")
    files(tmp_path)[0].write_bytes(b"date")
    with pytest.raises(MissingBlobError, match="damaged"):
        store.get(digest)


@pytest.mark.parametrize("digest", ["", "../key", "A" * 64, "0" * 64 + "\n"])
def test_only_a_digest_names_a_blob(store, digest):
    with pytest.raises(MissingBlobError, match="not a blob's digest"):
        store.get(digest)


def test_an_encrypted_store_shows_neither_contents_nor_digest(tmp_path):
    digest = open_store(str(tmp_path), KEY).put(b"private text")
    [file] = files(tmp_path)
    assert b"private" not in file.read_bytes() and digest[2:] not in str(file)
    other = open_store(str(tmp_path), OTHER_KEY)
    with pytest.raises(MissingBlobError, match="--key-file"):
        other.get(digest)
    assert other.get(other.put(b"private text")) == b"private text"


@pytest.mark.parametrize("location", ["", "s3://", "gs://bucket", __file__])
def test_a_bad_location_is_explained(location):
    with pytest.raises(InputError, match="folder"):
        open_store(location)


def test_only_the_same_key_opens_a_message():
    sealed = Cipher(KEY).seal(b"data")
    assert Cipher(KEY).open(sealed) == b"data"
    assert Cipher(KEY).seal(b"data") != sealed
    for key, data in [(OTHER_KEY, sealed), (KEY, sealed[:-1]), (KEY, b"")]:
        with pytest.raises(WrongKeyError, match="another key"):
            Cipher(key).open(data)


async def test_a_cluster_cannot_tell_that_two_large_payloads_are_equal():
    codec, payloads = Codec(None, KEY, None), [Payload(data=bytes(OFFLOAD_BYTES + 1))] * 2
    first, second = await codec.encode(payloads)
    assert first != second
    assert await codec.decode([first, second]) == payloads


def test_a_tasks_repeatable_randomness_does_not_reach_a_nonce():
    def in_a_task():
        guard.current_world.set(guard.World("one run", 0, print))
        return Cipher(KEY).seal(b"data"), os.urandom(8)

    guard.install()
    (sealed, drawn), (sealed_again, drawn_again) = (Context().run(in_a_task) for _ in "12")
    assert sealed != sealed_again
    assert drawn == drawn_again


def test_racing_creators_agree_on_one_private_key(tmp_path):
    path = tmp_path / "state" / "key"
    with ThreadPoolExecutor(8) as threads:
        [key] = set(threads.map(lambda _: load_key(path, create=True), range(8)))
    assert files(tmp_path) == [path] and stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_key(path, create=False) == key


@pytest.mark.parametrize("content", [None, b"", b"c2hvcnQ=", b"\xff" * 32])
def test_a_bad_key_file_is_explained_and_kept(tmp_path, content):
    path = tmp_path / "key"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match="openssl rand"):
        load_key(path, create=content is not None)
    assert (path.read_bytes() if path.exists() else None) == content
