"""Hands results to a task one at a time, so that concurrent code takes the same path every time."""

import asyncio
import heapq
import itertools
import sys
from collections.abc import Callable
from contextvars import Context

# Recorded results go first, in their recorded order. Nothing starts live while one can still be given.
LIVE_RESULT = sys.maxsize - 1
LIVE_START = sys.maxsize

_TURNS_A_SLICE = 1000


class Sequencer:
    def __init__(self, on_idle: Callable[[], None], breathe: Callable[[], asyncio.Future[None]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_idle = on_idle
        self._breathe = breathe
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._recorded_turns = 0
        self._awake = False
        self._closed = False
        self._context = Context()

    def turn(self, order: int) -> asyncio.Future[None]:
        future = self._loop.create_future()
        if self._closed:
            future.cancel()
        else:
            heapq.heappush(self._queue, (order, next(self._arrivals), future))
            self.wake()
        return future

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._schedule()

    def close(self) -> None:
        self._closed = True
        for *_, future in self._queue:
            future.cancel()

    def _schedule(self, _: object = None) -> None:
        self._loop.call_soon(self._advance, context=self._context)

    def _advance(self) -> None:
        if self._closed:
            return
        # asyncio has no public "when idle"; its own loop and Temporal's both keep this queue.
        if self._loop._ready:  # type: ignore[attr-defined]
            self._schedule()
        elif not self._queue:
            self._awake = False
            self._on_idle()
        else:
            order, _, future = heapq.heappop(self._queue)
            if not future.done():
                future.set_result(None)
            self._recorded_turns += order < LIVE_RESULT
            if self._recorded_turns == _TURNS_A_SLICE:
                # A long journal must not hold the worker's thread from other runs.
                self._recorded_turns = 0
                self._breathe().add_done_callback(self._schedule)
            else:
                self._schedule()
