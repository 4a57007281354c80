"""What an attempt's model calls were sent, reading each stored message once."""

import sqlite3
from typing import Any, NamedTuple

from nexus_temporal.jsondata import loads
from nexus_temporal.results.journal import Entry, transcript


class Prompt(NamedTuple):
    """The first `shared` messages of the prompt of step `base`, then `added`."""

    base: int | None
    shared: int
    added: list[Any]
    digests: list[str]  # of the prompt before `added`, and after each of its messages


class Prompts:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._seen: dict[str, tuple[int, int]] = {}  # digest -> the step that first sent it, and its length
        self._requests: dict[str, dict[str, Any]] = {}

    def read(self, entry: Entry) -> Prompt:
        """Give it the model steps in order."""
        digests, added = [(entry.step.input or {}).get("messages", "")], []
        while digests[-1] not in self._seen:
            row = self._db.execute(
                "SELECT parent, body FROM messages WHERE digest = ?", digests[-1:]
            ).fetchone()
            if row is None:
                break
            digests.append(row["parent"])
            added.append(loads(row["body"]))
        digests.reverse()
        base, shared = self._seen.get(digests[0], (None, 0))
        for length, digest in enumerate(digests[1:], shared + 1):
            self._seen[digest] = (entry.number, length)
        return Prompt(base, shared, added[::-1], digests)

    def request(self, entry: Entry) -> dict[str, Any]:
        """The body of a model step's request, less its messages."""
        digest = (entry.step.input or {}).get("request", "")
        if digest not in self._requests:
            self._requests[digest] = next(iter(transcript(self._db, digest)), {})
        return self._requests[digest]
