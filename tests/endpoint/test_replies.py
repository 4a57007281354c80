import asyncio
import json
import math

import pytest

from nexus_temporal.activity.endpoint import gateway
from nexus_temporal.journal.step import Usage
from nexus_temporal.runtime.executor import Token
from nexus_temporal.testing import Fault, Reply, ToolCall
from tests.endpoint.wire import delta, stream, until

DONE = "data: [DONE]"
STREAM = {"stream": True}


def message_of(reply):
    return reply.completion["choices"][0]["message"]


async def test_the_request_is_sent_as_given(serve, call):
    endpoint = serve("hello", api_key="key")
    request = {"top_k": 3, "stream_options": {"include_usage": True}}
    reply = await call(endpoint.url + "/", key="key\n", request=request)
    [entry] = endpoint.requests
    assert entry.body == {"model": "m", "top_k": 3, "messages": [{"role": "user", "content": "hi"}]}
    assert message_of(reply) == {"role": "assistant", "content": "hello"}
    assert reply.usage == Usage(entry.usage["prompt_tokens"], entry.usage["completion_tokens"])


async def test_the_key_may_go_in_another_header_and_stream_options_may_be_left_out(serve, call):
    endpoint = serve("hello")
    await call(endpoint.url, key="key", api_key_header="api-key", request={**STREAM, "stream_options": None})
    [entry] = endpoint.requests
    assert (entry.headers["api-key"], entry.headers.get("Authorization")) == ("key", None)
    assert "stream_options" not in entry.body


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
async def test_a_stream_adds_up_to_the_whole_reply(serve, call, chunk_size):
    endpoint = serve(
        Reply(
            "naïve 😀 \u2028 line\ndata: [DONE]",
            [ToolCall("add", {"a": 1}), ToolCall("add", "", id=""), ToolCall("f", '{"cut', id="call_1_0")],
            message_fields={"reasoning_content": "Let me think.", "refusal": None, "novel": {"a": [1]}},
            choice_fields={"logprobs": {"content": [{"token": "n", "logprob": -0.5}]}, "token_ids": [1, 2]},
            fields={"prompt_token_ids": list(range(100_000)), "id": "same", "created": 1},
            chunk_size=chunk_size,
        )
    )
    tokens = []
    whole, streamed = await call(endpoint.url), await call(endpoint.url, on_token=tokens.append)
    assert (streamed.completion, streamed.usage) == (whole.completion, whole.usage)
    texts = {index: "".join(t.text for t in tokens if t.tool_call == index) for index in (None, 0, 2)}
    assert texts == {None: message_of(whole)["content"], 0: '{"a": 1}', 2: '{"cut'}
    assert tokens[-1].tool_name == "f"


async def test_lists_grow_and_labels_do_not(serve, call):
    def chunk(text, number):
        details = [{"type": "reasoning.text", "index": 0, "text": text}]
        part = {"delta": {"role": "assistant", "content": text, "reasoning_details": details}}
        return {"choices": [{**part, "token_ids": [number], "logprobs": {"content": [{"token": text}]}}]}

    events = ": keep-alive", {"choices": []}, chunk("a", 1), chunk("b", 2), delta("length")
    reply = await call(serve(stream(*events, end="\r\n\r\n")).url, request=STREAM)
    details = [{"type": "reasoning.text", "index": 0, "text": "ab"}]
    assert reply.completion["choices"] == [
        {
            "index": 0,
            "message": {"role": "assistant", "content": "ab", "reasoning_details": details},
            "token_ids": [1, 2],
            "logprobs": {"content": [{"token": "a"}, {"token": "b"}]},
            "finish_reason": "length",
        }
    ]


async def test_only_the_first_of_several_choices_gives_tokens(serve, call):
    second = {"choices": [{"index": 1, "delta": {"content": "b"}}]}
    tokens = []
    reply = await call(serve(stream(second, delta(content="a"), second, DONE)).url, on_token=tokens.append)
    assert [choice["message"]["content"] for choice in reply.completion["choices"]] == ["a", "bb"]
    assert tokens == [Token("a")]


