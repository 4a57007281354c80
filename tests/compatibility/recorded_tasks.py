"""The user's code of the recorded batch. A copy is kept with each recording."""

import asyncio

from pydantic import BaseModel

from nexus_temporal import RunAgent, task, tool


@tool
def send(text: str) -> str:
    """Send a message."""
    with open("sent.txt", "a") as sent:
        print(text, file=sent)
    return "sent"


@tool(approval=True)
async def publish() -> str:
    """Publish the answer."""
    return "published"


@tool(effects="none", local=True)
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


class SolveInput(BaseModel):
    number: int
    run_agent: RunAgent
    upstream: dict = {}
    is_public: bool = False
    is_broken: bool = False


@task
async def solve(input: SolveInput) -> dict:
    answer, _ = await asyncio.gather(input.run_agent(user_prompt=str(input.number)), asyncio.sleep(0.1))
    print("The answer is", answer.output)
    await send(text=answer.output)
    if input.is_public:
        await publish()
    if input.is_broken:
        raise ValueError("the grader is broken")
    return {"reward": float(answer.output == str(2 * input.number)), "upstream": sorted(input.upstream)}
