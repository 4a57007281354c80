"""The Python API: `run`, `run_batch`, and a `Client` for callers that submit as they go."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import sys
import tempfile
from collections.abc import AsyncIterator, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nexus_temporal.config.models import BatchConfig, BatchItem, RunInput, RunOutput
from nexus_temporal.config.problems import parse
from nexus_temporal.config.sources import prepare
from nexus_temporal.errors import StoppedError
from nexus_temporal.host.batch import Batch
from nexus_temporal.host.connection import Cluster
from nexus_temporal.host.driver import Driver
from nexus_temporal.jsondata import plain
from nexus_temporal.results import decisions, selection
from nexus_temporal.results.database import get_metadata, open_for_reading, transaction
from nexus_temporal.results.outputs import output_of
from nexus_temporal.results.selection import Selection
from nexus_temporal.runtime.run import Middleware
from nexus_temporal.workflow.messages import TASK_QUEUE

logger = logging.getLogger("nexus_temporal")

PathLike = str | os.PathLike[str]
Items = Iterable[BatchItem | dict[str, Any]]
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Completed:
    run_id: str
    status: str
    reward: float | None
    output: RunOutput
    cursor: int  # give it to `as_completed` to go on after this run


class Client:
    """Executes runs into one results.db. Use `async with Client.connect(...)`, or await it and `close()`."""

    def __init__(self, path: Path, cluster: Cluster | None, middleware: Sequence[Middleware]) -> None:
        self._path, self._cluster, self._middleware = path, cluster, middleware
        self._ready: asyncio.Future[tuple[Batch, Driver]] | None = None
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._changing = asyncio.Lock()  # held to submit or to cancel

    @classmethod
    def connect(
        cls,
        address: str | None = None,
        *,
        db: PathLike = "results.db",
        task_queue: str = TASK_QUEUE,
        blob_store: str | None = None,
        key_file: str | None = None,
        middleware: Sequence[Middleware] = (),
    ) -> Self:
        """With no address, this process runs Temporal and the worker, unless `db` remembers a cluster.

        `middleware` is added to the runs of that worker.
        """
        return cls(
            Path(db), Cluster(address, task_queue, blob_store, key_file) if address else None, middleware
        )

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._ready is None:
            self._ready = asyncio.get_running_loop().create_future()
            self._serving = asyncio.create_task(self._serve(self._ready))
        try:
            await asyncio.wait([self._ready, self._serving], return_when=asyncio.FIRST_COMPLETED)
            self._batch, self._driver = self._ready.result() if self._ready.done() else self._serving.result()
        except asyncio.CancelledError:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop cleanly. Runs on a cluster go on; others resume when they are submitted again."""
        if not self._serving.done():
            self._serving.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._serving

    async def _serve(self, ready: "asyncio.Future[tuple[Batch, Driver]]") -> tuple[Batch, Driver]:
        """One task holds the server for its whole life, so it stops cleanly however the caller leaves."""
        async with Batch.open(self._path, logger.warning, create=True) as batch:
            batch.use(self._cluster or batch.cluster)
            await batch.catch_up()
            async with batch.driver(self._middleware, _echo) as driver:
                ready.set_result((batch, driver))
                while True:
                    self._has_work.clear()
                    await driver.follow()
                    if not self._has_work.is_set():
                        self._is_idle.set()
                    await self._has_work.wait()

    async def submit(
        self,
        items: Items = (),
        *,
        batch_config: BatchConfig | dict[str, Any] | None = None,
        retry_failed: int = 0,
    ) -> "BatchHandle":
        """Add these items, and execute those that have not succeeded. With none, resume the whole batch."""
        async with self._changing:
            self._check()
            batch = self._batch
            with transaction(batch.db):
                if batch_config is not None:
                    batch.configure(parse(BatchConfig, plain(batch_config), "batch_config"))
                given = batch.add(map(prepare, items), Path(sys.path[0]))
                chosen = selection.choose(batch.db, Selection(only=given or None))
                batch.prepare_to_run(chosen, given)
            batch.secrets.save()
            await self._driver.submit(chosen, retry_failed)
            self._is_idle.clear()
            self._has_work.set()
        return BatchHandle(self, given or [row[0] for row in batch.db.execute("SELECT run_id FROM runs")])

    def _check(self) -> None:
        if self._serving.done():
            error = None if self._serving.cancelled() else self._serving.exception()
            raise error or StoppedError("This client is closed.")


