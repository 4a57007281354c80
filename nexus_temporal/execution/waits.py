"""Timers, approvals and outside events. They are steps too, so that a retry does not wait again."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec
from msgspec import structs

from nexus_temporal.errors import FrameworkError
from nexus_temporal.execution.branch import Branch
from nexus_temporal.execution.flights import Flights
from nexus_temporal.execution.ledger import Ledger
from nexus_temporal.execution.sequencer import LIVE_RESULT
from nexus_temporal.journal.notes import Withdrawn
from nexus_temporal.journal.seed import Recorded
from nexus_temporal.journal.step import Decision, Step, Waiting

_SHORTEST_NOTED_SLEEP = 1.0  # a shorter one is not worth a marker of its own


class Waits:
    def __init__(self, ledger: Ledger, flights: Flights) -> None:
        self._ledger, self._flights = ledger, flights
        self._decisions = {decision.id: decision for decision in ledger.past.decisions}
        self._taken: set[str] = set()
        self._news: list[asyncio.Future[None]] = []

    def deliver(self, decision: Decision) -> None:
        if decision.id not in self._decisions:
            self._decisions[decision.id] = decision
            self._ledger.notebook.add(decision, urgent=True)
            self._wake_all()

    def start_timer(self, delay: float, fire: Callable[[], object], is_sleep: bool) -> "asyncio.Task[None]":
        """Stands in for the loop's `call_later`, and so for asyncio.sleep and asyncio.timeout."""
        branch, draft = self._ledger.draft("timer", "sleep" if is_sleep else "timeout", delay)
        return self._flights.spawn(self._timer(branch, draft, fire))

    async def _timer(self, branch: Branch, draft: Step, fire: Callable[[], object]) -> None:
        is_sleep, time_left = draft.name == "sleep", self._ledger.time_left(branch)
        delay = draft.input if time_left is None or not is_sleep else min(draft.input, time_left + 0.001)

        async def run_out(step: Step) -> Step:
            await self._flights.backend.sleep(step.started + delay - self._flights.backend.now(), step)
            if not is_sleep and self._flights.is_asking_model:
                # Shielded, because a local activity that is cancelled midway does not replay.
                step = await asyncio.shield(self._flights.spawn(self._flights.backend.failing(step)))
            return structs.replace(step, duration=delay if is_sleep else 0.0)

        try:
            step = await self._wait(branch, draft, run_out, is_sleep and delay >= _SHORTEST_NOTED_SLEEP)
        except FrameworkError:  # a limit, which has ended the run
            return
        if not is_sleep:
            self._ledger.last_expiry = step
        fire()

    async def for_decision(
        self,
        kind: Literal["approval", "event"],
        name: str,
        target: str,
        arguments: Any,
        timeout: float | None,
    ) -> Decision | None:
        branch, draft = self._ledger.draft(kind, name, arguments)

        async def decided(step: Step) -> Step:
            deadline = None if timeout is None else step.started + timeout
            waiting = Waiting(kind, name, target, arguments, step.started, deadline)
            decision = self._take(waiting) or await self._await_decision(step, waiting)
            await self._flights.hold_slot()
            return structs.replace(step, output=msgspec.to_builtins(decision))

        step = await self._wait(branch, draft, decided, urgent=True)
        if step.output is None:
            self._ledger.last_expiry = step
            return None
        decision = msgspec.convert(step.output, Decision)
        self._taken.add(decision.id)
        return decision

    async def _await_decision(self, step: Step, waiting: Waiting) -> Decision | None:
        flights, timer = self._flights, None
        if waiting.deadline is not None:
            timer = flights.spawn(flights.backend.sleep(waiting.deadline - flights.backend.now(), step))
            timer.add_done_callback(lambda _: self._wake_all())
        flights.waiting[step.id] = waiting
        try:
            while (decision := self._take(waiting)) is None and not (timer and timer.done()):
                self._news.append(asyncio.get_running_loop().create_future())
                flights.wake()
                await self._news[-1]
            return decision
        finally:
            del flights.waiting[step.id]
            flights.wake()
            if timer:
                timer.cancel()

    def _take(self, waiting: Waiting) -> Decision | None:
        verdicts = ("event",) if waiting.kind == "event" else ("approve", "reject")
        for decision in self._decisions.values():
            late = waiting.deadline is not None and decision.at > waiting.deadline
            fits = decision.target == waiting.target and decision.verdict in verdicts
            if fits and not late and decision.id not in self._taken:
                self._taken.add(decision.id)
                return decision
        return None

    def _wake_all(self) -> None:
        news, self._news = self._news, []
        for future in news:
            if not future.done():
                future.set_result(None)

    async def _wait(
        self, branch: Branch, draft: Step, live: Callable[[Step], Awaitable[Step]], urgent: bool
    ) -> Step:
        ledger, flights = self._ledger, self._flights
        recorded: Recorded | None = ledger.seed.claim(draft, "")
        if recorded and recorded.step.status != "started":
            await flights.turn(recorded.order)
            if ledger.deadlines.holds(branch, recorded.step):
                ledger.accept(branch, draft, recorded.step, live=False)
                return recorded.step
            recorded = None
        await flights.ready_to_start()
        step = structs.replace(draft, started=flights.backend.now())
        if recorded:
            step = ledger.deadlines.resumed(branch, recorded.step, step.execution, step.started)
        ledger.notebook.add(step, urgent=urgent)
        try:
            step = structs.replace(await live(step), status="returned", finished=flights.backend.now())
            await flights.turn(LIVE_RESULT)
        except asyncio.CancelledError:
            if not flights.suspended.done():
                ledger.notebook.add(Withdrawn(step.id))
            raise
        step = ledger.deadlines.ended(branch, step)
        ledger.notebook.add(step)
        ledger.accept(branch, draft, step, live=True)
        return step
