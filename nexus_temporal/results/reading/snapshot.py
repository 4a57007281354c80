"""One consistent state of results.db, while a batch goes on writing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nexus_temporal.errors import InputError
from nexus_temporal.results.database import open_for_reading


@contextmanager
def consistent(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("SAVEPOINT reading")  # unlike BEGIN, it nests in a caller's transaction
    try:
        yield
    finally:
        if db.in_transaction:
            db.execute("RELEASE reading")


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(open_for_reading(path)) as db, consistent(db):
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be read as a results.db ({error}).") from None
