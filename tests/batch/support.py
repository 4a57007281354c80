"""A user's module whose runs talk to a scripted model and leave a line for each side effect."""

import psutil

from nexus_temporal.testing import Reply, ToolCall

TASKS = '''
import asyncio, os
from pydantic import BaseModel
from nexus_temporal import RunAgent, run_info, task, tool

async def pass_gate(name):
    while os.path.exists(name):
        await asyncio.sleep(0.02)

@tool
async def send(text: str) -> str:
    """Send a message."""
    with open("sent", "a") as file:
        print(run_info().run_id, text, file=file)
    await pass_gate(f"hold-{run_info().run_id}")
    return "sent"

@tool(effects="none")
async def gate() -> None:
    with open("arrived", "a") as file:
        print(run_info().run_id, file=file)
    await pass_gate("gate")

class Input(BaseModel):
    instance: dict
    run_agent: RunAgent

@task
async def chat(input: Input) -> dict:
    if input.instance.get("gated"):
        await gate()
    answer = await input.run_agent(user_prompt=input.instance["id"])
    return {"reward": float(answer.output == "done")}
'''


def two_sends(request):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    return Reply(tool_calls=[ToolCall("send", {"text": str(turn)})]) if turn < 2 else "done"


def defaults(endpoint, **client):
    return {
        "imports": ["tasks"],
        "task": "chat",
        "agent": "tool_calling",
        "agent_config": {"tools": ["send"]},
        "openai_clients": {"default": {"base_url": endpoint.url, "model": "scripted", **client}},
    }


def write_batch(project, endpoint, ids, gated=(), **batch_config):
    project.write("tasks.py", TASKS)
    project.write("rows.json", [{"id": name, "gated": name in gated} for name in ids])
    dataset = {"path": "rows.json", "id_field": "id"}
    batch = {"defaults": defaults(endpoint), "dataset": dataset, "batch_config": batch_config}
    project.write("batch.yaml", batch)


def start(project, *arguments, **env):
    return project.start("run-batch", "-d", "results.db", *arguments, **env)


def succeeded(project):
    return {run_id for run_id, status in project.statuses().items() if status == "success"}


def processes_in(project):
    """Those whose current folder is the project's, as the server's and its lifeline's are."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(project.folder)]
