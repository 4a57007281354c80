"""Runs an execution with no Temporal, on an event loop that is its alone."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

UNWIND_ROUNDS = 1000  # of cancelling what a task left behind, whose cleanups may wait for ever


def run_on_own_loop(work: Coroutine[Any, Any, T]) -> T:
    runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
    with contextlib.closing(runner.get_loop()) as loop:  # the runner's own close would wait for leftovers
        try:
            return runner.run(work)
        finally:
            for _ in range(UNWIND_ROUNDS):
                if not (leftovers := asyncio.all_tasks(loop)):
                    break
                for task in leftovers:
                    task.cancel()
                loop.run_until_complete(asyncio.sleep(0))
