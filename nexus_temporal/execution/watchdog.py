"""Interrupts a task that computes or blocks without end, since it holds the thread that all runs share."""

import ctypes
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from nexus_temporal.errors import DeterminismError

STALL_SECONDS = 10


class StalledError(BaseException):
    """Not an Exception, so that a loop that catches those still ends."""


def stalled(interruption: StalledError) -> DeterminismError:
    message = f"A task or agent ran for {STALL_SECONDS} s without awaiting. Move that work into a @tool."
    error = DeterminismError(message)
    error.__traceback__ = interruption.__traceback__
    return error


def interrupt(thread_id: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(StalledError))


@contextmanager
def watching_this_thread() -> Iterator[None]:
    thread_id, stop = threading.get_ident(), threading.Event()

    def watch() -> None:
        # Counts its own ticks, not the clock, so that a frozen process is not taken for a stalled task.
        last, ticks = None, 0
        while not stop.wait(1):
            stack = traceback.walk_stack(sys._current_frames()[thread_id])
            activation = next((f for f, _ in stack if f.f_code.co_qualname.endswith("Impl.activate")), None)
            last, ticks = activation, ticks + 1 if activation is not None and activation is last else 0
            if ticks >= STALL_SECONDS:
                interrupt(thread_id)

    threading.Thread(target=watch, name="nexus-watchdog", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
