"""Inspect AI's `eval_set`: a sample a run. Started again, it keeps the samples that it has logged."""

import os
import sys

import job
from inspect_ai import Task, eval_set, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import Tool, tool


@tool
def lookup() -> Tool:
    async def execute(key: str) -> str:
        """Read a record.

        Args:
            key: The record's key.
        """
        return job.read_record(key)

    return execute


@task
def agent() -> Task:
    samples = [Sample(id=number + 1, input=job.prompt(number)) for number in range(job.RUNS)]
    return Task(dataset=samples, solver=[use_tools(lookup()), generate()])


if __name__ == "__main__":
    os.environ.update(LOCAL_BASE_URL=job.URL, LOCAL_API_KEY=job.KEY)
    success, _ = eval_set(
        agent(),
        log_dir="logs",
        model=f"openai-api/local/{job.MODEL}",
        max_connections=job.AT_ONCE,
        max_samples=job.AT_ONCE,
        display="none",
    )
    sys.exit(not success)
