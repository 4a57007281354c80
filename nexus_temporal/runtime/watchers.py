"""Calls non-blocking listeners in such a way that they cannot delay or change the run."""

import asyncio
import contextvars
import copy
import dataclasses
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from nexus_temporal.runtime.events import ErrorEvent, EventMeta, FinishEvent, StartEvent, SuccessEvent

logger = logging.getLogger("nexus_temporal.events")

# The worker's own loop. Async watchers run there, since a sleep in a workflow's loop would enter its history.
watcher_loop: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "nexus_watcher_loop", default=None
)
in_watcher = contextvars.ContextVar("nexus_in_watcher", default=False)
_running: set[asyncio.Future[object]] = set()  # a loop holds its tasks only weakly


def notify(callback: Callable[[Any, EventMeta], object], data: Any, meta: EventMeta) -> None:
    token = in_watcher.set(True)
    try:
        result = callback(_snapshot(data, {}), dataclasses.replace(meta, context=_snapshot(meta.context, {})))
        if inspect.isawaitable(result):
            loop = watcher_loop.get() or asyncio.get_running_loop()
            loop.call_soon_threadsafe(_spawn, loop, result, meta.path, context=contextvars.Context())
    except Exception as error:
        log_failure(meta.path, error)
    finally:
        in_watcher.reset(token)


def log_failure(path: str, error: BaseException) -> None:
    logger.error("A listener of %s failed", path, exc_info=error)


def _spawn(loop: asyncio.AbstractEventLoop, result: Awaitable[object], path: str) -> None:
    def done(task: asyncio.Future[object]) -> None:
        _running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log_failure(path, error)

    in_watcher.set(True)
    task = asyncio.ensure_future(result, loop=loop)
    _running.add(task)
    task.add_done_callback(done)


def _snapshot(value: Any, copies: dict[int, Any]) -> Any:
    """Copy events, dicts, lists and pydantic models. Other objects, such as tools, keep their identity."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is list:
        items = copies[id(value)] = list[Any]()
        items.extend(_snapshot(item, copies) for item in value)
        return items
    is_event = isinstance(value, StartEvent | SuccessEvent | ErrorEvent | FinishEvent)
    if not (is_event or isinstance(value, dict) or hasattr(type(value), "model_copy")):
        return value
    result = copies[id(value)] = copy.copy(value)
    for fields in (result if isinstance(result, dict) else {}, getattr(result, "__dict__", {})):
        for key, item in list(fields.items()):
            fields[key] = _snapshot(item, copies)
    return result
