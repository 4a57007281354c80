"""Giving a source: for the first time, again, changed, and wrong."""

import json

import pytest

from nexus_temporal.testing import ScriptedEndpoint
from tests.batch.support import TASKS, defaults, start, succeeded, write_batch


def test_a_generator_given_again_adds_and_never_passes_off_a_stale_result(project):
    def generate(count, prompt):
        source = f"""
            from nexus_temporal import BatchItem
            batch_config = {{"max_concurrent": 8}}
            def generate_configs():
                print("generating")
                for n in range({count}):
                    instance = {{"id": {prompt!r} if n == 0 else f"q{{n}}"}}
                    config = {defaults(endpoint)!r} | {{"task_config": {{"instance": instance}}}}
                    yield BatchItem(run_id=f"r{{n}}", config=config)
        """
        project.write("source.py", source)

    def prompts():
        asked = sorted(request.body["messages"][0]["content"] for request in endpoint.requests)
        endpoint.requests.clear()
        return asked

    with ScriptedEndpoint(lambda request: "done", latency=0.4) as endpoint:
        project.write("tasks.py", TASKS)
        generate(8, "${HOME}")
        command = start(project, "source.py", "--limit", 6, "--max-concurrent", 3).wait()
        assert endpoint.peak == 3
        assert prompts() == ["${HOME}", "q1", "q2", "q3", "q4", "q5"]
        assert "generating" not in command.stdout and "6" in command.stdout
        assert "0/6 done" in command.stderr and "\x1b" not in command.stdout + command.stderr

        generate(9, "changed")
        assert "--rerun-changed" in start(project, "source.py").wait(2).stderr
        assert len(project.statuses()) == 6
        start(project, "source.py", "--rerun-changed").wait()
        assert prompts() == ["changed", "q6", "q7", "q8"]
        start(project, "source.py").wait()
        assert prompts() == []
    assert project.rows("SELECT run_id FROM runs WHERE attempt != 1") == [("r0",)]


def test_variants_epochs_and_a_changed_config_for_failed_runs(project, endpoint):
    write_batch(project, endpoint, ["a"])
    batch = json.loads((project.folder / "batch.yaml").read_text())
    batch["defaults"]["agent_config"] = {"tools": ["gate"], "max_turns": 1}
    batch |= {"epochs": 2, "variants": {"x": {}, "y": {"task": "broken"}}}
    broken = "\n@task\nasync def broken(input: Input):\n    raise ValueError\n"
    project.write("tasks.py", TASKS + broken)
    project.write("batch.yaml", batch)
    start(project, "batch.yaml").wait(1)
    assert succeeded(project) == {"a/x#1", "a/x#2"}
    start(project, "batch.yaml", "variants.y.task=chat").wait()
    assert succeeded(project) == {"a/x#1", "a/x#2", "a/y#1", "a/y#2"}
    assert len(endpoint.requests) == 4


GENERATOR = """
from nexus_temporal import BatchItem
def generate_configs():
    yield BatchItem(run_id="a", config={"task": "mine:nothing"})
    %s
"""
MINE = """
from pydantic import BaseModel
from nexus_temporal import task
class Input(BaseModel): pass
@task
async def nothing(input: Input): pass
"""
ONE_RUN = "runs:\n- {run_id: a, config: {imports: [%s], task: %s}}"


@pytest.mark.parametrize(
    ("name", "text", "arguments", "words"),
    [
        ("absent.yaml", None, [], ["absent.yaml"]),
        ("b.yaml", "runs: [\n  {a: 1\n", [], ["b.yaml", "line"]),
        ("b.yaml", ONE_RUN % ("mine", "nothin"), [], ["b.yaml", "'a'", "nothing"]),
        ("b.yaml", ONE_RUN % ("crashes", "nothing"), [], ["b.yaml", "crashes.py", "1 / 0"]),
        ("b.yaml", ONE_RUN % ("exits", "nothing"), [], ["b.yaml", "exits.py", "sys.exit"]),
        ("b.yaml", ONE_RUN % ("mine", "nothing"), ["batch_config.max_concurent=2"], ["max_concurrent"]),
        ("b.yaml", ONE_RUN % ("mine", "nothing"), ["-d", "no/folder.db"], ["no/folder.db", "folder"]),
        ("g.py", GENERATOR % "raise OSError('half way')", [], ["g.py", "5", "half way"]),
        ("g.py", GENERATOR % "yield from [next(generate_configs())]", [], ["g.py", "'a'"]),
    ],
    ids=["absent", "syntax", "task", "import", "exit", "key", "folder", "generator", "repeated"],
)
def test_bad_input_gets_one_message_and_writes_nothing(project, name, text, arguments, words):
    project.write("mine.py", MINE)
    project.write("crashes.py", "1 / 0")
    project.write("exits.py", "import sys\nsys.exit(0)")
    if text:
        project.write(name, text)
    command = start(project, name, *arguments).wait(2)
    said = command.stderr
    assert said.startswith("Error: ") and "Traceback" not in said and all(word in said for word in words), (
        said
    )
    assert command.stdout == ""
    assert not list(project.folder.glob("results.db*"))
