"""Finds the model calls of a run that its endpoint is failing, which only the server knows of."""

from msgspec import structs
from temporalio import activity
from temporalio.common import RawValue

from nexus_temporal.journal.step import Step
from nexus_temporal.workflow import messages
from nexus_temporal.workflow.activity_ids import pending_step
from nexus_temporal.workflow.messages import pack, unpack


@activity.defn(name="nexus.failing")
async def failing(timer: RawValue) -> RawValue:
    """The timer's step, whose output maps the key of each such call to its last failure."""
    info = activity.info()
    run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    calls = [
        await pending_step(pending, activity.client().data_converter)
        for pending in (await run.describe()).raw_description.pending_activities
        if pending.activity_type.name == messages.MODEL
    ]
    failures = {call.key: str(call.failure) for call in calls if call.failure}
    return pack(structs.replace(unpack(timer, Step), output=failures or None))
