"""The seam below the tree of nodes: whatever performs a call, journaled or not."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from nexus_temporal.journal.step import Decision, Effects, Usage

if TYPE_CHECKING:
    from nexus_temporal.config.models import RunInput


@dataclass(frozen=True)
class RunInfo:
    batch_id: str
    run_id: str
    attempt: int
    epoch: int


@dataclass(frozen=True)
class ToolSpec:
    name: str
    reference: str  # module:qualified name, by which a worker finds the tool
    effects: Effects
    local: bool
    timeout: float
    retries: int
    source: str  # digest of the function's source


@dataclass(frozen=True)
class ModelReply:
    completion: dict[str, Any]  # a whole chat completion, as the endpoint sent it
    usage: Usage
    duration: float


@dataclass(frozen=True)
class Token:
    """A piece of a streamed reply: text, part of a tool call's arguments, or a reset before a retry."""

    text: str = ""
    tool_call: int | None = None  # index of the call whose arguments `text` continues
    tool_name: str | None = None
    reset: bool = False


class Executor(Protocol):
    """Inputs and results are plain JSON. A recorded or live failure is raised as its own type."""

    @property
    def info(self) -> RunInfo: ...

    @property
    def config(self) -> "RunInput": ...

    @property
    def replaying(self) -> bool:
        """Whether the code now running has run before, so that it must not print again."""

    async def call_tool(self, tool: ToolSpec, arguments: dict[str, Any]) -> Any: ...

    async def call_model(
        self,
        client: str,
        request: dict[str, Any],
        messages: list[Any],
        on_token: Callable[[Token], None] | None,
    ) -> ModelReply:
        """`request` is the body less `messages`, which may hold openai's message objects.

        `on_token` is called outside the workflow, and only if the call runs live in this process.
        """

    async def wait(
        self, kind: Literal["approval", "event"], name: str, arguments: Any, timeout: float | None
    ) -> Decision | None:
        """Wait durably for a decision on a call of the tool `name`, or for the event `name`.

        None means that the deadline passed.
        """

    def fail(self, error: BaseException) -> None:
        """End the run with this error, whatever its code catches."""


@dataclass(frozen=True)
class ToolScope:
    """What a running tool may ask about itself."""

    info: RunInfo
    idempotency_key: str


current_executor: ContextVar[Executor | None] = ContextVar("nexus_executor", default=None)
current_tool: ContextVar[ToolScope | None] = ContextVar("nexus_tool", default=None)
