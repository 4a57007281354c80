"""Paces the calls to one model of one endpoint."""

import asyncio
import math
import time

LONGEST_GAP = 5.0


class Limiter:
    """Admits calls in order of arrival, all at once until the endpoint first answers 429."""

    def __init__(self) -> None:
        self._limit = math.inf
        self._gap = 0.0  # seconds between starts, for an endpoint to which one call at a time is too many
        self._in_flight = 0
        self._streak = 0  # replies since the last 429
        self._last_start = -math.inf
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def acquire(self, rpm: float | None) -> None:
        async with self._turn:
            while True:
                gap = max(self._gap, 60 / rpm if rpm else 0)
                if self._in_flight + 1 > self._limit:
                    self._freed.clear()
                    await self._freed.wait()
                elif (wait := self._last_start + gap - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                else:
                    break
            self._in_flight += 1
            self._last_start = time.monotonic()

    def release(self) -> None:
        self._in_flight -= 1
        self._freed.set()

    def speed_up(self) -> None:
        """A call was answered. About one in nine then probes for more room, and more while there is some."""
        self._streak += 1
        self._limit += min(1, 0.1 + self._streak / 200)
        self._gap *= 0.9**self._streak

    def slow_down(self) -> None:
        """A call, not yet released, was answered 429: the others in flight are what the endpoint takes."""
        others = self._in_flight - 1
        self._streak = 0
        self._limit = max(1, min(self._limit, others))
        if not others:
            self._gap = min(LONGEST_GAP, self._gap * 1.25 + 0.002)
