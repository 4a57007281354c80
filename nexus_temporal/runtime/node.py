"""The life of one node: its events, its body, and its abort, all in the asyncio task that awaits it."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from nexus_temporal.errors import AbortError, FrameworkError
from nexus_temporal.runtime import watchers
from nexus_temporal.runtime.abort import AbortSignal
from nexus_temporal.runtime.context import RunContext, current_node
from nexus_temporal.runtime.events import ErrorEvent, FinishEvent, StartEvent, SuccessEvent
from nexus_temporal.runtime.executor import current_executor

Body = Callable[[RunContext, dict[str, Any]], Awaitable[Any]]
Setup = Callable[[RunContext], object]

_REFUSALS = 20


class Node(RunContext):
    _task: "asyncio.Task[Any] | None" = None  # set while an abort should cancel it
    _interrupted = False
    _live_children = 0
    _refused = 0
    _childless: "asyncio.Future[None] | None" = None
    _error: BaseException | None = None

    async def perform(
        self, setups: Iterable[Setup], body: Body, input: dict[str, Any], signal: AbortSignal | None
    ) -> Any:
        parent = self.parent
        assert parent is None or isinstance(parent, Node)
        if parent and parent.signal.aborted:
            parent._refused += 1
            if parent._refused > _REFUSALS:  # a loop that retries on any Exception would spin for ever
                raise asyncio.CancelledError
        start = self._untraced = StartEvent(input)
        task = self._task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        unlinks = [self.signal.on_abort(self._interrupt_soon)]
        if parent:
            parent._live_children += 1
            unlinks.append(parent.signal.on_abort(self.abort))
        if signal:
            unlinks.append(signal.on_abort(self.abort))
        token = current_node.set(self)
        output = error = None
        try:
            try:
                for setup in setups:
                    if inspect.isawaitable(result := setup(self)):
                        await result
                if event := self.emitter.prepare("start", lifecycle=True):
                    await event.send(start)
                self._trace_start()
                self.signal.throw_if_aborted()
                output = start.output if start.answered else await body(self, start.input)
            except GeneratorExit:
                raise
            except BaseException as raised:
                error = raised
            self._task = None
            only_ours = self._interrupted and task.uncancel() <= cancels
            if self.signal.aborted:
                error = self._as_abort(error, only_ours)
            if error is not None:
                self._fail(error)
            await self._close(start.input, output)
            if self._error is not None:
                raise self._error
            return output
        finally:
            self._task = None
            for unlink in unlinks:
                unlink()
            if self.emitter._listeners:
                self.emitter.off()
            del self.emitter._targets[1 if parent else 0 :]
            if parent:
                parent._child_ended()
            with contextlib.suppress(ValueError):  # the coroutine is being collected, in another context
                current_node.reset(token)

    def _interrupt_soon(self, reason: Any) -> None:
        # Not at once: a task that cancels itself and then leaves the node would be hit somewhere outside.
        if self._task:
            self._task.get_loop().call_soon(self._interrupt)

    def _interrupt(self) -> None:
        if self._task:
            self._interrupted = self._task.cancel()

    def _as_abort(self, error: BaseException | None, only_ours: bool) -> BaseException:
        """What the caller of an aborted node gets. Someone else's cancellation must pass through."""
        if error is None or (only_ours and isinstance(error, asyncio.CancelledError)):
            return self.signal.error()
        if isinstance(error, AbortError) or _outranks(error):
            return error
        abort = self.signal.error()
        abort.__cause__ = error
        return abort

    def _fail(self, error: BaseException) -> None:
        if self._error is not None and isinstance(error, Exception) and _outranks(self._error):
            watchers.log_failure(self.emitter.namespace, error)
            return
        if self._error is not None and error is not self._error and error.__context__ is None:
            error.__context__ = self._error
        self._error = error
        if FrameworkError.is_fatal(error) and (executor := current_executor.get()):
            executor.fail(error)

    @property
    def _shown_error(self) -> BaseException | None:
        if not isinstance(self._error, asyncio.CancelledError):
            return self._error
        return self.signal.error() if self.signal.aborted else FrameworkError.ensure(self._error)

    async def _close(self, input: dict[str, Any], output: Any) -> None:
        self._trace_start()
        if self.signal.aborted and self._live_children:
            self._childless = asyncio.get_running_loop().create_future()
            await self._guard(self._childless)
        error = self._shown_error
        if event := self.emitter.prepare("success" if error is None else "error", lifecycle=True):
            outcome = SuccessEvent(input, output) if error is None else ErrorEvent(input, error)
            await self._guard(event.send(outcome, to_all=True))
        if event := self.emitter.prepare("finish", lifecycle=True):
            await self._guard(event.send(FinishEvent(input, *self._outcome(output)), to_all=True))
        for tracer in self.tracers:
            tracer.ended(self, *self._outcome(output))

    def _outcome(self, output: Any) -> tuple[Any, BaseException | None]:
        return (output, None) if self._error is None else (None, self._shown_error)

    async def _guard(self, work: Awaitable[None]) -> None:
        """Keep what `work` raises, to be raised once the node has closed."""
        try:
            await work
        except GeneratorExit:
            raise
        except BaseException as error:
            self._fail(error)

    def _child_ended(self) -> None:
        self._live_children -= 1
        if self._childless and not self._live_children and not self._childless.done():
            self._childless.set_result(None)


def _outranks(error: BaseException) -> bool:
    """Cancellation, eviction and fatal errors are never replaced by an ordinary error."""
    return not isinstance(error, Exception) or FrameworkError.is_fatal(error)
