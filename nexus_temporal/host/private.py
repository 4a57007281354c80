"""A command's private Temporal and worker, and their state in DB.temporal/.

That state only ever runs ahead of results.db. It is projected and deleted at a clean stop, or by the next
command after a crash; the runs then go on from their journals. So no old workflow is ever resumed.
"""

import asyncio
import contextlib
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal import disk
from nexus_temporal.blobs import open_store
from nexus_temporal.cipher import load_key
from nexus_temporal.errors import StoppedError
from nexus_temporal.host.connection import RETENTION, Connection, quiet_runtime
from nexus_temporal.host.effects import EffectLog
from nexus_temporal.host.exporter import Exporter
from nexus_temporal.host.private_converter import private_converter
from nexus_temporal.host.server import Server
from nexus_temporal.host.submission import find_submission
from nexus_temporal.results import selection
from nexus_temporal.results.database import get_metadata, set_metadata, transaction
from nexus_temporal.sandboxing.mirror import delete_tree
from nexus_temporal.workflow.messages import TASK_QUEUE
from nexus_temporal.workflow.site import Site

if TYPE_CHECKING:
    from temporalio.worker import Worker

    from nexus_temporal.host.service import Service

# Not "default", which deletes histories after a day: a crashed batch may lie for months.
_NAMESPACE = "nexus"
_MAX_CALLS = 20_000
_GRACE_SECONDS = 0.7  # for calls in flight when we stop
_SHUTDOWN_SECONDS = 1.0
_RESTARTS = 3
_HAS_DIED = "The embedded Temporal server has died."

Say = Callable[[str], None]


