"""The built-in agent against a real server. docs/endpoints.md says how to start one."""

import os

import pytest

import nexus_temporal

URL = os.environ.get("NEXUS_TEST_BASE_URL")
MODEL = os.environ.get("NEXUS_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
QUESTION = "What is the capital of France?"

pytestmark = pytest.mark.skipif(not URL, reason="set NEXUS_TEST_BASE_URL to a real OpenAI-compatible server")


async def ask(prompt, **request_args):
    request_args = {"temperature": 0, "max_tokens": 60, **request_args}
    output = await nexus_temporal.run(
        nexus_temporal.RunInput(
            task="tests.endpoint.asking:ask",
            agent="tool_calling",
            agent_config={"user_prompt": prompt},
            openai_clients={"default": {"base_url": URL, "model": MODEL, "request_args": request_args}},
        )
    )
    assert output.success, output.error
    return output.agent_output


async def test_the_agent_answers(either_way):
    answer = await ask(QUESTION, **either_way)
    assert "Paris" in answer.output
    assert answer.stop_reason == "stop"
    assert answer.usage["input_tokens"] > answer.usage["output_tokens"] > 0


async def test_a_reply_is_cut_at_max_tokens(either_way):
    answer = await ask(QUESTION, max_tokens=2, **either_way)
    assert (answer.stop_reason, answer.usage["output_tokens"]) == ("length", 2)


async def test_a_prompt_too_long_for_the_model(either_way):
    assert (await ask("word " * 20_000, **either_way)).stop_reason == "context_overflow"
