"""The user's code of the chaos batch. Each tool notes that it ran, and marks its result as this run's."""

import asyncio
import json
import time
import uuid

from pydantic import BaseModel

from nexus_temporal import RunAgent, idempotency_key, task, tool


def perform(kind, call, key=None):
    result = f"<{call}@{uuid.uuid4().hex}>"
    with open("ledger.jsonl", "a") as ledger:
        ledger.write(json.dumps([call, kind, time.time(), result, key]) + "\n")
    return result


@tool
def send(call: str) -> str:
    """Starts at most once."""
    time.sleep(0.05)  # so that a fault can come before the effect, as well as after it
    result = perform("once", call)
    time.sleep(0.1)
    return result


@tool(approval=True)
async def publish(call: str) -> str:
    """Waits for a person."""
    return perform("approved", call)


@tool(effects="idempotent")
async def charge(call: str) -> str:
    """May run again with the same key."""
    result = perform("idempotent", call, idempotency_key())
    await asyncio.sleep(0.1)
    return result


@tool(effects="none")
async def search(call: str) -> str:
    """Only reads."""
    await asyncio.sleep(0.05)
    return perform("none", call)


@tool(effects="none", local=True)
def calculate(call: str) -> str:
    """Only reads, in the worker."""
    return perform("local", call)


class WorkInput(BaseModel):
    name: str
    plans: list[list[list[str]]]  # for each agent, for each of its turns, the tools that it calls
    run_agent: RunAgent
    upstream: dict = {}


@task
async def work(input: WorkInput) -> dict:
    receipt = await send(call=f"{input.name}/task")
    await asyncio.sleep(0.1)
    prompts = [
        json.dumps({"agent": f"{input.name}/{number}", "plan": plan, "given": [receipt, input.upstream]})
        for number, plan in enumerate(input.plans)
    ]
    answers = await asyncio.gather(*(input.run_agent(user_prompt=prompt) for prompt in prompts))
    print("Finished", input.name)
    return {"reward": 1.0, "answers": [answer.output for answer in answers]}