def piece(arguments, name=None, **identity):
    return delta(tool_calls=[{**identity, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("1", "f", index=0), piece("3", "f", index=1), piece("2", index=0), piece("4", index=1)],
        [piece("12", "f", index=0, id="a"), piece("3", "f", index=0, id="b"), piece("4", index=0)],
        [piece("1", "f"), piece("2"), piece("34", "f")],
        [piece("1", "f", index=1, id="a"), piece("2", "f", index=1, id="a"), piece("34", "f", index=2)],
    ],
    ids=["interleaved", "one index", "no index", "name repeated"],
)
async def test_tool_calls_are_told_apart(serve, call, pieces):
    reply = await call(serve(stream(*pieces, DONE)).url, request=STREAM)
    functions = [tool_call["function"] for tool_call in message_of(reply)["tool_calls"]]
    assert functions == [{"name": "f", "arguments": "12"}, {"name": "f", "arguments": "34"}]


async def test_a_stream_request_may_be_answered_with_plain_json(serve, call):
    whole = {"choices": [{"message": {"content": "hello"}}]}
    reply = await call(serve(Fault(200, json.dumps(whole, indent=2))).url, request=STREAM)
    assert reply.completion == whole


async def test_odd_values_become_strict_json(serve, call, either_way):
    odd = Reply("a\ud800b\0", choice_fields={"logprobs": {"content": [math.nan, -math.inf]}})
    reply = await call(serve(odd).url, request=either_way)
    assert message_of(reply)["content"] == "a\ufffdb\0"
    assert reply.completion["choices"][0]["logprobs"] == {"content": ["NaN", "-Infinity"]}


async def test_a_surrogate_pair_split_between_chunks_is_joined(serve, call):
    reply = await call(serve(stream(delta(content="\ud83d"), delta(content="\ude00"), DONE)).url)
    assert message_of(reply)["content"] == "😀"


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": None, "completion_tokens": math.nan}])
async def test_missing_usage_is_estimated(serve, call, either_way, usage):
    reply = await call(serve(Reply("y" * 2000, usage=usage)).url, text="x" * 4000, request=either_way)
    assert 1000 <= reply.usage.input_tokens < 1050
    assert 500 <= reply.usage.output_tokens < 550
    assert not (reply.completion.get("usage") or {}).get("prompt_tokens")


async def test_null_content_is_an_answer(serve, call, either_way):
    assert message_of(await call(serve(Reply(None)).url, request=either_way))["content"] is None


async def test_cancelling_closes_the_request(serve, call):
    endpoint = serve(lambda request: Reply("slow", pause=600) if "stream" in request else Reply(delay=600))
    calls = [asyncio.ensure_future(call(endpoint.url, request=request)) for request in ({}, STREAM)]
    await until(lambda: endpoint.in_flight == 2)
    for task in calls:
        task.cancel()
    await until(lambda: endpoint.in_flight == 0)
    assert [entry.disconnected for entry in endpoint.requests] == [True, True]


async def test_proxy_variables_apply_except_to_loopback(serve, call, monkeypatch):
    endpoint, proxy = serve("direct"), serve("proxied")
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.port}")
    monkeypatch.setenv("no_proxy", "")
    assert message_of(await call(endpoint.url, model="a"))["content"] == "direct"
    monkeypatch.setattr(gateway, "LOOPBACK", ())
    assert message_of(await call(endpoint.url, model="b"))["content"] == "proxied"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert message_of(await call(endpoint.url, model="c"))["content"] == "direct"


async def test_only_a_streams_connection_is_not_used_again(serve, call, either_way):
    endpoint = serve("hello")
    await call(endpoint.url, request=either_way)
    assert (endpoint.requests[0].headers.get("Connection") == "close") == bool(either_way)
