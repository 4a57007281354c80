"""Ours: a source for `nexus run-batch`, with the built-in agent and every default."""

from collections.abc import Iterator

import job
from pydantic import BaseModel

from nexus_temporal import BatchItem, RunAgent, task, tool

batch_config = {"max_concurrent": job.AT_ONCE}


@tool(effects="none", local=True)
async def lookup(key: str) -> str:
    """Read a record."""
    return job.read_record(key)


class AnswerInput(BaseModel):
    prompt: str
    run_agent: RunAgent


@task
async def answer(input: AnswerInput) -> dict[str, object]:
    return {"answer": (await input.run_agent(user_prompt=input.prompt)).output}


def generate_configs() -> Iterator[BatchItem]:
    for number in range(job.RUNS):
        config = {
            "imports": ["with_nexus"],
            "task": "answer",
            "task_config": {"prompt": job.prompt(number)},
            "agent": "tool_calling",
            "agent_config": {"tools": ["lookup"], "max_turns": job.TURNS + 1},
            "openai_clients": {"default": {"base_url": job.URL, "model": job.MODEL}},
        }
        yield BatchItem(run_id=f"run-{number}", config=config)
