"""Forks: new runs that inherit the first steps of another."""

import itertools
import sqlite3
import time

from nexus_temporal.config.models import BatchItem
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import dumps_text, loads
from nexus_temporal.results import intake, journal
from nexus_temporal.results.decisions import find_run


def fork(
    db: sqlite3.Connection, item: BatchItem, at: int, count: int, *, repeat_side_effects: bool
) -> list[str]:
    """`item` is the origin, with any changes to its config. The caller holds the transaction."""
    origin = find_run(db, item.run_id)
    entries = journal.entries(db, item.run_id, origin["attempt"])
    if not 1 <= at <= len(entries) + 1:
        raise InputError(
            f"{item.run_id!r} has {len(entries)} steps, so --at is from 1 to {len(entries) + 1}. "
            "`nexus inspect-batch RUN_ID --trace` numbers them."
        )
    shared = entries[: at - 1]
    kept = {entry.step.id for entry in shared}
    attempts = range(origin["first_attempt"], origin["attempt"] + 1)
    every = [entry for attempt in attempts for entry in journal.entries(db, item.run_id, attempt)]
    effect = next((e for e in reversed(every) if e.step.effects != "none" and e.step.id not in kept), None)
    if (effect or origin["suspect"]) and not repeat_side_effects:
        what = f"called {effect.step.name} at step {effect.number}" if effect else "has an incomplete record"
        raise InputError(
            f"{item.run_id!r} {what}, and each fork could repeat that side effect. "
            "Fork after it, or add --repeat-side-effects."
        )
    root = loads(origin["forked_from"])["root"] if origin["forked_from"] else item.run_id
    lineage = dumps_text({"run_id": item.run_id, "attempt": origin["attempt"], "step": at, "root": root})
    names = (f"{item.run_id}@{at}.{number}" for number in itertools.count(1))
    unused = (
        name for name in names if not db.execute("SELECT 1 FROM runs WHERE run_id = ?", (name,)).fetchone()
    )
    forks = list(itertools.islice(unused, count))
    # A variant of their own, so that they do not count in the score of the runs that they came from.
    variant = f"{item.variant}@fork" if item.variant else "fork"
    listing = {"variant": variant, "sample_id": item.sample_id or item.run_id}
    intake.add(db, [item.model_copy(update={"run_id": run_id, **listing}) for run_id in forks])
    for run_id in forks:
        query = "UPDATE runs SET forked_from = ?, clock_origin = ?, created_at = ? WHERE run_id = ?"
        db.execute(query, (lineage, origin["clock_origin"], time.time(), run_id))
        rows = [(run_id, entry.step.id, entry.number, entry.span_id) for entry in shared]
        db.executemany("INSERT INTO journal VALUES (?, 0, ?, ?, ?, 1)", rows)
    return forks
