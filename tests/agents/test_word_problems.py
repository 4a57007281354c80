import json
import sys
from pathlib import Path

import pytest

from activities.calculator import calculate
from nexus_temporal.agents.task import check
from nexus_temporal.config.sources import load_source
from nexus_temporal.errors import InputError
from nexus_temporal.testing.endpoint_replies import completion
from tests.agents import gsm8k
from tests.agents.harness import Recorder
from workflows import demo
from workflows.word_problems import grade


def solving(row, script=None):
    executor = Recorder(
        task="word_problem", task_config={"instance": row}, agent_config={"tools": ["calculate"]}
    )
    from_list = executor.call_model

    async def from_script(client, request, messages, on_token):
        body = {**request, "messages": messages}
        executor.replies.append(completion(script(body), body, 1))
        return await from_list(client, request, messages, on_token)

    executor.call_model = from_script
    return executor


@pytest.mark.parametrize(
    ("expression", "value"),
    [("(16-3)*2", "26"), (" .1+.2", "0.3"), ("6/2", "3"), ("-2**-2", "-0.25"), ("10**20+1", f"1{'0' * 19}1")],
)
async def test_calculator(expression, value):
    assert await calculate(expression) == value


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "10**99*10",
        "1e999",
        "0.1**-999",
        "(-1)**.5",
        "abs(1)",
        "1,000",
        "'a'*9",
        "True",
        "",
        "1+" * 999,
    ],
)
async def test_calculator_refuses_what_is_not_modest_arithmetic(expression):
    with pytest.raises(ValueError, match=r"digits|use only|longer|real number"):
        await calculate(expression)


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("Answer: 1200", 1),
        ("So 12.\n**Answer:** $1,200.00 in all.", 1),
        ("Answer: 3\nNo, wait.\nFinal answer: \\boxed{1200}\nI hope that helps 2 of you.", 1),
        ("Answer: 2400/2", 1),
        ("1200", 1),
        ("Answer: -1200", 0),
        ("Answer: 1200 or 1300", 0),
        ("Answer: 12,00", 0),
        ("1200 eggs are laid.\nThen 5 break, so", 0),
        ("She has 1200 and then", 0),
        ("", 0),
    ],
)
def test_grader_takes_the_one_final_number(reply, reward):
    assert grade(reply, "600*2=<<600*2=1200>>1200\n#### 1,200") == reward


@gsm8k.needs_data
@pytest.mark.parametrize(
    "model", ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
)
def test_grader_agrees_with_gsm8k_s_labels(model):
    rows = gsm8k.rows().values()
    rewards = [grade(row[model]["solution"], row["ground_truth"]) for row in rows]
    assert rewards == [row[model]["is_correct"] for row in rows]


@gsm8k.needs_data
async def test_played_back_solutions_score_742():
    rewards, calls = [], 0
    for row in gsm8k.rows().values():
        executor = solving(row, gsm8k.script)
        rewards.append((await executor.run())["reward"])
        calls += len(executor.tool_calls)
    assert rewards == [row[gsm8k.MODEL]["is_correct"] for row in gsm8k.rows().values()]
    assert (len(rewards), sum(rewards)) == (1319, 742)
    assert calls > 3 * len(rewards)


async def test_the_demo_s_solver_gets_every_answer_from_the_calculator():
    lines = Path(demo.HERE, "word_problems.jsonl").read_text().splitlines()
    assert len(lines) == 12
    for row in map(json.loads, lines):
        executor = solving(row, demo.solver)
        assert (await executor.run())["reward"] == 1
        assert len(executor.tool_calls) == len(row["plan"])


def test_a_row_with_no_numeric_answer_is_refused_before_it_runs():
    check(solving({"question": "?", "answer": 18}).config)
    with pytest.raises(InputError, match=r"task_config\.instance\.answer: .*give a number"):
        check(solving({"question": "?", "answer": "unknown"}).config)


@pytest.mark.parametrize(
    "row", [None, {"answer": "9*2=<<9*2=18>>18\n#### 18"}, {"ground_truth": "So\nA: 18"}]
)
def test_the_batch_file_takes_its_own_dataset_and_both_gsm8k_formats(row, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("OPENAI_API_KEY", "unused-in-this-test")
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps({"question": "It costs ${9}.", **(row or {})}))
    items = list(load_source(demo.HERE / "word_problems.yaml", [f"dataset.path={path}"] if row else []).items)
    assert len(items) == (1 if row else 12)
    for item in items:
        check(item.config)