class BatchHandle:
    """The runs of one `submit`."""

    def __init__(self, client: Client, run_ids: list[str]) -> None:
        self.run_ids = run_ids
        self.batch_id = get_metadata(client._batch.db, "batch_id")
        self._client, self._db = client, client._batch.db

    async def as_completed(self, cursor: int = 0) -> AsyncIterator[Completed]:
        """Each run as it ends, from the one after `cursor`. Raises StoppedError if the batch pauses."""
        async for run in self._endings(cursor):
            yield Completed(run["run_id"], run["status"], run["reward"], output_of(run), run["finish_order"])

    async def wait(self) -> Mapping[str, RunOutput]:
        """Each run's output by its id, once all have ended."""
        async for _ in self._endings(0, "run_id, finish_order"):
            pass
        return Outputs(self._client._path.absolute(), self.run_ids)

    async def _endings(self, cursor: int, columns: str = "*") -> AsyncIterator[sqlite3.Row]:
        client, db = self._client, self._db
        client._check()
        seen = {row[0] for row in db.execute("SELECT run_id FROM runs WHERE finish_order <= ?", (cursor,))}
        left = set(self.run_ids) - seen
        while left:
            client._check()
            was_idle = client._is_idle.is_set()
            query = f"SELECT {columns} FROM runs WHERE finish_order > ? ORDER BY finish_order LIMIT 64"
            runs = db.execute(query, (cursor,)).fetchall()
            for run in runs:
                cursor = run["finish_order"]
                if run["run_id"] in left:
                    left.remove(run["run_id"])
                    yield run
            if not runs and was_idle:
                reason = get_metadata(db, "paused") or client._driver.failure
                raise StoppedError(reason or f"{len(left)} runs depend on runs that were not submitted.")
            await asyncio.sleep(0 if runs else _POLL_SECONDS)

    def waiting(self) -> list[tuple[str, str, Any]]:
        """The run id, tool and arguments of each call that waits for approval."""
        mine = set(self.run_ids)
        return [
            (run, w.name, w.arguments) for run, w in decisions.waiting(self._db, "approval") if run in mine
        ]

    async def approve(
        self, run_id: str, arguments: dict[str, Any] | None = None, *, call: str | None = None
    ) -> None:
        """Let the call that waits in this run go on, with other arguments if they are given."""
        decisions.answer(self._db, "approve", run_id, call, plain(arguments), every=False)

    async def reject(self, run_id: str, reason: str | None = None, *, call: str | None = None) -> None:
        decisions.answer(self._db, "reject", run_id, call, plain(reason), every=False)

    async def signal(self, run_id: str, name: str, data: Any = None) -> None:
        decisions.send_event(self._db, run_id, name, plain(data))

    async def cancel(self, run_id: str | None = None) -> None:
        """Cancel one run, or all of this handle's that have not ended."""
        client, db = self._client, self._db
        async with client._changing:
            client._check()
            query = "SELECT run_id FROM runs WHERE status IN ('pending', 'running')"
            unfinished, mine = [row[0] for row in db.execute(query)], set(self.run_ids)
            if run_id is not None:
                decisions.cancel(db, run_id)
            elif mine.issuperset(unfinished):
                decisions.cancel(db, None)
                while client._batch.is_running:  # it would take the next submit down with it
                    await asyncio.sleep(_POLL_SECONDS)
                    client._check()
            else:
                for each in filter(mine.__contains__, unfinished):
                    decisions.cancel(db, each)


class Outputs(Mapping[str, RunOutput]):
    """Reads each output from results.db when it is asked for."""

    def __init__(self, path: Path, run_ids: list[str]) -> None:
        self._path, self._run_ids = path, dict.fromkeys(run_ids)

    def __getitem__(self, run_id: str) -> RunOutput:
        if run_id not in self._run_ids:
            raise KeyError(run_id)
        with contextlib.closing(open_for_reading(self._path)) as db:
            return output_of(decisions.find_run(db, run_id))

    def __iter__(self) -> Iterator[str]:
        return iter(self._run_ids)

    def __len__(self) -> int:
        return len(self._run_ids)


def _echo(text: str) -> None:
    (sys.__stdout__ or sys.stdout).write(text)


async def run_batch(
    items: Items = (),
    *,
    db: PathLike = "results.db",
    batch_config: BatchConfig | dict[str, Any] | None = None,
    retry_failed: int = 0,
    **connection: Any,
) -> Mapping[str, RunOutput]:
    """Execute the items that have not succeeded in `db`. Other keywords are those of `Client.connect`."""
    async with Client.connect(db=db, **connection) as client:
        handle = await client.submit(items, batch_config=batch_config, retry_failed=retry_failed)
        return await handle.wait()


async def run(
    run_input: RunInput | dict[str, Any], *, db: PathLike | None = None, run_id: str = "run", **options: Any
) -> RunOutput:
    """A batch of one. Without `db`, nothing of it is kept."""
    with tempfile.TemporaryDirectory() as folder:
        item = BatchItem(run_id=run_id, config=run_input)
        return (await run_batch([item], db=db or Path(folder, "results.db"), **options))[run_id]
