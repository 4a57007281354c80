"""The embedded Temporal: finding or installing its binary, and running it."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from nexus_temporal.errors import InputError, StoppedError

if TYPE_CHECKING:
    from temporalio.client import Client

VERSION = "1.7.0"
_OLDEST = (1, 7)
_START_SECONDS = 60
_UNLIMITED = 1_000_000
_HEAP_GROWTH = "300"  # percent between collections: about 100 MB more for 5% less CPU
_MINOR_QUEUES = ("timer", "visibility", "archival", "Replication", "ReplicationLowPriority")

# The defaults protect a shared cluster. Here they only add waits.
_SETTINGS: dict[str, object] = {
    "system.enableActivityEagerExecution": "true",
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "history.transferProcessorMaxPollRPS": 2000,
    "history.timerProcessorMaxTimeShift": '"50ms"',
    # Until it acknowledges them, a queue walks its finished tasks at each poll, and stops at 10,000.
    "history.transferProcessorUpdateAckInterval": '"1s"',
    "history.timerProcessorUpdateAckInterval": '"1s"',
    "history.externalPayloadsEnabled": "false",
    "history.enableTransitionHistory": "false",  # serves replication
    "history.sendRawHistoryBetweenInternalServices": "true",
    "history.hostLevelCacheMaxSize": 4000,  # runs that have ended would stay in memory for an hour
    **dict.fromkeys(("frontend.rps", "frontend.namespaceRPS", "history.rps", "matching.rps"), _UNLIMITED),
    **{f"{service}.persistenceMaxQPS": _UNLIMITED for service in ("frontend", "history", "matching")},
}
# Nobody lists or schedules workflows on a private server, and the index would take a tenth of its time.
_PRIVATE_SETTINGS: dict[str, object] = {
    "history.visibilityProcessorMaxPollRPS": 1,
    "history.visibilityTaskBatchSize": 1,
    "history.enableChasm": "false",
    "system.forceSearchAttributesCacheRefreshOnRead": "false",
    "worker.perNamespaceWorkerCount": 0,
    "worker.taskQueueScannerEnabled": "false",
    "worker.historyScannerEnabled": "false",
    "system.enableParentClosePolicyWorker": "false",
    # 512 each by default, whose stacks the collector shrinks and each task must grow again.
    "history.transferProcessorSchedulerWorkerCount": 64,
    **{f"history.{queue}ProcessorSchedulerWorkerCount": 8 for queue in _MINOR_QUEUES},
}
# Go's monitor thread wakes every 20 µs, and takes a core from the worker each time. Linux can delay it.
_WITH_LAX_TIMERS = "echo 1000000 2>/dev/null >/proc/self/timerslack_ns"
# The shell's own child holds the pipe from us, and ends the whole group when we close it or die.
_WITH_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null'
# The server hashes /proc/self/exe as it starts: 590 MB, unless that is the loader which our build names.
_LOADER = "/lib64/ld-linux-x86-64.so.2"


def _installed() -> Path:
    return platformdirs.user_cache_path("nexus-temporal") / f"temporal-{VERSION}" / "bin" / "temporal"


def binary() -> str:
    if (installed := _installed()).exists():
        return str(installed)
    if (found := shutil.which("temporal")) and _is_recent(found):
        return found
    home = installed.parent.parent
    print(f"Installing Temporal {VERSION} from conda-forge into {home}", file=sys.stderr)
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
        # Its own process, because the installer runs an event loop and we may be inside one.
        command = [sys.executable, "-m", "nexus_temporal.host.install", scratch, VERSION]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise InputError(
                f"Cannot install Temporal ({reason}). Put `temporal` {VERSION} or later on PATH."
            )
        with contextlib.suppress(OSError):  # another command has just installed it
            Path(scratch, "prefix").rename(home)
    return str(installed)


def has_loader(program: str) -> bool:
    return os.uname().machine == "x86_64" and os.path.exists(_LOADER) and Path(program) == _installed()


def _is_recent(program: str) -> bool:
    found = re.search(
        r"(\d+)\.(\d+)", subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    )
    return found is not None and tuple(map(int, found.groups())) >= _OLDEST


def free_port() -> int:
    """Left in TIME_WAIT, so that whoever asks for any port, as the server does, is not given this one."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def check_free(*ports: int) -> None:
    for port in ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            raise InputError(f"Port {port} is in use. Choose another.") from None


class Server:
    """Starts at once, and dies with this process. The owner of a private one syncs its log to disk."""

    def __init__(
        self, folder: Path, port: int | None = None, ui_port: int | None = None, *, is_private: bool = False
    ):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.database = folder / "temporal.db"
        self._log = folder / "server.log"
        program = binary()
        command = [_LOADER, program] if is_private and has_loader(program) else [program]
        command += ["server", "start-dev", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--ui-port", str(ui_port)] if ui_port else ["--headless"]
        command += ["--db-filename", str(self.database), "--log-level", "error", "--disable-config-file"]
        for pragma in ("journal_mode=WAL", f"synchronous={'NORMAL' if is_private else 'FULL'}"):
            command += ["--sqlite-pragma", pragma]
        for name, value in (_SETTINGS | _PRIVATE_SETTINGS if is_private else _SETTINGS).items():
            command += ["--dynamic-config-value", f"{name}={value}"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", f"{_WITH_LAX_TIMERS}; {_WITH_LIFELINE}", "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={"PATH": os.environ.get("PATH", ""), "HOME": str(folder), "GOGC": _HEAP_GROWTH},
                start_new_session=True,  # Ctrl-C is for us, and we still need the server then
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_until_up(self) -> None:
        """Until it announces itself, which is a second after it first answers."""
        for _ in self._while_starting():
            if b"Server:" in self._log.read_bytes():
                return
            time.sleep(0.02)

    async def connect(self, **options: Any) -> "Client":
        """As soon as it answers."""
        from nexus_temporal.host.connection import open_client

        tries = self._while_starting()
        while True:
            next(tries)
            with contextlib.suppress(OSError, RuntimeError):  # not listening, or not healthy yet
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
                return await open_client(self.address, **options)
            await asyncio.sleep(0.02)

    def _while_starting(self) -> Iterator[None]:
        deadline = time.monotonic() + _START_SECONDS
        while self.is_running and time.monotonic() < deadline:
            yield
        last_words = self._log.read_text(errors="replace").strip()[-600:]
        raise StoppedError(f"The embedded Temporal did not start: {last_words}")

    def stop(self) -> None:
        """Its database is safe against a kill, and a graceful stop takes seconds."""
        if self.is_running:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
