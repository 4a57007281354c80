"""Everything that results.db knows about one run."""

import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from nexus_temporal.errors import InputError
from nexus_temporal.journal import tokens
from nexus_temporal.journal.step import Decision
from nexus_temporal.results.journal import Entry, entries, step_by_id, whole_reply
from nexus_temporal.results.reading.conversations import as_text, conversations
from nexus_temporal.results.reading.prompts import Prompts
from nexus_temporal.results.reading.runs import Record, decode, record
from nexus_temporal.results.reading.trace import trace


def run_detail(db: sqlite3.Connection, run_id: str, attempt: int | None = None) -> Record:
    """The run's record, with the conversations, trace and logs of one attempt: by default the last."""
    run = record(db, run_id)
    history = attempts(db, run_id)
    began = {row["attempt"]: row["started_at"] for row in history}
    if attempt is not None and attempt not in (*began, run["attempt"]):
        raise InputError(f"The run {run_id!r} has no attempt {attempt}: it has made {run['attempt']}.")
    shown = run["attempt"] if attempt is None else attempt
    steps = entries(db, run_id, shown)
    dependencies = db.execute(
        """SELECT d.run_id, d.status FROM runs r, json_each(r.depends_on) JOIN runs d ON d.run_id = value
           WHERE r.run_id = ?""",
        (run_id,),
    )
    dependents = db.execute(
        """SELECT run_id, status FROM runs
           WHERE depends_on != '[]' AND ? IN (SELECT value FROM json_each(depends_on)) ORDER BY position""",
        (run_id,),
    )
    return run | {
        "dependencies": list(map(decode, dependencies)),
        "dependents": list(map(decode, dependents)),
        "attempts": history,
        "decisions": _decisions(db, run_id, steps),
        "shown_attempt": shown,
        "conversations": conversations(db, steps),
        "trace": trace(db, run_id, shown, steps, began.get(shown, 0.0)),
        "logs": logs(db, run_id, shown),
    }


def attempts(db: sqlite3.Connection, run_id: str) -> list[Record]:
    rows = db.execute(
        """SELECT attempt, status, failure_kind, input_tokens, output_tokens, cost, started_at, finished_at,
                  error, environment FROM attempts WHERE run_id = ? ORDER BY attempt""",
        (run_id,),
    )
    return list(map(decode, rows))


def _decisions(db: sqlite3.Connection, run_id: str, steps: list[Entry]) -> list[Record]:
    """Each with `on`: the call that it binds to where the journal has that, or else its target."""
    calls = {step.effect_key: step for *_, step in steps if step.effect_key}
    answered = [step for *_, step in steps if step.kind == "approval" and step.output]
    calls |= {step.output.get("target", ""): step for step in answered}
    decisions = []
    for row in db.execute(
        "SELECT body FROM decisions WHERE run_id IN (?, '') ORDER BY decided_at", (run_id,)
    ):
        decision = msgspec.json.decode(row[0], type=Decision)
        call = calls.get(decision.target)
        on = f"{call.name}({as_text(call.input)})" if call else decision.target
        decisions.append(msgspec.structs.asdict(decision) | {"on": on})
    return decisions


def logs(db: sqlite3.Connection, run_id: str, attempt: int) -> str:
    rows = db.execute(
        "SELECT content FROM log_chunks WHERE run_id = ? AND attempt = ? ORDER BY seq", (run_id, attempt)
    )
    return "".join(row[0] if row[0].endswith("\n") else row[0] + "\n" for row in rows)


def whole_step(db: sqlite3.Connection, run_id: str, attempt: int, number: int) -> Record:
    """One step. A model's has its request and reply; its messages are in the conversations."""
    steps = entries(db, run_id, attempt)
    if not 1 <= number <= len(steps):
        raise InputError(f"Attempt {attempt} of the run {run_id!r} has no step {number}.")
    entry = steps[number - 1]
    step = _step_record(entry, attempt)
    if entry.step.kind == "model":
        step["input"] = Prompts(db).request(entry)
        step["output"] = entry.step.output and whole_reply(db, entry.step)
    return step


def whole_steps(db: sqlite3.Connection, run: Record) -> Iterator[Record]:
    """Every attempt's steps, with each model reply as the endpoint sent it."""
    for attempt in range(1, run["attempt"] + 1):
        prompts, replies = Prompts(db), Replies(db)
        for entry in entries(db, run["run_id"], attempt):
            step = _step_record(entry, attempt)
            if entry.step.kind == "model":
                prompt = prompts.read(entry)
                step["input"] = {
                    "request": prompts.request(entry),
                    "base_step": prompt.base,
                    "shared_messages": prompt.shared,
                    "messages": prompt.added,
                }
                step["output"] = replies.whole(entry)
            yield step


class Replies:
    """`whole_reply` for steps read in order, without following each one's token ids back to the first."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._recent: dict[str, Any] = {}

    def whole(self, entry: Entry) -> dict[str, Any] | None:
        if not entry.step.output:
            return None
        reply = self._recent[entry.step.id] = tokens.expand(entry.step.output, self._output)
        if len(self._recent) > 16:
            del self._recent[next(iter(self._recent))]
        return reply

    def _output(self, step_id: str) -> Any:
        return self._recent.get(step_id) or step_by_id(self._db, step_id).output


def _step_record(entry: Entry, attempt: int) -> Record:
    step = entry.step
    kept = "kind name status effects cached input output error usage started finished duration tries logs"
    return {
        "attempt": attempt,
        "step": entry.number,
        "span_id": entry.span_id,
        "replayed": entry.replayed,
        "paid_by": {"run_id": step.run_id, "attempt": step.attempt},
        **{name: getattr(step, name) for name in kept.split()},
    }
