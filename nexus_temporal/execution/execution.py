"""One execution: the task, run from its first line against the run's past."""

import asyncio
import functools
import platform
from collections.abc import Sequence
from contextvars import Context
from importlib.metadata import version
from typing import Any

from nexus_temporal.agents.task import TaskRun, code_digest, start_task
from nexus_temporal.capture import current_sink
from nexus_temporal.config.models import AgentRunOutput, RunInput, RunOutput
from nexus_temporal.errors import AbortError, FrameworkError
from nexus_temporal.execution import outcome
from nexus_temporal.execution.backend import Backend
from nexus_temporal.execution.branch import Branch, branching, current_branch
from nexus_temporal.execution.engine import Engine
from nexus_temporal.execution.flights import Flights
from nexus_temporal.execution.guard import current_world
from nexus_temporal.execution.ledger import Ledger
from nexus_temporal.execution.notebook import Notebook
from nexus_temporal.execution.ordering import order_task_groups
from nexus_temporal.execution.waits import Waits
from nexus_temporal.execution.watchdog import StalledError, stalled
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Began, Ended
from nexus_temporal.journal.past import Past
from nexus_temporal.jsondata import plain
from nexus_temporal.middleware.configured import attach
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.executor import current_executor
from nexus_temporal.runtime.run import Middleware
from nexus_temporal.runtime.watchers import watcher_loop

_DEADLOCK = (
    "The task waits for something that can never happen, such as a lock, queue or event of its own: "
    "no call, sleep or approval is under way. To wait for the outside, use wait_for_event()."
)


@functools.cache
def software() -> dict[str, str]:
    return {"version": version("nexus-temporal"), "python": platform.python_version()}


class Execution:
    def __init__(self, ticket: Ticket, config: RunInput, past: Past, backend: Backend) -> None:
        self._config = config
        self.notebook = Notebook(ticket, past.notes, backend.now, lambda: self.flights.wake())
        self.ledger = Ledger(ticket, config, past, self.notebook, backend.now(), self._abort)
        self.flights: Flights = Flights(backend, self.notebook, self.ledger.fail, self._stuck)
        self.waits = Waits(self.ledger, self.flights)
        self.engine = Engine(config, self.ledger, self.flights, self.waits)
        self.cancelled: str | None = None  # by whom, or why
        self._root: RunContext | None = None
        self._task: TaskRun | None = None
        self._running: asyncio.Task[Any] | None = None
        self._processor_results: Any = dict

    def cancel(self, reason: str) -> None:
        """A person's cancel, which stops side effects too."""
        if self.ledger.failure is None and not self.cancelled:
            self.cancelled = reason
            self._abort(reason)

    def _abort(self, reason: BaseException | str) -> None:
        self.flights.sparing_effects = not self.cancelled
        if self._root is not None:
            self._root.abort(reason)
        self.flights.wake()

    def _stuck(self) -> None:
        """Nothing is under way that could wake the task."""
        if self._running is None or self._running.done():
            return
        if self.cancelled or self.ledger.failure:  # its cleanup waits for work that the abort stopped
            self._running.cancel()
            self.flights.wake()
        else:
            self.ledger.fail(FrameworkError(_DEADLOCK, is_fatal=True))

    async def run(
        self,
        upstream: dict[str, Any],
        began: Began,
        middleware: Sequence[Middleware] = (),
        outer_loop: asyncio.AbstractEventLoop | None = None,
    ) -> Ended | None:
        """None means that it was suspended, to go on from its journal. All notes are recorded on return."""
        flights, loop = self.flights, asyncio.get_running_loop()
        began.clock_origin = self.ledger.world.now
        began.environment |= {**software(), "code": code_digest(self._config)}
        self.notebook.add(began)
        order_task_groups()
        over = asyncio.Event()
        try:
            with branching(loop):
                context = Context()
                context.run(watcher_loop.set, outer_loop)
                task = loop.create_task(self._task_result(upstream, middleware), context=context)
                self._running = task
                flights.wake()
                for future in (task, flights.suspended):
                    future.add_done_callback(lambda _: over.set())
                await over.wait()
                ended = None
                if task.done() or self.cancelled:
                    result = await task
                    await flights.land()
                    ended = self._ended(*result)
                    self.notebook.add(ended)
                await flights.record_all()
                return ended
        finally:
            flights.close()

    async def _task_result(
        self, upstream: dict[str, Any], middleware: Sequence[Middleware]
    ) -> tuple[Any, BaseException | None]:
        current_executor.set(self.engine)
        current_branch.set(Branch(self.waits.start_timer))
        current_sink.set(self._printed)
        current_world.set(self.ledger.world)
        try:
            self._task = start_task(self._config, upstream)
            run = self._task.run.traced(self.notebook).middleware(self._rooted, *middleware)
            self._processor_results = attach(run, self._config)
            return await run, None
        except StalledError as error:
            return None, stalled(error)
        except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
            return None, error

    def _rooted(self, ctx: RunContext) -> None:
        self._root = ctx
        if self.cancelled:
            ctx.abort(self.cancelled)

    def _printed(self, text: str) -> None:
        if not self.engine.replaying:
            self.flights.backend.echo(text)
        self.notebook.write(text)

    def _ended(self, result: Any, error: BaseException | None) -> Ended:
        ledger = self.ledger
        error = ledger.failure or error
        output = RunOutput(success=False, cache_stats=ledger.cache_stats)
        try:
            if self._task and (last := self._task.agent_output):
                # A listener may have answered for the agent with any value.
                whole = last if isinstance(last, AgentRunOutput) else AgentRunOutput(output=last)
                output.agent_output = whole.model_validate(plain(whole))
            output.processor_results = plain(self._processor_results())
            output.task_output = None if error else plain(result)
        except Exception as problem:
            error = error or problem
        if self.cancelled and (error is None or isinstance(error, asyncio.CancelledError)):
            error = AbortError(self.cancelled)
        output.success = error is None
        if error is None:
            ended = outcome.succeeded(output)
        else:
            ended = outcome.failed(output, error, ledger, cancelled=bool(self.cancelled))
        ended.environment = {"models": list(ledger.models), "sandbox": ledger.sandbox}
        return ended
