"""Model replies kept for later runs, in an append-only JSONL file that processes may share."""

import fcntl
import os
import threading
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from nexus_temporal import jsondata
from nexus_temporal.errors import InputError

VERSION = 1
_OPENING = b'{"version":'


class _Line(msgspec.Struct):
    version: int
    key: str
    completion: msgspec.Raw


_decode = msgspec.json.Decoder(_Line).decode


class ReplyCache:
    """Holds only offsets in memory. The first reply stored under a key is the one that is given."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._offsets: dict[str, int] = {}
        self._indexed = 0  # bytes
        self._lock = threading.Lock()
        try:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.touch()
            with self._path.open("rb") as file:
                opening = file.readline(len(_OPENING)).strip()
        except OSError as problem:
            raise InputError(f"{path}: {problem.strerror}. Correct cache_config.file_path.") from None
        if not _OPENING.startswith(opening):
            raise InputError(f"{path} is not a reply cache. Set cache_config.file_path to a new file.")

    def get(self, key: str) -> dict[str, Any] | None:
        try:
            with self._lock, self._path.open("rb") as file:
                line = self._find(file, key)
        except FileNotFoundError:  # deleted, to clear it
            return None
        return None if line is None else dict(jsondata.loads(line.completion))

    def put(self, key: str, completion: dict[str, Any]) -> None:
        line = jsondata.dumps({"version": VERSION, "key": key, "completion": completion}) + b"\n"
        with self._path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + line if is_torn else line)

    def _find(self, file: BinaryIO, key: str) -> _Line | None:
        if key in self._offsets:
            file.seek(self._offsets[key])
            if (line := _parse(file.readline())) and line.key == key:
                return line
        if key in self._offsets or file.seek(0, os.SEEK_END) < self._indexed:  # the file was rewritten
            self._offsets, self._indexed = {}, 0
        found = None
        file.seek(self._indexed)
        for data in file:
            if (line := _parse(data)) and line.key not in self._offsets:
                self._offsets[line.key] = self._indexed
                found = line if line.key == key else found
            if data.endswith(b"\n"):  # or else another process may still be writing it
                self._indexed += len(data)
        return found


def _parse(data: bytes) -> _Line | None:
    try:
        line = _decode(data)
    except ValueError:  # torn by a crash
        return None
    return line if line.version == VERSION else None
