"""What each event in a batch's own history means for results.db."""

import sqlite3
from collections.abc import Callable
from functools import partial
from itertools import chain

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes

from nexus_temporal.blobs import BlobStore
from nexus_temporal.errors import InputError
from nexus_temporal.host.cursors import Cursor, seconds
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.results import recorder
from nexus_temporal.results.adoption import adopt_items, adopt_plan, is_adopted, lose
from nexus_temporal.results.database import set_metadata
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.history import History, marker_result
from nexus_temporal.workflow.messages import BatchNotes, BatchResult, Item, Plan, Summary

Write = Callable[[], object] | str
_CHILD_ENDS = ("completed", "failed", "canceled", "terminated", "timed_out")
_RESTARTS_TOLD = 10


class BatchEvents:
    def __init__(
        self, db: sqlite3.Connection, history: History, store: BlobStore | None, say: Callable[[str], None]
    ) -> None:
        self.failure: str | None = None
        self.started: set[str] = set()  # workflows whose Temporal run id has just become known
        self.after_gaps: set[str] = set()  # Temporal runs of the batch whose predecessors are gone
        self._db, self._history, self._store, self._say = db, history, store, say
        self._restarts = 0

    async def meaning(self, event: HistoryEvent, cursors: dict[str, Cursor]) -> list[Write]:
        """The writes to make, and the ids of the children to read. Opens a cursor for each new child."""
        field = event.WhichOneof("attributes") or ""
        name, details, db = field.removesuffix("_event_attributes"), getattr(event, field, None), self._db
        if details is None:
            return []
        if name == "start_child_workflow_execution_initiated":
            ticket = await self._history.read(details.input.payloads[1], Ticket)
            cursors.setdefault(
                details.workflow_id, Cursor(details.workflow_id, ticket.run_id, ticket.attempt)
            )
            if ticket.restarted_after:
                self._tell_restart(ticket)
            return [partial(recorder.start, db, ticket, seconds(event))]
        if name == "child_workflow_execution_started":
            child = details.workflow_execution
            if (cursor := cursors.get(child.workflow_id)) and not cursor.temporal_run_id:
                cursor.temporal_run_id = child.run_id
                self.started.add(child.workflow_id)
        elif name.removeprefix("child_workflow_execution_") in _CHILD_ENDS:
            return [details.workflow_execution.workflow_id]
        elif name == "workflow_execution_signaled" and details.input.payloads:
            try:
                return await self._signal(details.signal_name, details.input.payloads[0], seconds(event))
            except msgspec.DecodeError:  # the batch dropped it too
                return []
        elif name == "marker_recorded":
            return [write for payload in marker_result(event) for write in await self._notes(payload, event)]
        elif name == "workflow_execution_started" and details.original_execution_run_id in self.after_gaps:
            plan = await self._history.read(details.input.payloads[0], Plan)
            return self._after_gap(plan, cursors, seconds(event))
        elif name == "workflow_execution_started" and not details.continued_execution_run_id:
            return await self._submission(details, seconds(event))
        elif name == "workflow_execution_completed":
            result = await self._history.read(details.result.payloads[0], BatchResult)
            return [partial(set_metadata, db, "paused", result.paused)]
        elif name == "workflow_execution_canceled":
            return [partial(self._cancel_the_rest, seconds(event))]
        elif name in ("workflow_execution_failed", "workflow_execution_terminated"):
            self.failure = await self._history.reason(event)
        elif name == "workflow_task_failed" and details.failure.HasField("application_failure_info"):
            reason = await self._history.reason(event)
            self._say(f"A worker cannot go on with the batch, and will try again: {reason}")
        return []

    def _tell_restart(self, ticket: Ticket) -> None:
        self._restarts += 1
        if self._restarts <= _RESTARTS_TOLD:
            reason = ticket.restarted_after
            self._say(f"The workflow of {ticket.run_id!r} broke, and goes on from its journal: {reason}")
        if self._restarts == _RESTARTS_TOLD:
            self._say("Any more such restarts are only noted in each run's environment, as restarted_after.")

    async def _signal(self, name: str, payload: Payload, time: float) -> list[Write]:
        if name == messages.ENDED:
            return [(await self._history.read(payload, Summary)).workflow_id]
        if name in (messages.WAITING, messages.READY):
            return [await self._history.read(payload, str)]
        if name == messages.ADD:
            return [partial(adopt_items, self._db, await self._history.read(payload, list[Item]), time)]
        return []

    async def _notes(self, payload: Payload, event: HistoryEvent) -> list[Write]:
        notes, db, time = await self._history.read(payload, BatchNotes), self._db, seconds(event)
        if plan := notes.admitted:
            return [partial(adopt_plan, db, plan), partial(adopt_items, db, plan.state.items, time)]
        return [
            partial(recorder.conclude, db, v.run_id, v.status, v.failure_kind, v.error, time)
            for v in notes.verdicts
        ]

    async def _submission(self, started: WorkflowExecutionStartedEventAttributes, time: float) -> list[Write]:
        """A plan that another results.db submitted."""
        if is_adopted(self._db, started.original_execution_run_id) or not started.input.payloads:
            return []
        try:
            plan = await self._history.read(started.input.payloads[0], Plan)
        except msgspec.DecodeError:  # plain JSON, which the batch notes once it has checked it
            return []
        return [partial(self._adopt, plan, time)]

    def _adopt(self, plan: Plan, time: float) -> set[str]:
        """Returns the ids of the runs that the plan has yet to finish."""
        state, run_ids = plan.state, set[str]()
        adopt_plan(self._db, plan)
        first = [*(active.item for active in state.active), *state.items]
        for items in chain([first], map(self._page, state.pages)):
            adopt_items(self._db, items, time)
            run_ids.update(item.ticket.run_id for item in items)
        return run_ids

    def _page(self, digest: str) -> list[Item]:
        if self._store is None:
            raise InputError("This batch's items are in a blob store. Give its --blob-store.")
        return msgspec.json.decode(self._store.get(digest), type=list[Item])

    def _after_gap(self, plan: Plan, cursors: dict[str, Cursor], time: float) -> list[Write]:
        """Go on from the state that the batch carried over. What it had finished before is lost."""
        db, earlier = self._db, list(cursors)
        tickets = {active.item.workflow_id(plan.hide_ids): active.item.ticket for active in plan.state.active}
        for workflow_id, ticket in tickets.items():
            cursors.setdefault(workflow_id, Cursor(workflow_id, ticket.run_id, ticket.attempt))

        def go_on() -> None:
            unfinished = self._adopt(plan, time)
            for (run_id,) in db.execute("SELECT run_id FROM runs WHERE submitted").fetchall():
                if run_id not in unfinished:
                    lose(db, run_id)
            for ticket in tickets.values():
                recorder.start(db, ticket, time)

        return [*(workflow_id for workflow_id in earlier if workflow_id not in tickets), go_on]

    def _cancel_the_rest(self, time: float) -> None:
        for (run_id,) in self._db.execute("SELECT run_id FROM runs WHERE submitted").fetchall():
            recorder.conclude(self._db, run_id, "cancelled", "cancelled", "The batch was cancelled.", time)
