"""The examples in docs/results.md work."""

import json
import re
from pathlib import Path

from tests.results.builder import assistant, user

MANUAL = (Path(__file__).parents[2] / "docs/results.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_queries(batch):
    batch.run("a", reward=0, sample_id="hard", output={"agent_output": {"stop_reason": "length"}}).solve()
    rows = [tuple(batch.db.execute(query).fetchone()) for query in examples("sql")]
    assert rows == [("hard", 1), ("calculate", 1, 0, 0.1), ("length", 1)]


def test_prompts_are_rebuilt_from_exported_steps(batch, export):
    first = [user("rules"), user("Q")]
    sent = [first, [*first, assistant("A"), user("Why?")], [user("rules"), user("summary")], first]
    run = batch.run("a")
    for messages in sent:
        run.model(messages, assistant("A"))
    exec(examples("python")[0], example := {})
    steps = json.loads(export("jsonl", "-", "--steps"))["steps"]
    assert list(example["prompts"](steps).values()) == sent
