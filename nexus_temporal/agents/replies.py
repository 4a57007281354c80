"""Turn a model's reply, however malformed, into a message that a strict server takes back."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from nexus_temporal.jsondata import dumps_text, loads

# Servers refuse these in a request. Other fields, such as reasoning and its signatures, they want back.
_REPLY_ONLY = ("annotations", "audio", "function_call", "index", "parsed", "tool_calls")


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    fault: str  # why the arguments could not be read, or empty


@dataclass(frozen=True)
class Turn:
    message: dict[str, Any]
    text: str
    calls: list[Call]
    cut_off: bool


def read_reply(completion: dict[str, Any], used_ids: set[str]) -> Turn:
    """`used_ids` holds the conversation's call ids so far, and gets the new ones."""
    choice = completion["choices"][0]
    reply = choice.get("message") or {}
    cut_off = choice.get("finish_reason") == "length"
    # A reply that was cut off ends the agent, and calls with no answer would spoil its transcript.
    sent = [] if cut_off else [call for call in reply.get("tool_calls") or [] if isinstance(call, dict)]
    read = [_read_call(call, used_ids) for call in sent]
    content = reply.get("content")
    message = {"role": "assistant", "content": content} | _returnable(reply) | {"role": "assistant"}
    if read:
        message["tool_calls"] = [echo for _, echo in read]
    elif content is None:
        message["content"] = ""
    return Turn(message, _text(content), [call for call, _ in read], cut_off)


def _returnable(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None and key not in _REPLY_ONLY}


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if isinstance(part, dict))
    return "" if content is None else str(content)


def _read_call(sent: dict[str, Any], used_ids: set[str]) -> tuple[Call, dict[str, Any]]:
    call_id, number = sent.get("id"), len(used_ids)
    while not isinstance(call_id, str) or not call_id or call_id in used_ids:
        number += 1
        call_id = f"call{number:05d}"  # nine letters and digits, which the strictest servers ask for
    used_ids.add(call_id)
    function = sent["function"] if isinstance(sent.get("function"), dict) else {}
    name, given = str(function.get("name") or ""), function.get("arguments")
    text = "" if given is None else given if isinstance(given, str) else dumps_text(given)
    arguments, fault = _read_arguments(text)
    echo = {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed",
        "arguments": text if arguments else "{}",
    }
    return Call(call_id, name, arguments, fault), _returnable(sent) | {
        "id": call_id,
        "type": "function",
        "function": echo,
    }


def _read_arguments(text: str) -> tuple[dict[str, Any], str]:
    try:
        arguments = loads(text) if text.strip() else {}
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}, f"are not valid JSON: {text[:500]}"
    return (arguments, "") if isinstance(arguments, dict) else ({}, f"are not a JSON object: {text[:500]}")
