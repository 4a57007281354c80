"""The step: the one record of something that a run did and must not pay for again."""

from typing import Any, Literal

from msgspec import Struct, field

STEP_VERSION = 1

StepKind = Literal["model", "tool", "timer", "approval", "event"]
Effects = Literal["once", "idempotent", "none"]
FailureKind = Literal[
    "endpoint", "tool", "task", "limit", "unknown_outcome", "dependency", "cancelled", "lost"
]


class ErrorRecord(Struct, omit_defaults=True):
    """An exception as data."""

    type: str  # module:qualified name
    message: str
    fatal: bool = False
    retryable: bool = True
    context: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)  # `args` and the instance's JSON fields
    where: list[str] = field(default_factory=list)  # the user's own frames, outermost first
    cause: "ErrorRecord | None" = None


class Usage(Struct, omit_defaults=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars; None when the model has no known price

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        cost = None if self.cost is None and other.cost is None else (self.cost or 0) + (other.cost or 0)
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens, cost)


class Workspace(Struct, omit_defaults=True):
    """The snapshots around a step that used the sandbox. The empty string is the empty workspace."""

    before: str
    after: str
    sandbox: dict[str, Any] = field(default_factory=dict)  # provider, image or root, and id


class Step(Struct, omit_defaults=True, tag="step", kw_only=True):
    version: int
    id: str  # names this one performance of the call
    key: str  # names the call by its input and what came before it, the same in every attempt
    kind: StepKind
    name: str
    run_id: str  # the run and attempt that paid for it
    attempt: int
    execution: int = 1
    span: str = ""
    # "started" has no recorded end: for a `once` tool that is an unknown outcome.
    status: Literal["started", "returned", "raised"] = "started"
    # A tool's arguments; for a model, {"request": digest, "messages": digest} of two transcripts.
    input: Any = None
    output: Any = None
    error: ErrorRecord | None = None
    digest: str = ""  # of the output or error
    effects: Effects = "none"
    effect_key: str = ""  # a side effect's name, arguments and occurrence, with no position in it
    source: str = ""  # digest of the tool's source
    usage: Usage | None = None
    cached: bool = False  # the reply came from `cache_config`, so nothing was paid
    logs: str = ""
    workspace: Workspace | None = None
    started: float = 0.0
    duration: float = 0.0  # time at work, without time rate-limited
    finished: float = 0.0
    tries: int = 1


class Decision(Struct, omit_defaults=True, tag="decision", kw_only=True):
    """What a person or an outside system told a run."""

    verdict: Literal["approve", "reject", "allow", "result", "event", "cancel"]
    id: str = ""
    run_id: str = ""  # empty for a cancel of the whole batch
    target: str = ""  # the effect key of the call that it binds to, or an event's name
    value: Any = None  # edited arguments, a reason, a result or an event's data
    waives: list[str] = field(default_factory=list)  # ids of the steps that no longer block the call
    by: str = ""
    at: float = 0.0


class Waiting(Struct, omit_defaults=True):
    """What a run needs from outside before it can go on."""

    kind: Literal["approval", "event", "resolve"]
    name: str  # of the tool or the event
    target: str
    arguments: Any = None
    since: float = 0.0
    deadline: float | None = None
    blockers: list[str] = field(default_factory=list)  # for "resolve": ids of the steps in its way
