from pydantic import BaseModel

from nexus_temporal import RunAgent, task


class AskInput(BaseModel):
    run_agent: RunAgent


@task
async def ask(input: AskInput) -> dict:
    return {"answer": (await input.run_agent()).output}
