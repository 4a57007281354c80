"""What the workflows, their activities and the exporter say to one another through history."""

from typing import Any, Literal, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct, field
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Note, Status
from nexus_temporal.journal.step import Decision, FailureKind, Usage
from nexus_temporal.jsondata import digest, dumps

T = TypeVar("T")

TASK_QUEUE = "nexus"
RUN, BATCH = "NexusRun", "NexusBatch"
MODEL, TOOL, NOTE = "nexus.model", "nexus.tool", "nexus.note"
LOAD, RECALL, WATCH = "nexus.load", "nexus.recall", "nexus.watch"
FAILING = "nexus.failing"
TRANSCRIPT = "nexus.transcript"
# Signals to a batch, to a run, and to both. A run takes any other name for an outside event.
ADD, WAITING, READY, SPENT, ENDED = "nexus.add", "nexus.waiting", "nexus.ready", "nexus.spent", "nexus.ended"
GO, SUSPEND = "nexus.go", "nexus.suspend"
DECIDE, PING = "nexus.decide", "nexus.ping"

NULL = Raw(b"null")


def pack(value: Any) -> RawValue:
    """Plain JSON whatever the worker's converter is, so that the `temporal` CLI and web UI can read it."""
    return packed(dumps(value))


def packed(data: bytes) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def unpack(value: RawValue, kind: type[T]) -> T:
    return msgspec.json.decode(value.payload.data or b"null", type=kind)


class Origin(Struct, omit_defaults=True):
    """An execution whose history holds the past."""

    workflow_id: str
    temporal_run_id: str = ""  # by default its latest
    is_retry: bool = False


class Given(Struct, omit_defaults=True):
    """NexusRun's third argument. The first two are the RunInput and the Ticket."""

    past: Raw = NULL
    after: Origin | None = None
    upstream: dict[str, Raw] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    was_reset: bool = False
    unreported: Usage = field(default_factory=Usage)


class Listing(Struct, omit_defaults=True):
    """What results.db says of a run, and no workflow needs."""

    sample_id: str | None = None
    variant: str | None = None
    epoch: int | None = None
    metadata: Raw = Raw(b"{}")


class Item(Struct, omit_defaults=True):
    ticket: Ticket
    config: Raw
    given: Given
    listing: Listing
    position: int
    depends_on: list[str] = field(default_factory=list)  # those not yet in `given.upstream` are unmet
    groups: list[str] = field(default_factory=list)
    dependents: int = 0  # how many items of this plan wait for it
    restarts: int = 0

    def workflow_id(self, hidden: bool) -> str:
        name = quote(self.ticket.run_id, safe="#")
        if hidden or len(name) > 100:
            name = digest(self.ticket.run_id)
        return f"{self.ticket.batch_id}/{name}/{self.ticket.execution}"


class Result(Struct):
    """A finished run that items not yet read depend on."""

    succeeded: bool
    output: Raw
    dependents: int


class Active(Struct):
    item: Item
    has_slot: bool = True


class State(Struct, omit_defaults=True):
    """A batch's progress."""

    items: list[Item] = field(default_factory=list)  # dependencies first
    pages: list[str] = field(default_factory=list)  # digests of the lists of items that follow
    active: list[Active] = field(default_factory=list)
    wanting: list[str] = field(default_factory=list)  # active runs that need their slot back
    results: dict[str, Result] = field(default_factory=dict)
    decisions: dict[str, list[Decision]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    spent: Usage = field(default_factory=Usage)
    unreachable: int = 0
    paused: str | None = None
    cancelled: bool = False


class Plan(Struct, tag="plan", omit_defaults=True):
    """NexusBatch's argument when it comes from our own client, or from its own last execution."""

    batch_id: str
    batch_config: dict[str, Any]
    state: State
    follows: str = ""  # the Temporal run id of this batch's previous submission
    hide_ids: bool = False


class Summary(Struct, omit_defaults=True):
    """What a run tells its batch. The rest stays in its own history."""

    status: Status | Literal["suspended", "broken", "terminated"]
    workflow_id: str = ""
    config_digest: str = ""
    message: str = ""
    output: Raw = NULL
    spent: Usage = field(default_factory=Usage)
    will_retry: bool = False
    unreachable: bool = False


class Verdict(Struct):
    """An end that the batch gave a run."""

    run_id: str
    status: Status
    failure_kind: FailureKind
    error: str


class RunNotes(Struct, tag="notes"):
    notes: list[Note]


class BatchNotes(Struct, tag="batch", omit_defaults=True):
    verdicts: list[Verdict] = field(default_factory=list)
    admitted: Plan | None = None  # a batch given as plain JSON, once checked


class BatchResult(Struct):
    counts: dict[str, int]
    paused: str | None = None
