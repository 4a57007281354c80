"""The job that every contender does, sized by the harness through the environment."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]

_GIVEN = json.loads(os.environ["BENCHMARK_JOB"])
RUNS: int = _GIVEN["runs"]
TURNS: int = _GIVEN["turns"]
AT_ONCE: int = _GIVEN["at_once"]
URL: str = _GIVEN["url"]
MODEL, KEY = "scripted", "scripted-key"

_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
_LOOKUP = {"name": "lookup", "description": "Read a record.", "parameters": _PARAMETERS}


def prompt(number: int) -> str:
    return f"Run {number}"


def read_record(key: str) -> str:
    size: int = _GIVEN["output_bytes"]
    return (f"{key};" * size)[:size]


def asker() -> Callable[[list[Message]], Awaitable[Message]]:
    from openai import AsyncOpenAI

    completions = AsyncOpenAI(base_url=URL, api_key=KEY).chat.completions

    async def ask(messages: list[Any]) -> Message:
        tools: list[Any] = [{"type": "function", "function": _LOOKUP}]
        reply = await completions.create(model=MODEL, messages=messages, tools=tools)
        return reply.choices[0].message.model_dump(exclude_none=True)

    return ask


async def converse(
    number: int,
    ask: Callable[[list[Message]], Awaitable[Message]],
    lookup: Callable[[str], Awaitable[str]],
) -> str:
    """The agent, for the contenders that bring none."""
    messages: list[Message] = [{"role": "user", "content": prompt(number)}]
    while True:
        messages.append(reply := await ask(messages))
        if not reply.get("tool_calls"):
            return str(reply["content"])
        for call in reply["tool_calls"]:
            output = await lookup(json.loads(call["function"]["arguments"])["key"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


async def run_all(run: Callable[[int], Awaitable[str]]) -> None:
    places = asyncio.Semaphore(AT_ONCE)

    async def in_turn(number: int) -> None:
        async with places:
            await run(number)

    await asyncio.gather(*map(in_turn, range(RUNS)))
