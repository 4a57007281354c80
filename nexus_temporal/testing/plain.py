"""Runs a config with no server: the same engine and the same calls, and nothing recorded."""

import asyncio
import concurrent.futures
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from nexus_temporal.activity.model import Models
from nexus_temporal.activity.outcome import Try, TryAgain
from nexus_temporal.activity.tool import run_tool
from nexus_temporal.blobs import open_store
from nexus_temporal.config.models import BatchItem, RunInput, RunOutput
from nexus_temporal.config.secrets import Secrets
from nexus_temporal.config.sources import prepare
from nexus_temporal.errors import EndpointError, EndpointRefusedError, FrameworkError
from nexus_temporal.execution.backend import Backend
from nexus_temporal.execution.execution import Execution, software
from nexus_temporal.execution.own_loop import run_on_own_loop
from nexus_temporal.host import code
from nexus_temporal.journal.calls import Call, Ticket
from nexus_temporal.journal.notes import Began
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Step
from nexus_temporal.journal.transcript import Delta
from nexus_temporal.jsondata import dumps
from nexus_temporal.runtime.executor import Token
from nexus_temporal.sandboxing.pool import SandboxPool


class _Direct(Backend):
    """The task has a loop to itself, and its calls run on the caller's."""

    def __init__(self, folder: Path) -> None:
        self.models = Models(Secrets(None))
        self.pool = SandboxPool(folder, open_store(str(folder / "blobs")))
        self.outer = asyncio.get_running_loop()
        self.execution: Execution | None = None

    async def perform(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        step = await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._tries(call, on_token), self.outer)
        )
        return msgspec.json.decode(dumps(step), type=Step)

    async def _tries(self, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        for number in itertools.count(1):
            try:
                if call.tool:
                    return await run_tool(Try(call, number), self.pool, lambda text: None)
                return await self.models.call(Try(call, number), "", self._fetch, on_token)
            except TryAgain as again:
                await asyncio.sleep(again.delay)
            except EndpointRefusedError as refusal:  # there is no batch to pause
                return Try(call, number).raised(EndpointError(refusal.message, is_retryable=False))
        raise AssertionError

    def release_slot(self) -> None:
        assert self.execution is not None
        waits = list(self.execution.flights.waiting.values())
        if endless := [wait for wait in waits if wait.deadline is None]:
            problem = f"the run waits for the {endless[0].kind} {endless[0].name}"
            advice = (
                "under run_plain nobody can give it. Set a timeout, or answer for the call in a listener."
            )
            self.execution.ledger.fail(FrameworkError(f"{problem}, and {advice}", is_fatal=True))

    async def _fetch(self, tip: str, count: int) -> Delta:
        assert self.execution is not None
        return self.execution.engine.transcripts.page(tip, count)


async def run_plain(config: RunInput | dict[str, Any], upstream: dict[str, Any] | None = None) -> RunOutput:
    """For unit tests of tasks and agents. Tools and model calls are real, and a crash loses everything."""
    prepared = prepare(BatchItem(run_id="run", config=config)).config
    assert isinstance(prepared, RunInput)
    code.search(())
    code.check_loadable(prepared)
    software()
    with tempfile.TemporaryDirectory() as folder:
        backend = _Direct(Path(folder))
        cancelled: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def execute() -> RunOutput:
            execution = backend.execution = Execution(Ticket("plain", "run"), prepared, Past(), backend)
            asyncio.wrap_future(cancelled).add_done_callback(lambda _: execution.cancel("cancelled"))
            ended = await execution.run(upstream or {}, Began({}), outer_loop=backend.outer)
            assert ended is not None
            return RunOutput.model_validate_json(bytes(ended.output))

        running = asyncio.create_task(asyncio.to_thread(run_on_own_loop, execute()))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            cancelled.set_result(None)
            await running
            raise
        finally:
            await backend.models.gateway.close()
            await backend.pool.close()
