"""The base of providers whose workspace is a folder on the worker."""

import asyncio
import errno
import os
import stat
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from nexus_temporal.blobs import BlobStore
from nexus_temporal.sandboxing.mirror import FolderMirror, delete_tree
from nexus_temporal.sandboxing.process import run_process, uninterrupted
from nexus_temporal.sandboxing.protocol import MAX_COMMAND_SECONDS, ExecResult, SandboxError

T = TypeVar("T")

MAX_READ_BYTES = 64 * 2**20
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/opt/homebrew/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Runs inside the sandbox. Its first byte of output tells a command's failure from the sandbox's.
# It stays as the command's parent, because a namespace's first process is deaf to most signals.
_LAUNCHER = """
[[ $1 == */* ]] || type -P -- "$1" >/dev/null || { echo "$1 is not installed in it" >&2; exit 1; }
exec 3>&2 2>/dev/null
(for limit in $0; do ulimit ${limit/=/ }; done; printf .; exec -- "$@" 2>&3 3>&-)
exit $?
"""


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await uninterrupted(asyncio.to_thread(function, *arguments))


class FolderProvider(BaseModel):
    """Fields are the provider's arguments. A subclass says how a command is confined, in `wrap`."""

    model_config = ConfigDict(extra="forbid")

    timeout: float = Field(120, gt=0, le=MAX_COMMAND_SECONDS)
    memory_mb: int = Field(2048, ge=16)
    workspace_mb: int = Field(2048, ge=1)
    max_output: int = Field(30_000, ge=100)

    mount: ClassVar[str | None] = "/workspace"  # where commands see the workspace; None is where it is

    _folder: Path = PrivateAttr()
    _mirror: FolderMirror = PrivateAttr()

    @property
    def workspace(self) -> Path:
        return self._folder / "workspace"

    @property
    def scratch(self) -> Path:
        """A temporary folder that is new for each command, since no snapshot holds it."""
        return self._folder / "scratch"

    @abstractmethod
    def wrap(self, argv: list[str]) -> list[str]:
        """The worker's command line that runs `argv` in the sandbox."""

    def environment(self) -> dict[str, str]:
        return {
            "PATH": SEARCH_PATH,
            "HOME": self.mount or str(self.workspace),
            "LANG": "C.UTF-8",
            # Equal commands on equal files should give equal output and leave equal files.
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",  # or a timeout would lose what was printed
        }

    def ulimits(self) -> dict[str, int]:
        # The data limit leaves out address space that runtimes such as Go's only reserve.
        return {"-c": 0, "-d": self.memory_mb * 1024, "-f": self.workspace_mb * 1024}

    def display(self, output: bytes) -> bytes:
        """Remove from a command's output whatever differs between equal runs."""
        return output

    async def start(self, folder: Path) -> dict[str, Any]:
        self._folder = folder.resolve()
        self.workspace.mkdir(mode=0o700)
        self._mirror = FolderMirror(self.workspace, self.workspace_mb)
        return {"root": "/"}

    async def exec(self, argv: Sequence[str], stdin: bytes, timeout: float | None) -> ExecResult:
        limits = " ".join(f"{flag}={value}" for flag, value in self.ulimits().items())
        command = self.wrap(["bash", "--norc", "-c", _LAUNCHER, limits, *argv])
        seconds = self.timeout if timeout is None else min(timeout, MAX_COMMAND_SECONDS)
        self.workspace.chmod(0o700)
        self.scratch.mkdir(exist_ok=True)
        try:
            outcome = await run_process(command, stdin, seconds, self.workspace, self.environment())
        finally:
            await in_thread(delete_tree, self.scratch)
        if not outcome.stdout.startswith(b".") and not outcome.stopped:
            raise SandboxError(self.explain_failure(outcome.stderr.decode(errors="replace").strip()))
        flooded = outcome.stopped == "output"
        stdout, stderr = (self._clip(bytes(out), flooded) for out in (outcome.stdout[1:], outcome.stderr))
        return ExecResult(outcome.exit_code, stdout, stderr, outcome.stopped)

    def explain_failure(self, reason: str) -> str:
        return f"The sandbox could not start a command: {reason}"

    def _clip(self, output: bytes, flooded: bool) -> str:
        output = self.display(output)
        excess, half = len(output) - self.max_output, self.max_output // 2
        if excess > 0 and flooded:  # where it ends is a matter of chance
            output = output[: self.max_output] + b"\n[the rest is left out]\n"
        elif excess > 0:
            output = output[:half] + f"\n[{excess} bytes left out]\n".encode() + output[half + excess :]
        return output.decode(errors="replace")

    async def read(self, path: str) -> bytes:
        return await in_thread(self._access, path, None)

    async def write(self, path: str, data: bytes) -> None:
        await in_thread(self._access, path, data)

    def _access(self, path: str, data: bytes | None) -> bytes:
        try:
            file = self._locate(path)
            if file.exists() and not stat.S_ISREG(file.stat().st_mode):  # a FIFO would block for ever
                raise OSError(errno.EISDIR if file.is_dir() else errno.EINVAL, "Not a regular file")
            if data is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                return b""
            if file.stat().st_size > MAX_READ_BYTES:
                raise OSError(errno.EFBIG, f"Larger than {MAX_READ_BYTES >> 20} MB; read it with a command")
            return file.read_bytes()
        except OSError as error:  # name the path as it was given, not the worker's folder
            raise OSError(error.errno, error.strerror, path) from None

    def _locate(self, path: str) -> Path:
        """Follow `path` as a command would see it, never looking outside the workspace."""
        top = Path(self.mount or self.workspace).parts
        outside = PermissionError(errno.EACCES, "Outside the workspace")
        here = list(top)
        ahead = list(Path(path.removeprefix("~/")).parts)
        links = 0
        while ahead:
            part = ahead.pop(0)
            if part.startswith("/"):
                here = ["/"]
            elif part == "..":
                here = here[:-1] or ["/"]
            else:
                here.append(part)
            if tuple(here[: len(top)]) != top[: len(here)]:
                raise outside
            if len(here) > len(top) and (file := self.workspace.joinpath(*here[len(top) :])).is_symlink():
                links += 1
                if links > 40:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                here.pop()
                ahead[:0] = file.readlink().parts
        if len(here) < len(top):
            raise outside
        return self.workspace.joinpath(*here[len(top) :])

    async def snapshot(self, store: BlobStore) -> str:
        return await in_thread(self._mirror.snapshot, store)

    async def restore(self, store: BlobStore, workspace: str) -> None:
        await in_thread(self._mirror.restore, store, workspace)

    async def stop(self) -> None:
        """Nothing runs between commands."""
