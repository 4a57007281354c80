"""Opens results.db, and refuses any file that is not one."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nexus_temporal.errors import InputError
from nexus_temporal.results import lineage
from nexus_temporal.results.schema import APPLICATION_ID, CURRENT_VERSION, VERSIONS

_NOT_OURS = "is not a nexus-temporal results.db. Choose another path with -d."


def open_for_reading(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give -d the results.db of a batch.")
    db = _connect(path)
    db.execute("PRAGMA query_only = ON")
    if _version(db, path) == 0:
        db.close()
        raise InputError(f"{path} holds no batch yet.")
    return db


def open_for_writing(path: Path, *, create: bool = False) -> sqlite3.Connection:
    if not create:
        open_for_reading(path).close()
    db = _connect(path)
    version = _version(db, path)
    if version == 0:
        db.execute("PRAGMA page_size = 16384")  # rows of a few KB would leave 4 KB pages half empty
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    for number in range(version + 1, CURRENT_VERSION + 1):
        db.executescript(
            f"""BEGIN IMMEDIATE; {VERSIONS[number].migration}
                PRAGMA application_id = {APPLICATION_ID};
                INSERT OR IGNORE INTO metadata VALUES ('batch_id', 'batch-{uuid.uuid4().hex[:16]}');
                REPLACE INTO metadata VALUES ('schema_version', '{number}'); COMMIT;"""
        )
    return db


def _connect(path: Path) -> sqlite3.Connection:
    try:
        if path.is_file():
            if lineage.header(path.resolve()).is_foreign:  # even reading it would fold its log into it
                raise InputError(f"{path} {_NOT_OURS}")
            lineage.set_aside_stale_log(path.resolve())
        db = sqlite3.connect(
            path,
            timeout=60,
            isolation_level=None,
            check_same_thread=False,
            factory=lineage.StampingConnection,
        )
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}. Check that its folder exists and can be written.") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be read as a results.db ({error}).") from None
    db.row_factory = sqlite3.Row
    return db


def _version(db: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file."""
    try:
        if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return 0
        ours = db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
        version = get_metadata(db, "schema_version") if ours else None
        if version in [str(number) for number in VERSIONS]:
            return int(version or 0)
        problem = _NOT_OURS
        if ours:
            problem = (
                f"has schema version {version}, and this release reads up to {CURRENT_VERSION}. Upgrade."
            )
    except sqlite3.DatabaseError as error:
        problem = f"cannot be read as a results.db ({error})."
    db.close()
    raise InputError(f"{path} {problem}")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
        db.commit()  # the connection's own, which `with` would bypass


def get_metadata(db: sqlite3.Connection, key: str) -> str | None:
    with closing(db.execute("SELECT value FROM metadata WHERE key = ?", (key,))) as cursor:
        row = cursor.fetchone()
    return None if row is None else str(row[0])


def set_metadata(db: sqlite3.Connection, key: str, value: str | None) -> None:
    if not db.in_transaction:
        with transaction(db):
            set_metadata(db, key, value)
    elif value is None:
        db.execute("DELETE FROM metadata WHERE key = ?", (key,))
    else:
        db.execute("REPLACE INTO metadata VALUES (?, ?)", (key, value))
