"""Copies a folder to the blob store and back. Every call blocks, and nothing else may write meanwhile."""

import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from nexus_temporal.blobs import BlobStore, digest_of, in_parallel
from nexus_temporal.sandboxing.protocol import SandboxError, WorkspaceLimitError
from nexus_temporal.sandboxing.snapshots import MANIFEST_START, Entry, ManifestWriter, entries_of

CHUNK_BYTES = 4 * 2**20
MAX_FILES = 500_000
MAX_DEPTH = 100
MAX_PATH_BYTES = 768  # leaves room for the worker's own folders within macOS's 1,024

_Stamp = tuple[int, int, int, int]


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


@dataclass
class _Scan:
    undo: ExitStack  # puts back the permissions that had to be widened
    count: int = 0
    size: int = 0
    folders: list[tuple[Entry, list[Entry]]] = field(default_factory=list)  # children before parents
    files: dict[_Stamp, list[str]] = field(default_factory=dict)
    changed: list[tuple[bytes, list[str]]] = field(default_factory=list)  # paths, and chunk lists to fill

    def allow(self, path: bytes, mode: int, needed: int) -> None:
        if mode & needed != needed:
            os.chmod(path, stat.S_IMODE(mode) | needed)
            self.undo.callback(os.chmod, path, stat.S_IMODE(mode))


class FolderMirror:
    """Keeps files, folders, symlinks, FIFOs and permissions, but not times, owners or sockets.

    It remembers what it has stored, so use it with one store.
    """

    def __init__(self, folder: Path, max_mb: int = 2048) -> None:
        self._root = os.fsencode(folder)
        self._max_mb = max_mb
        self._files: dict[_Stamp, list[str]] = {}
        self._manifests: set[str] = set()

    def snapshot(self, store: BlobStore) -> str:
        """Store what has changed, and return the workspace's digest."""
        now = self._clock()
        with ExitStack() as undo:
            scan = _Scan(undo)
            top = self._list(self._root, scan, depth=0)
            store.put_many(self._chunks(scan))
        self._remember(scan.files, now)
        if not top:
            return ""
        writer = ManifestWriter()
        for folder, entries in scan.folders:
            folder.blobs.append(writer.add(entries))
        workspace = writer.add(top)
        for _, layer in sorted(writer.layers.items()):  # so that a stored manifest implies its children
            store.put_many(data for digest, data in layer.items() if digest not in self._manifests)
        self._manifests = {digest for layer in writer.layers.values() for digest in layer}
        return workspace

    def _clock(self) -> int:
        """The file system's time, which ticks more coarsely than ours. Also makes the folder usable."""
        if not stat.S_ISDIR(os.lstat(self._root).st_mode):
            raise SandboxError("The workspace's folder was replaced.")
        os.chmod(self._root, 0o700)
        return os.stat(self._root).st_ctime_ns

    def _remember(self, files: dict[_Stamp, list[str]], now: int) -> None:
        # A file changed in the present tick could change again and keep its stamp.
        self._files = {stamp: chunks for stamp, chunks in files.items() if stamp[0] < now}

    def _list(self, folder: bytes, scan: _Scan, depth: int) -> list[Entry]:
        entries = []
        for name in sorted(os.listdir(folder)):
            path = folder + b"/" + name
            scan.count += 1
            if scan.count > MAX_FILES:
                raise _too_much(f"more than {MAX_FILES:,} files")
            if depth > MAX_DEPTH or len(path) - len(self._root) > MAX_PATH_BYTES:
                raise _too_much(f"a path of more than {MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes")
            status = os.lstat(path)
            kind = stat.S_IFMT(status.st_mode)
            entry = Entry(name, kind | status.st_mode & 0o1777, [])  # never setuid or setgid
            if kind == stat.S_IFREG:
                entry.blobs = self._note_file(path, status, scan)
            elif kind == stat.S_IFDIR:
                scan.allow(path, status.st_mode, 0o500)
                scan.folders.append((entry, self._list(path, scan, depth + 1)))
            elif kind == stat.S_IFLNK:
                entry.mode, entry.target = kind, os.readlink(path)
            elif kind != stat.S_IFIFO:
                continue
            entries.append(entry)
        return entries

    def _note_file(self, path: bytes, status: os.stat_result, scan: _Scan) -> list[str]:
        scan.size += status.st_size
        if scan.size > self._max_mb * 2**20:
            raise _too_much(f"more than {self._max_mb} MB")
        stamp = _stamp(status)
        chunks = self._files.get(stamp)
        if chunks is None:
            chunks = []
            scan.allow(path, status.st_mode, 0o400)
            scan.changed.append((path, chunks))
        scan.files[stamp] = chunks
        return chunks

    @staticmethod
    def _chunks(scan: _Scan) -> Iterator[bytes]:
        for path, chunks in scan.changed:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                while data := file.read(CHUNK_BYTES):
                    # A chunk equal to a manifest would pass for it, without bringing its children.
                    for chunk in (data[:1], data[1:]) if data.startswith(MANIFEST_START) else (data,):
                        chunks.append(digest_of(chunk))
                        yield chunk

    def restore(self, store: BlobStore, workspace: str) -> None:
        """Replace what is in the folder with a snapshot."""
        self._files, self._manifests = {}, set()
        delete_tree(Path(os.fsdecode(self._root)))
        os.makedirs(self._root, 0o700)
        if not workspace:
            return
        made = list(_make_tree(self._root, workspace, store))
        files = {}

        def fill(item: tuple[bytes, Entry]) -> None:
            path, entry = item
            with open(path, "xb") as file:  # "x" never follows a symlink
                file.writelines(map(store.get, entry.blobs))
            os.chmod(path, entry.mode & 0o1777)
            files[_stamp(os.stat(path))] = entry.blobs

        in_parallel(fill, [item for item in made if stat.S_ISREG(item[1].mode)])
        for path, entry in made:
            if stat.S_ISDIR(entry.mode) or stat.S_ISFIFO(entry.mode):
                os.chmod(path, entry.mode & 0o1777)
        self._remember(files, self._clock())


def _make_tree(folder: bytes, manifest: str, store: BlobStore) -> Iterator[tuple[bytes, Entry]]:
    """Make everything but the files, and give all entries, children before parents."""
    for entry in entries_of(manifest, store.get):
        path = folder + b"/" + entry.name
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path)
            yield from _make_tree(path, entry.blobs[0], store)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.target, path)
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(path)
        yield path, entry


def _too_much(what: str) -> WorkspaceLimitError:
    return WorkspaceLimitError(f"The workspace cannot hold {what}, so this call's changes to it were undone.")


def delete_tree(folder: Path) -> None:
    """Unlike shutil.rmtree, this copes with any depth and any permissions."""
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:
        script = 'rm -rf -- "$0" || { chmod -R -- u+rwx "$0"; rm -rf -- "$0"; }'
        subprocess.run(["/bin/sh", "-c", script, folder], stderr=subprocess.DEVNULL, check=False)
