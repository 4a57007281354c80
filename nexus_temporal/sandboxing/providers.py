"""The providers `bubblewrap` and `local`, and how a config names a provider."""

import inspect
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import ValidationError

from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.errors import InputError
from nexus_temporal.runtime import registry
from nexus_temporal.sandboxing.folder import FolderProvider
from nexus_temporal.sandboxing.protocol import RuntimeProvider, SandboxError

P = TypeVar("P", bound=type[RuntimeProvider])

_GET_BUBBLEWRAP = (
    "The sandbox provider `bubblewrap` needs the program bwrap, which is not on PATH. Install it with "
    "`apt install bubblewrap` or `dnf install bubblewrap`. It is for Linux only: elsewhere, run the worker "
    "in a Linux machine, or name the provider `local`, which isolates nothing."
)

# Not all of /usr and /etc: projects live in /usr/src, and credentials in /etc.
_PROGRAMS = ["bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"]
_SETTINGS = ["alternatives", "fonts", "ld.so.cache", "mime.types", "os-release", "protocols", "services"]
_SYSTEM = [
    *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _PROGRAMS),
    *(f"/etc/{name}" for name in _SETTINGS),
]
_NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust"]
_OWN_SETTINGS = {
    "passwd": "sandbox:x:1000:1000::/workspace:/bin/bash\n",
    "group": "sandbox:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def runtime_provider(name: str) -> Callable[[P], P]:
    """Register a `RuntimeProvider` class under the name that configs give in `runtime_provider`."""
    if not isinstance(name, str):
        raise InputError('@runtime_provider takes a name, as in @runtime_provider("docker").')

    def decorate(provider: P) -> P:
        methods = [method for method in vars(RuntimeProvider) if not method.startswith("_")]
        if missing := [method for method in methods if not hasattr(provider, method)]:
            raise InputError(f"the provider {name!r} lacks the methods {', '.join(missing)}.")
        registry.register("provider", name, provider)
        return provider

    return decorate


@runtime_provider("bubblewrap")
class Bubblewrap(FolderProvider):
    """Linux namespaces: the workspace, the worker's programs read-only, and nothing else."""

    network: bool = False

    @property
    def isolated(self) -> bool:
        return not self.network

    async def start(self, folder: Path) -> dict[str, Any]:
        description = await super().start(folder)
        for name, text in _OWN_SETTINGS.items():
            (folder / name).write_text(text)
        return description | {"network": self.network}

    def ulimits(self) -> dict[str, int]:
        return super().ulimits() | {"-u": 1024}  # counted within the sandbox's user namespace

    def wrap(self, argv: list[str]) -> list[str]:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise SandboxError(_GET_BUBBLEWRAP, is_retryable=False)
        command = [os.path.abspath(bwrap), "--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
        command += ["--die-with-parent", "--as-pid-1", "--new-session"]
        command += ["--uid", "1000", "--gid", "1000", "--hostname", "sandbox"]
        for name in _OWN_SETTINGS:
            command += ["--ro-bind", str(self._folder / name), f"/etc/{name}"]
        for path in filter(os.path.exists, _SYSTEM + _NETWORK if self.network else _SYSTEM):
            command += ["--ro-bind", path, path]
        if self.network:
            command.append("--share-net")
        # Nothing writable is in memory, where no limit would bound it.
        command += ["--proc", "/proc", "--dev", "/dev", "--bind", str(self.scratch), "/dev/shm"]
        command += ["--bind", str(self.scratch), "/tmp", "--bind", str(self.workspace), "/workspace"]
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/workspace", "--", *argv]

    def explain_failure(self, reason: str) -> str:
        if reason.startswith("bwrap:"):
            reason += ". bubblewrap needs unprivileged user namespaces: see docs/sandbox.md."
        return super().explain_failure(reason)


@runtime_provider("local")
class Local(FolderProvider):
    """A plain temporary folder. Commands can do whatever the worker's user can."""

    mount: ClassVar[str | None] = None

    def wrap(self, argv: list[str]) -> list[str]:
        return argv

    def environment(self) -> dict[str, str]:
        return super().environment() | {"TMPDIR": str(self.scratch)}

    def display(self, output: bytes) -> bytes:
        return output.replace(bytes(self.workspace), b"~").replace(bytes(self.scratch), b"$TMPDIR")


def create(config: ProviderConfig) -> RuntimeProvider:
    """The provider that a config names, not yet started. Does no I/O."""
    try:
        provider: type[RuntimeProvider] = registry.find("provider", config.name)
    except InputError as error:
        raise InputError(f"runtime_provider.name: {error}") from None
    accepted = inspect.signature(provider).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for key in config.arguments:
            if key not in accepted:
                hint = registry.suggest(key, accepted)
                raise InputError(f"runtime_provider.{key}: {config.name} has no such argument.{hint}")
    try:
        return provider(**config.arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(["runtime_provider", *map(str, fault["loc"])])
        raise InputError(f"{place}: {fault['msg']}.") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"runtime_provider: {config.name}: {error}") from None


def check(provider: ProviderConfig) -> None:
    """Raise InputError for an unknown name or argument. Does no I/O."""
    create(provider)


def check_installed(provider: ProviderConfig) -> None:
    """Raise InputError if this machine lacks the provider's program."""
    if isinstance(create(provider), Bubblewrap) and shutil.which("bwrap") is None:
        raise InputError(_GET_BUBBLEWRAP)
