"""Programming problems in HumanEval's format, solved in the sandbox and graded by hidden tests."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from nexus_temporal import FrameworkError, RunAgent, sandbox, task
from workflows import coding_grader

GRADER = inspect.getsource(coding_grader)


class Problem(BaseModel):
    prompt: str  # a file's start, up to the function's docstring
    entry_point: str
    test: str  # defines check(candidate)


class CodingInput(BaseModel):
    instance: Problem
    run_agent: RunAgent
    test_timeout: float = Field(30, gt=0)


@task
async def coding(input: CodingInput) -> dict[str, Any]:
    problem = input.instance
    await sandbox().write("solution.py", problem.prompt)
    await input.run_agent(
        user_prompt=f"Complete the function `{problem.entry_point}` in solution.py, which now holds:\n\n"
        f"```python\n{problem.prompt}\n```"
    )
    # The tests go in by stdin and are never a file. With -I, no file of the agent's can replace a module.
    result = await sandbox().exec(
        ["python3", "-I", "-B", "-c", GRADER], stdin=problem.model_dump_json(), timeout=input.test_timeout
    )
    verdict = result.stdout.rstrip().rpartition("\n")[2]
    if result.exit_code == coding_grader.BROKEN:
        raise FrameworkError(
            f"The problem's tests could not be run: {verdict or result.stderr}", is_fatal=True
        )
    return {"reward": float(result.ok), "verdict": "timed out" if result.stopped == "timeout" else verdict}
