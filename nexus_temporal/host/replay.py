"""Offline replay: today's code against a run's journal, in plain asyncio, with nothing live."""

import asyncio
import contextlib
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from pathlib import Path

import msgspec
from msgspec import Raw

from nexus_temporal import disk
from nexus_temporal.capture import capturing
from nexus_temporal.config import graph
from nexus_temporal.config.models import RunInput
from nexus_temporal.errors import FrameworkError, InputError
from nexus_temporal.execution.backend import Backend
from nexus_temporal.execution.execution import Execution
from nexus_temporal.execution.own_loop import run_on_own_loop
from nexus_temporal.host import code
from nexus_temporal.host.batch import import_folders
from nexus_temporal.journal.calls import Call, Ticket
from nexus_temporal.journal.notes import Began, Ended, Note, Used, Waits
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import dumps_text, loads
from nexus_temporal.results import intake, journal, recorder, selection
from nexus_temporal.results.database import get_metadata, open_for_reading, open_for_writing, transaction
from nexus_temporal.results.decisions import find_run
from nexus_temporal.runtime.executor import Token
from nexus_temporal.workflow.site import this_process


class _Offline(Backend):
    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.miss: Call | str | None = None
        self.fail: Callable[[BaseException], object] = lambda error: None

    async def perform(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        await self.record(call.notes)
        raise self._missed(call)

    async def record(self, notes: list[Raw]) -> None:
        self.notes += [msgspec.json.decode(note, type=Note) for note in notes]
        if wait := next(
            (note.waiting[0] for note in self.notes if isinstance(note, Waits) and note.waiting), None
        ):
            self._missed(f"the code waits for the {wait.kind} {wait.name}, and the journal has no answer")

    async def sleep(self, seconds: float, step: Step) -> None:
        if step.name != "sleep" or step.kind != "timer":  # a deadline that did not pass then does not now
            await asyncio.Future()

    def _missed(self, miss: Call | str) -> BaseException:
        self.miss = self.miss or miss
        self.fail(error := FrameworkError("the journal has no such step", is_fatal=True))
        return error


def replay_all(path: Path, run_ids: Sequence[str], output: Path | None) -> Iterator[tuple[str, str, bool]]:
    """Each replayed run's id, what there is to say of it, and whether that is a difference."""
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(contextlib.closing(open_for_reading(path)))
        code.search(import_folders(db, path))
        for run_id in run_ids:
            if not find_run(db, run_id)["output"]:
                raise InputError(f"{run_id!r} has not ended, so there is nothing to replay.")
        if output:
            if not output.parent.is_dir():
                raise InputError(f"{output}: its folder does not exist.")
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=output.parent)), "results.db")
            db.execute("PRAGMA query_only = OFF")
            db.execute("VACUUM INTO ?", (str(draft),))
            db = stack.enter_context(contextlib.closing(open_for_writing(draft)))
            db.execute("PRAGMA synchronous = OFF")  # until it is whole, it is only a draft
        query = "SELECT run_id FROM runs WHERE output NOT NULL AND status != 'cancelled' ORDER BY position"
        needs, every = intake.dependencies(db), {row[0] for row in db.execute("SELECT run_id FROM runs")}
        chosen = run_ids or [row[0] for row in db.execute(query)]
        stack.enter_context(capturing())
        for run_id in graph.order({run_id: needs.get(run_id, []) for run_id in chosen}, every):
            yield run_id, *_compare(db, find_run(db, run_id), record=output is not None)
        if output:
            db.close()
            disk.sync(draft)
            draft.rename(output)


def _compare(db: sqlite3.Connection, run: sqlite3.Row, *, record: bool) -> tuple[str, bool]:
    ended = _replay(db, run, record=record)
    if isinstance(ended, str):
        if record and run["status"] == "success":  # its old result must not pass for today's code's
            with transaction(db):
                intake.reopen(db, [run["run_id"]])
        return ended, True
    now, then = loads(ended.output), loads(run["output"] or "{}")
    if ended.status != run["status"]:
        reason = (ended.error or "").partition("\n")[0]
        return f"{ended.status}, and was {run['status']}. {reason}".strip(), not record
    if now["task_output"] != then.get("task_output"):
        return f"its output {_contrast(now['task_output'], then.get('task_output'))}", not record
    return "", False


