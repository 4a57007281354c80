"""What people decide about runs, checked against what the runs are waiting for."""

import getpass
import math
import socket
import sqlite3
import time
import uuid
from typing import Any

import msgspec

from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Decision, Waiting
from nexus_temporal.jsondata import dumps_text
from nexus_temporal.results import recorder
from nexus_temporal.results.database import transaction
from nexus_temporal.runtime.registry import suggest


def find_run(db: sqlite3.Connection, run_id: str) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute("SELECT * FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    if row is None:
        some = [known for (known,) in db.execute("SELECT run_id FROM runs LIMIT 5000")]
        raise InputError(f"There is no run {run_id!r} in this batch.{suggest(run_id, some)}")
    return row


def waiting(db: sqlite3.Connection, kind: str, run_id: str | None = None) -> list[tuple[str, Waiting]]:
    """What runs wait for, less what has been decided and has yet to reach them."""
    rows = db.execute("SELECT run_id, waiting FROM runs WHERE waiting IS NOT NULL ORDER BY position")
    return [
        (waiter, wait)
        for waiter, text in rows.fetchall()
        if run_id in (None, waiter)
        for wait in msgspec.json.decode(text, type=list[Waiting])
        if wait.kind == kind and (kind != "approval" or not _is_decided(db, waiter, wait))
    ]


def _is_decided(db: sqlite3.Connection, run_id: str, wait: Waiting) -> bool:
    query = "SELECT 1 FROM decisions WHERE run_id = ? AND target = ? AND decided_at >= ?"
    return db.execute(query, (run_id, wait.target, wait.since)).fetchone() is not None


def make(db: sqlite3.Connection, **fields: Any) -> Decision:
    by = f"{getpass.getuser()}@{socket.gethostname()}"
    decision = Decision(id=uuid.uuid4().hex, by=by, at=time.time(), **fields)
    recorder.add_decision(db, decision, decision.run_id, settled=decision.verdict != "cancel")
    return decision


def answer(
    db: sqlite3.Connection, verdict: str, run_id: str | None, call: str | None, value: Any, *, every: bool
) -> list[tuple[Decision, Waiting]]:
    """Approve, reject or resolve the one call that waits, the one that `call` names, or every one."""
    kind = "approval" if verdict in ("approve", "reject") else "resolve"
    with transaction(db):
        if run_id is not None:
            find_run(db, run_id)
        found = [(run, wait) for run, wait in waiting(db, kind, run_id) if wait.target.startswith(call or "")]
        need = "is waiting for approval" if kind == "approval" else "needs resolving"
        if not found:
            raise InputError(f"No call{f' of {run_id!r}' if run_id else ''} {need}.")
        late = [(run, wait) for run, wait in found if (wait.deadline or math.inf) < time.time()]
        if len(late) == len(found):
            run, wait = late[0]
            raise InputError(f"The deadline for {show(wait)} in {run!r} has passed, which rejects it.")
        found = [each for each in found if each not in late]
        if len(found) > 1 and not every:
            lines = [f"  {run!r} --call {wait.target[:8]}  {show(wait)[:200]}" for run, wait in found[:20]]
            advice = f"More than one call {need}. Name the run and the call, or give --all:"
            raise InputError("\n".join([advice, *lines]))
        answers = []
        for run, wait in found:
            decision = make(
                db, verdict=verdict, run_id=run, target=wait.target, value=value, waives=wait.blockers
            )
            answers.append((decision, wait))
            _stop_waiting(db, run, wait)
        return answers


def _stop_waiting(db: sqlite3.Connection, run_id: str, answered: Waiting) -> None:
    waits = msgspec.json.decode(find_run(db, run_id)["waiting"], type=list[Waiting])
    left = [wait for wait in waits if wait != answered]
    db.execute("UPDATE runs SET waiting = ? WHERE run_id = ?", (dumps_text(left) if left else None, run_id))


def send_event(db: sqlite3.Connection, run_id: str, name: str, data: Any) -> Decision:
    with transaction(db):
        if find_run(db, run_id)["status"] == "success":
            raise InputError(f"{run_id!r} has already succeeded, so nothing would hear {name!r}.")
        return make(db, verdict="event", run_id=run_id, target=name, value=data)


def cancel(db: sqlite3.Connection, run_id: str | None) -> Decision:
    with transaction(db):
        if run_id is not None and (status := find_run(db, run_id)["status"]) not in ("pending", "running"):
            raise InputError(f"{run_id!r} has already ended, with the status {status}.")
        decision = make(db, verdict="cancel", run_id=run_id or "")
        settle_cancels(db)
        return decision


def settle_cancels(db: sqlite3.Connection) -> None:
    """Cancel the runs that people have cancelled and that no batch workflow has."""
    for row in db.execute("SELECT id, run_id, decided_by FROM decisions WHERE NOT settled").fetchall():
        query = (
            "SELECT run_id, submitted FROM runs WHERE status IN ('pending', 'running') AND ? IN ('', run_id)"
        )
        runs = db.execute(query, (row["run_id"],)).fetchall()
        for run_id, submitted in runs:
            if not submitted:
                error = f"Cancelled by {row['decided_by']}."
                recorder.conclude(db, run_id, "cancelled", "cancelled", error, time.time())
        db.execute(
            "UPDATE decisions SET settled = ? WHERE id = ?", (not any(run[1] for run in runs), row["id"])
        )


def show(wait: Waiting) -> str:
    return f"{wait.name}({dumps_text(wait.arguments)})"
