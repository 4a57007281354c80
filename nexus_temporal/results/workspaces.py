"""Moves sandbox snapshots between the blob store and results.db, which must be enough alone."""

import sqlite3
from collections.abc import Iterable

from nexus_temporal.blobs import BlobStore
from nexus_temporal.journal.step import Step
from nexus_temporal.results.database import transaction
from nexus_temporal.sandboxing.snapshots import blobs_of


def snapshots_in(notes: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(n.workspace.after for n in notes if isinstance(n, Step) and n.workspace))


def keep(db: sqlite3.Connection, store: BlobStore, snapshots: list[str]) -> None:
    def is_kept(digest: str) -> bool:
        return db.execute("SELECT 1 FROM blobs WHERE digest = ?", (digest,)).fetchone() is not None

    with transaction(db):
        for snapshot in snapshots:
            for digest in blobs_of(snapshot, store.get, is_kept):
                db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, store.get(digest)))


def restore(db: sqlite3.Connection, store: BlobStore, snapshots: list[str]) -> None:
    def get(digest: str) -> bytes:
        row = db.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone()
        return bytes(row[0]) if row else store.get(digest)

    seen: set[str] = set()
    for snapshot in snapshots:
        # Not `store.has`: a store that was cut off may hold a manifest without its files.
        digests = list(blobs_of(snapshot, get, seen.__contains__))
        seen.update(digests)
        store.put_many(get(digest) for digest in digests if not store.has(digest))
