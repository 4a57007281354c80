"""The id of a step's activity, and what the server's list of pending activities says of the step."""

from typing import NamedTuple

from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.converter import DataConverter

from nexus_temporal.journal.step import Step


class PendingStep(NamedTuple):
    name: str
    key: str
    failure: BaseException | None  # of its last try


def activity_id(step: Step) -> str:
    """Replay compares activity ids and not inputs, so an edited prompt must change the id."""
    return f"{step.name[:64]}-{step.key}"


async def pending_step(pending: PendingActivityInfo, converter: DataConverter) -> PendingStep:
    name, _, key = pending.activity_id.rpartition("-")
    has_failed = pending.HasField("last_failure")
    return PendingStep(
        name, key, await converter.decode_failure(pending.last_failure) if has_failed else None
    )
