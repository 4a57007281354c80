"""Temporal as an execution's backend: each call is an activity, and each wait a durable timer."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from msgspec import Raw
from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from nexus_temporal.errors import EndpointRefusedError, FrameworkError, ToolError
from nexus_temporal.execution.backend import Backend
from nexus_temporal.journal.calls import Call, Ticket
from nexus_temporal.journal.step import Step, Usage
from nexus_temporal.runtime.executor import Token
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.activity_ids import activity_id
from nexus_temporal.workflow.messages import pack, unpack
from nexus_temporal.workflow.outbox import Outbox
from nexus_temporal.workflow.site import Site

_HISTORY_EVENTS = 20_000
_HISTORY_BYTES = 24 * 2**20
_LOST_WORKERS = 10  # tries beyond a call's own retries, for workers that die under it
_LONGEST_CALL = timedelta(days=7)  # the activity keeps the real limit, which leaves out time rate-limited


class TemporalBackend(Backend):
    def __init__(self, site: Site, ticket: Ticket) -> None:
        self.outbox = Outbox(site.has_store)
        self.unreported = Usage()
        self.may_go = False
        self._site, self._ticket = site, ticket
        self._info = workflow.info()
        self._signals: list[asyncio.Task[bool]] = []

    @property
    def replaying(self) -> bool:
        # A watcher of live tokens asks from outside the workflow.
        return workflow.in_workflow() and workflow.unsafe.is_replaying()

    @property
    def is_full(self) -> bool:
        info = self._info
        return info.get_current_history_length() > _HISTORY_EVENTS or (
            info.get_current_history_size() > _HISTORY_BYTES
        )

    def now(self) -> float:
        return workflow.time()

    def echo(self, text: str) -> None:
        self._site.echo(text)

    async def sleep(self, seconds: float, step: Step) -> None:
        if seconds > 0:
            await workflow.sleep(seconds)

    async def failing(self, timer: Step) -> Step:
        return unpack(await self.outbox.marker(messages.FAILING, pack(timer)), Step)

    async def record(self, notes: list[Raw]) -> None:
        await self.outbox.record({"type": "notes", "notes": notes}, "The run's output")

    async def perform(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        step = call.step
        call.workflow_run = self._info.original_execution_run_id
        packed = self.outbox.pack(call, f"The call of {step.name}")
        if on_token:
            self._site.watchers[step.id] = on_token
        try:
            return unpack(await self._activity(call, packed), Step)
        except exceptions.ActivityError as error:
            return self._failed(step, error.cause)
        except exceptions.ApplicationError as error:  # a local activity's failure is not wrapped
            return self._failed(step, error)
        finally:
            self._site.watchers.pop(step.id, None)
            self._site.cancelled.discard(step.id)

    async def _activity(self, call: Call, packed: RawValue) -> RawValue:
        step = call.step
        tries = 1 if step.effects == "once" else 1 + call.retries + _LOST_WORKERS
        options: dict[str, Any] = {
            "activity_id": activity_id(step),
            "result_type": RawValue,
            "start_to_close_timeout": _LONGEST_CALL,
            "retry_policy": RetryPolicy(maximum_attempts=tries, maximum_interval=timedelta(seconds=1)),
        }
        if call.tool and call.tool.local:
            async with self.outbox.local:
                handle = workflow.start_local_activity(messages.TOOL, packed, **options)
                result = await self._result(handle, step, is_local=True)
                await self.outbox.make_room(result)
                return result
        await self.outbox.make_room(packed)
        handle = workflow.start_activity(
            messages.TOOL if call.tool else messages.MODEL,
            packed,
            heartbeat_timeout=self._site.heartbeat_timeout,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            **options,
        )
        return await self._result(handle, step, is_local=False)

    async def _result(self, handle: asyncio.Future[RawValue], step: Step, *, is_local: bool) -> RawValue:
        try:
            return await asyncio.shield(handle)
        except asyncio.CancelledError:
            if not self.replaying:
                self._site.cancel(step.id)
            if not is_local:
                handle.cancel()
            return await handle

    def _failed(self, step: Step, cause: BaseException | None) -> Step:
        if isinstance(cause, exceptions.CancelledError):
            raise asyncio.CancelledError
        if isinstance(cause, exceptions.ApplicationError) and cause.type == EndpointRefusedError.__name__:
            raise EndpointRefusedError(cause.message)
        if step.effects == "once":
            return step
        if (flight := asyncio.current_task()) and flight.cancelling():  # it failed because we stopped it
            raise asyncio.CancelledError
        kind = ToolError if step.kind == "tool" else FrameworkError
        reason = cause.message if isinstance(cause, exceptions.FailureError) else cause
        raise kind(f"no worker could finish the call of {step.name}: {reason}", is_fatal=True)

    def spent(self, usage: Usage) -> None:
        self.unreported += usage
        after, owed = self._ticket.report_after, self.unreported
        if after and (
            0 < after.input_tokens <= owed.total_tokens or 0 < (after.cost or 0) <= (owed.cost or 0)
        ):
            self._tell_batch(messages.SPENT, owed)
            self.unreported = Usage()

    def release_slot(self) -> None:
        self._tell_batch(messages.WAITING, self._info.workflow_id)

    async def take_slot(self) -> None:
        self.may_go = False
        # Asked again from time to time, because a batch that was terminated never answers.
        while not self.may_go and await self._tell_batch(messages.READY, self._info.workflow_id):
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(lambda: self.may_go, timeout=300)

    async def signals_sent(self) -> None:
        for signal in self._signals:
            await signal

    def _tell_batch(self, name: str, value: Any) -> "asyncio.Task[bool]":
        earlier = self._signals

        async def send() -> bool:
            for signal in earlier:  # signals that overlap may arrive in any order
                await asyncio.shield(signal)
            try:
                await workflow.get_external_workflow_handle(self._ticket.batch_id).signal(name, pack(value))
            except exceptions.FailureError:
                return False
            return True

        async def alone() -> bool:
            return False

        has_batch = self._ticket.batch_id != self._info.workflow_id
        self._signals = [asyncio.create_task(send() if has_batch else alone())]
        return self._signals[0]
