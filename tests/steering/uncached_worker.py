"""A user's own worker with its cache off, so that each step replays the run. It serves until SIGTERM."""

import asyncio
import logging
import signal
import sys

from temporalio.client import Client
from temporalio.worker import Worker

from nexus_temporal import NexusPlugin


async def main(address):
    plugin = NexusPlugin(["tests.steering.concurrent_cases"])
    client = await Client.connect(address, plugins=[plugin])
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Worker(client, task_queue="nexus", max_cached_workflows=0):
        await stop.wait()


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main(sys.argv[1]))
