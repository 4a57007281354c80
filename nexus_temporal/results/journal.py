"""Reads a run's steps and transcripts back from results.db."""

import sqlite3
from typing import Any, NamedTuple

import msgspec

from nexus_temporal.journal import tokens
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import loads

_decode_step = msgspec.json.Decoder(Step).decode


class Entry(NamedTuple):
    number: int  # from 1 within the attempt: the STEP of `nexus fork`
    span_id: str
    replayed: bool
    step: Step


def entries(db: sqlite3.Connection, run_id: str, attempt: int) -> list[Entry]:
    """An attempt's steps, in the order in which its task saw their results."""
    rows = db.execute(
        """SELECT span_id, replayed, body FROM journal JOIN steps ON id = step_id
           WHERE journal.run_id = ? AND journal.attempt = ? ORDER BY seq IS NULL, seq, steps.rowid""",
        (run_id, attempt),
    )
    return [Entry(n, row[0], bool(row[1]), _decode_step(row[2])) for n, row in enumerate(rows, 1)]


def step_by_id(db: sqlite3.Connection, step_id: str) -> Step:
    return _decode_step(db.execute("SELECT body FROM steps WHERE id = ?", (step_id,)).fetchone()[0])


def transcript(db: sqlite3.Connection, digest: str) -> list[Any]:
    """The messages up to `digest`. A model step's request is a transcript of one item."""
    rows = db.execute(
        """WITH RECURSIVE chain(depth, parent, body) AS (
               SELECT 0, parent, body FROM messages WHERE digest = ?
               UNION ALL
               SELECT depth + 1, m.parent, m.body FROM messages m JOIN chain ON m.digest = chain.parent)
           SELECT body FROM chain ORDER BY depth DESC""",
        (digest,),
    )
    return [loads(row[0]) for row in rows]


def whole_reply(db: sqlite3.Connection, step: Step) -> dict[str, Any]:
    """A model step's completion as the endpoint sent it."""
    return tokens.expand(step.output, lambda step_id: step_by_id(db, step_id).output)
