"""What a script may answer, and its form on the wire."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import msgspec

Json = dict[str, Any]


@dataclass
class ToolCall:
    name: str
    arguments: Json | str = field(default_factory=dict)  # a string is sent as it is, valid or not
    id: str | None = None  # None makes one up; "" sends none


@dataclass
class Reply:
    content: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    finish_reason: str | None = None  # by default "tool_calls" or "stop"
    usage: Json | Literal["auto"] | None = "auto"  # "auto" counts a token for every 4 bytes
    _: KW_ONLY
    message_fields: Json = field(default_factory=dict)  # such as reasoning_content
    choice_fields: Json = field(default_factory=dict)  # such as logprobs
    fields: Json = field(default_factory=dict)  # at the top level, such as prompt_token_ids
    delay: float = 0.0  # seconds before the first byte
    chunk_size: int = 16  # characters in each chunk of a stream
    pause: float = 0.0  # seconds between chunks


@dataclass
class Fault:
    """Any HTTP response, or a broken connection."""

    status: int = 500
    body: Json | list[Any] | str | bytes | None = None  # by default an error in OpenAI's shape
    headers: dict[str, str] = field(default_factory=dict)
    _: KW_ONLY
    drop: bool = False  # close the connection and send nothing
    cut: Reply | str | None = None  # send the first half of this reply, then close the connection
    delay: float = 0.0


def error(status: int, message: str, code: str | None = None) -> Fault:
    return Fault(status, {"error": {"message": message, "code": code}})


def completion(reply: Reply, request: Json, number: int) -> Json:
    messages = request.get("messages") or []
    message = {"role": "assistant", "content": reply.content, **reply.message_fields}
    if reply.tool_calls:
        message["tool_calls"] = [
            _tool_call(call, f"call_{len(messages)}_{index}") for index, call in enumerate(reply.tool_calls)
        ]
    usage = reply.usage
    if usage == "auto":
        prompt, output = len(msgspec.json.encode(messages)) // 4, len(json.dumps(message)) // 4
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    finish_reason = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason, **reply.choice_fields}],
        "usage": usage,
        **reply.fields,
    }


def _tool_call(call: ToolCall, default_id: str) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    identity = {} if call.id == "" else {"id": call.id or default_id}
    return {**identity, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def chunks(whole: Json, size: int, with_usage: bool) -> Iterator[Json]:
    """The stream that adds up to the completion `whole`."""
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    extras = {key: value for key, value in whole.items() if key not in (*head, "usage")}
    if not whole["choices"]:
        yield head | extras
        return
    choice = dict(whole["choices"][0])
    for delta in _deltas(choice.pop("message"), size):
        yield head | extras | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        extras = {}
    yield head | {"choices": [{**choice, "delta": {}}]}
    if with_usage and whole["usage"] is not None:
        yield head | {"choices": [], "usage": whole["usage"]}


def _deltas(message: Json, size: int) -> Iterator[Json]:
    def pieces(text: str) -> Iterator[str]:
        return (text[start : start + size] for start in range(0, len(text), size))

    texts = [key for key in ("reasoning_content", "content") if isinstance(message.get(key), str)]
    yield {key: "" if key in texts else value for key, value in message.items() if key != "tool_calls"}
    for key in texts:
        yield from ({key: piece} for piece in pieces(message[key]))
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [{"index": index, **call, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
