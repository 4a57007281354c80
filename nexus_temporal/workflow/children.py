"""A batch's child workflows: starting them, hearing of their ends, and signalling them."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any

from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy

from nexus_temporal.workflow import messages
from nexus_temporal.workflow.history import describe
from nexus_temporal.workflow.messages import Item, Summary, pack, unpack
from nexus_temporal.workflow.outbox import Outbox, TooLargeError
from nexus_temporal.workflow.run import TASK_TIMEOUT
from nexus_temporal.workflow.site import this_site


def summary_of_failure(cause: BaseException | None) -> Summary:
    """What a run's workflow meant by not completing."""
    if isinstance(cause, exceptions.CancelledError):
        return Summary("cancelled")
    if isinstance(cause, exceptions.TerminatedError):
        return Summary("terminated", message=cause.message)
    if isinstance(cause, exceptions.ApplicationError) and cause.details and cause.non_retryable:
        return unpack(pack(cause.details[0]), Summary)
    return Summary("broken", message=describe(cause))


class Children:
    """They are abandoned, not tied to this execution, so that the batch can continue as new over them."""

    def __init__(self, outbox: Outbox, on_end: Callable[[Summary], None], on_change: Callable[[], None]):
        self.unwatched: list[str] = []  # running, but not started by this execution
        self.pending = 0  # started by this execution and not ended
        self.chores = 0  # starts and signals under way
        self._outbox, self._on_end, self._on_change = outbox, on_end, on_change
        self._last_chore: dict[str, asyncio.Task[None]] = {}

    def start(self, workflow_id: str, item: Item) -> None:
        self.pending += 1
        self._queue(workflow_id, self._start(workflow_id, item))

    def signal(self, workflow_id: str, name: str, value: Any) -> None:
        self._queue(workflow_id, workflow.get_external_workflow_handle(workflow_id).signal(name, pack(value)))

    def cancel(self, workflow_id: str) -> None:
        child = workflow.get_external_workflow_handle(workflow_id)
        self._queue(workflow_id, child.cancel(reason=workflow.cancellation_reason() or ""))

    def watch(self) -> None:
        """Have an activity signal the ends of the children that Temporal will not report here."""
        if self.unwatched:
            workflow.start_activity(
                messages.WATCH,
                pack(self.unwatched),
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=this_site().heartbeat_timeout,
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=5)),
            )
            self.unwatched = []

    def _queue(self, workflow_id: str, chore: Coroutine[Any, Any, None]) -> None:
        """One child's chores go in order: it cannot be signalled before it has started."""
        earlier = self._last_chore.get(workflow_id)

        async def in_turn() -> None:
            with contextlib.closing(chore), contextlib.suppress(exceptions.FailureError):  # it has ended
                if earlier:
                    await earlier
                await chore
            self.chores -= 1
            if self._last_chore[workflow_id] is task:
                del self._last_chore[workflow_id]
            self._on_change()

        self.chores += 1
        task = self._last_chore[workflow_id] = asyncio.create_task(in_turn())

    async def _start(self, workflow_id: str, item: Item) -> None:
        try:
            parts = (item.config, item.ticket, item.given)
            arguments = [self._outbox.pack(part, "The run's input") for part in parts]
            await self._outbox.make_room(*arguments)
            handle = await workflow.start_child_workflow(
                messages.RUN,
                args=arguments,
                id=workflow_id,
                result_type=RawValue,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=TASK_TIMEOUT,
            )
        except exceptions.WorkflowAlreadyStartedError:  # the batch was submitted twice, or reset
            self.pending -= 1
            self.unwatched.append(workflow_id)
        except (TooLargeError, exceptions.FailureError) as error:
            self.pending -= 1
            self._on_end(Summary("broken", workflow_id, message=str(error)))
        else:
            handle.add_done_callback(lambda _: self._ended(workflow_id, handle))

    def _ended(self, workflow_id: str, handle: asyncio.Future[RawValue]) -> None:
        error = None if handle.cancelled() else handle.exception()
        if handle.cancelled() or not isinstance(error, exceptions.ChildWorkflowError | None):
            return  # the worker is evicting the batch
        summary = summary_of_failure(error.cause) if error else unpack(handle.result(), Summary)
        summary.workflow_id = workflow_id
        self.pending -= 1
        self._on_end(summary)
