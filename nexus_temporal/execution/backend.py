"""What an execution needs of the place where it runs: Temporal, plain asyncio, or nothing live at all."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Raw

from nexus_temporal.journal.calls import Call
from nexus_temporal.journal.step import Step, Usage
from nexus_temporal.runtime.executor import Token


class Backend:
    """As it stands, a backend with no history to fill and no batch to answer to."""

    @property
    def replaying(self) -> bool:
        return False

    @property
    def is_full(self) -> bool:
        """Whether the run must go on in a new execution."""
        return False

    def now(self) -> float:
        return time.time()

    async def perform(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        """The finished step, or the step as it was given if the call was cancelled or cut off.

        Raises EndpointRefusedError when no call could succeed.
        """
        raise NotImplementedError

    async def record(self, notes: list[Raw]) -> None:
        """Make these notes durable."""

    async def sleep(self, seconds: float, step: Step) -> None:
        await asyncio.sleep(seconds)

    async def failing(self, timer: Step) -> Step:
        """`timer`, with the keys and last failures of the model calls now being retried as its output."""
        return timer

    def echo(self, text: str) -> None:
        """Show what the task printed."""

    def spent(self, usage: Usage) -> None:
        """Count towards the batch's budget."""

    def release_slot(self) -> None:
        """The run waits for a person, so another may start."""

    async def take_slot(self) -> None:
        """Return when the run may work again."""
