"""A results.db that this process has taken in order to execute its runs."""

import contextlib
import dataclasses
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from temporalio.service import RPCError, RPCStatusCode

from nexus_temporal.agents import task
from nexus_temporal.config import overrides as config_overrides
from nexus_temporal.config.keys import ApiKey
from nexus_temporal.config.models import BatchConfig, BatchItem, RunInput
from nexus_temporal.config.problems import at, parse
from nexus_temporal.config.secrets import Secrets
from nexus_temporal.errors import InputError
from nexus_temporal.host import code, sync
from nexus_temporal.host.connection import Cluster, connect
from nexus_temporal.host.driver import Driver
from nexus_temporal.host.lookout import Lookout
from nexus_temporal.host.private import Private, Say
from nexus_temporal.host.submission import is_open
from nexus_temporal.jsondata import dumps_text, loads
from nexus_temporal.results import intake
from nexus_temporal.results.database import get_metadata, open_for_writing, set_metadata
from nexus_temporal.runtime.run import Middleware
from nexus_temporal.validation import check_code, check_prices
from nexus_temporal.workflow.site import Site, this_process

_KEY_REFERENCES = """SELECT DISTINCT json_extract(value, '$.api_key') AS reference
                     FROM runs, json_each(config, '$.openai_clients') WHERE reference NOT NULL"""


class BusyError(InputError):
    pass


def remembered_cluster(db: sqlite3.Connection) -> Cluster | None:
    text = get_metadata(db, "cluster")
    return Cluster(**loads(text)) if text else None


def import_folders(db: sqlite3.Connection, path: Path) -> list[str]:
    """Where the batch's modules were last found. A file that has moved looks beside itself and here first."""
    known, home = loads(get_metadata(db, "import_folders") or "[]"), str(path.absolute().parent)
    return [*known, home] if get_metadata(db, "home") in (None, home) else [home, str(Path.cwd()), *known]


