"""`async for data, meta in run`. Not an async generator: a workflow's loop never finalises those."""

import asyncio
import collections
import contextlib
import math
from collections.abc import Awaitable
from typing import Any, Self

from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.events import EventMeta


class Relay:
    """Performs the run in a task of its own, and hands its events to the loop."""

    def __init__(self, run: Awaitable[Any]) -> None:
        self._run = run
        self._ctx: RunContext | None = None
        self.task: asyncio.Task[Any] | None = None
        self._events: collections.deque[tuple[Any, EventMeta, asyncio.Event]] = collections.deque()
        self._changed = asyncio.Event()
        self._handled = asyncio.Event()  # of the event that the loop now has
        self._stopped = False

    def bind(self, ctx: RunContext) -> None:
        self._ctx = ctx
        if self.task:
            ctx.emitter.on("*.*", self._hand_over, priority=-math.inf)

    async def _hand_over(self, data: Any, meta: EventMeta) -> None:
        if self._stopped:
            return
        handled = asyncio.Event()
        self._events.append((data, meta, handled))
        self._changed.set()
        # The run waits for the loop, so that nothing starts after a `break`. A node that is ending does not.
        ending = (meta.is_lifecycle and meta.name != "start") or (meta.node and meta.node.signal.aborted)
        if not ending:
            await handled.wait()

    async def next(self) -> tuple[Any, EventMeta]:
        self._handled.set()
        if self.task is None:
            self.task = asyncio.ensure_future(self._run)
            self.task.add_done_callback(self._on_done)
        while not self._events:
            if self.task.done():
                self.task.result()
                raise StopAsyncIteration
            self._changed.clear()
            try:
                await self._changed.wait()
            except asyncio.CancelledError:
                await self.close()
                raise
        data, meta, self._handled = self._events.popleft()
        return data, meta

    def _on_done(self, task: "asyncio.Future[Any]") -> None:
        self._changed.set()
        if not task.cancelled():
            task.exception()  # after a `break` nobody reads it, and asyncio would log that

    def stop(self) -> None:
        self._stopped = True
        if self.task and not self.task.done():
            with contextlib.suppress(RuntimeError):  # the event loop has closed
                if self._ctx:
                    self._ctx.abort("the loop over its events was left")
                else:
                    self.task.cancel()

    async def close(self) -> None:
        self.stop()
        self._events.clear()
        if self.task:
            await asyncio.gather(self.task, return_exceptions=True)


class EventIterator:
    """Held by the loop alone, so that it is dropped, and stops the run, as soon as the loop is left."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[tuple[Any, EventMeta]]:
        return self._relay.next()

    async def aclose(self) -> None:
        """Stop the run and wait for it to end."""
        await self._relay.close()

    def __del__(self) -> None:
        self._relay.stop()
