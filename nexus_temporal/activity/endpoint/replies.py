"""Reads a response's body into a whole chat completion, and counts its tokens."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

import aiohttp

from nexus_temporal import jsondata
from nexus_temporal.activity.endpoint.assembly import Assembly, Json
from nexus_temporal.activity.endpoint.failures import BadReply
from nexus_temporal.journal.step import Usage
from nexus_temporal.prices import Tariff
from nexus_temporal.runtime.executor import Token

BYTES_PER_TOKEN = 4
# The server gave up on the reply, so what it holds is not the model's answer.
_ABANDONED = ("error", "abort", "insufficient_system_resource")


def parse(data: bytes, clean: Callable[[Any], Any] = jsondata.plain) -> Any:
    """JSON, or the text itself. Whatever the strict decoder accepts is clean already."""
    try:
        return jsondata.loads(data)
    except ValueError:
        text = data.decode("utf-8-sig", "replace")
    try:
        return clean(json.loads(text, strict=False))
    except ValueError:
        return text


def checked(body: Any) -> Json:
    """`body`, if it is a completion with an answer in it."""
    _raise_any_error(body)
    choices = body.get("choices")
    if not choices or not all(isinstance(choice.get("message"), dict) for choice in choices):
        raise BadReply(body if "message" in body or "detail" in body else "a reply with no choices")
    return dict(body)


def _raise_any_error(body: Any) -> None:
    if not isinstance(body, dict) or body.get("error") or body.get("object") == "error":
        raise BadReply(body)
    choices = body.get("choices") or []
    if not isinstance(choices, list):
        raise BadReply(body)
    for choice in choices:
        if not isinstance(choice, dict) or choice.get("error"):
            raise BadReply(choice)
        if choice.get("finish_reason") in _ABANDONED:
            raise BadReply(f"a reply with finish_reason {choice['finish_reason']}")


async def read_stream(content: aiohttp.StreamReader, on_token: Callable[[Token], None] | None) -> Json:
    assembly = Assembly(on_token)
    other_lines = []
    event = b""
    async with contextlib.aclosing(_lines(content)) as lines:
        async for line in lines:
            field, _, value = line.partition(b":")
            value = value.strip()
            if field == b"event":
                event = value
            elif field == b"error" or (field == b"data" and event == b"error"):
                raise BadReply(parse(value))
            elif field != b"data":
                other_lines.append(line)
            elif value == b"[DONE]":
                return checked(assembly.completion())
            elif value:
                # Cleaned only when whole: a surrogate pair may be split between two chunks.
                _add(assembly, parse(value, clean=lambda chunk: chunk))
    if not assembly.choices:  # the server ignored `stream`
        return checked(parse(b"\n".join(other_lines)))
    if not assembly.is_finished:
        raise BadReply("a stream that ended midway")
    return checked(assembly.completion())


def _add(assembly: Assembly, chunk: Any) -> None:
    if isinstance(chunk, str):
        raise BadReply(f"a stream with a broken chunk: {chunk}")
    _raise_any_error(chunk)
    try:
        assembly.add(chunk)
    except (AttributeError, TypeError) as problem:
        raise BadReply(f"a stream with a malformed chunk: {chunk}") from problem


async def _lines(content: aiohttp.StreamReader) -> AsyncGenerator[bytes, None]:
    # aiohttp's own readline refuses long lines, and one chunk may hold every token id of the prompt.
    rest = b""
    async for data in content.iter_any():
        *lines, rest = (rest + data).split(b"\n")
        for line in filter(None, lines):
            yield line
    yield rest


def usage_of(completion: Json, request_size: int, tariff: Tariff | None) -> Usage:
    """Counts that the endpoint left out are estimated, or limits and budgets would never be reached."""
    usage = completion.get("usage")
    input_tokens = _count(usage, "prompt_tokens")
    if input_tokens is None:
        input_tokens = request_size // BYTES_PER_TOKEN
    output_tokens = _count(usage, "completion_tokens")
    if output_tokens is None:
        messages = [choice["message"] for choice in completion["choices"]]
        output_tokens = len(jsondata.dumps(messages)) // BYTES_PER_TOKEN
    # Some providers bill reasoning as output, but count it only in the total.
    output_tokens = max(output_tokens, (_count(usage, "total_tokens") or 0) - input_tokens)
    cached_tokens = min(input_tokens, _count(usage, "prompt_tokens_details", "cached_tokens") or 0)
    cost = tariff(input_tokens, cached_tokens, output_tokens) if tariff else None
    return Usage(input_tokens, output_tokens, cost)


def _count(value: Any, *path: str) -> int | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and value >= 0 else None
