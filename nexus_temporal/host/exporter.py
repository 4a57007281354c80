"""Projects a batch's history into results.db. Cursors are committed with rows, so it can stop anywhere."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from itertools import islice

from temporalio.api.history.v1 import HistoryEvent
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.host.batch_events import BatchEvents
from nexus_temporal.host.connection import Connection
from nexus_temporal.host.cursors import Cursor, Reading, is_closing, oldest_part, read_on, successor
from nexus_temporal.journal.notes import Began
from nexus_temporal.results import recorder, selection, workspaces
from nexus_temporal.results.adoption import adopt_run, lose
from nexus_temporal.results.database import get_metadata
from nexus_temporal.workflow.history import History

_ROUND_SECONDS = 0.2
_ROUND_EVENTS = 1500
_POLL_AGE = 1.0  # a running run is read at most this often
_POLLS_A_ROUND = 2
_READS_AT_ONCE = 16
_HAS_ENDED = "SELECT 1 FROM runs WHERE run_id = ? AND finished_at IS NOT NULL"


class Exporter:
    def __init__(self, db: sqlite3.Connection, connection: Connection, say: Callable[[str], None]) -> None:
        self._db, self._connection = db, connection
        self._history = History(connection.client)
        self._cursors = {row[0]: Cursor(*row) for row in db.execute("SELECT * FROM cursors ORDER BY rowid")}
        self._batch = next((cursor for cursor in self._cursors.values() if not cursor.run_id), None)
        if self._batch:
            del self._cursors[self._batch.workflow_id]
        self._is_alone = self._batch is None
        self._read_at = dict.fromkeys(self._cursors, 0.0)  # least recent first
        self._events: list[tuple[str, HistoryEvent]] = []
        self._batch_ended = self._is_alone
        self._batch_is_gone = False
        self._submission = get_metadata(db, "last_submission")
        self._batch_events = BatchEvents(db, self._history, connection.store, say)
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)

    @property
    def failure(self) -> str | None:
        """Why the batch's workflow failed, or was terminated."""
        return self._batch_events.failure

    async def catch_up(self) -> bool:
        """Project all that there is now. Returns whether the batch has ended."""
        reader = asyncio.create_task(self._read_batch(follow=False))
        return await self._project(reader, follow=False)

    async def follow(self) -> None:
        await self._project(asyncio.create_task(self._read_batch(follow=True)), follow=True)

    async def _project(self, reader: asyncio.Task[None], *, follow: bool) -> bool:
        try:
            while True:
                if len(self._events) < _ROUND_EVENTS:
                    await asyncio.wait([reader], timeout=_ROUND_SECONDS)
                is_last = reader.done() and len(self._events) <= _ROUND_EVENTS
                if reader.done():
                    reader.result()
                await self._round(read_all=is_last)
                if is_last and (not follow or not self._cursors):
                    return self._batch_ended and not self._cursors
                if is_last:  # runs outlive a batch that was terminated
                    await asyncio.sleep(max(_ROUND_SECONDS, len(self._cursors) / 20))
        finally:
            reader.cancel()

    async def _read_batch(self, *, follow: bool) -> None:
        if self._batch is None:
            return
        place = Cursor(*astuple(self._batch))
        while place.temporal_run_id:
            try:
                following = await self._read_part(place, follow=follow)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                # A long batch outlives the retention of its own first parts.
                client = self._connection.client
                following = await oldest_part(client, self._history, place.workflow_id, self._submission)
                self._batch_events.after_gaps.add(following)
                self._batch_ended = self._batch_is_gone = not following
            place.temporal_run_id, place.event_id = following, 0

    async def _read_part(self, place: Cursor, *, follow: bool) -> str:
        """Returns the Temporal run in which the batch goes on."""
        last = None
        async for page in self._history.pages(place.workflow_id, place.temporal_run_id, follow=follow):
            self._events += [(place.temporal_run_id, e) for e in page if e.event_id > place.event_id]
            last = page[-1] if page else last
            # A pause lets events gather, where each would otherwise cost the server a call.
            is_current = follow and len(page) < 50 and not (last and is_closing(last))
            while is_current or len(self._events) > 4 * _ROUND_EVENTS:
                is_current = False
                await asyncio.sleep(_ROUND_SECONDS / 4)
        following = await successor(self._connection.client, place, last) if last else ""
        if following and last and is_closing(last):  # a reset, and so no end
            self._events = [entry for entry in self._events if entry[1] != last]
        self._batch_ended = not following and last is not None and is_closing(last)
        return following

    async def _round(self, *, read_all: bool) -> None:
        events, self._events = self._events[:_ROUND_EVENTS], self._events[_ROUND_EVENTS:]
        writes: list[Callable[[], object] | str] = []  # a string is a workflow to read at that point
        known = set(self._cursors)
        for temporal_run_id, event in events:
            assert self._batch is not None
            self._batch.temporal_run_id, self._batch.event_id = temporal_run_id, event.event_id
            writes += await self._batch_events.meaning(event, self._cursors)
        now = time.monotonic()
        self._read_at |= {workflow_id: now for workflow_id in self._cursors if workflow_id not in known}
        due = (workflow_id for workflow_id, at in self._read_at.items() if read_all or now - at > _POLL_AGE)
        writes += islice(due, None if read_all else _POLLS_A_ROUND)
        to_read = list(dict.fromkeys(w for w in writes if isinstance(w, str) and w in self._cursors))
        readings = dict(zip(to_read, await asyncio.gather(*map(self._read, to_read)), strict=True))
        if not (events or read_all or any(r.notes or r.closing or r.is_gone for r in readings.values())):
            return
        snapshots = workspaces.snapshots_in(note for reading in readings.values() for note in reading.notes)
        if snapshots and self._connection.store:
            await _to_completion(partial(workspaces.keep, self._db, self._connection.store, snapshots))
        self._db.execute("BEGIN IMMEDIATE")
        try:
            for write in writes:
                if not isinstance(write, str):
                    write()
                elif reading := readings.pop(write, None):
                    self._record(self._cursors[write], reading)
            self._save(to_read, known, is_last=read_all)
            await _to_completion(self._db.commit)  # the wait for the disk must not hold up the worker
        finally:
            self._db.rollback()

    async def _read(self, workflow_id: str) -> Reading:
        self._read_at.pop(workflow_id, None)
        self._read_at[workflow_id] = time.monotonic()
        async with self._reads:
            cursor = self._cursors[workflow_id]
            return await read_on(self._connection.client, self._history, cursor, is_alone=self._is_alone)

    def _record(self, cursor: Cursor, reading: Reading) -> None:
        db, run_id = self._db, cursor.run_id
        for note in reading.notes:
            if isinstance(note, Began) and note.config is not None:
                adopt_run(db, run_id, note)
        recorder.apply(db, run_id, cursor.attempt, reading.notes, reading.time)
        if reading.was_reset:
            db.execute("UPDATE runs SET suspect = 1 WHERE run_id = ?", (run_id,))
        if reading.is_gone:
            lose(db, run_id)
        elif reading.reason and not db.execute(_HAS_ENDED, (run_id,)).fetchone():
            self._batch_events.failure = reading.reason
            broke = reading.closing and reading.closing.HasField("workflow_execution_failed_event_attributes")
            status, kind = ("failed", "task") if broke else ("cancelled", "cancelled")
            recorder.conclude(db, run_id, status, kind, reading.reason, reading.time)
        never_started = self._batch_ended and not self._events and not cursor.temporal_run_id
        if reading.closing or reading.is_gone or never_started:
            del self._cursors[cursor.workflow_id], self._read_at[cursor.workflow_id]

    def _save(self, read: list[str], known: set[str], *, is_last: bool) -> None:
        db = self._db
        db.executemany(
            "DELETE FROM cursors WHERE workflow_id = ?", [(w,) for w in known if w not in self._cursors]
        )
        moved = {*read, *(self._cursors.keys() - known), *self._batch_events.started}
        self._batch_events.started.clear()
        rows = [astuple(cursor) for workflow_id, cursor in self._cursors.items() if workflow_id in moved]
        db.executemany(
            "REPLACE INTO cursors VALUES (?, ?, ?, ?, ?)", rows + [astuple(c) for c in [self._batch] if c]
        )
        if is_last and self._batch_ended and not self._cursors:
            if self._batch_is_gone:
                for (run_id,) in db.execute("SELECT run_id FROM runs WHERE submitted").fetchall():
                    lose(db, run_id)
            selection.release(db)


async def _to_completion(work: Callable[[], object]) -> None:
    """A thread cannot be cancelled, and the connection is its until it ends."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(running)
    finally:
        with contextlib.suppress(Exception):
            await running
