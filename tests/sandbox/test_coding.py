import asyncio
import json
import re
from pathlib import Path

import pytest

from nexus_temporal import FrameworkError, sandbox
from nexus_temporal.agents.task import check
from nexus_temporal.config.sources import load_source
from tests.agents.harness import Recorder, call, say
from tests.sandbox.conftest import BUBBLEWRAP, Run, needs_bubblewrap
from workflows import coding

pytestmark = needs_bubblewrap

FOLDER = Path(coding.__file__).parent
PROBLEMS = [json.loads(line) for line in (FOLDER / "coding.jsonl").read_text().splitlines()]
DOUBLE = {
    "prompt": "def half(n):\n    return n // 2\n\n\ndef double(n):\n",
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(21) == 42 and half(double(4)) == 4  # hidden\n",
}


class Sandboxed(Recorder):
    def __init__(self, pool, *replies, **config):
        super().__init__(*replies, runtime_provider=BUBBLEWRAP, **config)
        self.worker = Run(pool, BUBBLEWRAP)
        self.one_at_a_time = asyncio.Lock()

    async def call_tool(self, tool, arguments):
        async with self.one_at_a_time:
            return await self.worker.call(super().call_tool, tool, arguments)


def attempt(pool, problem, *calls, **task_config):
    return Sandboxed(
        pool,
        say(None, *calls),
        say("Done."),
        task="workflows.coding:coding",
        task_config={"instance": problem, **task_config},
        agent_config={"tools": ["bash", "write_file"]},
    )


def solution(code, path="solution.py"):
    return call("write_file", {"path": path, "content": code})


def test_the_batch_file_gives_a_valid_run_for_each_problem(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    items = list(load_source(FOLDER / "coding.yaml").items)
    assert [item.run_id for item in items] == [problem["task_id"] for problem in PROBLEMS]
    assert items[0].config.runtime_provider.name == "bubblewrap"
    check(items[0].config)


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem["entry_point"])
async def test_only_a_real_solution_passes_each_sample(pool, problem):
    solved = await attempt(pool, problem, solution(problem["prompt"] + problem["canonical_solution"])).run()
    assert solved == {"reward": 1.0, "verdict": "passed"}
    untouched = await attempt(pool, problem, call("bash", {"command": "true"})).run()
    assert untouched == {"reward": 0.0, "verdict": "AssertionError"}


async def test_a_solution_may_print_raise_and_import_its_own_files(pool):
    test = """
def check(candidate):
    assert candidate(n=21) == 42 and half(double(4)) == 4
    try:
        candidate(None)
    except TypeError:
        return
    assert False
"""
    code = "from two import TWO\ndef double(n): print(n); return n * TWO\nif __name__ == '__main__': exit()"
    run = attempt(pool, DOUBLE | {"test": test}, solution(code), solution("TWO = 2", "two.py"))
    assert await run.run() == {"reward": 1.0, "verdict": "passed"}


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print('pass'); print('passed'); raise SystemExit(0)", "the solution exited.*"),
        ("import os\ndef double(n): os._exit(0)", "the solution exited.*"),
        ("import os\ndef double(n): os.kill(os.getppid(), 9)", ""),
        ("from unittest.mock import ANY\ndef double(n): return ANY", ".*is not a plain value"),
        ("def double(n): return 42", "AssertionError"),
        ("def double(n) syntax error", "SyntaxError.*"),
    ],
)
async def test_a_solution_that_dodges_the_tests_scores_nothing(pool, code, verdict):
    shadow = solution("import os; os._exit(0)", "json.py")
    output = await attempt(pool, DOUBLE, solution(code), shadow).run()
    assert output["reward"] == 0.0 and re.fullmatch(verdict, output["verdict"])


async def test_an_endless_solution_times_out(pool):
    output = await attempt(pool, DOUBLE, solution("while True: pass"), test_timeout=0.3).run()
    assert output == {"reward": 0.0, "verdict": "timed out"}


async def test_the_agent_is_shown_neither_tests_nor_solution(pool):
    run = attempt(
        pool, DOUBLE | {"canonical_solution": "hidden"}, call("bash", {"command": "grep -r . . /tmp"})
    )
    await run.run()
    shown = json.dumps(run.requests)
    assert "./solution.py:def double" in shown and "hidden" not in shown


async def test_a_broken_problem_is_an_error_and_not_a_zero(pool):
    with pytest.raises(FrameworkError, match="tests could not be run: SyntaxError"):
        await attempt(pool, DOUBLE | {"test": "def check("}, solution("")).run()


async def test_each_use_of_the_sandbox_by_a_task_is_a_tool_call(pool):
    with Sandboxed(pool) as executor:
        await sandbox().write("bytes", b"\xff\x00")
        result = await sandbox().exec("cat - bytes > both; wc -c < both", stdin="é")
        assert (result.ok, result.stdout.strip()) == (True, "4")
        assert await sandbox().read_bytes("both") == b"\xc3\xa9\xff\x00"
        assert await sandbox().read("both") == "é\ufffd\x00"
    names = [name for name, _ in executor.tool_calls]
    assert names == ["sandbox_write", "sandbox_exec", "sandbox_read", "sandbox_read"]
