"""How much of a rate-limited endpoint's capacity a batch uses, when its cap is far above the endpoint's."""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click

from nexus_temporal.testing import ScriptedEndpoint

TASK = """
from pydantic import BaseModel
from nexus_temporal import openai_client, task

class ChatInput(BaseModel):
    turns: int

@task
async def chat(input: ChatInput) -> dict:
    for turn in range(input.turns):
        messages = [{"role": "user", "content": f"Turn {turn}"}]
        await openai_client("default").chat.completions.create(messages=messages)
    return {}
"""


@click.command(context_settings={"show_default": True})
@click.option("--runs", default=400)
@click.option("--turns", default=3, help="Model calls in each run.")
@click.option("--max-concurrent", default=200)
@click.option("--admits", default=20, help="Calls that the endpoint takes at once.")
@click.option("--latency", default=0.5, help="Seconds that each call takes.")
def main(runs: int, turns: int, max_concurrent: int, admits: int, latency: float) -> None:
    """Print one JSON object. The rate is taken from the endpoint's first request to its last reply."""
    with (
        ScriptedEndpoint(lambda request: "Done.", admits=admits, latency=latency) as endpoint,
        tempfile.TemporaryDirectory() as name,
    ):
        folder = Path(name)
        batch = {
            "batch_config": {"max_concurrent": max_concurrent},
            "defaults": {
                "imports": ["chatting"],
                "task": "chat",
                "task_config": {"turns": turns},
                "openai_clients": {"default": {"base_url": endpoint.url, "model": "scripted"}},
            },
            "runs": [{"run_id": f"run-{number}", "config": {}} for number in range(runs)],
        }
        (folder / "chatting.py").write_text(TASK)
        (folder / "batch.yaml").write_text(json.dumps(batch))
        command = [
            str(Path(sys.executable).with_name("nexus")),
            "run-batch",
            "batch.yaml",
            "-d",
            "results.db",
        ]
        started = time.monotonic()
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        seconds = time.monotonic() - started
        answered = [request.time for request in endpoint.requests if request.status == 200]
        if not answered:
            raise click.ClickException(f"The batch made no call:\n{process.stderr}")
        with closing(sqlite3.connect(folder / "results.db")) as db:
            [lost] = db.execute("SELECT count(*) FROM runs WHERE status != 'success'").fetchone()
    rate = len(answered) / (max(answered) + latency - min(answered))
    figures = {
        "runs_lost": lost,
        "calls": len(answered),
        "answered_429": sum(request.status == 429 for request in endpoint.requests),
        "calls_per_second": round(rate, 1),
        "share_of_endpoint_rate": round(rate / (admits / latency), 3),
        "command_seconds": round(seconds, 1),
    }
    click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
