"""The exporter's place in a run's history, and reading on from it."""

from dataclasses import dataclass, field

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.journal.notes import Note
from nexus_temporal.journal.past import Past
from nexus_temporal.workflow.history import History, is_reset

_CLOSINGS = tuple(
    f"workflow_execution_{how}_event_attributes"
    for how in ("completed", "failed", "canceled", "terminated", "timed_out")
)


@dataclass
class Cursor:
    workflow_id: str
    run_id: str  # empty for the batch's own workflow
    attempt: int
    temporal_run_id: str = ""  # empty until it is known to have started
    event_id: int = 0


@dataclass
class Reading:
    notes: list[Note] = field(default_factory=list)
    time: float = 0.0
    closing: HistoryEvent | None = None
    was_reset: bool = False
    is_gone: bool = False
    reason: str = ""  # why a run with no batch closed


def seconds(event: HistoryEvent) -> float:
    return event.event_time.seconds + event.event_time.nanos / 1e9


def is_closing(event: HistoryEvent) -> bool:
    return event.WhichOneof("attributes") in _CLOSINGS


async def successor(client: Client, cursor: Cursor, last: HistoryEvent, *, always_ask: bool = False) -> str:
    """The Temporal run in which a workflow goes on after `last`: it continued as new, or was reset."""
    if run_id := last.workflow_execution_continued_as_new_event_attributes.new_execution_run_id:
        return run_id
    if last.HasField("workflow_execution_terminated_event_attributes") or (always_ask and is_closing(last)):
        about = await client.get_workflow_handle(cursor.workflow_id, run_id=cursor.temporal_run_id).describe()
        return about.raw_description.workflow_extended_info.reset_run_id
    return ""


async def oldest_part(client: Client, history: History, workflow_id: str, first_run_id: str | None) -> str:
    """The earliest Temporal run of a chain from which its history is whole; empty if none is left."""
    oldest = ""
    try:
        about = await client.get_workflow_handle(workflow_id).describe()
        run_id = about.run_id if about.raw_info.first_run_id == first_run_id else ""
        while run_id:
            started = (await anext(history.pages(workflow_id, run_id)))[0]
            oldest = run_id
            run_id = started.workflow_execution_started_event_attributes.continued_execution_run_id
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return oldest


async def read_on(client: Client, history: History, cursor: Cursor, *, is_alone: bool) -> Reading:
    """Read what is new in a run's workflow, and move the cursor."""
    reading = Reading()
    try:
        if not cursor.temporal_run_id:
            about = await client.get_workflow_handle(cursor.workflow_id).describe()
            cursor.temporal_run_id = about.raw_info.first_run_id
        while events := await history.events(cursor.workflow_id, cursor.temporal_run_id, cursor.event_id):
            reading.notes += [note for note in await history.notes(events) if not isinstance(note, Past)]
            reading.was_reset |= any(map(is_reset, events))
            last = events[-1]
            reading.time = seconds(last)
            if not (following := await successor(client, cursor, last, always_ask=is_alone)):
                # A closing event is left unread, so that whoever looks next sees it too.
                reading.closing = last if is_closing(last) else None
                cursor.event_id = last.event_id - is_closing(last)
                reading.reason = await history.reason(last) if is_alone and reading.closing else ""
                break
            cursor.temporal_run_id, cursor.event_id = following, 0
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        reading.is_gone = bool(cursor.temporal_run_id)
    return reading
