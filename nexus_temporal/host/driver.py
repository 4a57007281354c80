"""Drives a batch on a server: submits runs, keeps results.db current, and passes decisions on."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.host import submission
from nexus_temporal.host.connection import Connection
from nexus_temporal.host.exporter import Exporter
from nexus_temporal.journal.step import Decision
from nexus_temporal.results import selection
from nexus_temporal.results.database import get_metadata, transaction
from nexus_temporal.workflow import messages

if TYPE_CHECKING:
    from nexus_temporal.activity.worker import Activities

_DECISION_SECONDS = 0.1
_RECOVERED_SECONDS = 70  # without a failure, which is longer than a long poll
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
_OUTAGE_SECONDS = 600


class Driver:
    def __init__(
        self,
        db: sqlite3.Connection,
        export_db: sqlite3.Connection,
        connection: Connection,
        say: Callable[[str], None],
        supervise: Callable[[], Coroutine[Any, Any, None]],
        activities: "Activities | None" = None,
    ) -> None:
        self.connection, self.activities = connection, activities
        self.failure: str | None = None  # why the batch's workflow failed
        self.deferred: dict[str, int] = {}  # run id -> retries, for the next submission
        self._db, self._export_db, self._say, self._supervise = db, export_db, say, supervise
        self._forwarded = db.execute("SELECT max(rowid) FROM decisions").fetchone()[0] or 0
        self._submitting = asyncio.Lock()

    async def submit(self, run_ids: Sequence[str], retries: int = 0) -> None:
        async with self._submitting:
            with transaction(self._db):
                query = "SELECT 1 FROM runs WHERE run_id = ? AND NOT submitted"
                going, later = selection.arrange(
                    self._db, [r for r in run_ids if self._db.execute(query, (r,)).fetchone()]
                )
            if going and not submission.is_open(self._db):
                await submission.start(self._db, self.connection, going, retries)
            elif going and not await submission.add(self._db, self.connection, going, retries):
                later += going
            self.deferred |= dict.fromkeys(later, retries)

    async def follow(self) -> None:
        """Return when nothing is running, and nothing is left that could start."""
        while True:
            async with self._submitting:
                is_open = submission.is_open(self._db)
            if is_open:
                await _first_of(self._export(), self._forward_decisions(), self._supervise())
            deferred, self.deferred = self.deferred, {}
            query = "SELECT 1 FROM runs WHERE run_id = ? AND failure_kind = 'cancelled'"
            wanted = [run_id for run_id in deferred if not self._db.execute(query, (run_id,)).fetchone()]
            if wanted and not self.failure and not get_metadata(self._db, "paused"):
                await self.submit(wanted, max(deferred.values()))
            elif not submission.is_open(self._db):
                return

    async def _export(self) -> None:
        failing_since = last_failure = 0.0
        while submission.is_open(self._export_db):
            exporter = Exporter(self._export_db, self.connection, self._say)
            try:
                await exporter.follow()
                self.failure = exporter.failure
                return
            except RPCError as error:
                now = time.monotonic()
                if now - last_failure > _RECOVERED_SECONDS:
                    failing_since = now
                    self._say(f"Waiting for Temporal, which does not answer: {error.message}")
                if error.status not in _PASSING or now - failing_since > _OUTAGE_SECONDS:
                    raise
                last_failure = now
                await asyncio.sleep(1)

    async def _forward_decisions(self) -> None:
        """Another terminal decides by writing to results.db, and needs no way into a private server."""
        # A settled cancel has taken effect, and must not reach a later submission.
        query = """SELECT rowid, body FROM decisions
                   WHERE rowid > ? AND NOT (verdict = 'cancel' AND settled) ORDER BY rowid"""
        while True:
            with contextlib.suppress(RPCError):  # the exporter reports an outage
                async with self._submitting:  # a decision must not overtake its run
                    for rowid, body in self._db.execute(query, (self._forwarded,)).fetchall():
                        await forward(self._db, self.connection, msgspec.json.decode(body, type=Decision))
                        self._forwarded = rowid
            await asyncio.sleep(_DECISION_SECONDS)


async def forward(db: sqlite3.Connection, connection: Connection, decision: Decision) -> None:
    """Tell the running batch. One that is not running finds the decision in results.db when it resumes."""
    client, batch_id = connection.client, get_metadata(db, "batch_id") or ""
    query = "SELECT workflow_id FROM cursors WHERE run_id != '' AND ? IN ('', run_id)"
    # Runs are told directly only when they have outlived their batch, or never had one.
    targets = [batch_id, *(row[0] for row in db.execute(query, (decision.run_id,)))]
    for workflow_id in targets:
        try:
            handle = client.get_workflow_handle(workflow_id)
            if decision.run_id:
                await handle.signal(messages.DECIDE, messages.pack(decision))
            elif (await handle.describe()).close_time is None:
                await handle.cancel(reason=f"Cancelled by {decision.by}.")
            else:
                continue
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        else:
            if workflow_id == batch_id:
                return


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
