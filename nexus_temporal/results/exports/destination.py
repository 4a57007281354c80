"""Where an export goes. It appears whole or not at all, and harms nothing else."""

import hashlib
import io
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nexus_temporal.errors import InputError

_STDOUT = ("-", "/dev/stdout")
# Names that mean the same on every file system: lower case, no dot, and none of Windows' devices.
_PORTABLE = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,99}")


def file_name(text: str) -> str:
    """A name of one file or folder that no other text has."""
    if _PORTABLE.fullmatch(text):
        return text
    readable = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:80] or "_"
    return f"{readable}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def open_text(path: Path) -> IO[str]:
    return path.open("w", encoding="utf-8", newline="")


@contextmanager
def output_file(path: Path, db: Path) -> Iterator[IO[str]]:
    if str(path) in _STDOUT:
        stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
        try:
            yield stdout
        finally:
            stdout.detach()
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give -o a file for this format.")
    if path.exists() and not path.is_file():  # a pipe or a device
        with open_text(path) as file:
            yield file
        return
    target = _checked(path, db)
    partial = _partial(target.parent)
    try:
        with open_text(partial) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def output_folder(path: Path, db: Path) -> Iterator[Path]:
    if str(path) in _STDOUT:
        raise InputError("This format is a folder of files. Give -o a new or empty folder.")
    target = _checked(path, db)
    existing = target.exists()
    if existing and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder. Remove it, or give -o another.")
    # An existing folder is kept: it may be a mount point or a shell's current folder.
    partial = _partial(target if existing else target.parent)
    try:
        partial.mkdir()
        yield partial
        if existing:
            for child in list(partial.iterdir()):
                child.rename(target / child.name)
        else:
            partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".export-{secrets.token_hex(6)}.partial"


def _checked(path: Path, db: Path) -> Path:
    target = path.resolve()
    database = Path(re.sub(r"-(wal|shm|journal)$", "", str(target)))
    if _is_sqlite(database, db) or target.is_relative_to(f"{db.resolve()}.temporal"):
        raise InputError(f"{path} belongs to a database, which an export never overwrites. Give -o another.")
    return target


def _is_sqlite(path: Path, db: Path) -> bool:
    if not path.is_file():
        return False
    if path.samefile(db):  # not opened: closing it would drop SQLite's locks
        return True
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
