"""Plain Temporal: a workflow a run, an activity a call, and the dev server's defaults."""

import asyncio
import functools
import os
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import job

asker = functools.cache(job.asker)


@activity.defn
async def ask(messages: list[job.Message]) -> job.Message:
    return await asker()(messages)


@activity.defn
async def lookup(key: str) -> str:
    return job.read_record(key)


@workflow.defn
class Agent:
    @workflow.run
    async def run(self, number: int) -> str:
        call = functools.partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=10))
        return await job.converse(number, functools.partial(call, ask), functools.partial(call, lookup))


async def main(database: str | None = None) -> None:
    """With no `database` the server keeps everything in memory, and a kill loses it."""
    from temporalio.testing import WorkflowEnvironment
    from temporalio.worker import Worker

    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=os.environ["BENCHMARK_TEMPORAL"], dev_server_database_filename=database
    )
    client = server.client
    worker = Worker(
        client,
        task_queue="agents",
        workflows=[Agent],
        activities=[ask, lookup],
        max_concurrent_activities=max(100, job.AT_ONCE),  # the default of 100 would hold it under the cap
    )
    async with server, worker:
        await job.run_all(
            lambda number: client.execute_workflow(Agent.run, number, id=f"run-{number}", task_queue="agents")
        )


if __name__ == "__main__":
    asyncio.run(main())
