"""Chooses the runs that a command executes, and makes each an item that carries its past."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from nexus_temporal.config import graph
from nexus_temporal.errors import InputError
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Failure
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Decision
from nexus_temporal.jsondata import dumps, loads
from nexus_temporal.results import decisions, intake, journal, recorder
from nexus_temporal.workflow.messages import Given, Item, Listing
from nexus_temporal.workflow.schedule import for_dependency


@dataclass(frozen=True)
class Selection:
    only: Sequence[str] | None = None
    limit: int | None = None
    retry_only: bool = False
    retries: int = 0
    rerun: Sequence[str] = ()
    rerun_cancelled: bool = False
    fresh: bool = False
    repeat_side_effects: bool = False


def choose(db: sqlite3.Connection, selection: Selection) -> list[str]:
    """The ids to execute. Prepares them too, so the caller holds a transaction."""
    decisions.settle_cancels(db)
    again = [decisions.find_run(db, run_id)["run_id"] for run_id in selection.rerun]
    if selection.rerun_cancelled:
        again += [row[0] for row in db.execute("SELECT run_id FROM runs WHERE failure_kind = 'cancelled'")]
    intake.reopen(db, again)
    only = None if selection.only is None else set(selection.only)
    if selection.rerun and only is None:
        only = {*again, *(dependent for dependent, _ in intake.downstream(db, again))}
    rows = db.execute(
        """SELECT run_id, status FROM runs WHERE status IN ('pending', 'failed', 'timeout', 'cancelled')
           AND NOT submitted AND coalesce(failure_kind, '') NOT IN ('cancelled', 'lost') ORDER BY position"""
    )
    chosen = [
        run_id
        for run_id, status in rows
        if (only is None or run_id in only)
        and not (selection.retry_only and status == "pending" and run_id not in again)
    ][: selection.limit]
    for run_id in chosen if selection.fresh or selection.repeat_side_effects else ():
        _set_journal_aside(db, decisions.find_run(db, run_id), selection)
    return chosen


def _set_journal_aside(db: sqlite3.Connection, run: sqlite3.Row, selection: Selection) -> None:
    run_id, now = run["run_id"], time.time()
    effects = db.execute(
        """SELECT id, name FROM journal JOIN steps ON id = step_id
           WHERE journal.run_id = ? AND journal.attempt >= ? AND effects != 'none'""",
        (run_id, run["first_attempt"]),
    ).fetchall()
    if (effects or run["suspect"]) and not selection.repeat_side_effects:
        what = f"has called {effects[0]['name']}" if effects else "has an incomplete record"
        raise InputError(
            f"{run_id!r} {what}, and --fresh would forget that and could repeat a side effect. "
            "Leave out --fresh, or add --repeat-side-effects."
        )
    db.execute("UPDATE runs SET suspect = 0 WHERE run_id = ?", (run_id,))
    if selection.fresh:
        recorder.close_attempt(db, run_id, "cancelled", "cancelled", "Started over with --fresh.", now)
        if run["attempt"] or run["forked_from"]:
            query = """UPDATE runs SET first_attempt = attempt + 1, fresh_at = ?, clock_origin = NULL
                       WHERE run_id = ?"""
            db.execute(query, (now, run_id))
    elif effects:
        decisions.make(db, verdict="allow", run_id=run_id, target="*", waives=[row["id"] for row in effects])


def arrange(db: sqlite3.Connection, run_ids: Sequence[str]) -> tuple[list[str], list[str]]:
    """The runs that can go now, dependencies first, and those that wait on a batch that is running.

    A run that depends on one that has ended badly, and is not among these, is cancelled.
    """
    needs = intake.dependencies(db)
    if not needs:
        return list(run_ids), []
    going: dict[str, None] = {}
    later: dict[str, None] = {}
    runs = {row["run_id"]: row for row in db.execute("SELECT run_id, status, submitted FROM runs")}
    statuses = {run_id: row["status"] for run_id, row in runs.items()}
    for run_id in graph.order({run_id: needs.get(run_id, []) for run_id in run_ids}, runs):
        unmet = [need for need in needs.get(run_id, ()) if statuses[need] != "success" and need not in going]
        coming = [need for need in unmet if need in later or runs[need]["submitted"]]
        if cause := next(
            (need for need in unmet if statuses[need] != "pending" and need not in coming), None
        ):
            statuses[run_id] = "cancelled"
            recorder.conclude(
                db, run_id, "cancelled", "dependency", for_dependency(run_id, cause).error, time.time()
            )
        elif len(coming) == len(unmet):
            (later if coming else going)[run_id] = None
    return list(going), list(later)


def items(db: sqlite3.Connection, batch_id: str, run_ids: Sequence[str], retries: int) -> Iterator[Item]:
    """Also marks the runs as submitted."""
    needs = intake.dependencies(db)
    dependents = Counter(need for run_id in run_ids for need in needs.get(run_id, ()))
    going = set(run_ids) if needs else set()
    for run_id in run_ids:
        run = decisions.find_run(db, run_id)
        attempt, past = past_of(db, run)
        ticket = ticket_of(run, batch_id, attempt)
        # For a run that has already failed, this attempt is the first of its retries.
        ticket.retries = max(retries - (run["status"] in ("failed", "timeout")), 0)
        given = Given(upstream=upstream_of(db, [need for need in needs.get(run_id, ()) if need not in going]))
        if past != Past():
            given.past = Raw(dumps(past))
        groups = list(dict.fromkeys(map(str, loads(run["metadata"]).get("conflict_groups") or ())))
        listing = Listing(run["sample_id"], run["variant"], run["epoch"], Raw(run["metadata"]))
        db.execute(
            """UPDATE runs SET submitted = 1, status = 'pending', failure_kind = NULL, finish_order = NULL
               WHERE position = ?""",
            (run["position"],),
        )
        config, position = Raw(run["config"]), run["position"]
        yield Item(
            ticket, config, given, listing, position, needs.get(run_id, []), groups, dependents[run_id]
        )


def ticket_of(run: sqlite3.Row, batch_id: str, attempt: int) -> Ticket:
    epoch = 1 if run["epoch"] is None else run["epoch"]
    root = loads(run["forked_from"])["root"] if run["forked_from"] else ""
    return Ticket(batch_id, run["run_id"], attempt, run["executions"] + 1, epoch, root, run["config_digest"])


def upstream_of(db: sqlite3.Connection, run_ids: list[str]) -> dict[str, Raw]:
    outputs = {
        run_id: decisions.find_run(db, run_id)["output"] or '{"task_output":null}' for run_id in run_ids
    }
    return {
        run_id: msgspec.json.decode(text, type=dict[str, Raw])["task_output"]
        for run_id, text in outputs.items()
    }


def past_of(db: sqlite3.Connection, run: sqlite3.Row) -> tuple[int, Past]:
    """The attempt that the run's next execution belongs to, and what that starts from."""
    run_id = run["run_id"]
    past = Past(clock_origin=run["clock_origin"], suspect=bool(run["suspect"]))
    query = """SELECT body FROM decisions
               WHERE run_id = ? AND verdict != 'cancel' AND decided_at >= ? ORDER BY rowid"""
    past.decisions = [
        msgspec.json.decode(row[0], type=Decision) for row in db.execute(query, (run_id, run["fresh_at"]))
    ]
    if not (run["attempt"] or run["forked_from"]):
        return 1, past
    attempts = {
        row["attempt"]: row for row in db.execute("SELECT * FROM attempts WHERE run_id = ?", (run_id,))
    }
    for number in range(run["first_attempt"], run["attempt"] + 1):
        steps = {entry.step.id: entry.step for entry in journal.entries(db, run_id, number)}
        past.steps = [*steps.values(), *(step for step in past.steps if step.id not in steps)]
        attempt = attempts.get(number)
        if attempt and attempt["finished_at"] is None and number == run["attempt"]:
            query = "SELECT count(seq) FROM journal WHERE run_id = ? AND attempt = ?"
            past.seen, past.notes = db.execute(query, (run_id, number)).fetchone()[0], attempt["notes"]
            return number, past
        past.failure = msgspec.json.decode((attempt and attempt["failure"]) or "null", type=Failure | None)
        past = past.for_retry()
    return run["attempt"] + 1, past


def release(db: sqlite3.Connection) -> None:
    """No workflow has the batch any more: what it had not finished is pending again."""
    db.execute(
        "UPDATE runs SET submitted = 0, status = 'pending', error = NULL, output = NULL WHERE submitted"
    )
    db.execute("DELETE FROM cursors")
    decisions.settle_cancels(db)