class Private:
    def __init__(self, folder: Path, db: sqlite3.Connection, say: Say) -> None:
        """`db` is the exporter's connection."""
        self._folder, self._db, self._say = folder, db, say
        self._batch_id = get_metadata(db, "batch_id")
        self._latest = folder / "latest"
        self._server: Server
        self._is_full = f"The disk that holds {folder.parent} is full. Free some space."

    async def recover(self) -> None:
        """Make results.db whole after a crash, or mark the runs for which that cannot be done."""
        db, token = self._db, get_metadata(self._db, "executor")
        batch_id, _, latest = (self._latest.read_text() if self._latest.exists() else "").rpartition(" ")
        is_outdated = batch_id == self._batch_id and latest not in self._sessions()
        is_whole = token is None
        if token and (live := self._folder / token).exists() and not EffectLog(live).is_behind(db):
            disk.Reserve(live).release()
            with self._server_for(live):
                await self._project(await self._reach(live), live)
            is_whole = True
        if is_outdated or not is_whole:
            with transaction(db):
                changed = db.execute("UPDATE runs SET suspect = 1 WHERE status != 'success'").rowcount
                selection.release(db)
                set_metadata(db, "executor", None)
                if is_outdated:
                    self._add_session(latest)
            if changed:
                self._say(
                    "This results.db may lack steps: it was copied without a clean stop, or is an older "
                    f"copy. Side effects of its {changed:,} unfinished runs will need `nexus resolve`."
                )
        for stale in self._folder.glob("live-*"):
            if EffectLog(stale).has_begun:
                disk.Reserve(stale).release()
                stale.rename(stale.with_name(stale.name.replace("live-", "set-aside-")))
            else:
                delete_tree(stale)

    @contextlib.asynccontextmanager
    async def running(self, site: Site) -> AsyncIterator[tuple[Connection, "Service"]]:
        live = self._folder / f"live-{uuid.uuid4().hex[:12]}"
        live.mkdir(mode=0o700)
        self._reserve = disk.Reserve(live)
        self._reserve.take()
        self._check_room()
        load_key(live / "key", create=True)
        with self._server_for(live):
            from nexus_temporal.host.service import Service, make_worker  # slow, so while the server starts

            connection = await self._reach(live)
            self._begin(live)
            service = Service(site, connection.store, live / "sandboxes", allow_local=True)
            service.activities.before_and_after_effect = EffectLog(live).write
            worker = make_worker(connection.client, TASK_QUEUE, service, _MAX_CALLS, timedelta(days=7))
            async with service.serving(_NAMESPACE, TASK_QUEUE):
                self._polling = asyncio.create_task(worker.run())
                try:
                    yield connection, service
                finally:
                    await self._finish(connection, live, worker, service)

    @contextlib.contextmanager
    def _server_for(self, live: Path) -> Iterator[None]:
        self._server = Server(live, is_private=True)
        try:
            yield
        finally:
            self._server.stop()

    def _restart_server(self, live: Path, port: int | None = None) -> None:
        self._server.stop()
        self._server = Server(live, port, is_private=True)

    async def _finish(self, connection: Connection, live: Path, worker: "Worker", service: "Service") -> None:
        async def keep_server_up() -> None:
            """Results in flight need somewhere to go, and a full disk can kill it a moment later."""
            for _ in range(_RESTARTS):
                while self._server.is_running:
                    await asyncio.sleep(0.05)
                self._restart_server(live, self._server.port)

        def stop_server() -> None:
            keeper.cancel()
            self._server.stop()

        was_full = self._reserve.is_needed
        self._reserve.release()
        keeper = asyncio.create_task(keep_server_up())
        try:
            await self._wind_down(worker, service)
            await _despite_cancels(self._project(connection, live, stop_server))
        except RPCError as error:  # its state stays, for the next command to recover
            raise StoppedError(self._is_full if was_full else _HAS_DIED) from error
        finally:
            stop_server()

    async def supervise(self) -> None:
        """Raises StoppedError when the batch cannot go on."""
        wal = self._server.database.with_name(f"{self._server.database.name}-wal")
        while True:
            await asyncio.sleep(0.5)
            self._check_room()
            if not self._server.is_running:
                raise StoppedError(_HAS_DIED)
            if self._polling.done():
                raise StoppedError(f"The worker has failed: {self._polling.exception()}")
            with contextlib.suppress(FileNotFoundError):  # the server does not wait for the disk itself
                await asyncio.to_thread(disk.sync, wal)

    def _check_room(self) -> None:
        if self._reserve.is_needed:
            self._reserve.release()
            raise StoppedError(self._is_full)

    def _sessions(self) -> list[str]:
        """By name and not by count, since two copies of a file may each have gone on."""
        return (get_metadata(self._db, "sessions") or "").split()

    def _add_session(self, name: str) -> None:
        set_metadata(self._db, "sessions", " ".join([*self._sessions(), name]))

    def _begin(self, live: Path) -> None:
        db = self._db
        EffectLog(live).begin(db)
        with transaction(db):
            set_metadata(db, "executor", live.name)
            self._add_session(live.name)
            set_metadata(db, "last_submission", None)
        # A copy of the main file alone must say that it was in use.
        db.execute("PRAGMA wal_checkpoint(FULL)")
        draft = live / "latest"
        draft.write_text(f"{self._batch_id} {live.name}")
        draft.replace(self._latest)
        disk.sync(self._folder)

    async def _reach(self, live: Path, tries: int = _RESTARTS) -> Connection:
        """Starts the server again if it dies at once: another process may take a port that it found free."""
        try:
            return await self._connect(live)
        except (StoppedError, RPCError):
            if tries == 1 or self._server.is_running:
                raise
        self._restart_server(live)
        return await self._reach(live, tries - 1)

    async def _connect(self, live: Path) -> Connection:
        key = load_key(live / "key", create=False)
        store = open_store(str(live / "blobs"))
        converter = private_converter(store, key, may_have_blobs=EffectLog(live).has_begun)
        client = await self._server.connect(
            namespace=_NAMESPACE, data_converter=converter, runtime=quiet_runtime()
        )
        request = RegisterNamespaceRequest(
            namespace=_NAMESPACE, workflow_execution_retention_period=RETENTION
        )
        try:
            await client.workflow_service.register_namespace(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.ALREADY_EXISTS:
                raise
        return Connection(client, TASK_QUEUE, store, is_private=True)

    async def _wind_down(self, worker: "Worker", service: "Service") -> None:
        """Take no more work. Calls in flight get a moment, and a `once` tool all the time that it needs."""
        running, cancel = service.activities.running, service.site.cancellers
        stopping = asyncio.create_task(worker.shutdown())
        deadline, named = time.monotonic() + _GRACE_SECONDS, set[str]()
        with contextlib.suppress(asyncio.CancelledError):  # a second interrupt
            while running or (time.monotonic() < deadline and not stopping.done() and not named):
                for step in list(running.values()) if time.monotonic() > deadline else ():
                    if step.effects != "once":
                        cancel.get(step.id, lambda: None)()
                    elif step.id not in named:
                        named.add(step.id)
                        self._say(
                            f"Waiting for {step.name} in {step.run_id!r} to return. Ctrl-C again to leave it."
                        )
                await asyncio.sleep(0.02)
        service.activities.is_closed = True
        for stop in list(cancel.values()):
            stop()
        await _despite_cancels(asyncio.wait([stopping], timeout=_SHUTDOWN_SECONDS))

    async def _project(
        self, connection: Connection, live: Path, then: Callable[[], None] = lambda: None
    ) -> None:
        db = self._db
        if await find_submission(db, connection.client):
            await Exporter(db, connection, self._say).catch_up()
        EffectLog(live).settle(db, connection.store)
        with transaction(db):
            selection.release(db)
            set_metadata(db, "executor", None)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        then()
        await asyncio.to_thread(delete_tree, live)


async def _despite_cancels(work: Awaitable[object]) -> None:
    task = asyncio.ensure_future(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()
