import importlib
import re
from pathlib import Path

from tests.agents.harness import Recorder, call, say


async def test_the_examples_in_the_manual_work(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "writing-tasks.md").read_text(encoding="utf-8")
    (tmp_path / "manual_examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    monkeypatch.syspath_prepend(tmp_path)
    examples = importlib.import_module("manual_examples")
    settings = {
        "imports": ["manual_examples"],
        "task_config": {"instance": {"question": "?", "answer": "wind"}},
    }
    for task, used in {
        "quiz": call("define", {"word": "gale"}),
        "count": call("add", {"amount": 10}),
    }.items():
        assert await Recorder(say(None, used), say("wind"), task=task, **settings).run() == {"reward": 1.0}
    with Recorder(say("1"), say("2"), say("3")):
        assert (await examples.revise(user_prompt="?")).output == "3"
