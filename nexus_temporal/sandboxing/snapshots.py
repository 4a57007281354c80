"""A workspace as a tree of blobs. Its digest is its top manifest's, or "" when it is empty."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from nexus_temporal.blobs import digest_of
from nexus_temporal.sandboxing.protocol import SandboxError

FORMAT_VERSION = 1
MANIFEST_START = b"\x83\xa7version"  # in MessagePack. No chunk of a file starts this way.
_MAX_ENTRIES = 64


class Entry(msgspec.Struct, array_like=True):
    name: bytes
    mode: int  # type and permissions, as in st_mode
    blobs: list[str]  # a file's chunks, or a folder's one manifest
    target: bytes = b""  # of a symlink


class _Versioned(msgspec.Struct):
    version: int


class _Manifest(_Versioned):
    entries: list[Entry]
    # A large folder is split by the hashes of its names, so a change rewrites only a small part.
    parts: list[str]


class ManifestWriter:
    """Collects manifests in layers, each of which refers only to the layers below it."""

    def __init__(self) -> None:
        self.layers: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
        self._heights: dict[str, int] = {}

    def add(self, entries: list[Entry], depth: int = 0) -> str:
        """Describe one folder, whose entries are sorted by name."""
        parts: list[str] = []
        if len(entries) > _MAX_ENTRIES:
            groups = defaultdict(list)
            for entry in entries:
                groups[hashlib.sha256(entry.name).digest()[depth] % 16].append(entry)
            entries, parts = [], [self.add(groups[key], depth + 1) for key in sorted(groups)]
        below = parts + [entry.blobs[0] for entry in entries if stat.S_ISDIR(entry.mode)]
        data = msgspec.msgpack.encode(_Manifest(FORMAT_VERSION, entries, parts))
        digest = digest_of(data)
        height = self._heights[digest] = 1 + max((self._heights[child] for child in below), default=0)
        self.layers[height][digest] = data
        return digest


def _read(digest: str, get: Callable[[str], bytes]) -> _Manifest:
    data = get(digest)
    try:
        version = msgspec.msgpack.decode(data, type=_Versioned).version
        if version != FORMAT_VERSION:
            raise SandboxError(
                f"The snapshot {digest} has format {version}, and this version of nexus-temporal reads "
                f"format {FORMAT_VERSION}. Upgrade it."
            )
        manifest = msgspec.msgpack.decode(data, type=_Manifest)
    except msgspec.DecodeError as error:
        raise SandboxError(f"The blob {digest} is not a snapshot: {error}") from None
    for entry in manifest.entries:  # a results.db may come from anyone
        if entry.name in (b"", b".", b"..") or b"/" in entry.name:
            raise SandboxError(f"The snapshot {digest} has the invalid name {os.fsdecode(entry.name)!r}.")
    return manifest


def entries_of(digest: str, get: Callable[[str], bytes]) -> Iterator[Entry]:
    """What is directly in one folder."""
    manifest = _read(digest, get)
    yield from manifest.entries
    for part in manifest.parts:
        yield from entries_of(part, get)


def blobs_of(workspace: str, get: Callable[[str], bytes], known: Callable[[str], bool]) -> Iterator[str]:
    """Each digest that a snapshot needs and `known` denies, once, children before parents.

    A known manifest is taken to imply its children, so store the blobs in this order.
    """
    seen: set[str] = set()

    def is_new(digest: str) -> bool:
        if digest in seen:
            return False
        seen.add(digest)
        return not known(digest)

    def walk(digest: str) -> Iterator[str]:
        if not is_new(digest):
            return
        manifest = _read(digest, get)
        for entry in manifest.entries:
            for blob in entry.blobs:
                if stat.S_ISDIR(entry.mode):
                    yield from walk(blob)
                elif is_new(blob):
                    yield blob
        for part in manifest.parts:
            yield from walk(part)
        yield digest

    if workspace:
        yield from walk(workspace)
