"""The README's examples, as written."""

import re
import shlex
import sys

from nexus_temporal.host.server import free_port
from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall
from tests.project import ROOT

README = (ROOT / "README.md").read_text()


def test_the_demo_needs_no_key_and_says_that_it_is_scripted(project):
    env = {"PYTHONPATH": str(ROOT), "NEXUS_DEMO_PORT": str(free_port())}
    assert "python -m workflows.demo" in README
    assert "scripted" in project.spawn(sys.executable, "-m", "workflows.demo", **env).wait().stderr
    assert list(project.statuses("demo.db").values()) == ["success"] * 12


def test_the_first_task_runs(project):
    def script(request):
        last = request["messages"][-1]
        call = ToolCall("count_letters", {"word": "banana", "letter": "a"})
        return last["content"] if last["role"] == "tool" else Reply(tool_calls=[call])

    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", README, re.DOTALL):
        project.write(name, text)
    project.write("questions.jsonl", {"question": "How many a's are in banana?", "answer": "3"})
    commands = re.search(r"```sh\n(nexus run-batch batch.yaml.*?)```", README, re.DOTALL)[1]
    first, *rest = (shlex.split(line, comments=True)[1:] for line in commands.splitlines())
    with ScriptedEndpoint(script) as endpoint:
        override = f"defaults.openai_clients.default.base_url={endpoint.url}"
        project.nexus(*first, override, OPENAI_API_KEY="scripted-key")
    for arguments in rest:
        project.nexus(*arguments)
    for db in ("results.db", "rescored.db"):
        assert project.rows("SELECT reward FROM runs", db=db) == [(1.0,)] * 4
