"""Raw streams, for the shapes that the scripted endpoint would not make by itself."""

import asyncio
import json

from nexus_temporal.testing import Fault


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def stream(*events, end="\n\n"):
    lines = [event if isinstance(event, str) else f"data: {json.dumps(event)}" for event in events]
    return Fault(200, "".join(line + end for line in lines), {"Content-Type": "text/event-stream"})


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)
