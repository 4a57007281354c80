"""Runs one command under the supervisor, within limits of time and output."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, TypeVar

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


class _Exchange:
    """Feeds and reads a process's pipes from the event loop."""

    def __init__(self, process: "subprocess.Popen[bytes]", lifeline: socket.socket, stdin: bytes) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.outcome = Outcome()
        self.over = asyncio.Event()  # there is no reason to let the command go on
        self.exited = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._lifeline = lifeline.fileno()
        self._stdin, self._unsent = process.stdin, memoryview(stdin)
        self._outputs = {process.stdout: self.outcome.stdout, process.stderr: self.outcome.stderr}
        for pipe in (self._stdin, *self._outputs):
            os.set_blocking(pipe.fileno(), False)
        for pipe in self._outputs:
            self._loop.add_reader(pipe.fileno(), self._read, pipe)
        self._loop.add_writer(self._stdin.fileno(), self._write)
        self._loop.add_reader(self._lifeline, self.finish)

    def _write(self) -> None:
        with suppress(BrokenPipeError):
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
            if self._unsent:
                return
        self._loop.remove_writer(self._stdin.fileno())
        self._stdin.close()

    def _read(self, pipe: IO[bytes]) -> bool:
        output = self._outputs[pipe]
        data = pipe.read(min(2**16, FLOOD_BYTES - len(output)))  # None if there is nothing yet
        output += data or b""
        if len(output) == FLOOD_BYTES:
            self.outcome.stopped = self.outcome.stopped or "output"
            self.over.set()
        if data == b"":
            self._loop.remove_reader(pipe.fileno())
        return bool(data)

    def finish(self) -> None:
        self._loop.remove_reader(self._lifeline)
        if not self._stdin.closed:
            self._loop.remove_writer(self._stdin.fileno())
        for pipe in self._outputs:
            while self._read(pipe):
                pass
            self._loop.remove_reader(pipe.fileno())
        self.over.set()
        self.exited.set()


async def run_process(
    argv: Sequence[str], stdin: bytes, timeout: float, cwd: Path, env: Mapping[str, str]
) -> Outcome:
    lifeline, their_end = socket.socketpair()
    with lifeline:
        with their_end:
            # Not the loop's own subprocesses: uvloop's inherit the worker's open files, and get sockets
            # for pipes, which breaks `> /dev/stderr`.
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, str(their_end.fileno()), *argv],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=env,
                pass_fds=[their_end.fileno()],
                start_new_session=True,  # no terminal to type into, and no Ctrl-C meant for the worker
            )
        with process:
            exchange = _Exchange(process, lifeline, stdin)
            try:
                if not await _happens(exchange.over, timeout):
                    exchange.outcome.stopped = "timeout"
            finally:
                await uninterrupted(_end(process, lifeline, exchange))
    if not exchange.outcome.stopped:
        code = process.returncode
        exchange.outcome.exit_code = code if code >= 0 else 128 - code
    return exchange.outcome


async def _end(process: "subprocess.Popen[bytes]", lifeline: socket.socket, exchange: _Exchange) -> None:
    with suppress(OSError):  # macOS refuses once the other end has closed
        lifeline.shutdown(socket.SHUT_WR)
    if not await _happens(exchange.exited, _GRACE_SECONDS):
        process.kill()
        exchange.finish()


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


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
