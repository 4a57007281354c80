"""Runs one try of a tool, with its logs, time limit and sandbox."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from nexus_temporal.activity.outcome import Try
from nexus_temporal.agents.tool import by_reference
from nexus_temporal.capture import Allowance, current_sink
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.errors import (
    FrameworkError,
    LimitError,
    ToolOutputTooLargeError,
    ToolTimeoutError,
)
from nexus_temporal.execution.watchdog import interrupt
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import dumps, plain, valid_text
from nexus_temporal.runtime.error_records import record
from nexus_temporal.runtime.executor import RunInfo, ToolScope, current_tool
from nexus_temporal.sandboxing.pool import SandboxPool

MAX_RESULT_BYTES = 32 * 2**20
_HEAD_CHARACTERS = 16_000  # within what an error record keeps of one field
_LOG_LIMIT = 64_000
_GRACE_SECONDS = 2  # for a cancelled tool's own clean-up


class _OutOfTime(BaseException):
    """Apart from any TimeoutError of the tool's own, and from errors after which a sandbox is saved."""


def sandbox_key(batch_id: str, run_id: str) -> str:
    return f"{batch_id}/{run_id}"


async def run_tool(attempt: Try, pool: SandboxPool, echo: Callable[[str], None]) -> Step:
    call, step, details = attempt.call, attempt.call.step, attempt.call.tool
    assert details is not None
    lines: list[str] = []
    allowance = Allowance(_LOG_LIMIT)

    def log(text: str) -> None:
        if kept := allowance.take(text):
            echo(kept)
            lines.append(kept)

    info = RunInfo(details.batch_id, step.run_id, step.attempt, details.epoch)
    seconds = min(details.timeout, call.time_left or details.timeout)
    visit, output = None, None
    error: BaseException | None = None
    try:
        async with contextlib.AsyncExitStack() as stack:
            if details.provider:
                key, provider = sandbox_key(info.batch_id, info.run_id), ProviderConfig(**details.provider)
                visit = await stack.enter_async_context(pool.visit(key, provider, details.workspace))
            context = contextvars.copy_context()
            context.run(current_tool.set, ToolScope(info, details.idempotency_key))
            context.run(current_sink.set, log)
            output = _storable(await _invoke(details.reference, step, context, seconds))
    except _OutOfTime:
        error = ToolTimeoutError(f"{step.name} did not return within its timeout of {seconds:g} s")
        if seconds < details.timeout:
            error = LimitError(f"the run passed limits.timeout in {step.name}", context={"limit": "timeout"})
        if step.effects == "once":
            return attempt.ended(error=record(FrameworkError(f"was cut off after {seconds:.3g} s")))
    except Exception as raised:
        error = raised
    fields = {"logs": valid_text("".join(lines)), "workspace": visit.workspace if visit else None}
    return attempt.raised(error, **fields) if error else attempt.returned(output, **fields)


async def _invoke(reference: str, step: Step, context: contextvars.Context, seconds: float) -> Any:
    tool = by_reference(reference)
    function = tool.bind(plain(step.input))  # a copy, which the tool may edit
    work: asyncio.Future[Any]
    thread = None
    if tool.is_async:
        work = asyncio.create_task(_without_exiting(function), context=context)
    else:
        result: Future[Any] = Future()
        work = asyncio.wrap_future(result)
        # A daemon, not a pool's thread: one that never returns must hold up neither other calls nor exit.
        thread = threading.Thread(target=context.run, args=(_call_into, result, function), daemon=True)
        thread.start()
    try:
        await asyncio.wait([work], timeout=seconds)
        if not work.done():
            raise _OutOfTime
        if work.cancelled():
            raise FrameworkError(f"{step.name} raised CancelledError")
        return work.result()
    finally:
        if not work.done():
            work.cancel()
            if thread and thread.ident and thread.is_alive() and step.effects == "none":
                interrupt(thread.ident)
            await asyncio.wait([work], timeout=_GRACE_SECONDS)


async def _without_exiting(function: Callable[[], Any]) -> Any:
    try:
        return await function()
    except (SystemExit, KeyboardInterrupt) as error:
        raise _as_error(error) from error


def _call_into(result: Future[Any], function: Callable[[], Any]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(_as_error(error))


def _as_error(error: BaseException) -> BaseException:
    """asyncio would take these for its own control flow."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return FrameworkError(f"the tool raised {error!r}", is_retryable=False).with_traceback(
        error.__traceback__
    )


def _storable(result: Any) -> Any:
    if isinstance(result, str) and len(result) > MAX_RESULT_BYTES:
        head, size = valid_text(result[:_HEAD_CHARACTERS]), len(result)
    else:
        result = plain(result)
        if (size := len(encoded := dumps(result))) <= MAX_RESULT_BYTES:
            return result
        head = result if isinstance(result, str) else encoded[: 4 * _HEAD_CHARACTERS].decode(errors="ignore")
    raise ToolOutputTooLargeError(
        f"the tool returned {size:,} bytes, and a step holds {MAX_RESULT_BYTES:,}. Return a part, or a path.",
        context={"head": head[:_HEAD_CHARACTERS], "size": size},
    )
