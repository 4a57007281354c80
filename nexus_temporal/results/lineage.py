"""Ties results.db to its write-ahead log, which SQLite would apply to whatever file now has that name.

Each commit writes a stamp into the header's user_version: the last commit's number, then its own random one.
A log belongs to the file if it holds the file's stamp, or begins with the next.
"""

import contextlib
import os
import secrets
import sqlite3
import struct
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

from nexus_temporal.results.schema import APPLICATION_ID

_NUMBERS = 46_340  # two of them fit in 31 bits
_LOG_HEADER = struct.Struct(">8xI4x8s8x")  # page size, salt
_FRAME_HEADER = struct.Struct(">I4x8s8x")  # page number, salt
_FIRST_PAGE = struct.Struct(">40xi16xi4xi")  # as Header


class Header(NamedTuple):
    schema_version: int
    user_version: int
    application_id: int

    @property
    def is_foreign(self) -> bool:
        return self.schema_version != 0 and self.application_id != APPLICATION_ID


class StampingConnection(sqlite3.Connection):
    def commit(self) -> None:
        if self.in_transaction:
            last = self.execute("PRAGMA user_version").fetchone()[0] % _NUMBERS
            self.execute(f"PRAGMA user_version = {last * _NUMBERS + 1 + secrets.randbelow(_NUMBERS - 1)}")
        super().commit()


def header(path: Path) -> Header:
    """What the file says without its log. It is read by SQLite: closing a plain file would drop our locks."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        db.execute("PRAGMA writable_schema = ON")  # tolerates a checkpoint that is half done
        return Header(*(db.execute(f"PRAGMA {name}").fetchone()[0] for name in Header._fields))


def set_aside_stale_log(path: Path) -> None:
    log = Path(f"{path}-wal")
    with contextlib.suppress(FileNotFoundError):
        seen = header(path), _logged_headers(log)
        # A command that is writing can move on between two reads, but not between two that agree.
        if _belongs(*seen) or seen != (header(path), _logged_headers(log)):
            return
        aside = log.rename(f"{log}.stale-{uuid.uuid4().hex[:8]}")
        Path(f"{path}-shm").unlink(missing_ok=True)
        print(f"{log.name} was left by another copy of {path.name}. It is now {aside.name}.", file=sys.stderr)


def _belongs(own: Header, logged: list[Header]) -> bool:
    if not logged or logged[-1].application_id != APPLICATION_ID:
        return True
    if own.schema_version > logged[-1].schema_version:  # VACUUM INTO keeps the stamp, and moves the pages
        return False
    stamps = [entry.user_version for entry in logged]
    return own.user_version in stamps or own.user_version % _NUMBERS == stamps[0] // _NUMBERS


def _logged_headers(path: Path) -> list[Header]:
    found: list[Header] = []
    with path.open("rb", buffering=0) as log, contextlib.suppress(struct.error):  # at its end
        page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
        while True:
            frame = log.read(_FRAME_HEADER.size + _FIRST_PAGE.size)
            page, frame_salt = _FRAME_HEADER.unpack_from(frame)
            if frame_salt != salt:  # left over from before the log last started again
                break
            if page == 1:
                found.append(Header(*_FIRST_PAGE.unpack_from(frame, _FRAME_HEADER.size)))
            log.seek(page_size - _FIRST_PAGE.size, os.SEEK_CUR)
    return found
