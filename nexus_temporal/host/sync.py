"""Projects a batch or a single run from a cluster, however it was submitted."""

import sqlite3
from collections.abc import Callable

import msgspec
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.errors import InputError
from nexus_temporal.host.connection import Connection
from nexus_temporal.host.exporter import Exporter
from nexus_temporal.host.submission import find_submission, first_run_id
from nexus_temporal.results.database import get_metadata, set_metadata, transaction
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.history import History
from nexus_temporal.workflow.messages import Plan


async def catch_up(db: sqlite3.Connection, connection: Connection, say: Callable[[str], None]) -> str | None:
    """Project every submission that `db` has not seen the end of. Returns why the last one failed."""
    failure = None
    unseen: list[tuple[str, str]] | None = None
    while True:
        if await find_submission(db, connection.client):
            exporter = Exporter(db, connection, say)
            if not await exporter.catch_up():
                return None
            failure = exporter.failure
        unseen = await _unseen(db, connection, say) if unseen is None else unseen
        if not unseen:
            return failure
        _open(db, *unseen.pop())


async def _unseen(
    db: sqlite3.Connection, connection: Connection, say: Callable[[str], None]
) -> list[tuple[str, str]]:
    """(workflow type, Temporal run id) of each, latest first."""
    batch_id, history = get_metadata(db, "batch_id") or "", History(connection.client)
    seen = get_metadata(db, "last_submission")
    unseen: list[tuple[str, str]] = []
    run_id = await first_run_id(connection.client, batch_id)
    while run_id and run_id != seen:
        try:
            event = (await anext(history.pages(batch_id, run_id)))[0]
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            say(
                f"Retention has removed an earlier part of {batch_id}. "
                "Runs that ended in it are lost if this file knew of them, and missing otherwise."
            )
            about = await connection.client.get_workflow_handle(batch_id).describe()
            if not unseen and about.workflow_type == messages.BATCH:
                unseen.append((messages.BATCH, run_id))  # the exporter finds its later parts
            break
        started = event.workflow_execution_started_event_attributes
        kind = started.workflow_type.name
        has_ticket = len(started.input.payloads) > 1
        if kind not in (messages.RUN, messages.BATCH) or has_ticket:
            raise InputError(
                f"{batch_id} is not a batch or a single run. For a run of a batch, give the batch's id."
            )
        if kind == messages.RUN and seen:
            raise InputError(
                f"The workflow id {batch_id} has been used for another run since. Sync that to a new file."
            )
        unseen.append((kind, run_id))
        try:
            run_id = (await history.read(started.input.payloads[0], Plan)).follows
        except (msgspec.DecodeError, IndexError):
            break
    return unseen


def _open(db: sqlite3.Connection, kind: str, temporal_run_id: str) -> None:
    batch_id = get_metadata(db, "batch_id")
    with transaction(db):
        run_id, attempt = (batch_id, 1) if kind == messages.RUN else ("", 0)
        db.execute("INSERT INTO cursors VALUES (?, ?, ?, ?, 0)", (batch_id, run_id, attempt, temporal_run_id))
        set_metadata(db, "last_submission", temporal_run_id)
