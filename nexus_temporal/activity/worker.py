"""The Temporal activities of one worker."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.activity.failing import failing
from nexus_temporal.activity.model import Models
from nexus_temporal.activity.outcome import Try, TryAgain
from nexus_temporal.activity.tool import run_tool
from nexus_temporal.blobs import BlobStore
from nexus_temporal.errors import EndpointRefusedError, FrameworkError
from nexus_temporal.journal.calls import Call
from nexus_temporal.journal.step import Step
from nexus_temporal.journal.transcript import Delta
from nexus_temporal.runtime.error_records import record
from nexus_temporal.sandboxing.pool import SandboxPool
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.children import summary_of_failure
from nexus_temporal.workflow.history import History
from nexus_temporal.workflow.messages import Origin, Summary, pack, unpack
from nexus_temporal.workflow.outbox import TooLargeError, sized
from nexus_temporal.workflow.site import Site

logger = logging.getLogger(__name__)

_BEATS_A_TIMEOUT = 5
_LONG_POLLS = 500  # a server allows 1,200 for a namespace
# The SDK logs any other failure with a traceback.
_expected = partial(ApplicationError, category=ApplicationErrorCategory.BENIGN)


class Activities:
    def __init__(self, site: Site, store: BlobStore | None, pool: SandboxPool) -> None:
        self.models = Models(site.secrets)
        self.running: dict[str, Step] = {}
        self.retrying: dict[str, tuple[float, str]] = {}  # step id -> (until when, why)
        self.before_and_after_effect: Callable[[Step], Awaitable[None]] | None = None
        self.is_closed = False  # the worker is being left behind, and must begin nothing
        self._site, self._store, self._pool = site, store, pool
        self._beating: dict[object, tuple[float, contextvars.Context]] = {}

    def all(self) -> list[Callable[..., Any]]:
        return [self.model, self.tool, self.note, self.load, self.recall, self.watch, failing]

    @activity.defn(name=messages.MODEL)
    async def model(self, packed: RawValue) -> RawValue:
        info = activity.info()

        async def fetch(tip: str, count: int) -> Delta:
            run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
            return unpack(
                await run.query(messages.TRANSCRIPT, pack((tip, count)), result_type=RawValue), Delta
            )

        def work(attempt: Try) -> Awaitable[Step]:
            on_token = self._site.watchers.get(attempt.call.step.id)
            return self.models.call(attempt, info.workflow_id or "", fetch, on_token)

        return await self._perform(packed, work)

    @activity.defn(name=messages.TOOL)
    async def tool(self, packed: RawValue) -> RawValue:
        return await self._perform(packed, self._tool)

    async def _tool(self, attempt: Try) -> Step:
        step = attempt.call.step
        if step.effects == "none":
            return await run_tool(attempt, self._pool, self._site.echo)
        if attempt.call.workflow_run != activity.info().workflow_run_id:
            return attempt.ended(error=record(FrameworkError("may have run before this workflow was reset")))
        if witness := self.before_and_after_effect:
            await witness(step)
        step = await run_tool(attempt, self._pool, self._site.echo)
        if witness:
            await witness(step)
        return step

    async def _perform(self, packed: RawValue, work: Callable[[Try], Awaitable[Step]]) -> RawValue:
        info, site, task = activity.info(), self._site, asyncio.current_task()
        attempt = Try(unpack(packed, Call), info.attempt)
        step = attempt.call.step
        assert task is not None
        self.running[step.id], site.cancellers[step.id] = step, task.cancel
        try:
            if self.is_closed or step.id in site.cancelled:
                raise asyncio.CancelledError
            with self._heartbeats():
                return self._packed(attempt, await work(attempt))
        except TryAgain as again:
            self.retrying[step.id] = (time.monotonic() + again.delay, str(again))
            logger.info("Trying %s of %s again in %.1f s: %s", step.name, step.run_id, again.delay, again)
            raise _expected(str(again), next_retry_delay=timedelta(seconds=again.delay)) from None
        except EndpointRefusedError as error:
            raise _expected(error.message, type=type(error).__name__, non_retryable=True) from None
        except asyncio.CancelledError:
            # Reported as a failure, so that "cancelled" always means that no worker began it.
            raise _expected("it was stopped", non_retryable=step.id in site.cancelled) from None
        finally:
            self.running.pop(step.id, None)
            site.cancellers.pop(step.id, None)

    def _packed(self, attempt: Try, step: Step) -> RawValue:
        self.retrying.pop(step.id, None)
        try:
            return sized(step, f"The result of {step.name}", self._site.has_store)
        except TooLargeError as error:
            return pack(attempt.raised(error, usage=step.usage))

    @activity.defn(name=messages.NOTE)
    async def note(self, notes: RawValue) -> RawValue:
        """A local activity's marker holds its result and not its input."""
        return notes

    @activity.defn(name=messages.LOAD)
    async def load(self, digest: RawValue) -> RawValue:
        if self._store is None:
            raise ApplicationError("This batch needs workers that were started with its --blob-store.")
        with self._heartbeats():
            page = await asyncio.to_thread(self._store.get, unpack(digest, str))
        return messages.packed(page)

    @activity.defn(name=messages.RECALL)
    async def recall(self, origin: RawValue) -> RawValue:
        with self._heartbeats():
            past = await History(activity.client()).recall(unpack(origin, Origin))
        try:
            return sized(past, "The run's journal", self._site.has_store)
        except TooLargeError as error:
            raise ApplicationError(error.message, non_retryable=True) from None

    @activity.defn(name=messages.WATCH)
    async def watch(self, workflow_ids: RawValue) -> None:
        batch = activity.client().get_workflow_handle(activity.info().workflow_id or "")
        polls = asyncio.Semaphore(_LONG_POLLS)

        async def report(workflow_id: str) -> None:
            summary = None
            while summary is None:
                async with polls:
                    summary = await _end_of(workflow_id)
            summary.workflow_id = workflow_id
            await batch.signal(messages.ENDED, pack(summary))

        reports: asyncio.Future[Any] = asyncio.gather(*map(report, unpack(workflow_ids, list[str])))
        shutdown: asyncio.Future[Any] = asyncio.ensure_future(activity.wait_for_worker_shutdown())
        try:
            with self._heartbeats():
                await asyncio.wait([reports, shutdown], return_when=asyncio.FIRST_COMPLETED)
            if not reports.done():
                raise _expected("the worker is shutting down")
            reports.result()
        finally:
            shutdown.cancel()
            reports.cancel()
            await asyncio.gather(reports, return_exceptions=True)

    @contextlib.contextmanager
    def _heartbeats(self) -> Iterator[None]:
        key = object()
        if not activity.info().is_local:
            self._beating[key] = (time.monotonic(), contextvars.copy_context())
        try:
            yield
        finally:
            self._beating.pop(key, None)

    async def beat(self) -> None:
        """One timer for all activities, and no heartbeat at all for a short one."""
        interval = self._site.heartbeat_timeout.total_seconds() / _BEATS_A_TIMEOUT
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            for key, (last, context) in list(self._beating.items()):
                if now - last >= interval:
                    self._beating[key] = (now, context)
                    context.run(activity.heartbeat)
            self.retrying = {key: entry for key, entry in self.retrying.items() if entry[0] + 5 > now}


async def _end_of(workflow_id: str) -> Summary | None:
    """None if it has not ended within one long poll."""
    run = activity.client().get_workflow_handle(workflow_id, result_type=RawValue)
    try:
        async with asyncio.timeout(15):
            return unpack(await run.result(), Summary)
    except TimeoutError:
        return None
    except WorkflowFailureError as error:
        summary = summary_of_failure(error.cause)
        was_reset = summary.status == "terminated" and (await run.describe()).close_time is None
        return None if was_reset else summary
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return Summary("terminated", message="its history is gone")
