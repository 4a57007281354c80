"""The runtime inside workflows whose worker has its cache off."""

import asyncio
import os
import signal
import sys
import time
from typing import NamedTuple

import pytest
from temporalio.client import Client, WorkflowFailureError

from nexus_temporal.host.server import Server
from tests.runtime.scenarios import SCENARIOS
from tests.steering.concurrent_cases import CASES, STEERED


class Outcome(NamedTuple):
    error: str | None
    output: object
    events: list

    def count(self, kind):
        return sum(event.HasField(f"{kind}_event_attributes") for event in self.events)


async def steer(handle):
    if handle.id == "signalled":
        for name, data in [("end", None), ("go", 1), ("go", {"n": 2})]:
            await handle.signal(name, data)
    elif handle.id == "cancelled":
        while len((await handle.describe()).raw_description.pending_activities) < 2:
            await asyncio.sleep(0.05)
        await handle.cancel()


async def run_all(address, url):
    client = await Client.connect(address)
    deadline = time.monotonic() + 150
    slots = asyncio.Semaphore(8)

    async def run(name):
        config = {
            "imports": ["tests.steering.concurrent_cases"],
            "task": "named_case",
            "task_config": {"name": name},
            "openai_clients": {"default": {"base_url": url, "model": "m"}},
        }
        async with slots:
            handle = await client.start_workflow("NexusRun", config, id=name, task_queue="nexus")
            output = None
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await steer(handle)
                    result = await handle.result()
                error, output = result["error"], result["task_output"]
            except WorkflowFailureError as failure:
                error = repr(failure.cause)
            except TimeoutError:
                error = "it did not end"
        return name, Outcome(error, output, list((await handle.fetch_history()).events))

    return dict(await asyncio.gather(*map(run, [*STEERED, *CASES, *SCENARIOS])))


@pytest.fixture(scope="module")
def served(shared, endpoint):
    server = Server(shared.folder)
    try:
        server.wait_until_up()
        size = {"NEXUS_TEST_FULL": os.environ.get("NEXUS_TEST_FULL", "")}
        worker = shared.spawn(sys.executable, "-m", "tests.steering.uncached_worker", server.address, **size)
        yield worker, asyncio.run(run_all(server.address, endpoint.url))
    finally:
        server.stop()


@pytest.mark.parametrize("name", [*SCENARIOS, *CASES])
def test_it_passes_as_a_task(served, name):
    outcome = served[1][name]
    assert outcome.error is None, outcome.error
    assert outcome.count("workflow_task_failed") == 0


def test_a_call_that_a_listener_answers_schedules_no_activity(served):
    assert served[1]["answered_three_levels_down"].count("activity_task_scheduled") == 0
    assert served[1]["rewritten_three_levels_down"].count("activity_task_scheduled") == 3


def test_plain_signals_are_outside_events(served):
    assert served[1]["signalled"].output == [1, 0.1, {"n": 2}, None]


def test_temporals_cancel_stops_every_call_and_starts_no_other(served):
    outcome = served[1]["cancelled"]
    assert outcome.count("workflow_execution_canceled") == 1
    assert outcome.count("activity_task_scheduled") == outcome.count("activity_task_cancel_requested") == 2


def test_every_run_is_evicted_without_complaint(served):
    worker = served[0]
    worker.send(signal.SIGTERM)
    worker.wait(seconds=20)
    for complaint in ("evict", "Exception ignored", "never retrieved", "Nondeterminism"):
        assert complaint not in worker.stderr
