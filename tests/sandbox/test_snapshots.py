import os
import socket
import stat
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nexus_temporal.blobs import open_store
from nexus_temporal.sandboxing import mirror
from nexus_temporal.sandboxing.mirror import CHUNK_BYTES, FolderMirror, delete_tree
from nexus_temporal.sandboxing.protocol import SandboxError, WorkspaceLimitError
from nexus_temporal.sandboxing.snapshots import Entry, ManifestWriter, blobs_of

names = st.sampled_from(["a", "b", "-rf", " ", "new\nline", "日本", ".hidden", "*", "x" * 150])
if os.uname().sysname == "Linux":
    names |= st.just(os.fsdecode(b"\xff\xfe"))
modes = st.sampled_from([0o644, 0o755, 0o400, 0o500, 0o000, 0o1777])
leaves = (
    st.tuples(st.just("file"), modes, st.binary(max_size=3))
    | st.tuples(st.just("link"), st.just(0), st.sampled_from(["a", "..", "/nowhere", "."]))
    | st.tuples(st.just("fifo"), modes, st.none())
)
nodes = st.recursive(
    leaves, lambda inner: st.tuples(st.just("folder"), modes, st.dictionaries(names, inner)), max_leaves=5
)
trees = st.dictionaries(names, nodes, max_size=4)


def build(folder, tree):
    for name, (kind, mode, content) in tree.items():
        path = folder / name
        if kind == "link":
            path.symlink_to(content)
            continue
        if kind == "file":
            path.write_bytes(content)
        elif kind == "fifo":
            os.mkfifo(path)
        else:
            path.mkdir()
            build(path, content)
        path.chmod(mode)


def describe(folder):
    tree = {}
    for path in folder.iterdir():
        if path.is_symlink():
            tree[path.name] = ("link", 0, os.readlink(path))
            continue
        mode = stat.S_IMODE(path.stat().st_mode)
        path.chmod(0o700)
        if path.is_dir():
            tree[path.name] = ("folder", mode, describe(path))
        else:
            tree[path.name] = ("fifo", mode, None) if path.is_fifo() else ("file", mode, path.read_bytes())
        path.chmod(mode)
    return tree


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


def stored(store):
    return {path: path.stat().st_size for path in Path(store.location).glob("*/*")}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(trees, trees)
def test_any_tree_comes_back_whole_from_only_the_blobs_that_it_names(first, second):
    base = Path(tempfile.mkdtemp())
    try:
        store, copy = open_store(str(base / "store")), open_store(str(base / "copy"))
        source, target = FolderMirror(base / "source"), FolderMirror(base / "target")
        digests = []
        for tree in (first, second):
            source.restore(store, "")
            build(base / "source", tree)
            digests.append(source.snapshot(store))
            assert describe(base / "source") == tree
            copy.put_many([store.get(blob) for blob in blobs_of(digests[-1], store.get, copy.has)])
            target.restore(copy, digests[-1])
            assert describe(base / "target") == tree
            assert target.snapshot(copy) == digests[-1]
            assert (digests[-1] == "") == (not tree)
        assert (digests[0] == digests[1]) == (first == second)
    finally:
        delete_tree(base)


def test_a_one_file_change_in_a_large_folder_stores_little(folder, store):
    for number in range(2000):
        (folder / f"file-{number}.txt").write_text(str(number % 20))
    snapshots = FolderMirror(folder)
    first = snapshots.snapshot(store)
    before = stored(store)
    (folder / "file-7.txt").write_text("changed")
    second = snapshots.snapshot(store)
    assert sum(size for path, size in stored(store).items() if path not in before) < 5000

    known = set(blobs_of(first, store.get, lambda _: False))
    assert len(known) == len(before)
    new = list(blobs_of(second, store.get, known.__contains__))
    assert len(new) == len(stored(store)) - len(before)
    assert (store.get(new[0]), new[-1]) == (b"changed", second)
    FolderMirror(folder).restore(store, first)
    assert {p.name: p.read_text() for p in folder.iterdir()} == {
        f"file-{n}.txt": str(n % 20) for n in range(2000)
    }


def test_a_large_file_is_chunked_and_an_append_stores_only_its_end(folder, store):
    data = os.urandom(2 * CHUNK_BYTES + 10)
    (folder / "big").write_bytes(data)
    snapshots = FolderMirror(folder)
    snapshots.snapshot(store)
    (folder / "big").write_bytes(data + b"more")
    snapshots.restore(store, snapshots.snapshot(store))
    assert (folder / "big").read_bytes() == data + b"more"
    assert max(stored(store).values()) == CHUNK_BYTES
    assert sum(stored(store).values()) < len(data) + 1000


@pytest.mark.parametrize("frozen_clock", [False, True])
def test_a_rewrite_of_the_same_size_and_time_is_seen(folder, store, monkeypatch, frozen_clock):
    if frozen_clock:  # as on a file system whose clock ticks once a second
        monkeypatch.setattr(mirror, "_stamp", lambda status: (1, 1, status.st_size, status.st_ino))
        monkeypatch.setattr(FolderMirror, "_clock", lambda self: 1)
    snapshots = FolderMirror(folder)
    digests = set()
    for number in range(10):
        (folder / "file").write_text(str(number))
        os.utime(folder / "file", (1, 1))
        digests.add(snapshots.snapshot(store))
    assert len(digests) == 10


def test_a_file_that_holds_a_manifests_bytes_does_not_hide_its_children(folder, store):
    build(folder, {"inner": ("file", 0o644, b"content")})
    manifest = store.get(FolderMirror(folder).snapshot(store))
    (folder / "inner").unlink()
    build(
        folder,
        {"a": ("file", 0o644, manifest), "b": ("folder", 0o755, {"inner": ("file", 0o644, b"content")})},
    )
    workspace = FolderMirror(folder).snapshot(store)
    copied = {}
    for digest in blobs_of(workspace, store.get, copied.__contains__):
        copied[digest] = store.get(digest)
    assert b"content" in copied.values()


def test_sockets_and_setuid_are_dropped(folder, store, monkeypatch):
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    build(folder, {"program": ("file", 0o4755, b"x")})
    FolderMirror(folder).restore(store, FolderMirror(folder).snapshot(store))
    assert describe(folder) == {"program": ("file", 0o755, b"x")}


def test_too_deep_a_tree_is_refused_before_anything_is_stored(folder, store):
    (folder / "file").write_text("x")
    folder.joinpath(*"z" * 120).mkdir(parents=True)
    with pytest.raises(WorkspaceLimitError, match="100 folders"):
        FolderMirror(folder).snapshot(store)
    assert not stored(store)


@pytest.mark.parametrize(
    "entries",
    [
        [Entry(b"../escaped", stat.S_IFREG | 0o644, [])],
        [Entry(b"x", stat.S_IFLNK, [], b"../escaped"), Entry(b"x", stat.S_IFREG | 0o644, [])],
    ],
)
def test_a_bad_manifest_cannot_write_outside_the_folder(folder, store, entries):
    writer = ManifestWriter()
    digest = writer.add(entries)
    store.put(writer.layers[1][digest])
    with pytest.raises((SandboxError, FileExistsError)):
        FolderMirror(folder).restore(store, digest)
    assert not (folder.parent / "escaped").exists()


def test_a_newer_format_is_refused(folder, store):
    with pytest.raises(SandboxError, match=r"format 2.*Upgrade"):
        FolderMirror(folder).restore(store, store.put(msgspec.msgpack.encode({"version": 2})))
