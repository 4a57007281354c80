"""All that a Temporal worker needs to serve runs, whether it is ours or one that we are a plugin of."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from nexus_temporal.activity.worker import Activities
from nexus_temporal.blobs import BlobStore
from nexus_temporal.capture import capturing
from nexus_temporal.execution.execution import software
from nexus_temporal.execution.watchdog import watching_this_thread
from nexus_temporal.host import code
from nexus_temporal.sandboxing.pool import SandboxPool
from nexus_temporal.workflow.batch import NexusBatch
from nexus_temporal.workflow.run import NexusRun
from nexus_temporal.workflow.site import Site, sites

WORKFLOWS = [NexusRun, NexusBatch]


class Service:
    def __init__(self, site: Site, store: BlobStore | None, sandboxes: Path, *, allow_local: bool) -> None:
        self.site = site
        self._pool = SandboxPool(sandboxes, store, allow_local=allow_local)
        self.activities = Activities(site, store, self._pool)

    @contextlib.asynccontextmanager
    async def serving(self, namespace: str, task_queue: str) -> AsyncIterator[None]:
        code.cover_registered()
        software()  # reads files, which a workflow must not
        self.site.loop = asyncio.get_running_loop()
        sites[namespace, task_queue] = self.site
        beating = asyncio.create_task(self.activities.beat())
        try:
            with capturing(), watching_this_thread():
                yield
        finally:
            beating.cancel()
            await self.activities.models.gateway.close()
            await self._pool.close()


def make_worker(
    client: Client, task_queue: str, service: Service, max_calls: int, drain_timeout: timedelta
) -> Worker:
    return Worker(
        client,
        task_queue=task_queue,
        workflows=WORKFLOWS,
        activities=service.activities.all(),
        build_id=software()["version"],  # the default hashes every loaded module
        # Runs workflow code on the event loop's own thread. That spares two thread switches a step, and
        # replaces the 2 s deadlock timer, which many replays at once would trip, with our watchdog.
        debug_mode=True,
        max_concurrent_activities=max_calls,
        max_concurrent_local_activities=max_calls,
        max_concurrent_workflow_tasks=max_calls,
        max_cached_workflows=2 * max_calls,
        max_eager_activity_reservations_per_workflow_task=100,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(10),
        nonsticky_to_sticky_poll_ratio=0.4,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
        max_heartbeat_throttle_interval=timedelta(seconds=3),
        graceful_shutdown_timeout=drain_timeout,
    )
