"""`sandbox()`: how tasks, agents and tools reach their run's sandbox."""

import base64
from collections.abc import Sequence

from nexus_temporal.agents.tool import tool
from nexus_temporal.errors import ToolArgumentsError
from nexus_temporal.jsondata import valid_text
from nexus_temporal.runtime.executor import current_executor
from nexus_temporal.sandboxing.mirror import MAX_DEPTH
from nexus_temporal.sandboxing.protocol import TOOL_TIMEOUT, ExecResult, SandboxError
from nexus_temporal.sandboxing.visit import Visit, current_visit

_MAX_COMMAND_BYTES = 120_000  # Linux refuses an argument of 128 KiB
_NO_SANDBOX = (
    "There is no sandbox here. Add `runtime_provider: {name: bubblewrap}` to the run's config, and use the "
    "sandbox only from the run's task, agents and tools."
)


class Sandbox:
    """Paths are relative to the workspace. A bad one raises OSError."""

    def __init__(self, visit: Visit | None) -> None:
        self._visit = visit  # None in workflow code, where each operation is a tool call

    async def exec(
        self, command: str | Sequence[str], *, stdin: str = "", timeout: float | None = None
    ) -> ExecResult:
        """Run a bash command, or a program and its arguments. `timeout` replaces the provider's."""
        argv = ["bash", "--norc", "-c", command] if isinstance(command, str) else list(command)
        if self._visit is None:
            return await sandbox_exec(argv, stdin, timeout)
        line = _encode(" ".join(argv))
        if not argv or b"\0" in line or len(line) > _MAX_COMMAND_BYTES:
            raise ToolArgumentsError(
                f"A command has 1 to {_MAX_COMMAND_BYTES} bytes, and no NUL. Put a longer one in a file."
            )
        argv = [_encode(argument).decode() for argument in argv]
        return await self._visit.use(lambda box: box.exec(argv, _encode(stdin), timeout), on_path=False)

    async def read(self, path: str) -> str:
        """A file as UTF-8 text, with U+FFFD for what is not."""
        if self._visit is None:
            return await sandbox_read(path)
        return (await self.read_bytes(path)).decode(errors="replace")

    async def read_bytes(self, path: str) -> bytes:
        if self._visit is None:
            return base64.b64decode(await sandbox_read(path, binary=True))
        path = _checked(path)
        return await self._visit.use(lambda box: box.read(path), on_path=True)

    async def write(self, path: str, data: str | bytes) -> None:
        """Create or replace a file, and the folders above it."""
        if self._visit is not None:
            path, content = _checked(path), _encode(data) if isinstance(data, str) else data
            await self._visit.use(lambda box: box.write(path, content), on_path=True)
        elif isinstance(data, str):
            await sandbox_write(path, data)
        else:
            await sandbox_write(path, base64.b64encode(data).decode(), binary=True)


def _encode(text: str) -> bytes:
    return valid_text(text).encode()


def _checked(path: str) -> str:
    if "\0" in path or path.count("/") > MAX_DEPTH:
        raise ToolArgumentsError(f"A path has no NUL, and at most {MAX_DEPTH} folders.")
    return valid_text(path)


def sandbox() -> Sandbox:
    """The calling run's sandbox. A sync tool drives it with `asyncio.run(sandbox().exec(...))`."""
    visit, executor = current_visit.get(), current_executor.get()
    if visit is None and (executor is None or executor.config.runtime_provider is None):
        raise SandboxError(_NO_SANDBOX, is_retryable=False)
    return Sandbox(visit)


@tool(timeout=TOOL_TIMEOUT)
async def sandbox_exec(argv: list[str], stdin: str = "", timeout: float | None = None) -> ExecResult:
    """Run a program in the sandbox."""
    return await sandbox().exec(argv, stdin=stdin, timeout=timeout)


@tool(effects="none")
async def sandbox_read(path: str, binary: bool = False) -> str:
    """Read a file in the sandbox, as text or as base64."""
    if binary:
        return base64.b64encode(await sandbox().read_bytes(path)).decode()
    return await sandbox().read(path)


@tool(effects="none")
async def sandbox_write(path: str, data: str, binary: bool = False) -> None:
    """Write text, or bytes given in base64, to a file in the sandbox."""
    await sandbox().write(path, base64.b64decode(data) if binary else data)
