"""What an execution is told of itself, and what it asks an activity to do."""

from typing import Any

from msgspec import Raw, Struct, field

from nexus_temporal.journal.step import Step, Usage
from nexus_temporal.journal.transcript import Delta


class Ticket(Struct, omit_defaults=True):
    batch_id: str
    run_id: str
    attempt: int = 1
    execution: int = 1  # counts over all attempts
    epoch: int = 1
    forked_from: str = ""  # the run whose random numbers a fork shares
    config_digest: str = ""
    retries: int = 0  # attempts left after this one
    restarted_after: str = ""  # how the workflow of the execution before this one broke
    wants_output: bool = False  # another run depends on it
    report_after: Usage | None = None  # tell the batch each time this much has been spent
    trace: bool = True
    logs: bool = True


class ModelCall(Struct, omit_defaults=True):
    client: dict[str, Any]
    request: Delta
    messages: Delta
    previous_step: str = ""  # on the same conversation
    cache_file: str = ""
    cache_key: str = ""


class ToolCall(Struct, omit_defaults=True):
    reference: str
    timeout: float
    batch_id: str
    epoch: int
    idempotency_key: str
    local: bool = False
    provider: dict[str, Any] | None = None
    workspace: str = ""


class Call(Struct, omit_defaults=True):
    step: Step  # as it stands before the call; the activity returns it finished
    retries: int = 0
    model: ModelCall | None = None
    tool: ToolCall | None = None
    time_left: float | None = None
    notes: list[Raw] = field(default_factory=list)
    workflow_run: str = ""  # differs from the activity's own after a reset
