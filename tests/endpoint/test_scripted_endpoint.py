import asyncio
import subprocess
import sys

import openai
import pytest

from nexus_temporal.testing import Fault, Reply, ScriptedEndpoint, ToolCall

HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


def completions(url, key="k", kind=openai.OpenAI):
    return kind(base_url=url, api_key=key, max_retries=0).chat.completions


def test_openai_reads_a_reply_streamed_or_not():
    reply = Reply("Let me add those up.", [ToolCall("add", {"a": 1, "b": 22222222}), ToolCall("f", "{", "x")])
    with ScriptedEndpoint(lambda request: reply) as endpoint:
        whole = completions(endpoint.url).create(**HELLO)
        with completions(endpoint.url).stream(**HELLO, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
    for result, entry in zip([whole, streamed], endpoint.requests, strict=True):
        message = result.choices[0].message
        assert message.content == "Let me add those up."
        assert [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls] == [
            ("call_1_0", "add", '{"a": 1, "b": 22222222}'),
            ("x", "f", "{"),
        ]
        assert result.choices[0].finish_reason == "tool_calls"
        assert result.usage.total_tokens == entry.usage["total_tokens"] > 0
        assert (entry.status, entry.disconnected, entry.body["model"]) == (200, False, "m")


def test_a_large_body_reaches_an_async_script_and_the_ledger_can_be_off():
    async def script(request):
        return str(len(request["messages"][0]["content"]))

    with ScriptedEndpoint(script, record=False) as endpoint:
        reply = completions(endpoint.url).create(model="m", messages=[{"content": "x" * 20_000_000}])
    assert reply.choices[0].message.content == "20000000"
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("script", "key", "raised", "text"),
    [
        (lambda request: "hi", "wrong", openai.AuthenticationError, "API key"),
        (lambda request: Fault(503, {"error": {"message": "busy"}}), "k", openai.InternalServerError, "busy"),
        (lambda request: Fault(drop=True), "k", openai.APIConnectionError, "Connection"),
        (lambda request: Fault(cut="some words"), "k", openai.APIConnectionError, "Connection"),
        (lambda request: request["absent"], "k", openai.BadRequestError, "KeyError"),
        (lambda request: None, "k", openai.BadRequestError, "return a str"),
    ],
)
def test_faults(script, key, raised, text):
    with ScriptedEndpoint(script, api_key="k") as endpoint, pytest.raises(raised, match=text):
        completions(endpoint.url, key).create(**HELLO)


async def test_it_admits_so_many_at_once_and_stops_with_calls_in_flight():
    with ScriptedEndpoint(lambda request: "hi", admits=3, latency=600) as endpoint:
        client = completions(endpoint.url, kind=openai.AsyncOpenAI)
        calls = [asyncio.ensure_future(client.create(**HELLO)) for _ in range(4)]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        assert endpoint.in_flight == endpoint.peak == 3
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == [
        *["APIConnectionError"] * 3,
        "RateLimitError",
    ]


def test_the_command_serves_a_script(tmp_path):
    (tmp_path / "mine.py").write_text("def script(request):\n    return request['model'] * 2\n")
    command = [sys.executable, "-m", "nexus_temporal.testing"]
    with subprocess.Popen([*command, "mine:script"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            assert completions(url).create(**HELLO).choices[0].message.content == "mm"
        finally:
            process.terminate()
    missing = subprocess.run([*command, "mine:other"], cwd=tmp_path, capture_output=True, text=True)
    assert missing.returncode == 2
    assert "cannot serve mine:other" in missing.stderr
