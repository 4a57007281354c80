"""One tool call's use of its run's sandbox."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from nexus_temporal.errors import FrameworkError
from nexus_temporal.journal.step import Workspace
from nexus_temporal.sandboxing.process import uninterrupted
from nexus_temporal.sandboxing.protocol import RuntimeProvider, SandboxError, WorkspaceLimitError

if TYPE_CHECKING:
    from nexus_temporal.sandboxing.pool import Slot

T = TypeVar("T")

_WORKER_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


class Visit:
    workspace: Workspace | None = None  # set on exit, if the call touched the sandbox

    def __init__(self, slot: "Slot", prepare: Callable[[], Awaitable[RuntimeProvider]], before: str) -> None:
        self._slot = slot
        self._prepare = prepare
        self._before = before
        self._provider: RuntimeProvider | None = None
        self._failure: FrameworkError | None = None
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()  # or a command could swap a checked path for a symlink
        self._operations: set[asyncio.Task[Any]] = set()
        self._over = False

    async def use(self, operation: Callable[[RuntimeProvider], Awaitable[T]], *, on_path: bool) -> T:
        """Perform `operation`, from any thread's event loop. `on_path` makes an OSError the caller's."""
        handed_over = asyncio.run_coroutine_threadsafe(self._use(operation, on_path), self._loop)
        return await asyncio.wrap_future(handed_over)

    async def _use(self, operation: Callable[[RuntimeProvider], Awaitable[T]], on_path: bool) -> T:
        if self._over:
            raise SandboxError("The tool call that was given this sandbox has ended.")
        task = asyncio.current_task()
        assert task is not None
        self._operations.add(task)
        task.add_done_callback(self._operations.discard)
        async with self._turn:
            if self._provider is None:
                with self._failures_are_fatal():
                    self._provider = await self._prepare()
            with self._failures_are_fatal(but_paths=on_path):
                return await operation(self._provider)

    @contextmanager
    def _failures_are_fatal(self, but_paths: bool = False) -> Iterator[None]:
        if self._failure:  # even if the tool caught it
            raise self._failure
        try:
            yield
        except WorkspaceLimitError:
            raise
        except Exception as error:
            if but_paths and isinstance(error, OSError) and error.errno not in _WORKER_FAULTS:
                raise
            if isinstance(error, FrameworkError) and error.fatal:
                self._failure = error
                raise
            self._failure = SandboxError(f"The sandbox failed: {error or type(error).__name__}")
            raise self._failure from error

    async def end_operations(self) -> None:
        self._over = True
        for operation in self._operations:
            operation.cancel()
        if self._operations:
            await uninterrupted(asyncio.wait(self._operations))

    async def save(self) -> None:
        with self._failures_are_fatal():
            if self._provider is not None:
                # Stands if the workspace is over its limit; the next visit then restores it.
                unchanged = Workspace(self._before, self._before, self._slot.description)
                try:
                    after = await self._slot.snapshot()
                except WorkspaceLimitError:
                    self.workspace = unchanged
                    raise
                self.workspace = Workspace(self._before, after, self._slot.description)


current_visit: ContextVar[Visit | None] = ContextVar("nexus_visit", default=None)
