"""NexusBatch: the one coordinator of a batch. Its runs are its child workflows."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

import msgspec
from msgspec import structs
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

from nexus_temporal.config.models import BatchConfig
from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Decision, Usage
from nexus_temporal.jsondata import loads
from nexus_temporal.workflow import budget, messages
from nexus_temporal.workflow.admission import admit
from nexus_temporal.workflow.children import Children
from nexus_temporal.workflow.messages import (
    BatchNotes,
    BatchResult,
    Item,
    Origin,
    Plan,
    Summary,
    Verdict,
    pack,
    unpack,
)
from nexus_temporal.workflow.outbox import Outbox
from nexus_temporal.workflow.run import stamped, to_its_end
from nexus_temporal.workflow.schedule import Schedule
from nexus_temporal.workflow.site import this_site

_HISTORY_EVENTS = 8_000
_HISTORY_BYTES = 20 * 2**20
_PENDING_CHILDREN = 1_500  # Temporal allows 2,000
_CHORES = 500
_RESTARTS = 3
_UNREACHABLE_RUNS = 20
_ABSENT = pack({})


@workflow.defn(name=messages.BATCH, sandboxed=False, failure_exception_types=[Exception])
class NexusBatch:
    def __init__(self) -> None:
        self._inbox: list[tuple[str, RawValue]] = []
        self._changed = False
        self._woken_at = 0  # the history's length at the last change

    @workflow.run
    async def run(self, submission: RawValue = _ABSENT) -> RawValue:
        self._outbox = Outbox(this_site().has_store)
        self._plan = plan = await self._admit(submission)
        self._state = state = plan.state
        self._config = BatchConfig(**plan.batch_config)
        self._schedule = Schedule(self._config.max_concurrent, structs.replace(state, items=[]))
        self._add(state.items)
        self._children = Children(self._outbox, self._ended, self._wake)
        self._run_ids = {self._workflow_id(a.item): run_id for run_id, a in self._schedule.active.items()}
        self._children.unwatched += self._run_ids
        work = asyncio.create_task(self._coordinate())
        await to_its_end(work, self._cancel_all)
        if not work.result():
            self._schedule.save(state)
            workflow.continue_as_new(self._outbox.pack(plan, "The batch's state"))
        if state.cancelled:
            raise asyncio.CancelledError
        unfinished = self._schedule.queued or state.pages
        return pack(BatchResult(state.counts, state.paused if unfinished else None))

    async def _admit(self, submission: RawValue) -> Plan:
        batch_id = workflow.info().workflow_id
        try:
            if not submission.payload.data.startswith(b'{"type":"plan"'):
                plan = admit(loads(submission.payload.data), batch_id, this_site())
                await self._outbox.record(BatchNotes(admitted=plan), "The batch")
            elif (plan := unpack(submission, Plan)).batch_id != batch_id:
                raise InputError("this input was made for another batch")
        except (InputError, msgspec.DecodeError) as error:
            raise ApplicationError(str(error), type="InputError", non_retryable=True) from None
        return plan

    async def _coordinate(self) -> bool:
        """Returns whether the batch has ended; if not, it must continue as new."""
        schedule, children, state, info = self._schedule, self._children, self._state, workflow.info()
        lull = None
        while True:
            self._changed = False
            self._read_inbox()
            if reason := budget.exhausted(self._config, state.spent):
                self._pause(reason)
            is_stopping = state.paused is not None or state.cancelled
            is_full = (
                children.pending >= _PENDING_CHILDREN
                or info.get_current_history_length() > _HISTORY_EVENTS
                or info.get_current_history_size() > _HISTORY_BYTES
            )
            if not is_full:
                children.watch()
                wants_more = self._dispatch(is_stopping)
                if wants_more and state.pages:
                    await self._read_page()
                    continue
            if schedule.verdicts:
                verdicts, schedule.verdicts = schedule.verdicts[:2000], schedule.verdicts[2000:]
                for verdict in verdicts:
                    self._count(verdict.status)
                    state.decisions.pop(verdict.run_id, None)
                await self._outbox.record(BatchNotes(verdicts), "A note")
                continue
            if not children.chores:
                if not schedule.active and (is_stopping or not (schedule.queued or state.pages)):
                    return True
                if is_full and lull == info.get_current_history_length():
                    return False
                if is_full:
                    lull = await self._lull()
                    continue
            await workflow.wait_condition(lambda: self._changed)

    async def _lull(self) -> int | None:
        """The history's length, if nothing but a short timer has woken this workflow task.

        Temporal refuses to continue as new if an event arrives during the task, and the next try replays
        the whole history. Trying again in that slow task would fail for as long as runs kept ending.
        """
        await workflow.sleep(0.001)
        await workflow.wait_condition(lambda: True)  # after the task's other callbacks
        length = workflow.info().get_current_history_length()
        return None if self._woken_at == length else length

    def _dispatch(self, is_stopping: bool) -> bool:
        """Returns whether there is room for a run and none to start."""
        schedule, children = self._schedule, self._children
        while item := schedule.next_to_resume():
            children.signal(self._workflow_id(item), messages.GO, None)
        while not is_stopping and children.chores < _CHORES and children.pending < _PENDING_CHILDREN:
            if (item := schedule.next_to_start()) is None:
                return schedule.has_free_slot
            ticket = item.ticket
            ticket.wants_output, ticket.report_after = item.dependents > 0, budget.grain(self._config)
            ticket.trace, ticket.logs = self._config.enable_trace_db, self._config.enable_log_capture
            item.given.upstream = {need: item.given.upstream[need] for need in item.depends_on}
            item.given.decisions = self._state.decisions.get(ticket.run_id, [])
            self._run_ids[self._workflow_id(item)] = ticket.run_id
            children.start(self._workflow_id(item), item)
        return False

    async def _read_page(self) -> None:
        page = await workflow.execute_activity(
            messages.LOAD,
            pack(self._state.pages[0]),
            result_type=RawValue,
            start_to_close_timeout=timedelta(minutes=30),
            heartbeat_timeout=this_site().heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=10)),
        )
        del self._state.pages[0]
        self._add(unpack(page, list[Item]))

    def _add(self, items: list[Item]) -> None:
        for item in items:
            item.groups = item.groups if self._config.enable_conflict_groups else []
        self._schedule.add(items)
        for item in items:
            for decision in self._state.decisions.get(item.ticket.run_id, ()):
                self._cancel_if_queued(decision)

    def _ended(self, summary: Summary) -> None:
        if (run_id := self._run_ids.pop(summary.workflow_id, None)) is None:
            return  # a watcher that was restarted tells of it again
        schedule, state = self._schedule, self._state
        item = schedule.active[run_id].item
        state.spent += summary.spent
        state.unreachable = state.unreachable + 1 if summary.unreachable else 0
        if state.unreachable >= _UNREACHABLE_RUNS:
            self._pause(f"{_UNREACHABLE_RUNS} runs in a row were lost to the endpoint. {summary.message}")
        if summary.config_digest not in ("", item.ticket.config_digest):
            self._condemn(
                Verdict(run_id, "failed", "task", "This batch id already ran it with another config.")
            )
        elif summary.status == "suspended":
            self._pause(summary.message)
            schedule.requeue(run_id)
        elif summary.will_retry or (summary.status == "broken" and item.restarts < _RESTARTS):
            self._restart(item, summary)
        elif summary.status == "broken":
            self._condemn(Verdict(run_id, "failed", "task", f"Its workflow failed: {summary.message}"))
        elif summary.status == "terminated":
            self._condemn(Verdict(run_id, "cancelled", "cancelled", f"Terminated: {summary.message}"))
        else:
            self._count(summary.status)
            state.decisions.pop(run_id, None)
            schedule.finish(run_id, summary.status == "success", summary.output)
        self._wake()

    def _restart(self, item: Item, summary: Summary) -> None:
        """A new attempt, or the same one in a new execution if its code changed under it."""
        ticket = item.ticket
        item.given.past = messages.NULL
        item.given.after = Origin(summary.workflow_id, is_retry=summary.will_retry)
        item.restarts = 0 if summary.will_retry else item.restarts + 1
        ticket.restarted_after = "" if summary.will_retry else summary.message[:500] or "no reason given"
        ticket.execution += 1
        ticket.attempt += summary.will_retry
        ticket.retries -= summary.will_retry
        self._schedule.requeue(ticket.run_id)
        for decision in self._state.decisions.get(ticket.run_id, ()):
            self._cancel_if_queued(decision)

    def _condemn(self, verdict: Verdict) -> None:
        self._schedule.verdicts.append(verdict)
        self._schedule.finish(verdict.run_id, False)

    def _pause(self, reason: str) -> None:
        if self._state.paused is None:
            self._state.paused = reason
            for workflow_id in self._run_ids:
                self._children.signal(workflow_id, messages.SUSPEND, reason)

    def _cancel_all(self) -> None:
        self._state.cancelled = True
        for workflow_id in self._run_ids:
            self._children.cancel(workflow_id)
        self._wake()

    def _cancel_if_queued(self, decision: Decision) -> None:
        if decision.verdict == "cancel":
            self._schedule.cancel(decision.run_id, f"Cancelled by {decision.by or 'a signal'}.")

    def _decide(self, decision: Decision) -> None:
        self._state.decisions.setdefault(decision.run_id, []).append(decision)
        self._cancel_if_queued(decision)
        if active := self._schedule.active.get(decision.run_id):
            self._children.signal(self._workflow_id(active.item), messages.DECIDE, decision)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._inbox += [(name, argument) for argument in arguments[:1]]
        self._wake()

    def _read_inbox(self) -> None:
        inbox, self._inbox = self._inbox, []
        for name, value in inbox:
            try:
                self._handle(name, value)
            except msgspec.DecodeError as error:
                workflow.logger.warning("Dropped the signal %s: %s", name, error)

    def _handle(self, name: str, value: RawValue) -> None:
        if name == messages.ENDED:
            self._ended(unpack(value, Summary))
        elif name == messages.SPENT:
            self._state.spent += unpack(value, Usage)
        elif name == messages.DECIDE:
            self._decide(stamped(unpack(value, Decision)))
        elif name == messages.ADD:
            items = unpack(value, list[Item])
            for item in items:  # those were about its last attempt
                self._state.decisions.pop(item.ticket.run_id, None)
            self._add(items)
        elif name in (messages.WAITING, messages.READY) and (run_id := self._run_ids.get(unpack(value, str))):
            (self._schedule.want_slot if name == messages.READY else self._schedule.release_slot)(run_id)

    def _workflow_id(self, item: Item) -> str:
        return item.workflow_id(self._plan.hide_ids)

    def _count(self, status: str) -> None:
        self._state.counts[status] = self._state.counts.get(status, 0) + 1

    def _wake(self) -> None:
        self._changed = True
        self._woken_at = workflow.info().get_current_history_length()
