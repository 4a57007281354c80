"""A worker's sandboxes. They are a cache: the truth is the snapshot that each call is given."""

import asyncio
import contextlib
import fcntl
import logging
import os
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterator
from pathlib import Path
from typing import Any

from nexus_temporal.blobs import BlobStore
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.sandboxing import providers
from nexus_temporal.sandboxing.folder import in_thread
from nexus_temporal.sandboxing.mirror import delete_tree
from nexus_temporal.sandboxing.process import uninterrupted
from nexus_temporal.sandboxing.protocol import RuntimeProvider, SandboxError, WorkspaceLimitError
from nexus_temporal.sandboxing.visit import Visit, current_visit

IDLE_SECONDS = 600.0
_PREFIX = "sandbox-"

logger = logging.getLogger(__name__)


class Slot:
    """The place of one run's sandbox, which may not have started."""

    def __init__(self, parent: Path, store: BlobStore | None) -> None:
        self.lock = asyncio.Lock()
        self.holders = 0
        self.expiry: asyncio.TimerHandle | None = None
        self.description: dict[str, Any] = {}
        self.provider: RuntimeProvider | None = None
        self._parent = parent
        self._store = store
        self._cleanup = contextlib.AsyncExitStack()
        self._config: ProviderConfig | None = None
        self._saved: str | None = None  # None while there may be unsaved changes

    @property
    def store(self) -> BlobStore:
        if self._store is None:
            raise SandboxError(
                "A sandbox keeps its files in a blob store, and this worker has none. Give every worker the "
                "same --blob-store: a shared folder, or s3://BUCKET/PREFIX.",
                is_retryable=False,
            )
        return self._store

    async def prepare(self, config: ProviderConfig, workspace: str) -> RuntimeProvider:
        """A running sandbox whose files are exactly `workspace`."""
        store = self.store
        saved, self._saved = self._saved, None
        if self.provider and (self._config, saved) == (config, workspace):
            with contextlib.suppress(OSError, SandboxError, WorkspaceLimitError):
                # Something else, such as a cleaner of temporary files, may have been there since.
                if await self.provider.snapshot(store) == workspace:
                    return self.provider
        await self.stop()
        provider = providers.create(config)
        name = uuid.uuid4().hex[:12]
        folder = self._parent / f"{_PREFIX}{name}"
        self._cleanup.enter_context(_claimed(folder))
        self._cleanup.push_async_callback(in_thread, delete_tree, folder)
        self._cleanup.push_async_callback(provider.stop)
        self.provider, self._config = provider, config
        self.description = {"provider": config.name, "id": name} | await provider.start(folder)
        if workspace:
            await provider.restore(store, workspace)
        return provider

    async def snapshot(self) -> str:
        assert self.provider is not None
        self._saved = await self.provider.snapshot(self.store)
        return self._saved

    async def stop(self) -> None:
        self.provider = self._saved = None
        try:
            await uninterrupted(self._cleanup.aclose())
        except Exception:  # the run's files are safe in the store, so it need not fail
            logger.exception("Could not stop the sandbox %s", self.description)


class SandboxPool:
    """One for each worker. Workers may share `folder`.

    `allow_local=False` refuses the provider `local`, which would give a submitter the worker's shell.
    """

    def __init__(self, folder: Path, store: BlobStore | None, *, allow_local: bool = True) -> None:
        self._folder = folder.absolute()
        self._store = store
        self._allow_local = allow_local
        self._slots: dict[str, Slot] = {}
        self._chores: set[asyncio.Future[None]] = set()
        self._swept = False

    @contextlib.asynccontextmanager
    async def visit(self, run_key: str, provider: ProviderConfig, workspace: str) -> AsyncIterator[Visit]:
        """Make `sandbox()` work for one tool call, on the files of the snapshot `workspace`.

        On exit, unless cancelled, the files are saved and `visit.workspace` is set. Exit may raise
        a fatal error, or WorkspaceLimitError, which is the call's own.
        """
        if not self._swept:
            self._swept = True
            self._begin(in_thread(_sweep, self._folder))
        async with self._holding(run_key) as slot:
            visit = Visit(slot, lambda: self._prepare(slot, provider, workspace), workspace)
            token = current_visit.set(visit)
            try:
                try:
                    yield visit
                finally:
                    current_visit.reset(token)
                    await visit.end_operations()
            except Exception:
                await visit.save()
                raise
            await visit.save()

    async def release(self, run_key: str) -> None:
        """Stop a run's sandbox, if it has one here."""
        async with self._holding(run_key) as slot:
            await slot.stop()

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self._slots)), *self._chores)

    async def _prepare(self, slot: Slot, provider: ProviderConfig, workspace: str) -> RuntimeProvider:
        if not self._allow_local and isinstance(providers.create(provider), providers.Local):
            raise SandboxError(
                "The provider `local` would let a config run anything as this worker. Use `bubblewrap`, or "
                "start the worker with --allow-local-sandbox.",
                is_retryable=False,
            )
        return await slot.prepare(provider, workspace)

    @contextlib.asynccontextmanager
    async def _holding(self, run_key: str) -> AsyncIterator[Slot]:
        """A call that timed out may still be ending when its next try arrives, so they take turns."""
        slot = self._slots.get(run_key) or self._slots.setdefault(run_key, Slot(self._folder, self._store))
        slot.holders += 1
        if slot.expiry:
            slot.expiry.cancel()
        try:
            async with slot.lock:
                yield slot
        finally:
            slot.holders -= 1
            if not slot.holders and slot.provider:
                loop = asyncio.get_running_loop()
                slot.expiry = loop.call_later(IDLE_SECONDS, lambda: self._begin(self.release(run_key)))
            elif not slot.holders:
                del self._slots[run_key]

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.ensure_future(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Make a folder and hold its lock, which the system frees when this process dies."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        with _locked(folder.parent, fcntl.LOCK_SH):  # so that no sweep lists it before it is locked
            folder.mkdir(mode=0o700)
            held.enter_context(_locked(folder, fcntl.LOCK_EX))
        yield


def _sweep(parent: Path) -> None:
    """Delete the sandboxes of dead workers."""
    try:
        with _locked(parent, fcntl.LOCK_EX):
            folders = list(parent.glob(f"{_PREFIX}{'[0-9a-f]' * 12}"))
    except OSError:
        return
    for folder in folders:
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            delete_tree(folder)
