"""The one parser of history: turns a run's events into its notes."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import msgspec
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from nexus_temporal.journal.calls import Call
from nexus_temporal.journal.notes import Note
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Step
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.messages import Given, Origin, RunNotes

T = TypeVar("T")

_SCHEDULED = EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
_COMPLETED = EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED
_MARKER = EventType.EVENT_TYPE_MARKER_RECORDED
_decode_note = msgspec.json.Decoder(Note).decode
_Result: Any = Step | Past | RunNotes


class History:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def read(self, payload: Payload, kind: type[T]) -> T:
        [value] = await self._client.data_converter.decode([payload], [RawValue])
        return msgspec.json.decode(value.payload.data, type=kind)

    async def pages(self, workflow_id: str, run_id: str, *, follow: bool = False) -> AsyncIterator[Any]:
        """A workflow run's events from its first, a page at a time; with `follow`, until it closes."""
        request = GetWorkflowExecutionHistoryRequest(
            namespace=self._client.namespace,
            execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            wait_new_event=follow,
        )
        while True:
            response = await self._client.workflow_service.get_workflow_execution_history(request, retry=True)
            yield response.history.events
            if not response.next_page_token:
                return
            request.next_page_token = response.next_page_token

    async def events(self, workflow_id: str, run_id: str, after: int = 0) -> list[HistoryEvent]:
        """The events that there are now, past the id `after`."""
        if not after:
            return [event async for page in self.pages(workflow_id, run_id) for event in page]
        # Only the reverse call can skip what was read before.
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._client.namespace,
            execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            maximum_page_size=8,
        )
        events: list[HistoryEvent] = []
        while True:
            response = await self._client.workflow_service.get_workflow_execution_history_reverse(
                request, retry=True
            )
            events += response.history.events
            if not response.next_page_token or (unread := events[-1].event_id - after - 1) <= 0:
                return [event for event in reversed(events) if event.event_id > after]
            # The size counts transactions, each of two events or so.
            request.next_page_token = response.next_page_token
            request.maximum_page_size = min(unread // 2 + 1, 256)

    async def notes(self, events: list[HistoryEvent]) -> list[Note | Past]:
        """What these events of a run record. A Past is one that the run recalled."""
        notes: list[Note | Past] = []
        for event in events:
            kind = event.event_type
            results: Sequence[Payload] = ()
            if kind == _SCHEDULED:
                scheduled = event.activity_task_scheduled_event_attributes
                if scheduled.activity_type.name in (messages.MODEL, messages.TOOL):
                    call = await self.read(scheduled.input.payloads[0], Call)
                    notes += map(_decode_note, call.notes)
                    if call.model:
                        notes += (call.model.request, call.model.messages)
                    elif call.step.effects != "none":
                        notes.append(call.step)  # on record before it can start
            elif kind == _COMPLETED:
                results = event.activity_task_completed_event_attributes.result.payloads
            elif kind == _MARKER:
                results = marker_result(event)
            for payload in results:
                result = await self.read(payload, _Result)
                notes += result.notes if isinstance(result, RunNotes) else [result]
        return notes

    async def reason(self, event: HistoryEvent) -> str:
        """Why a workflow or its task failed or was terminated; empty for any other event."""
        details = getattr(event, event.WhichOneof("attributes") or "")
        if not hasattr(details, "failure"):
            return f"Terminated: {details.reason}" if hasattr(details, "reason") else ""
        return describe(await self._client.data_converter.decode_failure(details.failure))

    async def recall(self, origin: Origin) -> Past:
        """The past of a run as it stood when the execution `origin` ended."""
        events = await self.events(origin.workflow_id, origin.temporal_run_id)
        started = events[0].workflow_execution_started_event_attributes
        arguments = started.input.payloads
        given = await self.read(arguments[2], Given) if len(arguments) > 2 else Given()
        recorded = await self.notes(events)
        past = next((note for note in recorded if isinstance(note, Past)), None)
        if past is None and given.after:
            past = await self.recall(given.after)
        past = past or msgspec.json.decode(given.past, type=Past | None) or Past()
        past = past.extended(note for note in recorded if not isinstance(note, Past))
        past.suspect |= given.was_reset or any(map(is_reset, events))
        return past.for_retry() if origin.is_retry else past


def describe(error: BaseException | None) -> str:
    reasons = []
    while error is not None:
        reasons.append(error.message if isinstance(error, FailureError) else str(error))
        error = error.__cause__
    return ": ".join(reasons)[:2000]


def marker_result(event: HistoryEvent) -> list[Payload]:
    details = event.marker_recorded_event_attributes.details
    return list(details["result"].payloads) if "result" in details else []


def is_reset(event: HistoryEvent) -> bool:
    return bool(event.workflow_task_failed_event_attributes.new_run_id)
