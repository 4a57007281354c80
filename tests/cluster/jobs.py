"""The module that the tests' workers serve. Its tools keep ledgers in the current folder."""

import asyncio
import os
import time
from pathlib import Path

from pydantic import BaseModel

from nexus_temporal import RunAgent, get_tool, run_info, task, tool, wait_for_event


def write(ledger, line):
    with open(ledger, "a") as file:
        file.write(f"{line}\n")


@tool
def send(ledger: str) -> str:
    write(ledger, run_info().run_id)
    return "sent"


@tool(approval=True)
def pay(cents: int) -> int:
    return cents


@tool(effects="none")
async def hold(gate: str) -> int:
    """Returns the worker's process id once the file `gate` exists."""
    write(f"{gate}.held", f"{run_info().run_id} {os.getpid()} {time.time()}")
    while not Path(gate).exists():
        await asyncio.sleep(0.05)
    return os.getpid()


@tool(effects="none")
def need(file: str) -> str:
    return Path(file).read_text()


@tool(effects="none")
def bulk(size: int) -> str:
    return os.urandom(size // 2).hex()


@tool(effects="none")
def length(text: str) -> int:
    return len(text)


def expanded(arguments):
    """`{"repeat": n}` stands for a text of n characters, which only the task has ever held."""
    return {k: "x" * v["repeat"] if isinstance(v, dict) else v for k, v in arguments.items()}


class Job(BaseModel):
    instance: dict = {}
    upstream: dict = {}


@task
async def job(input: Job) -> dict:
    """Makes the instance's calls. `value` counts the paths that end at this run."""
    results = []
    for name, arguments in input.instance.get("calls", ()):
        call = wait_for_event(arguments) if name == "event" else get_tool(name)(**expanded(arguments))
        results.append(await call)
    value = 1 + sum(output["value"] for output in input.upstream.values())
    sizes = {"text": len(input.instance.get("text", ""))}
    return {"value": value, "results": [len(r) if len(str(r)) > 1000 else r for r in results], **sizes}


class Question(BaseModel):
    instance: dict
    run_agent: RunAgent


@task
async def ask(input: Question) -> dict:
    return {"answer": (await input.run_agent(user_prompt=input.instance["question"])).output}
