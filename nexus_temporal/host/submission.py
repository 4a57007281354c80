"""Handing a batch's runs to Temporal, and finding a submission again."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Raw
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.errors import InputError
from nexus_temporal.host.connection import Connection
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Usage
from nexus_temporal.jsondata import dumps, loads
from nexus_temporal.results import selection, workspaces
from nexus_temporal.results.database import get_metadata, set_metadata, transaction
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.messages import Item, Plan, State
from nexus_temporal.workflow.outbox import TooLargeError, sized
from nexus_temporal.workflow.run import TASK_TIMEOUT

_PAGE_ITEMS = 250
_PAGE_BYTES = 1_000_000


async def start(db: sqlite3.Connection, connection: Connection, run_ids: Sequence[str], retries: int) -> None:
    batch_id, store = get_metadata(db, "batch_id") or "", connection.store
    with transaction(db):
        pages = _pages(_with_workspaces(db, connection, selection.items(db, batch_id, run_ids, retries)))
        spent = db.execute("SELECT total(input_tokens), total(output_tokens), sum(cost) FROM runs").fetchone()
        state = State(next(pages), spent=Usage(int(spent[0]), int(spent[1]), spent[2]))
        if store:
            state.pages = store.put_many(map(dumps, pages))
        else:
            state.items += [item for page in pages for item in page]
        config, follows = loads(get_metadata(db, "batch_config") or "{}"), get_metadata(db, "last_submission")
        plan = _sized(Plan(batch_id, config, state, follows or "", connection.is_private), connection)
        set_metadata(db, "paused", None)
        # Before the start, so that a crash in between leaves a record that the batch may be running.
        db.execute("INSERT INTO cursors VALUES (?, '', 0, '', 0)", (batch_id,))
    try:
        handle = await connection.client.start_workflow(
            messages.BATCH, plan, id=batch_id, task_queue=connection.task_queue, task_timeout=TASK_TIMEOUT
        )
    except WorkflowAlreadyStartedError:
        with transaction(db):
            selection.release(db)
        raise InputError(
            f"{batch_id} is already running, from another results.db. Follow it with `nexus sync`."
        ) from None
    with transaction(db):
        _started(db, handle.first_execution_run_id or "")


async def add(db: sqlite3.Connection, connection: Connection, run_ids: Sequence[str], retries: int) -> bool:
    """Give more runs to the batch that is running. Returns False if it has ended."""
    batch_id = get_metadata(db, "batch_id") or ""
    with transaction(db):
        items = _with_workspaces(db, connection, selection.items(db, batch_id, run_ids, retries))
        pages = [_sized(page, connection) for page in _pages(items)]
    return all([await signal(connection.client, batch_id, messages.ADD, page) for page in pages])


async def signal(client: Client, workflow_id: str, name: str, value: object) -> bool:
    """Returns False if the workflow is not running."""
    try:
        await client.get_workflow_handle(workflow_id).signal(name, value)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True


async def first_run_id(client: Client, workflow_id: str) -> str | None:
    """Of the workflow's latest chain of runs."""
    try:
        return (await client.get_workflow_handle(workflow_id).describe()).raw_info.first_run_id
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def find_submission(db: sqlite3.Connection, client: Client) -> bool:
    """Whether there is a submission that has not been projected to its end."""
    if row := db.execute(
        "SELECT workflow_id FROM cursors WHERE run_id = '' AND temporal_run_id = ''"
    ).fetchone():
        latest = await first_run_id(client, row[0])
        with transaction(db):
            if latest and latest != get_metadata(db, "last_submission"):
                _started(db, latest)
            else:
                selection.release(db)
    return is_open(db)


def is_open(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM cursors").fetchone() is not None


def _started(db: sqlite3.Connection, temporal_run_id: str) -> None:
    db.execute("UPDATE cursors SET temporal_run_id = ? WHERE run_id = ''", (temporal_run_id,))
    set_metadata(db, "last_submission", temporal_run_id)
    set_metadata(db, "own_submission", temporal_run_id)


def _sized(value: object, connection: Connection) -> object:
    try:
        return sized(value, "The batch", connection.store is not None)
    except TooLargeError as error:
        raise InputError(error.message) from None


def _with_workspaces(db: sqlite3.Connection, connection: Connection, items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        if connection.store and b'"workspace"' in bytes(item.given.past):
            steps = msgspec.json.decode(item.given.past, type=Past).steps
            workspaces.restore(db, connection.store, workspaces.snapshots_in(steps))
        yield item


def _pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    page: list[Item] = []
    size = 0
    for item in items:
        page.append(item)
        parts: list[Raw] = [
            item.config,
            item.given.past,
            item.listing.metadata,
            *item.given.upstream.values(),
        ]
        size += sum(map(len, parts)) + 400
        if len(page) >= _PAGE_ITEMS or size >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
