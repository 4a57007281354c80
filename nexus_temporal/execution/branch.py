"""Branches: each asyncio task of a run has its own chain of steps, so that timing never changes a key."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any

from nexus_temporal.jsondata import digest

TimerFactory = Callable[[float, Callable[[], object], bool], Any]


class Branch:
    __slots__ = ("_finished", "_start", "_tip", "elapsed", "parent", "start_timer")

    def __init__(self, start_timer: TimerFactory, parent: "Branch | None" = None) -> None:
        self.start_timer, self.parent = start_timer, parent
        self._start: str = parent.tip if parent else ""
        self._tip: str = self._start
        self._finished: list[Branch] = []
        self.elapsed: float = (
            parent.elapsed if parent else 0.0
        )  # time in steps along the longest path to here

    @property
    def tip(self) -> str:
        """A digest of every step that came before, in this branch or one that it started and that ended."""
        if finished := self._finished:
            # One awaited task is the same as a direct call, which is how Python versions differ in wait_for.
            direct = len(finished) == 1 and finished[0]._start == self._tip
            self._tip = finished[0]._tip if direct else digest(self._tip, sorted(b._tip for b in finished))
            self._finished = []
        return self._tip

    def append(self, key: str, result_digest: str) -> None:
        self._tip = digest(key, result_digest)

    def fork(self) -> "Branch":
        return Branch(self.start_timer, self)

    def is_within(self, other: "Branch") -> bool:
        branch: Branch | None = self
        while branch and branch is not other:
            branch = branch.parent
        return branch is other

    def join(self, child: "Branch") -> None:
        self.elapsed = max(self.elapsed, child.elapsed)
        if child.tip != child._start:
            self._finished.append(child)


current_branch: ContextVar[Branch | None] = ContextVar("nexus_branch", default=None)


@contextmanager
def branching(loop: Any) -> Iterator[None]:
    """Make the tasks and timers that a run's code starts on `loop` its branches and steps."""
    create_task, call_later, call_at = loop.create_task, loop.call_later, loop.call_at

    def create_branch(coroutine: Any, *, context: Context | None = None, **options: Any) -> Any:
        context = copy_context() if context is None else context
        parent = context.get(current_branch)
        if parent is None:
            return create_task(coroutine, context=context, **options)
        child = parent.fork()
        context = context.copy()
        context.run(current_branch.set, child)
        task: asyncio.Task[Any] = create_task(coroutine, context=context, **options)
        task.add_done_callback(lambda _: parent.join(child))
        return task

    def timer_in(delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        branch = current_branch.get()
        if branch is None:
            return call_later(delay, callback, *args, context=context)
        caller = context or copy_context()
        is_sleep = callback is asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]
        return branch.start_timer(round(max(delay, 0), 3), lambda: caller.run(callback, *args), is_sleep)

    def timer_at(when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        if current_branch.get() is None:
            return call_at(when, callback, *args, context=context)
        return timer_in(when - loop.time(), callback, *args, context=context)

    loop.create_task, loop.call_later, loop.call_at = create_branch, timer_in, timer_at
    try:
        yield
    finally:
        del loop.create_task, loop.call_later, loop.call_at
