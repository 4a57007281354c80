"""Runs that outgrow one workflow's history."""

import pytest

from nexus_temporal.testing import Reply, ToolCall
from tests.project import FULL
from tests.retry.support import case, laboratory, prompt_of, turn_of

pytestmark = pytest.mark.timeout(3600 if FULL else 300)
STEPS = 20_000 if FULL else 1500
LOWER_THRESHOLD = """
    from nexus_temporal.workflow import backend

    assert backend._HISTORY_EVENTS > 100
    backend._HISTORY_EVENTS = 100
"""


def model(body):
    turn = turn_of(body)
    calls = [ToolCall("look", {"word": f"w{turn}"}), ToolCall("send", {"text": f"t{turn}"})]
    return Reply("done", calls if prompt_of(body) == "talk" and turn < 12 else ())


def test_a_long_run_continues_as_new_and_can_be_retried(tmp_path_factory):
    with laboratory(tmp_path_factory, model) as lab:
        lab.write("lowered.py", "" if FULL else LOWER_THRESHOLD)
        imports = ["tasks", "lowered"]
        lab.batch(
            {
                "counting": case("counting", count=STEPS, imports=imports),
                "talking": case("solve", "talk", tools=["look", "send"], imports=imports),
            }
        )
        failed = lab.do("run-batch", "batch.yaml", "--retry-failed", 1, code=1)
        assert {(run.failure_kind, run.attempt) for run in failed.runs.values()} == {("task", 2)}
        assert len(failed.asked) == 1 + 13
        assert failed.calls["counting"] == ["send first"]
        assert len(failed.calls["talking"]) == len(set(failed.calls["talking"])) == 24
        assert (failed.runs["counting"].tool_calls, failed.runs["talking"].tool_calls) == (STEPS + 1, 24)
        traced = "SELECT count(*) FROM trace_events WHERE run_id = 'counting' AND attempt = 1 AND name = ?"
        assert lab.rows(traced, "tool.add.start") == lab.rows(traced, "tool.add.success") == [(STEPS,)]
        assert lab.rows("SELECT content FROM log_chunks WHERE attempt = 1") == [("continued\n",)]

        lab.edit()
        retried = lab.do("run-batch")
        assert (retried.asked, retried.calls) == ([], {})
        assert retried.runs["counting"].result["total"] == sum(range(STEPS))


def test_concurrent_calls_to_the_server_each_happen_once(tmp_path_factory):
    count = 2500 if FULL else 8
    with laboratory(tmp_path_factory, model) as lab:
        lab.write("lowered.py", "" if FULL else LOWER_THRESHOLD)
        lab.batch({"run": case("branching", count=count, imports=["tasks", "lowered"])})
        lab.start("run-batch", "batch.yaml", "-d", "results.db").wait()
        run = lab.runs()["run"]
        assert (run.result, run.attempt) == ({"continued": True}, 1)
        assert len(lab.endpoint.requests) == len(lab.calls()["run"]) == 4 * count
        assert run.model_calls == run.tool_calls == 4 * count
