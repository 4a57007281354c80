"""Replay the histories in the current folder against today's workflows, and print each one's name."""

import asyncio
import json
from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from nexus_temporal import NexusPlugin
from nexus_temporal.host.service import WORKFLOWS


async def main():
    plugin = NexusPlugin(["recorded_tasks"])
    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=plugin.converter(None),
        namespace="default",
        build_id="recorded",
        debug_mode=True,
    )
    async with plugin.service.serving("default", "replay-recorded"):
        for path in sorted(Path().glob("Nexus*.json")):
            saved = json.loads(path.read_text())
            await replayer.replay_workflow(WorkflowHistory.from_json(saved["workflow_id"], saved["history"]))
            print(path.name)


if __name__ == "__main__":
    asyncio.run(main())
