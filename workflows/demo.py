"""Run the word problems with no API key: `python -m workflows.demo [RUN-BATCH ARGUMENTS]`."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall

HERE = Path(__file__).parent
PORT = 18731  # fixed, because base_url is part of each run's config, which a second demo must match
ROWS = map(json.loads, (HERE / "word_problems.jsonl").read_text(encoding="utf-8").splitlines())
PLANS = {row["question"]: row["plan"] for row in ROWS}


def solver(request: dict[str, Any]) -> Reply:
    """Follow the question's plan, in which {N} stands for the calculator's Nth result."""
    messages = request["messages"]
    plan = PLANS.get(next(message["content"] for message in messages if message["role"] == "user"))
    if plan is None:
        return Reply("This scripted model knows only the problems in word_problems.jsonl.")
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if len(results) == len(plan):
        return Reply(f"Answer: {results[-1]}")
    return Reply(tool_calls=[ToolCall("calculate", {"expression": plan[len(results)].format(*results)})])


def main() -> int:
    port = int(os.environ.get("NEXUS_DEMO_PORT", PORT))
    with ExitStack() as stack:
        try:
            endpoint = stack.enter_context(ScriptedEndpoint(solver, port=port, record=False))
        except OSError:
            print(f"Port {port} is not free. Set NEXUS_DEMO_PORT to one that is.", file=sys.stderr)
            return 2
        print("The model is scripted: it follows a fixed plan, so its score means nothing.", file=sys.stderr)
        model = {
            "OPENAI_BASE_URL": endpoint.url,
            "OPENAI_API_KEY": "scripted-demo-key",
            "OPENAI_MODEL": "scripted",
        }
        nexus = Path(sysconfig.get_path("scripts"), "nexus")
        arguments = ["run-batch", str(HERE / "word_problems.yaml"), "-d", "demo.db", *sys.argv[1:]]
        # Ctrl-C reaches the command too, and the endpoint must outlast its orderly stop.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call([nexus, *arguments], env=os.environ | model)


if __name__ == "__main__":
    sys.exit(main())
