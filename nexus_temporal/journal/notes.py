"""Notes: all that an execution records. They reach history on its next activity, or in a marker."""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from nexus_temporal.journal.step import Decision, FailureKind, Step, Waiting
from nexus_temporal.journal.transcript import Delta

Status = Literal["success", "failed", "timeout", "cancelled"]


class Trace(Struct, tag="trace"):
    seq: int
    span: str
    parent: str | None
    name: str
    data: Raw
    time: float


class Log(Struct, tag="log"):
    seq: int
    content: str
    time: float


class Used(Struct, tag="used"):
    """The task has seen this step's result."""

    seq: int
    step_id: str
    span: str
    replayed: bool
    has_logs: bool


class Withdrawn(Struct, tag="withdrawn"):
    """A wait was given up before its end."""

    step_id: str


class Began(Struct, tag="began", omit_defaults=True):
    environment: dict[str, Any]
    clock_origin: float = 0.0
    config: dict[str, Any] | None = None  # for a run that no batch describes
    config_digest: str = ""


class Waits(Struct, tag="waits"):
    waiting: list[Waiting]


class Failure(Struct, omit_defaults=True):
    """What the next attempt must know of this one's failure."""

    signature: str
    causes: list[str] = field(default_factory=list)  # ids of the steps that it came from


class Ended(Struct, tag="ended", omit_defaults=True):
    status: Status
    output: Raw  # the RunOutput
    reward: float | None = None
    failure_kind: FailureKind | None = None
    error: str | None = None
    failure: Failure | None = None
    will_retry: bool = False
    waiting: list[Waiting] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)


Note = Trace | Log | Used | Withdrawn | Delta | Began | Waits | Ended | Step | Decision
