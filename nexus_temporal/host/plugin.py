"""Serving runs from a cluster: as a plugin of any Temporal worker, or as a worker of our own."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import timedelta
from pathlib import Path

import platformdirs
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import WorkerConfig

from nexus_temporal.config.secrets import Secrets
from nexus_temporal.errors import InputError
from nexus_temporal.host import code
from nexus_temporal.host.connection import connect_to, open_storage, with_codec
from nexus_temporal.host.service import WORKFLOWS, Service, make_worker
from nexus_temporal.runtime.run import Middleware
from nexus_temporal.workflow.site import Site, sites, this_process


class NexusPlugin(SimplePlugin):
    """Give it to `temporalio.client.Client.connect(plugins=[...])`, and that client's worker serves runs.

    Args:
        imports: The only modules that configs may name.
        env: The only variables that configs may refer to, besides OPENAI_API_KEY.
        blob_store: A shared folder or `s3://bucket/prefix`, for large payloads and sandboxes.
        key_file: Encrypts payloads and blobs.
        middleware: Added to every run.
        allow_local_sandbox: Accept the provider `local`, which gives a submitter this worker's shell.
    """

    def __init__(
        self,
        imports: Sequence[str],
        *,
        env: Sequence[str] = (),
        blob_store: str | None = None,
        key_file: str | Path | None = None,
        middleware: Sequence[Middleware] = (),
        allow_local_sandbox: bool = False,
    ) -> None:
        code.search(())
        code.load(imports)
        store, key = open_storage(blob_store, key_file)
        site = Site(Secrets(None, env), store is not None, this_process(), tuple(imports), middleware)
        sandboxes = platformdirs.user_cache_path("nexus-temporal") / "sandboxes"
        self.service = Service(site, store, sandboxes, allow_local=allow_local_sandbox)
        self._queue = ("", "")
        self._workers, self._stack = 0, contextlib.AsyncExitStack()

        def converter(given: DataConverter | None) -> DataConverter:
            return with_codec(given or DataConverter.default, store, key)

        self.converter = converter
        super().__init__(
            "nexus-temporal",
            data_converter=converter,
            activities=self.service.activities.all(),
            workflows=WORKFLOWS,
            run_context=self._serving,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        self._queue = (config["client"].namespace, config["task_queue"])
        sites[self._queue] = self.service.site
        return super().configure_worker(config)

    @contextlib.asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        """A client's workers share one service, from the first that starts to the last that stops."""
        self._workers += 1
        try:
            if self._workers == 1:
                await self._stack.enter_async_context(self.service.serving(*self._queue))
            yield
        finally:
            self._workers -= 1
            if not self._workers:
                await self._stack.aclose()


async def serve(
    plugin: NexusPlugin,
    address: str,
    task_queue: str,
    *,
    max_calls: int,
    drain_timeout: float,
    metrics: str | None,
    say: Callable[[str], None],
) -> int:
    """Serve until SIGTERM or SIGINT, and then let the calls under way finish."""
    telemetry = TelemetryConfig(metrics=PrometheusConfig(bind_address=metrics) if metrics else None)
    try:
        runtime = Runtime(telemetry=telemetry)
    except ValueError as error:
        raise InputError(f"--metrics {metrics}: {error}. Give a free IP:PORT.") from None
    client = await connect_to(address, data_converter=plugin.converter(None), runtime=runtime)
    worker = make_worker(client, task_queue, plugin.service, max_calls, timedelta(seconds=drain_timeout))
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with plugin.service.serving(client.namespace, task_queue), worker:
        say(f"Serving the task queue {task_queue} at {address}.")
        await stop.wait()
        say(f"Draining: {len(plugin.service.activities.running)} calls are under way. Signal again to leave.")
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
    return 0
