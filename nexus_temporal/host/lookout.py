"""Says why a batch on a cluster stands still: the workers' own logs are out of the submitter's sight."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.host.connection import Connection
from nexus_temporal.results.database import get_metadata
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.activity_ids import pending_step
from nexus_temporal.workflow.history import describe

_PATIENCE = 5.0  # before saying that no worker has taken the batch
_POLL_SECONDS = 70  # a worker that is alive has polled within this time
_QUIET_SECONDS = 30.0
_LONGEST_WAIT = 600.0  # between two looks at a quiet batch, each of which adds to its history
_PROBE_TIME = timedelta(seconds=20)
_PROGRESS = """SELECT (SELECT max(rowid) FROM steps),
                      (SELECT max(finish_order) FROM runs WHERE finish_order IS NOT NULL)"""
_OLDEST_RUNS = """SELECT run_id, workflow_id FROM cursors JOIN runs USING (run_id)
                  WHERE waiting IS NULL ORDER BY started_at LIMIT 20"""


class Lookout:
    def __init__(self, db: sqlite3.Connection, connection: Connection, say: Callable[[str], None]) -> None:
        self._db, self._client, self._queue, self._say = db, connection.client, connection.task_queue, say
        self._batch = self._client.get_workflow_handle(get_metadata(db, "batch_id") or "")

    async def watch(self) -> None:
        await asyncio.gather(self._watch_workers(), self._watch_progress())

    async def wait_for_a_worker(self) -> None:
        """Wait for one to take the batch, and say so if none does."""
        deadline = time.monotonic() + _PATIENCE
        while not await self._is_served(patience=0):
            if time.monotonic() > deadline:
                return self._no_worker()
            await asyncio.sleep(0.1)
        return None

    async def _watch_workers(self) -> None:
        was_served = True
        while True:
            await asyncio.sleep(_PATIENCE)
            with contextlib.suppress(RPCError):  # the exporter reports an outage
                is_served = await self._is_served(patience=_PATIENCE - 1)
                if was_served and not is_served:
                    self._no_worker()
                was_served = is_served

    async def _is_served(self, patience: float) -> bool:
        about = await self._batch.describe()
        waiting = about.raw_description.pending_workflow_task
        if waiting.HasField("scheduled_time") and not waiting.HasField("started_time"):
            return time.time() - waiting.scheduled_time.ToMilliseconds() / 1000 < patience
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=about.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        pollers = (await self._client.workflow_service.describe_task_queue(request)).pollers
        return any(time.time() - poller.last_access_time.seconds < _POLL_SECONDS for poller in pollers)

    def _no_worker(self) -> None:
        self._say(
            f"No worker is serving the task queue {self._queue}. The batch waits for one: nexus worker --help"
        )

    async def _watch_progress(self) -> None:
        seen, said, changed, due = None, None, 0.0, 0.0
        while True:
            now, progress = time.monotonic(), tuple(self._db.execute(_PROGRESS).fetchone())
            if progress != seen:
                seen, said, changed, due = progress, None, now, now + _QUIET_SECONDS
            elif now >= due:
                due = now + min(now - changed, _LONGEST_WAIT)
                if (cause := await self._refusal() or await self._hold_up()) not in (None, said):
                    self._say(f"No call or run has ended for {now - changed:.0f} s. {cause}")
                    said = cause
            await asyncio.sleep(1)

    async def _refusal(self) -> str | None:
        """A server whose database is full or locked may still answer every read."""
        try:
            await self._batch.signal(messages.PING, rpc_timeout=_PROBE_TIME)
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
                return f"Temporal takes no writes, so check its log and its database: {error.message}"
        return None

    async def _hold_up(self) -> str | None:
        """What the oldest run that is not asleep waits for."""
        for run_id, workflow_id in self._db.execute(_OLDEST_RUNS).fetchall():
            with contextlib.suppress(RPCError):
                about = (await self._client.get_workflow_handle(workflow_id).describe()).raw_description
                if about.pending_activities:
                    return f"{run_id!r} {await self._state_of(about.pending_activities[0])}"
                if about.pending_workflow_task.attempt > 1:
                    return f"The workers cannot go on with {run_id!r}, and are trying again. See their logs."
        return None

    async def _state_of(self, call: PendingActivityInfo) -> str:
        step = await pending_step(call, self._client.data_converter)
        kinds = {messages.MODEL: "a model", messages.TOOL: f"the tool {step.name}"}
        name = kinds.get(call.activity_type.name, call.activity_type.name)
        if step.failure:
            return f"is retrying its call of {name}: {describe(step.failure)}"
        if call.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
            return f"waits for a worker to take its call of {name}. Add workers, or raise --max-calls."
        return f"is in its call of {name}, on the worker {call.last_worker_identity}."
