"""NexusRun: one execution of one run."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Raw, structs
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

from nexus_temporal.config.identity import config_digest
from nexus_temporal.config.models import RunInput, RunOutput
from nexus_temporal.errors import EndpointError, InputError
from nexus_temporal.execution import outcome
from nexus_temporal.execution.execution import Execution
from nexus_temporal.execution.own_loop import UNWIND_ROUNDS
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Began, Ended
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Decision
from nexus_temporal.jsondata import digest, dumps, loads, plain
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.backend import TemporalBackend
from nexus_temporal.workflow.messages import Given, Origin, Summary, pack, unpack
from nexus_temporal.workflow.outbox import TooLargeError
from nexus_temporal.workflow.site import this_site

# Long enough to replay a full history, and short enough for a dead worker's runs to move on.
TASK_TIMEOUT = timedelta(seconds=20)
_ABSENT = pack({})


# Any exception fails the workflow, non-determinism too, where Temporal's default would retry for ever.
@workflow.defn(name=messages.RUN, sandboxed=False, failure_exception_types=[Exception])
class NexusRun:
    def __init__(self) -> None:
        self._execution: Execution | None = None
        self._backend: TemporalBackend | None = None
        self._early: list[Decision] = []
        self._pause: str | None = None
        self._cancel: str | None = None

    @workflow.run
    async def run(
        self, run_input: RawValue = _ABSENT, ticket: RawValue = _ABSENT, given: RawValue = _ABSENT
    ) -> RawValue:
        own_id = workflow.info().workflow_id
        self._ticket = Ticket(own_id, own_id) if ticket is _ABSENT else unpack(ticket, Ticket)
        self._given = unpack(given, Given)
        if not isinstance(run_input, RawValue):  # the SDK ignores the annotations when arguments are left out
            run_input = pack(plain(run_input))
        self._is_alone = self._ticket.batch_id == own_id
        self._backend = TemporalBackend(this_site(), self._ticket)
        _unwind_on_eviction()
        work = asyncio.create_task(self._execute(run_input, is_resolved=ticket is not _ABSENT))
        await to_its_end(work, lambda: self._stop(_cancellation_reason()))
        config, ended = work.result()
        if ended is None and self._execution and self._execution.flights.paused is None:
            await self._continue(config)
        return await self._finish(ended)

    async def _execute(
        self, run_input: RawValue, *, is_resolved: bool
    ) -> tuple[RunInput | None, Ended | None]:
        site, backend, given = this_site(), self._temporal, self._given
        try:
            data = loads(run_input.payload.data)
            config = site.admit(data, "RunInput", is_resolved=is_resolved)
        except (InputError, msgspec.DecodeError) as error:
            if self._is_alone:
                raise ApplicationError(str(error), type="InputError", non_retryable=True) from None
            return None, await self._refused(InputError(str(error)))
        began = Began({"worker": site.identity})
        if self._ticket.restarted_after:
            began.environment["restarted_after"] = self._ticket.restarted_after
        if self._is_alone:
            began.config = plain(config.model_dump(exclude_defaults=True))
            began.config_digest = config_digest(config)
        self._execution = execution = Execution(self._ticket, config, await self._past(), backend)
        for decision in (*given.decisions, *self._early):
            self._decide(decision)
        if self._pause:
            execution.flights.pause(self._pause)
        if self._cancel:
            execution.cancel(self._cancel)
        upstream = {run_id: loads(output) for run_id, output in given.upstream.items()}
        try:
            return config, await execution.run(upstream, began, site.middleware, site.loop)
        except TooLargeError as error:
            return config, await self._refused(error)

    async def _past(self) -> Past:
        given = self._given
        past = msgspec.json.decode(given.past, type=Past | None) or Past()
        if given.after:
            recalled = await workflow.execute_activity(
                messages.RECALL,
                pack(given.after),
                result_type=RawValue,
                start_to_close_timeout=timedelta(minutes=30),
                heartbeat_timeout=this_site().heartbeat_timeout,
                retry_policy=RetryPolicy(maximum_attempts=10),
            )
            past = unpack(recalled, Past)
        past.suspect |= given.was_reset
        return past

    async def _refused(self, error: Exception) -> Ended:
        ended = outcome.failed(RunOutput(success=False), error, None)
        await self._temporal.record([Raw(dumps(ended))])
        return ended

    async def _continue(self, config: RunInput | None) -> None:
        assert self._execution is not None and config is not None
        await self._temporal.signals_sent()
        await self._execution.flights.record_all()  # decisions that came meanwhile
        if self._cancel or self._pause:
            return
        info = workflow.info()
        given = structs.replace(self._given, past=messages.NULL, decisions=[])
        given.after = Origin(info.workflow_id, info.run_id)
        given.was_reset |= info.run_id != info.original_execution_run_id
        given.unreported = self._temporal.unreported
        workflow.continue_as_new(args=[pack(plain(config)), pack(self._ticket), pack(given)])

    async def _finish(self, ended: Ended | None) -> RawValue:
        backend, execution = self._temporal, self._execution
        await backend.signals_sent()
        summary = Summary("suspended", workflow.info().workflow_id, self._ticket.config_digest)
        summary.spent = backend.unreported + self._given.unreported
        paused = (execution.flights.paused if execution else None) or self._pause
        if ended is None and self._cancel is None and not self._is_alone:
            return pack(structs.replace(summary, message=paused or ""))
        if ended is None:
            error = EndpointError(paused or "")
            ended = outcome.failed(RunOutput(success=False), error, None, cancelled=self._cancel is not None)
            await backend.record([Raw(dumps(ended))])
        if ended.status == "cancelled" and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if self._is_alone:
            return pack(ended.output)
        summary.status, summary.will_retry = ended.status, ended.will_retry
        if ended.status == "success":
            if self._ticket.wants_output:
                summary.output = msgspec.json.decode(ended.output, type=dict[str, Raw])["task_output"]
            return pack(summary)
        failure = execution.ledger.failure if execution else None
        summary.unreachable = isinstance(failure, EndpointError) and failure.retryable
        summary.message = (ended.error or "").partition("\n")[0][:500]
        raise ApplicationError(summary.message, pack(summary), type=ended.failure_kind, non_retryable=True)

    @property
    def _temporal(self) -> TemporalBackend:
        assert self._backend is not None
        return self._backend

    def _stop(self, reason: str) -> None:
        self._cancel = self._cancel or reason
        if self._execution:
            self._execution.cancel(reason)

    def _decide(self, decision: Decision) -> None:
        if self._execution is None:
            self._early.append(decision)
        elif decision.verdict == "cancel":
            self._stop(f"cancelled by {decision.by}" if decision.by else "cancelled")
        else:
            self._execution.waits.deliver(decision)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        if not arguments and this_site().modules is None:
            return  # with nothing to decrypt, it could be from another user of this machine
        # An exception here would fail the run, so a malformed signal is dropped.
        try:
            self._signal(name, loads(arguments[0].payload.data or b"null") if arguments else None)
        except msgspec.DecodeError as error:
            workflow.logger.warning("Dropped the signal %s: %s", name, error)

    def _signal(self, name: str, value: Any) -> None:
        if name == messages.GO and self._backend:
            self._backend.may_go = True
        elif name == messages.SUSPEND:
            self._pause = str(value)
            if self._execution:
                self._execution.flights.pause(self._pause)
        elif name == messages.DECIDE:
            self._decide(stamped(msgspec.convert(value, Decision)))
        elif name != messages.PING:
            self._decide(stamped(Decision(verdict="event", target=name, value=value)))

    @workflow.query(name=messages.TRANSCRIPT)
    def transcript(self, request: RawValue) -> RawValue:
        assert self._execution is not None
        return pack(self._execution.engine.transcripts.page(*unpack(request, tuple[str, int])))


async def to_its_end(work: asyncio.Task[Any], on_cancel: Callable[[], None]) -> None:
    """Turn Temporal's cancellation into a call, so that `work` can wind down in order."""
    while not work.done():
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            if work.cancelled() or workflow.cancellation_reason() is None:  # the worker is evicting it
                raise
            on_cancel()


def _cancellation_reason() -> str:
    """Temporal puts words of its own before a reason that comes from the batch."""
    return (workflow.cancellation_reason() or "").rpartition("with reason: ")[2] or "cancelled"


def _unwind_on_eviction() -> None:
    """Temporal cancels each task once, but a `finally` block may then wait for a task that has gone."""
    loop: Any = asyncio.get_running_loop()

    def unwind(rounds: int) -> None:
        # asyncio.all_tasks would go through the tasks of every run on this worker.
        if rounds and any([task.cancel() for task in loop._tasks]):  # noqa: C419
            loop.call_soon(unwind, rounds - 1)

    asyncio.create_task(asyncio.Event().wait()).add_done_callback(lambda _: unwind(UNWIND_ROUNDS))


def stamped(decision: Decision) -> Decision:
    """A decision sent by hand has no id or time."""
    if decision.id:
        return decision
    return structs.replace(decision, id=digest(workflow.uuid4().hex), at=workflow.time())
