"""A script for the scripted endpoint that plays back GSM8K's recorded model solutions.

python -m nexus_temporal.testing tests.agents.gsm8k:script
"""

import functools
import json
import re
from pathlib import Path

import pytest

from nexus_temporal.testing import Reply, ToolCall

PATH = Path(__file__).resolve().parents[3] / "shared" / "data" / "gsm8k_solutions.jsonl"
MODEL = "175b_verification"

needs_data = pytest.mark.skipif(not PATH.exists(), reason="../shared/data/gsm8k_solutions.jsonl is absent")


@functools.cache
def rows():
    """The file's rows, by question."""
    with PATH.open(encoding="utf-8") as file:
        return {row["question"]: row for row in map(json.loads, file)}


def script(request):
    """Each turn gives the text up to the next <<expression=result>>, and calls the calculator on it."""
    messages = request["messages"]
    question = next(message["content"] for message in messages if message["role"] == "user")
    parts = re.split(r"<<(.*?)>>", rows()[question][MODEL]["solution"])
    texts, calculations = parts[::2], parts[1::2]
    turn = sum(message["role"] == "assistant" for message in messages)
    if turn == len(calculations):
        return Reply(texts[turn])
    return Reply(texts[turn], [ToolCall("calculate", {"expression": calculations[turn].partition("=")[0]})])
