"""Writes what runs report into results.db. Every write may be repeated; the caller holds the transaction."""

import sqlite3
from collections.abc import Iterable

from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Began, Ended, Log, Note, Trace, Used, Waits, Withdrawn
from nexus_temporal.journal.step import Decision, Step, Usage
from nexus_temporal.journal.transcript import Delta
from nexus_temporal.jsondata import dumps_text
from nexus_temporal.results.journal import step_by_id

_NEXT_ORDER = """(1 + max(
    (SELECT coalesce(max(finish_order), 0) FROM runs WHERE finish_order IS NOT NULL),
    coalesce((SELECT CAST(value AS INTEGER) FROM metadata WHERE key = 'spent_order'), 0)))"""
_PAID = "NOT replayed AND NOT cached"
_TOTALS = f"""
    SELECT total(input_tokens) FILTER (WHERE {_PAID}), total(output_tokens) FILTER (WHERE {_PAID}),
           sum(cost) FILTER (WHERE {_PAID})"""
_CALLS = "FROM journal JOIN steps ON id = step_id WHERE journal.run_id = :run AND kind IN ('model', 'tool')"


def start(db: sqlite3.Connection, ticket: Ticket, time: float) -> None:
    values = {"run": ticket.run_id, "attempt": ticket.attempt, "execution": ticket.execution, "time": time}
    db.execute(
        """INSERT OR IGNORE INTO attempts (run_id, attempt, status, started_at)
           VALUES (:run, :attempt, 'running', :time)""",
        values,
    )
    db.execute(
        """UPDATE runs SET status = 'running', attempt = :attempt, executions = :execution,
               started_at = iif(attempt = :attempt, started_at, :time), finished_at = NULL,
               finish_order = NULL, failure_kind = NULL, error = NULL, reward = NULL, output = NULL,
               waiting = NULL
           WHERE run_id = :run AND executions < :execution""",
        values,
    )


def apply(db: sqlite3.Connection, run_id: str, attempt: int, notes: Iterable[Note], time: float) -> None:
    """`time` is that of the last event that the notes came from."""
    here = (run_id, attempt)
    traces, logs, links, uses, ends = [], [], [], [], []
    count = 0
    for note in notes:
        match note:
            case Trace():
                data = bytes(note.data).decode()
                traces.append((*here, note.seq, note.span, note.parent, note.name, data, note.time))
                count = max(count, note.seq + 1)
            case Log():
                logs.append((*here, note.seq, note.content, note.time))
                count = max(count, note.seq + 1)
            case Used():
                uses.append(note)
                count = max(count, note.seq + 1)
            case Delta():
                links += [(tip, parent, str(body, "utf-8")) for tip, parent, body in note.links()]
            case Step():
                add_step(db, note, *here)
            case Withdrawn():
                withdraw(db, note.step_id)
            case Decision():
                add_decision(db, note, run_id)
            case Began():
                _describe(db, run_id, attempt, note.environment)
                query = "UPDATE runs SET clock_origin = ? WHERE run_id = ? AND clock_origin IS NULL"
                db.execute(query, (note.clock_origin, run_id))
            case Waits():
                query = "UPDATE runs SET waiting = ? WHERE run_id = ? AND attempt = ? AND status = 'running'"
                db.execute(query, (dumps_text(note.waiting) if note.waiting else None, *here))
            case Ended():
                _describe(db, run_id, attempt, note.environment)
                ends.append(note)
    for step, used in ((step_by_id(db, used.step_id), used) for used in uses if used.has_logs):
        logs.append((*here, used.seq, step.logs, step.finished))
    rows = [(*here, used.step_id, used.seq, used.span, used.replayed) for used in uses]
    db.executemany("REPLACE INTO journal VALUES (?, ?, ?, ?, ?, ?)", rows)
    db.executemany("INSERT OR IGNORE INTO trace_events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", traces)
    db.executemany("INSERT OR IGNORE INTO log_chunks VALUES (?, ?, ?, ?, ?)", logs)
    db.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", links)
    _total(db, run_id, attempt, count)
    for ended in ends:  # last, since any later change to the row would write its output again
        _end(db, run_id, attempt, ended, time)


