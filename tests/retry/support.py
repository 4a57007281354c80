"""A project with tasks.py in it, and a model that acts on its prompt."""

import contextlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall
from tests.project import Project

USAGE = {"prompt_tokens": 60, "completion_tokens": 40, "total_tokens": 100}
PRICE = {"input": 1000, "output": 1000}  # so that a reply with USAGE costs $0.10


def prompt_of(body):
    return next(message["content"] for message in body["messages"] if message["role"] == "user")


def turn_of(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def calling(name, **arguments):
    return Reply(tool_calls=[ToolCall(name, arguments)], usage=USAGE)


def case(task, prompt="", *, tools=(), count=0, seconds=None, **config):
    task_config = {"prompt": prompt, "count": count, "seconds": seconds}
    return {"task": task, "task_config": task_config, "agent_config": {"tools": list(tools)}, **config}


def client(**settings):
    return {"openai_clients": {"default": settings}}


class Lab(Project):
    def __init__(self, folder, endpoint):
        super().__init__(folder)
        self.endpoint = endpoint
        shutil.copy(Path(__file__).with_name("tasks.py"), folder)

    def batch(self, cases, **batch_config):
        defaults = {"imports": ["tasks"], "agent": "tool_calling"}
        defaults |= client(base_url=self.endpoint.url, model="scripted")
        runs = [{"run_id": run_id, "config": config} for run_id, config in cases.items()]
        batch_config = {"max_concurrent": 64, **batch_config}
        self.write("batch.yaml", {"batch_config": batch_config, "defaults": defaults, "runs": runs})

    def edit(self, old="FIXED = False", new="FIXED = True"):
        path = self.folder / "tasks.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def do(self, command, *arguments, code=0, db="results.db", **env):
        """Runs a command to its end. The result has the runs after it, and the calls that it made."""
        asked, called = len(self.endpoint.requests), len(self.lines("calls.log"))
        ended = self.nexus(command, "-d", db, *arguments, code=code, **env)
        return SimpleNamespace(
            stdout=ended.stdout,
            stderr=ended.stderr,
            runs=self.runs(db),
            asked=[request.body for request in self.endpoint.requests[asked:]],
            calls=self.calls(called),
        )

    def calls(self, start=0):
        """Each run's tool calls, as the tools themselves logged them."""
        calls = {}
        for line in self.lines("calls.log")[start:]:
            run_id, _, call = line.strip().partition(" ")
            calls.setdefault(run_id, []).append(call)
        return calls

    def runs(self, db="results.db"):
        names = [row[1] for row in self.rows("PRAGMA table_info(runs)", db=db)]
        runs = [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in self.rows(_ALL, db=db)]
        for run in runs:
            run.output = json.loads(run.output or "{}")
            run.result = run.output.get("task_output")
        return {run.run_id: run for run in runs}

    @contextlib.contextmanager
    def elsewhere(self):
        """Another folder, with the code and a copy of results.db alone."""
        with contextlib.closing(Lab(self.folder.with_name("elsewhere"), self.endpoint)) as other:
            for name in ("tasks.py", "results.db"):
                shutil.copy(self.folder / name, other.folder)
            yield other


_ALL = "SELECT * FROM runs ORDER BY position"


@contextlib.contextmanager
def laboratory(tmp_path_factory, script, **options):
    folder = tmp_path_factory.mktemp("retry") / "project"
    with ScriptedEndpoint(script, **options) as endpoint, contextlib.closing(Lab(folder, endpoint)) as lab:
        yield lab
