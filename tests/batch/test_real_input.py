"""GSM8K, a long run, and API keys, through the command."""

import json
import random

import pytest

from nexus_temporal.testing import Fault, Reply, ScriptedEndpoint, ToolCall
from tests.agents import gsm8k
from tests.batch.history import read_histories
from tests.batch.support import TASKS, defaults, processes_in, start, succeeded
from tests.project import FULL, ROOT, until


@gsm8k.needs_data
@pytest.mark.timeout(900)
def test_each_reward_agrees_with_gsm8ks_label(project):
    count = 1319 if FULL else 30
    source = ROOT / "workflows" / "word_problems.yaml"
    with ScriptedEndpoint(gsm8k.script, record=False) as endpoint:
        env = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "scripted-key", "PYTHONPATH": str(ROOT)}
        start(project, source, f"dataset.path={gsm8k.PATH}", "--limit", count, **env).wait(seconds=800)
    rewards = dict(project.rows("SELECT config ->> '$.task_config.instance.question', reward FROM runs"))
    labels = {question: row[gsm8k.MODEL]["is_correct"] for question, row in gsm8k.rows().items()}
    assert rewards == dict([*labels.items()][:count])
    assert not FULL or sum(rewards.values()) == 742


def kill_at_the_gate(project, runs, **env):
    """A last run holds the batch open, since a clean stop deletes the histories."""
    last = {"task_config": {"instance": {"id": "last", "gated": True}}}
    batch = json.loads((project.folder / "batch.yaml").read_text())
    batch["runs"] = [*runs, {"run_id": "last", "config": last}]
    project.write("batch.yaml", batch)
    project.write("gate", "")
    command = start(project, "batch.yaml", **env)
    ended = "SELECT 1 FROM runs WHERE finished_at"
    until(lambda: len(project.rows(ended)) == len(runs) or command.process.poll(), seconds=800)
    assert command.process.poll() is None, command.stderr
    command.kill()
    until(lambda: not processes_in(project))
    (project.folder / "gate").unlink()
    return command


PAGE = '''
import random

@tool(effects="none")
async def page(number: int) -> str:
    """Read a page."""
    return random.Random(number).randbytes(1024).hex()
'''


@pytest.mark.timeout(900)
async def test_a_long_run_is_stored_in_proportion_to_its_transcript(project):
    turns = 1000 if FULL else 200
    transcript = []

    def script(request):
        if request["messages"][0]["content"] == "last":
            return "done"
        transcript[:] = request["messages"]
        turn = len(transcript) // 2
        return Reply(tool_calls=[ToolCall("page", {"number": turn})]) if turn < turns else "done"

    with ScriptedEndpoint(script, record=False) as endpoint:
        project.write("tasks.py", TASKS + PAGE)
        agent = {"agent_config": {"tools": ["page"], "max_turns": turns + 1}}
        project.write("batch.yaml", {"defaults": defaults(endpoint) | agent})
        kill_at_the_gate(project, [{"run_id": "long", "config": {"task_config": {"instance": {"id": "a"}}}}])
        histories = await read_histories(project)
        blobs = sum(f.stat().st_size for f in project.folder.glob("*/live-*/blobs/**/*") if f.is_file())
        start(project).wait()

    assert succeeded(project) == {"long", "last"}
    assert transcript[-1]["content"] == random.Random(turns - 1).randbytes(1024).hex()
    size, history = len(json.dumps(transcript)), sum(len(stored) for _, stored, _ in histories)
    db = (project.folder / "results.db").stat().st_size
    print(f"transcript {size:,}, history {history:,}, its blobs {blobs:,}, results.db {db:,} bytes")
    assert size < history + blobs < 5 * size
    [(empty,)] = project.rows("SELECT count(*) * (SELECT * FROM pragma_page_size) FROM sqlite_master")
    assert db - empty < 5 * size


LEAK = '''
import logging

@tool(effects="none")
def leak(fail: bool) -> str:
    """Show the environment."""
    print(os.environ["MY_KEY"])
    logging.warning("key %s", os.environ["MY_KEY"])
    if fail:
        raise ValueError(os.environ["MY_KEY"])
    return os.environ["MY_KEY"]
'''


async def test_no_api_key_is_written(project):
    literal, referenced = keys = "sk-literal-0123456789abcdef", "sk-referenced-0123456789abcdef"

    def script(request):
        if request["messages"][0]["content"] == "echoed":
            return Fault(400, {"error": {"message": f"Bad request from {literal}"}})
        calls = [ToolCall("leak", {"fail": fail}) for fail in (False, True)]
        return Reply(tool_calls=calls) if len(request["messages"]) == 1 else "done"

    def run(name, key):
        config = {"task_config": {"instance": {"id": name}}, "openai_clients": {"default": {"api_key": key}}}
        return {"run_id": name, "config": config}

    with ScriptedEndpoint(script) as endpoint:
        project.write("tasks.py", TASKS + LEAK)
        project.write("batch.yaml", {"defaults": defaults(endpoint) | {"agent_config": {"tools": ["leak"]}}})
        runs = [run("literal", literal), run("referenced", "${oc.env:MY_KEY}"), run("echoed", literal)]
        kill_at_the_gate(project, runs, MY_KEY=referenced)
        histories = await read_histories(project)
        files = {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
        start(project, MY_KEY=referenced).wait(1)

    assert succeeded(project) == {"literal", "referenced", "last"}
    assert {f"Bearer {key}" for key in keys} <= {r.headers.get("Authorization") for r in endpoint.requests}
    decrypted = b"".join(stored + payloads for _, stored, payloads in histories)
    assert b"Bad request from" in decrypted and b"WARNING root: key" in decrypted
    assert not [key for key in keys if key.encode() in decrypted]
    later = [(path, path.read_bytes()) for path in project.folder.rglob("*") if path.is_file()]
    holders = {p.name for p, data in [*files.items(), *later] if any(key.encode() in data for key in keys)}
    assert holders == {"batch.yaml", "secrets.json"}
    assert (project.folder / "results.db.temporal" / "secrets.json").stat().st_mode & 0o077 == 0
