"""What a sandbox provider must do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from nexus_temporal.errors import FrameworkError, ToolError

if TYPE_CHECKING:
    from nexus_temporal.blobs import BlobStore

MAX_COMMAND_SECONDS = 3000
TOOL_TIMEOUT = MAX_COMMAND_SECONDS + 600  # with time to restore and snapshot around the longest command


class SandboxError(FrameworkError):
    """The sandbox itself failed. That is not the model's doing, so it ends the run."""

    failure_kind = "tool"
    fatal = True


class WorkspaceLimitError(ToolError):
    """A call left more in the workspace than can be kept, so its changes to files were undone."""

    retryable = False


@dataclass(frozen=True)
class ExecResult:
    exit_code: int  # 128 + N after signal N
    stdout: str
    stderr: str
    stopped: Literal["timeout", "output"] | None = None  # the limit that ended the command

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.stopped is None


@runtime_checkable
class RuntimeProvider(Protocol):
    """One run's sandbox on one worker. Its methods are called one at a time.

    The constructor takes the config's arguments and does no I/O, since workflows call it too. An attribute
    `isolated = True` declares that commands can change nothing but the workspace, so they may be repeated.
    """

    async def start(self, folder: Path) -> dict[str, Any]:
        """Begin with an empty workspace, and describe the image or root. `folder` is this sandbox's own."""

    async def exec(self, argv: Sequence[str], stdin: bytes, timeout: float | None) -> ExecResult:
        """Run a program in the workspace. None of its processes may be left on return or on cancel."""

    async def read(self, path: str) -> bytes:
        """Raises OSError for a path that cannot be read or that leaves the workspace."""

    async def write(self, path: str, data: bytes) -> None:
        """Creates missing folders, and raises OSError as `read` does."""

    async def snapshot(self, store: "BlobStore") -> str:
        """Store the workspace with a `FolderMirror`, and return its digest."""

    async def restore(self, store: "BlobStore", workspace: str) -> None:
        """Make the workspace exactly that snapshot."""

    async def stop(self) -> None:
        """Free what `start` took. The worker then deletes the folder."""
