"""The three commands, on a file that a real batch wrote."""

import asyncio
import csv
import http.client
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from nexus_temporal import BatchItem, run_batch
from nexus_temporal.testing import Fault, Reply, ScriptedEndpoint, ToolCall

NEXUS = Path(sys.executable).with_name("nexus")


def script(request):
    question, *rest = request["messages"]
    if question["content"] == "down":
        return Fault(500)
    if rest:
        return f"Answer: {rest[-1]['content']}"
    return Reply(tool_calls=[ToolCall("calculate", {"expression": question["content"]})])


def item(run_id, question, answer, url):
    config = {
        "imports": ["workflows.word_problems", "activities.calculator"],
        "task": "word_problem",
        "task_config": {"instance": {"question": question, "answer": answer}},
        "agent": "tool_calling",
        "agent_config": {"tools": ["calculate"]},
        "openai_clients": {"default": {"base_url": url, "model": "scripted", "max_retries": 0}},
    }
    return BatchItem(run_id=run_id, config=config)


def test_a_real_batch_is_inspected_exported_and_viewed(tmp_path):
    with ScriptedEndpoint(script) as endpoint:
        problems = [("right", "6*7", "42"), ("wrong", "6*7", "41"), ("down", "down", "1")]
        asyncio.run(
            run_batch([item(*problem, endpoint.url) for problem in problems], db=tmp_path / "results.db")
        )

    def nexus(*arguments):
        return subprocess.check_output([NEXUS, *arguments], cwd=tmp_path, encoding="utf-8")

    summary = nexus("inspect-batch")
    assert "0.500 ± 0.500 over 2 runs" in summary
    assert "1 lost to the endpoint" in summary
    run = json.loads(nexus("inspect-batch", "right", "--json"))
    assert [message["text"] for message in run["conversations"][0]["messages"]] == [
        "6*7",
        "",
        "42",
        "Answer: 42",
    ]
    nodes = [(node["kind"], node.get("step")) for node in run["trace"]]
    assert nodes == [("task", None), ("agent", None), ("model", 1), ("tool", 2), ("model", 3)]

    rows = csv.DictReader(nexus("export", "--format", "csv", "-o", "-").splitlines(keepends=True))
    assert [row["answer"] for row in rows] == ["Answer: 42", "Answer: 42", ""]
    nexus("export", "--format", "atif", "--steps", "-o", "atif")
    trajectory = json.loads((tmp_path / "atif/right.json").read_text())
    assert trajectory["agent"]["tool_definitions"][0]["function"]["name"] == "calculate"
    assert trajectory["final_metrics"]["total_prompt_tokens"] == run["input_tokens"] > 0

    with subprocess.Popen([NEXUS, "view"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as view:
        try:
            url = urlsplit(view.stdout.readline().strip())
            with closing(http.client.HTTPConnection(url.netloc)) as connection:
                connection.request("GET", f"{url.path}api/run?run=right")
                assert json.load(connection.getresponse()) == run
        finally:
            view.terminate()