class Batch:
    def __init__(
        self, path: Path, folder: Path, db: sqlite3.Connection, export_db: sqlite3.Connection, say: Say
    ):
        self.path, self.db, self.export_db, self.say = path, db, export_db, say
        self.private = Private(folder, export_db, say)
        self._folder = folder
        self.use(remembered_cluster(db))

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path: Path, say: Say, *, create: bool = False) -> AsyncIterator["Batch"]:
        """Takes the lock, and recovers what a crash left. A new file that gets no runs is removed again."""
        real = path.resolve()
        folder, is_new = real.with_name(f"{real.name}.temporal"), not real.exists()
        with contextlib.ExitStack() as stack:
            if not (is_new and create):  # a file that is not ours gets no folder beside it
                open_for_writing(path, create=create).close()
            try:
                folder.mkdir(mode=0o700, exist_ok=True)
                stack.enter_context(FileLock(folder / "lock", timeout=0.5))
            except Timeout:
                raise BusyError(
                    f"Another command is executing {path}. Watch it: nexus inspect-batch -d {path}"
                ) from None
            except OSError as error:
                raise InputError(
                    f"{path}: {error.strerror}. Check that its folder exists and can be written."
                ) from None
            db, export_db = (
                stack.enter_context(contextlib.closing(open_for_writing(path, create=create))) for _ in "12"
            )
            batch = cls(path, folder, db, export_db, say)
            try:
                await batch.private.recover()
                yield batch
            finally:
                if is_new and not db.execute("SELECT 1 FROM runs UNION ALL SELECT 1 FROM cursors").fetchone():
                    db.close()
                    export_db.close()
                    real.unlink()
                    shutil.rmtree(folder)

    def use(self, cluster: Cluster | None) -> None:
        known = remembered_cluster(self.db)
        if is_open(self.db) and known and (cluster is None or cluster.task_queue != known.task_queue):
            raise InputError(
                f"{self.path} is running at {known.address} on the task queue {known.task_queue}. "
                "Wait for it, or stop it with `nexus cancel`."
            )
        self.cluster = cluster
        self.secrets = Secrets(None if cluster else self._folder / "secrets.json")

    @property
    def is_running(self) -> bool:
        """Whether a submission has not been projected to its end."""
        return is_open(self.db)

    @property
    def config(self) -> BatchConfig:
        return BatchConfig(**loads(get_metadata(self.db, "batch_config") or "{}"))

    def configure(self, config: BatchConfig) -> None:
        set_metadata(self.db, "batch_config", dumps_text(config.model_dump()))

    def add(self, items: Iterable[BatchItem], folder: Path, **if_changed: Any) -> list[str]:
        """The caller holds a transaction, and calls `secrets.save` once it has committed."""
        folders = list(dict.fromkeys([str(folder.absolute()), str(Path.cwd())]))
        set_metadata(self.db, "import_folders", dumps_text(folders))
        set_metadata(self.db, "home", str(self.path.absolute().parent))
        code.search(folders)
        return intake.add(self.db, self._admitted(items), **if_changed)

    def _admitted(self, items: Iterable[BatchItem]) -> Iterator[BatchItem]:
        for item in items:
            assert isinstance(item.config, RunInput)
            yield item.model_copy(update={"config": self.admit(item.run_id, item.config)})

    def admit(self, run_id: str, config: RunInput) -> RunInput:
        """The config as it may be stored. Raises InputError if it could not run."""
        with at(f"the run {run_id!r}"):
            config = self.secrets.seal(config)
            if self.cluster is None:
                self.secrets.check(config)
                code.check_runnable_here(config)
            else:
                with contextlib.suppress(code.MissingModuleError):  # only the workers need have it
                    code.load(task.modules(config))
                    check_code(config)
        return config

    def override(self, overrides: Sequence[str]) -> None:
        """Apply KEY=VALUE to the batch's config and to its unfinished runs."""
        code.search(import_folders(self.db, self.path))
        of_batch = [text for text in overrides if text.startswith("batch_config.")]
        changed = config_overrides.override({"batch_config": self.config.model_dump()}, of_batch)
        self.configure(parse(BatchConfig, changed["batch_config"], "batch_config"))
        if of_runs := [text for text in overrides if text not in of_batch]:
            rows = self.db.execute("SELECT run_id FROM runs WHERE status != 'success'").fetchall()
            items = (intake.stored_item(self.db, row[0], of_runs) for row in rows)
            intake.add(self.db, self._admitted(items))

    def prepare_to_run(self, run_ids: Sequence[str], checked: Sequence[str] = ()) -> None:
        """Load and check the code of the runs that were not admitted just now."""
        code.search(import_folders(self.db, self.path))
        has_budget, skipped = self.config.max_cost is not None, set(checked)
        for run_id in run_ids:
            if has_budget or (self.cluster is None and run_id not in skipped):
                text = self.db.execute("SELECT config FROM runs WHERE run_id = ?", (run_id,)).fetchone()[0]
                config = RunInput.model_validate_json(text)
                with at(f"the run {run_id!r}"):
                    if self.cluster is None:
                        code.check_runnable_here(config)
                    if has_budget:
                        check_prices(config, "batch_config.max_cost")
        code.cover_registered()

    async def attach(self, batch_id: str | None) -> None:
        """Make this file the projection of a batch that is on the cluster."""
        assert self.cluster is not None
        own = get_metadata(self.db, "batch_id") or ""
        if batch_id not in (None, own) and (
            self.is_running or self.db.execute("SELECT 1 FROM runs").fetchone()
        ):
            raise InputError(f"{self.path} holds the batch {own}. Sync {batch_id} to a new file.")
        client = (await connect(self.cluster)).client
        try:
            queue = (await client.get_workflow_handle(batch_id or own).describe()).task_queue
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            if not get_metadata(self.db, "cluster"):
                raise InputError(
                    f"There is no workflow {batch_id or own} in the namespace {client.namespace} at "
                    f"{self.cluster.address}. Check the id; retention may also have removed it."
                ) from None
            queue = self.cluster.task_queue
        set_metadata(self.db, "batch_id", batch_id or own)
        self._remember(dataclasses.replace(self.cluster, task_queue=queue, namespace=client.namespace))

    def _remember(self, cluster: Cluster) -> None:
        self.cluster = cluster
        set_metadata(self.db, "cluster", dumps_text(dataclasses.asdict(cluster)))

    async def catch_up(self) -> str | None:
        """Project what the cluster has done since this file last looked."""
        if self.cluster is None or not (is_open(self.db) or get_metadata(self.db, "cluster")):
            return None
        return await sync.catch_up(self.export_db, await connect(self.cluster), self.say)

    @contextlib.asynccontextmanager
    async def driver(
        self, middleware: Sequence[Middleware] = (), echo: Callable[[str], None] = lambda text: None
    ) -> AsyncIterator[Driver]:
        db, export_db, say = self.db, self.export_db, self.say
        if self.cluster:
            connection = await connect(self.cluster)
            self._remember(dataclasses.replace(self.cluster, namespace=connection.client.namespace))
            yield Driver(db, export_db, connection, say, Lookout(db, connection, say).watch)
            return
        set_metadata(db, "cluster", None)
        # A tool can print the key of a run that finished long ago.
        for key in filter(None, (ApiKey.parse(row[0]) for row in db.execute(_KEY_REFERENCES).fetchall())):
            self.secrets.mask(key)
        site = Site(self.secrets, True, this_process(), middleware=middleware, echo=echo)
        async with self.private.running(site) as (connection, service):
            yield Driver(db, export_db, connection, say, self.private.supervise, service.activities)
