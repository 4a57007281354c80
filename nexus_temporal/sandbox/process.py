"""Runs one command under the supervisor, within limits of time and output."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar, cast

T = TypeVar("T")

FLOOD_BYTES = 16 * 2**20
_GRACE_SECONDS = 10
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


@dataclass
class Outcome:
    exit_code: int = 137
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    stopped: Literal["timeout", "output"] | None = None


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.outcome = Outcome()
        self.over = asyncio.Event()  # there is no reason to let the command go on
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        output = self.outcome.stdout if fd == 1 else self.outcome.stderr
        output += data[: FLOOD_BYTES - len(output)]
        if len(output) == FLOOD_BYTES:
            self.outcome.stopped = self.outcome.stopped or "output"
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_process(
    argv: Sequence[str], stdin: bytes, timeout: float, cwd: Path, env: Mapping[str, str]
) -> Outcome:
    their_end, our_end = os.pipe()
    with open(our_end, "wb") as lifeline:
        try:
            transport, watcher = await asyncio.get_running_loop().subprocess_exec(
                _Watcher,
                *[sys.executable, "-I", "-S", _SUPERVISOR, str(their_end), *argv],
                cwd=cwd,
                env=env,
                pass_fds=[their_end],
                start_new_session=True,  # no terminal to type into, and no Ctrl-C meant for the worker
            )
        finally:
            os.close(their_end)
        outcome = watcher.outcome
        try:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            if not pipe.is_closing():
                pipe.write(stdin)
                pipe.write_eof()
            if not await _happens(watcher.over, timeout):
                outcome.stopped = "timeout"
        finally:
            lifeline.close()
            with closing(transport):
                await uninterrupted(_happens(watcher.closed, _GRACE_SECONDS))
                code = transport.get_returncode()
    if code is not None and not outcome.stopped:
        outcome.exit_code = code if code >= 0 else 128 - code
    return outcome


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


async def uninterrupted(work: Awaitable[T]) -> T:
    """Hold back cancellation until `work` ends, so that it cannot touch the workspace afterwards."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from task.exception()
    return task.result()
