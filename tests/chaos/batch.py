"""The mixed batch, and the scripted model that follows each run's plan."""

import json
import random
import re
import shutil
import time
import uuid
from typing import NamedTuple

from nexus_temporal.testing import Reply, ToolCall

# Each performance of a call gives a result that no other gives, and later requests show which was used.
MARK = re.compile(r"<([\w/]+)@[0-9a-f]{32}>")
TOOLS = ["send", "charge", "search", "calculate"]


class Performance(NamedTuple):
    call: str  # RUN/AGENT/TURN for the model, with /NUMBER for a tool
    kind: str
    time: float
    result: str
    key: str | None = None

    @property
    def run_id(self):
        return self.call.partition("/")[0]


def make_runs(seed, count):
    """Any six in a row have a dependency, a conflict group, an approval, a sandbox and parallel agents."""
    chance = random.Random(seed)

    def plan():
        turns = [[name] for name in TOOLS] + [chance.choices(TOOLS, k=3)]
        return chance.sample(turns, len(turns))

    runs = []
    for number in range(count):
        name, plans, kind = f"r{number}", [plan()], number % 6
        config = {"task_config": {"name": name, "plans": plans}}
        run = {"run_id": name, "config": config}
        if kind == 0:
            plans[0].insert(chance.randrange(3), ["publish"])
        if kind in (1, 2):
            run["metadata"] = {"conflict_groups": [f"group{number // 12}"]}
        if kind == 3 and shutil.which("bwrap"):
            config |= {
                "runtime_provider": {"name": "bubblewrap"},
                "agent_config": {"tools": [*TOOLS, "bash"]},
            }
            for position in (0, 2, 5):
                plans[0].insert(position, ["bash"])
        if kind == 4:
            plans.append(plan())
        if kind == 5:
            run["depends_on"] = [f"r{number - 1}", f"r{chance.randrange(number - 1)}"]
        runs.append(run)
    return runs


def make_source(runs, url):
    defaults = {
        "imports": ["chaos_tasks"],
        "task": "work",
        "agent": "tool_calling",
        "agent_config": {"tools": [*TOOLS, "publish"]},
        "openai_clients": {"default": {"base_url": url, "model": "scripted"}},
    }
    return {"batch_config": {"max_concurrent": 4}, "defaults": defaults, "runs": runs}


class Model:
    def __init__(self):
        self.ledger = []
        self.faults = []  # the answers to the next requests

    def __call__(self, request):
        if self.faults:
            return self.faults.pop()
        given = json.loads(request["messages"][0]["content"])
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        call = f"{given['agent']}/{turn}"
        text = f"<{call}@{uuid.uuid4().hex}>"
        self.ledger.append(Performance(call, "model", time.time(), text))
        names = given["plan"][turn] if turn < len(given["plan"]) else []
        calls = [ToolCall(name, _arguments(name, f"{call}/{number}")) for number, name in enumerate(names)]
        return Reply(text, calls, delay=0.15)


def _arguments(name, call):
    # A command that is applied twice to a workspace, or not at all, changes every later output.
    return {"command": f"echo {call} >> notes; sleep 0.1; cat notes"} if name == "bash" else {"call": call}
