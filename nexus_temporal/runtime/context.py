"""A node of the tree, as its body, its middleware and its listeners see it."""

from contextvars import ContextVar
from typing import Any, Literal, Protocol

from nexus_temporal.errors import FrameworkError
from nexus_temporal.journal.step import Usage
from nexus_temporal.runtime.abort import AbortSignal
from nexus_temporal.runtime.emitter import Emitter
from nexus_temporal.runtime.events import StartEvent
from nexus_temporal.runtime.executor import current_executor

Kind = Literal["task", "agent", "model", "tool"]


class Tracer(Protocol):
    """Told of every span from one node down, with no event built. Starts and ends always pair up."""

    def started(self, ctx: "RunContext", input: dict[str, Any]) -> None:
        """`input` is as the `start` listeners left it."""

    def ended(self, ctx: "RunContext", output: Any, error: BaseException | None) -> None: ...

    def emitted(self, ctx: "RunContext", path: str, data: Any) -> None:
        """A user's own event."""


class RunContext:
    usage: Usage | None = None  # a model node's body sets this and `duration`
    duration: float | None = None
    streams: Any = None  # what `tokens` has shown of a model node's reply

    def __init__(self, kind: Kind, name: str, instance: Any, parent: "RunContext | None") -> None:
        self.kind = kind
        self.name = name
        self.instance = instance
        self.parent = parent
        self.signal = AbortSignal()
        self.emitter: Emitter = Emitter(f"{kind}.{name}", parent.emitter if parent else None, self)
        self.context: dict[str, Any] = dict(parent.context) if parent else {}
        self.tracers: tuple[Tracer, ...] = parent.tracers if parent else ()
        # Middleware that the nodes below look up. Not in `context`, where any caller could replace it.
        self.attached: tuple[object, ...] = parent.attached if parent else ()
        self.run_id: str = parent._next_id() if parent else "1"
        self._executor = current_executor.get()
        self._children = 0
        self._untraced: StartEvent | None = None

    @staticmethod
    def get() -> "RunContext":
        """The current node."""
        if (ctx := current_node.get()) is None:
            raise FrameworkError("RunContext.get() works only inside a task, an agent or another node")
        return ctx

    @property
    def parent_id(self) -> str | None:
        return self.parent.run_id if self.parent else None

    @property
    def group_id(self) -> str:
        """The id of the batch's run that this tree belongs to; in plain asyncio, that of the root."""
        if self.parent:
            return self.parent.group_id
        return self._executor.info.run_id if self._executor else self.run_id

    @property
    def replaying(self) -> bool:
        """Whether the code now running has run before, so that it should not print again."""
        return self._executor is not None and self._executor.replaying

    def abort(self, reason: Any = None) -> None:
        """Abort this node and all below it."""
        self.signal._fire(reason)

    def trace_event(self, path: str, data: Any) -> None:
        self._trace_start()
        for tracer in self.tracers:
            tracer.emitted(self, path, data)

    def _next_id(self) -> str:
        self._trace_start()
        self._children += 1
        return f"{self.run_id}.{self._children}"

    def _trace_start(self) -> None:
        """Waits for the `start` listeners' edits, unless one of them does something that is traced."""
        start, self._untraced = self._untraced, None
        if start:
            for tracer in self.tracers:
                tracer.started(self, start.input)

    def __repr__(self) -> str:
        return f"<RunContext {self.run_id} {self.kind}.{self.name}>"


current_node: ContextVar[RunContext | None] = ContextVar("nexus_node", default=None)
