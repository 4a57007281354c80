"""What the runtime adds to each node, in microseconds: python benchmarks/nodes.py [NODES]"""

import asyncio
import statistics
import sys
import time
from typing import Any

from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.run import enter

ROUNDS = 7


async def empty(ctx: RunContext, input: dict[str, Any]) -> None:
    pass


async def cost(nodes: int, listener: bool) -> float:
    """Tool nodes one after another, below a task and an agent."""

    async def agent(ctx: RunContext, input: dict[str, Any]) -> float:
        began = time.perf_counter()
        for _ in range(nodes):
            await enter("tool", "empty", {}, empty)
        return (time.perf_counter() - began) / nodes * 1e6

    run = enter("task", "task", {}, lambda ctx, input: enter("agent", "agent", {}, agent))
    return await (run.on("*.*", lambda data, meta: None) if listener else run)


async def main(nodes: int) -> None:
    for label, listener in [("no listeners", False), ("one listener of everything", True)]:
        costs = [await cost(nodes, listener) for _ in range(ROUNDS)]
        print(
            f"{label}: median {statistics.median(costs):.1f} µs a node ({min(costs):.1f} to {max(costs):.1f})"
        )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
