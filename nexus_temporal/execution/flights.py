"""An execution's live work: when it may start, what is in the air, and bringing it all to rest."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

from nexus_temporal.execution.backend import Backend
from nexus_temporal.execution.notebook import Notebook
from nexus_temporal.execution.sequencer import LIVE_START, Sequencer
from nexus_temporal.journal.calls import Call
from nexus_temporal.journal.notes import Waits, Withdrawn
from nexus_temporal.journal.seed import unknown_outcome
from nexus_temporal.journal.step import Step, Waiting
from nexus_temporal.runtime.executor import Token

T = TypeVar("T")


class Flights:
    def __init__(
        self,
        backend: Backend,
        notebook: Notebook,
        fail: Callable[[BaseException], object],
        on_stuck: Callable[[], None],
    ) -> None:
        self.backend = backend
        self.waiting: dict[str, Waiting] = {}
        self.suspended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.paused: str | None = None
        self.sparing_effects = False  # the run is ending, and a side effect under way should end first
        self._notebook, self._fail, self._on_stuck = notebook, fail, on_stuck
        self._spawned = 0
        self._sequencer = Sequencer(self._on_idle, lambda: self.spawn(backend.record([])))
        self.turn, self.wake = self._sequencer.turn, self._sequencer.wake
        self._calls: dict[asyncio.Task[Step], Step] = {}
        self._parked: list[asyncio.Future[None]] = []
        self._announced: list[Waiting] = []
        self._suspending = False
        self._flush: asyncio.Task[None] | None = None
        self._slot: asyncio.Task[None] | None = None
        self._has_slot = True

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run our own code, outside the task's branches and its guard."""
        task = asyncio.get_running_loop().create_task(work, context=Context())
        self._spawned += 1
        task.add_done_callback(self._spawn_ended, context=Context())
        return task

    def _spawn_ended(self, _: object) -> None:
        self._spawned -= 1
        self.wake()

    @property
    def is_asking_model(self) -> bool:
        return any(step.kind == "model" for step in self._calls.values())

    def pause(self, reason: str) -> None:
        self.paused = self.paused or reason
        self._suspending = True
        self.wake()

    async def ready_to_start(self) -> None:
        """Return when live work may start, which is never once the execution is being suspended."""
        await self.turn(LIVE_START)
        await self.hold_slot()
        self._suspending |= self.backend.is_full
        if self._suspending:
            self._parked.append(asyncio.get_running_loop().create_future())
            self.wake()
            await self._parked[-1]

    async def hold_slot(self) -> None:
        while not self._has_slot:
            self._slot = self._slot or self.spawn(self._take_slot())
            await asyncio.shield(self._slot)
            await self.turn(LIVE_START)

    async def _take_slot(self) -> None:
        await self.backend.take_slot()
        self._has_slot, self._slot = True, None

    async def perform(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        if not (call.tool and call.tool.local):  # a local activity's input is not recorded
            call.notes = self._notebook.take()
        flight = self.spawn(self.backend.perform(call, on_token))
        self._calls[flight] = call.step
        flight.add_done_callback(self._landed)
        try:
            return await asyncio.shield(flight)
        except asyncio.CancelledError:
            self._notebook.put_back(call.notes)  # a call cancelled at once never reaches history
            if not (self.sparing_effects and call.step.effects != "none"):
                flight.cancel()
                await self._settled(flight)
                if call.step.effects == "once" and flight.cancelled():  # no worker began it
                    self._notebook.add(Withdrawn(call.step.id))
                elif call.step.effects == "once" and _was_cut_off(flight):
                    self._fail(unknown_outcome(call.step, "was cancelled while it ran", call.step))
            raise

    def _landed(self, flight: asyncio.Task[Step]) -> None:
        del self._calls[flight]
        if not flight.cancelled() and flight.exception() is None:
            step = flight.result()
            if step.usage and not step.cached:
                self.backend.spent(step.usage)

    async def _settled(self, work: asyncio.Task[Any]) -> None:
        await asyncio.shield(asyncio.gather(work, return_exceptions=True))

    def _on_idle(self) -> None:
        waiting = list(self.waiting.values())
        if self._flush is None and (self._notebook.urgent or waiting != self._announced):
            if waiting != self._announced:
                self._notebook.add(Waits(waiting))
                self._announced = waiting
            self._flush = self.spawn(self._record())
        if self._calls or self._flush:
            return
        if self._suspending:
            if not self.suspended.done():
                self.suspended.set_result(None)
        elif waiting and self._has_slot:
            self._has_slot = False
            self.backend.release_slot()
        elif not (waiting or self._spawned):
            self._on_stuck()

    async def _record(self) -> None:
        await self.backend.record(self._notebook.take())
        self._flush = None

    async def land(self) -> None:
        """Start nothing more, let side effects under way end, and cancel the other calls."""
        self.sparing_effects = True
        self._sequencer.close()
        for flight, step in list(self._calls.items()):
            if step.effects == "none":
                flight.cancel()
        for work in [*self._calls, *filter(None, [self._flush])]:
            await self._settled(work)

    async def record_all(self) -> None:
        while notes := self._notebook.take():
            await self.backend.record(notes)

    def close(self) -> None:
        self._sequencer.close()
        for parked in self._parked:
            parked.cancel()


def _was_cut_off(flight: asyncio.Task[Step]) -> bool:
    return flight.exception() is None and flight.result().status == "started"