def _replay(db: sqlite3.Connection, run: sqlite3.Row, *, record: bool) -> Ended | str:
    """The run's end, which `record` makes its next attempt, or where the code and the journal part."""
    run_id, config = run["run_id"], RunInput.model_validate_json(run["config"])
    code.check_loadable(config)
    entries = journal.entries(db, run_id, run["attempt"])
    _, past = selection.past_of(db, run)
    steps = {entry.step.id: entry.step for entry in entries}
    # Earlier attempts' side effects may be why this one stopped.
    steps |= {step.id: step for step in past.steps if step.effects != "none" and step.id not in steps}
    past.steps, past.failure, past.notes, past.seen = list(steps.values()), None, 0, 0
    ticket = selection.ticket_of(run, get_metadata(db, "batch_id") or "", run["attempt"] + 1)
    upstream = {need: loads(raw) for need, raw in selection.upstream_of(db, loads(run["depends_on"])).items()}
    backend = _Offline()

    async def execute() -> Ended | None:
        execution = Execution(ticket, config, past, backend)
        backend.fail = execution.ledger.fail
        return await execution.run(upstream, Began({"worker": this_process()}))

    ended = run_on_own_loop(execute())
    assert ended is not None
    used = {note.step_id for note in backend.notes if isinstance(note, Used)}
    query = "SELECT step_id FROM journal WHERE run_id = ? AND attempt = ? AND seq NOT NULL"
    skipped = {row[0] for row in db.execute(query, (run_id, run["attempt"]))} - used
    unused = [entry for entry in entries if entry.step.id in skipped and entry.step.kind in ("model", "tool")]
    if backend.miss:
        return _describe(db, backend.miss, unused)
    if ended.failure_kind == "unknown_outcome" and run["failure_kind"] != "unknown_outcome":
        return (ended.error or "").partition("\n")[0].removeprefix("UnknownOutcomeError: Unknown outcome: ")
    if record:
        _record(db, ticket, backend.notes)
    if unused and not record and ended.status == "success" and run["status"] == "success":
        return f"step {unused[0].number}: the code no longer calls {unused[0].step.name}"
    return ended


def _record(db: sqlite3.Connection, ticket: Ticket, notes: list[Note]) -> None:
    with transaction(db):
        recorder.start(db, ticket, time.time())
        recorder.apply(db, ticket.run_id, ticket.attempt, notes, time.time())


def _describe(db: sqlite3.Connection, miss: Call | str, unused: list[journal.Entry]) -> str:
    if isinstance(miss, str):
        return miss
    asked = miss.step
    recorded = next(
        (entry for entry in unused if entry.step.name == asked.name), unused[0] if unused else None
    )
    if recorded is None:
        return f"the code calls the {asked.kind} {asked.name} after the journal's last step"
    place, step = f"step {recorded.number}", recorded.step
    if (step.kind, step.name) != (asked.kind, asked.name):
        return f"{place}: the code calls the {asked.kind} {asked.name}, and the journal has {step.name}"
    if step.input == asked.input:
        change = "its source has changed" if step.source != asked.source else "other steps came before it"
        return f"{place}: {asked.name} has the same input, but {change}"
    if miss.model is None:
        return f"{place}: {asked.name} {_contrast(asked.input, step.input)}"
    part = "request" if step.input["request"] != asked.input["request"] else "messages"
    delta = miss.model.request if part == "request" else miss.model.messages
    now = journal.transcript(db, delta.base) + [loads(body) for _, body in delta.items]
    then = journal.transcript(db, step.input[part])
    index = next(
        (i for i, pair in enumerate(zip(now, then, strict=False)) if pair[0] != pair[1]),
        min(len(now), len(then)),
    )
    what = "the request" if part == "request" else f"message {index + 1}"
    return f"{place}: {what} of the model call {_contrast(now[index : index + 1], then[index : index + 1])}"


def _contrast(now: object, then: object) -> str:
    new, old = dumps_text(now), dumps_text(then)
    start = max(len(commonprefix([new, old])) - 60, 0)
    new, old = ("…" * bool(start) + text[start : start + 200] for text in (new, old))
    return f"is now {new}, and was {old}"