def add_step(db: sqlite3.Connection, step: Step, run_id: str, attempt: int) -> None:
    usage = step.usage or Usage()
    row = (step.id, step.run_id, step.attempt, step.kind, step.name, step.status, step.effects, step.cached)
    measures = (usage.input_tokens, usage.output_tokens, usage.cost, step.started, step.duration)
    db.execute(
        """INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
           SET (status, started_at, duration, body) =
               (excluded.status, excluded.started_at, excluded.duration, excluded.body)
           WHERE status = 'started'""",
        (*row, *measures, dumps_text(step)),
    )
    replayed = (step.run_id, step.attempt) != (run_id, attempt)
    query = "INSERT OR IGNORE INTO journal VALUES (?, ?, ?, NULL, ?, ?)"
    db.execute(query, (run_id, attempt, step.id, step.span, replayed))


def withdraw(db: sqlite3.Connection, step_id: str) -> None:
    query = "DELETE FROM steps WHERE id = ? AND status = 'started' RETURNING run_id, attempt, id"
    for row in db.execute(query, (step_id,)).fetchall():
        db.execute("DELETE FROM journal WHERE run_id = ? AND attempt = ? AND step_id = ?", row)


def add_decision(db: sqlite3.Connection, decision: Decision, run_id: str, *, settled: bool = True) -> None:
    row = (decision.id, run_id, decision.verdict, decision.target, decision.by, decision.at, settled)
    db.execute(
        "INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*row, dumps_text(decision))
    )


def conclude(db: sqlite3.Connection, run_id: str, status: str, kind: str, error: str, time: float) -> None:
    """End a run that did not end itself."""
    close_attempt(db, run_id, status, kind, error, time)
    db.execute(
        f"""UPDATE runs SET status = ?, failure_kind = ?, error = ?, finished_at = ?, submitted = 0,
                finish_order = {_NEXT_ORDER}, reward = NULL, output = NULL, waiting = NULL
            WHERE run_id = ?""",
        (status, kind, error, time, run_id),
    )


def close_attempt(
    db: sqlite3.Connection, run_id: str, status: str, kind: str, error: str, time: float
) -> None:
    db.execute(
        """UPDATE attempts SET status = ?, failure_kind = ?, error = ?, finished_at = ?
           WHERE run_id = ? AND finished_at IS NULL""",
        (status, kind, error, time, run_id),
    )


def _end(db: sqlite3.Connection, run_id: str, attempt: int, ended: Ended, time: float) -> None:
    how = (ended.status, ended.failure_kind, ended.error, time)
    db.execute(
        """UPDATE attempts SET status = ?, failure_kind = ?, error = ?, finished_at = ?, failure = ?
           WHERE run_id = ? AND attempt = ?""",
        (*how, dumps_text(ended.failure), run_id, attempt),
    )
    if not ended.will_retry:
        waiting = dumps_text(ended.waiting) if ended.waiting else None
        db.execute(
            f"""UPDATE runs SET status = ?, failure_kind = ?, error = ?, finished_at = ?, reward = ?,
                    waiting = ?, output = ?, submitted = 0,
                    finish_order = coalesce(finish_order, {_NEXT_ORDER})
                WHERE run_id = ? AND attempt = ?""",
            (*how, ended.reward, waiting, bytes(ended.output).decode(), run_id, attempt),
        )


def _describe(db: sqlite3.Connection, run_id: str, attempt: int, environment: dict[str, object]) -> None:
    db.execute(
        """UPDATE attempts SET environment = json_patch(coalesce(environment, '{}'), ?)
           WHERE run_id = ? AND attempt = ?""",
        (dumps_text({"attempt": attempt, **environment}), run_id, attempt),
    )


def _total(db: sqlite3.Connection, run_id: str, attempt: int, notes: int) -> None:
    values = {"run": run_id, "attempt": attempt, "notes": notes}
    db.execute(
        f"""UPDATE attempts SET notes = max(notes, :notes),
                (input_tokens, output_tokens, cost) = ({_TOTALS} {_CALLS} AND journal.attempt = :attempt)
            WHERE run_id = :run AND attempt = :attempt""",
        values,
    )
    db.execute(
        f"""UPDATE runs SET
                (input_tokens, output_tokens, cost, model_calls, tool_calls,
                 saved_calls, saved_tokens, saved_cost)
                = ({_TOTALS}, count(*) FILTER (WHERE {_PAID} AND kind = 'model'),
                   count(*) FILTER (WHERE {_PAID} AND kind = 'tool'), count(*) FILTER (WHERE NOT ({_PAID})),
                   total(input_tokens + output_tokens) FILTER (WHERE NOT ({_PAID})),
                   sum(cost) FILTER (WHERE NOT ({_PAID})) {_CALLS} AND journal.attempt > 0),
                environment = (SELECT json_group_array(json(environment)) FROM attempts
                               WHERE run_id = :run AND environment IS NOT NULL)
            WHERE run_id = :run""",
        values,
    )
