"""Span processors: told of each node's start and end, and asked for a result when the run ends."""

import inspect
import logging
import time
from dataclasses import dataclass
from typing import Any

from nexus_temporal import jsondata
from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Usage
from nexus_temporal.runtime.context import Kind, RunContext
from nexus_temporal.runtime.error_records import explain

logger = logging.getLogger("nexus_temporal.processors")


@dataclass
class Span:
    id: str
    parent_id: str | None
    kind: Kind
    name: str
    input: dict[str, Any]
    started: float
    node: RunContext
    # The rest is set at the end.
    ended: float | None = None
    output: Any = None
    error: BaseException | None = None
    usage: Usage | None = None  # of a model call that was answered by its endpoint, the journal or the cache
    duration: float | None = None  # seconds that the endpoint took


class SpanProcessor:
    """Override what you need. These are workflow code, and run again on replay."""

    def on_start(self, span: Span) -> None: ...

    def on_end(self, span: Span) -> None: ...

    def result(self) -> Any:
        """JSON for `processor_results`, or None for no entry."""


class Processors:
    """Middleware that feeds processors, given by name. Their results also go to any `Processors` above."""

    def __init__(self, /, **processors: SpanProcessor) -> None:
        self._own = [_Guarded(name, processor) for name, processor in processors.items()]
        self._reported = list(self._own)
        self._open: dict[RunContext, Span] = {}

    def bind(self, ctx: RunContext) -> None:
        if self in ctx.attached:
            return
        for outer in ctx.attached:
            if isinstance(outer, Processors):
                outer._reported += [each for each in self._own if each not in outer._reported]
        ctx.attached += (self,)
        if self._own:
            ctx.tracers += (self,)

    def results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for each in self._reported:
            if (result := each.call("result")) is not None:
                taken = sum(name.partition("#")[0] == each.name for name in results)
                results[f"{each.name}#{taken + 1}" if taken else each.name] = result
        return results

    def started(self, ctx: RunContext, input: dict[str, Any]) -> None:
        span = self._open[ctx] = Span(ctx.run_id, ctx.parent_id, ctx.kind, ctx.name, input, time.time(), ctx)
        for each in self._own:
            each.call("on_start", span)

    def ended(self, ctx: RunContext, output: Any, error: BaseException | None) -> None:
        if (span := self._open.pop(ctx, None)) is None:  # bound after its node was traced
            return
        span.ended, span.output, span.error = time.time(), output, error
        span.usage, span.duration = ctx.usage, ctx.duration
        for each in self._own:
            each.call("on_end", span)

    def emitted(self, ctx: RunContext, path: str, data: Any) -> None: ...


class _Guarded:
    """A processor that fails gives its error as its result, and the run keeps the work that it paid for."""

    def __init__(self, name: str, processor: SpanProcessor) -> None:
        methods = [getattr(processor, method, None) for method in ("on_start", "on_end", "result")]
        if isinstance(processor, type) or not any(methods) or any(map(inspect.iscoroutinefunction, methods)):
            raise InputError(
                f"the processor {name} must be an instance with on_start, on_end or result, all sync."
            )
        self.name = name
        self._processor = processor
        self._failure: dict[str, str] | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        if self._failure is None and hasattr(self._processor, method):
            try:
                value = getattr(self._processor, method)(*arguments)
                return jsondata.plain(value) if method == "result" else None
            except Exception as error:
                self._failure = {"error": explain(error)}
                logger.exception("The processor %s failed", self.name)
        return self._failure
