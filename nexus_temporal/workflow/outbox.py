"""Keeps what a workflow sends within Temporal's size limits."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from nexus_temporal.errors import FrameworkError
from nexus_temporal.workflow.messages import NOTE, pack

OFFLOAD_BYTES = 256 * 1024  # a larger payload goes to the blob store, if there is one
_PAYLOAD_BYTES = 1_900_000
_TASK_BYTES = 1_500_000  # of one workflow task's commands, before its last


class TooLargeError(FrameworkError):
    fatal = True
    retryable = False


def sized(value: Any, what: str, has_store: bool) -> RawValue:
    packed = pack(value)
    if not has_store and (size := len(packed.payload.data)) > _PAYLOAD_BYTES:
        raise TooLargeError(
            f"{what} takes {size:,} bytes, which is too large for Temporal's history. "
            "Give the workers and this command the same --blob-store."
        )
    return packed


class Outbox:
    def __init__(self, has_store: bool) -> None:
        self._has_store = has_store
        self._task = self._bytes = 0
        # Concurrent local activities have had replay bugs.
        self.local = asyncio.Lock()

    def pack(self, value: Any, what: str) -> RawValue:
        return sized(value, what, self._has_store)

    async def make_room(self, *payloads: RawValue) -> None:
        """Wait for the next workflow task if this one's commands are already large."""
        while self._task == workflow.info().get_current_history_length() and self._bytes > _TASK_BYTES:
            await workflow.sleep(0.001)
        if self._task != (task := workflow.info().get_current_history_length()):
            self._task, self._bytes = task, 0
        sizes = [len(packed.payload.data) for packed in payloads]
        self._bytes += sum(1000 + (0 if self._has_store and size > OFFLOAD_BYTES else size) for size in sizes)

    async def record(self, notes: Any, what: str) -> None:
        """Put `notes` in history as a marker, which costs no round trip of its own."""
        await self.marker(NOTE, self.pack(notes, what))

    async def marker(self, activity: str, packed: RawValue) -> RawValue:
        async with self.local:
            await self.make_room(packed)
            result: RawValue = await workflow.execute_local_activity(
                activity,
                packed,
                result_type=RawValue,
                start_to_close_timeout=timedelta(minutes=5),
                retry_policy=RetryPolicy(maximum_attempts=10),
            )
            return result
