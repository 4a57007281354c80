"""Rebuilds an attempt's conversations from its steps, since a failed run has no other record of them."""

import sqlite3
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import DecodeError, Struct

from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import dumps_text, loads
from nexus_temporal.results.journal import Entry, transcript
from nexus_temporal.results.reading.prompts import Prompt, Prompts

# An agent that rewrites a late message on every turn would otherwise make the text quadratic.
_LONGEST_COPY = 50


class Call(Struct):
    id: str
    name: str
    arguments: Any  # parsed, or the model's text where that is not JSON


class Message(Struct, omit_defaults=True):
    role: str
    text: str
    reasoning: str = ""
    calls: list[Call] = []
    answers: str | None = None  # the id of the call whose result this is
    step: int | None = None  # of the model call that gave it, or of a result that no model was sent
    replayed: bool = False
    copied: bool = False  # an earlier conversation has it too
    error: str | None = None
    resent_as: str | None = None  # the reply's text in later prompts, if the agent changed it


class Conversation(Struct):
    client: str
    request: dict[str, Any]  # of its first call
    omitted: int  # it begins with this many messages of the prompt of step `omitted_from`
    omitted_from: int | None
    messages: list[Message]


@dataclass(eq=False)
class _Thread:
    conversation: Conversation
    agent: str = ""  # the span above its last model call
    tools: list[Entry] = field(default_factory=list)  # since that call


def conversations(db: sqlite3.Connection, entries: list[Entry]) -> list[Conversation]:
    prompts = Prompts(db)
    threads: list[_Thread] = []
    by_last_prompt: defaultdict[str, list[_Thread]] = defaultdict(list)
    by_agent: dict[str, _Thread] = {}
    for entry in entries:
        agent = entry.span_id.rpartition(".")[0]
        if entry.step.kind == "tool" and agent in by_agent:
            by_agent[agent].tools.append(entry)
        if entry.step.kind != "model":
            continue
        prompt = prompts.read(entry)
        thread = _continue(by_last_prompt[prompt.digests[0]], prompt, agent)
        if thread is None:
            thread = _Thread(_begin(db, entry.step.name, prompts.request(entry), prompt))
            threads.append(thread)
        thread.conversation.messages.append(_reply(entry))
        thread.agent, thread.tools = agent, []
        by_last_prompt[prompt.digests[-1]].append(thread)
        by_agent[agent] = thread
    for thread in threads:
        thread.conversation.messages += _unsent_results(thread)
    return [thread.conversation for thread in threads]


def _begin(db: sqlite3.Connection, client: str, request: dict[str, Any], prompt: Prompt) -> Conversation:
    messages = [_message(raw) for raw in prompt.added]
    if prompt.shared > _LONGEST_COPY:
        return Conversation(client, request, prompt.shared, prompt.base, messages)
    copies = [_message(raw, copied=True) for raw in transcript(db, prompt.digests[0])]
    return Conversation(client, request, 0, None, copies + messages)


def _continue(candidates: list[_Thread], prompt: Prompt, agent: str) -> _Thread | None:
    """Of the threads whose last prompt begins this one, extend the one whose reply comes next."""
    added = [_message(raw) for raw in prompt.added]
    echo = added[0] if added and added[0].role == "assistant" else None

    def fit(thread: _Thread) -> int:
        last, same_agent = thread.conversation.messages[-1], thread.agent == agent
        if last.error or echo is None:
            return bool(last.error) and same_agent
        return 2 * ((echo.text, echo.calls) == (last.text, last.calls)) + same_agent

    thread = max(candidates, key=fit, default=None)
    if thread is None or not fit(thread):
        return None
    candidates.remove(thread)
    last = thread.conversation.messages[-1]
    if echo and not last.error:
        last.resent_as = None if echo.text == last.text else echo.text
        del added[0]
    thread.conversation.messages += added
    return thread


def _unsent_results(thread: _Thread) -> list[Message]:
    results = []
    for call in thread.conversation.messages[-1].calls:
        named = [entry for entry in thread.tools if entry.step.name == call.name]
        if named:
            entry = next((entry for entry in named if entry.step.input == call.arguments), named[0])
            thread.tools.remove(entry)
            text = as_text(entry.step.output)
            results.append(Message("tool", text, answers=call.id, **_origin(entry)))
    return results


def _reply(entry: Entry) -> Message:
    return _message({**reply_of(entry.step), "role": "assistant"}, **_origin(entry))


def _origin(entry: Entry) -> dict[str, Any]:
    return {"step": entry.number, "replayed": entry.replayed, "error": error_of(entry.step)}


def _message(raw: Any, **origin: Any) -> Message:
    raw = raw if isinstance(raw, dict) else {"content": raw}
    content = raw.get("content") or raw.get("refusal")
    text = "\n".join(map(_part, content)) if isinstance(content, list) else as_text(content)
    reasoning = as_text(raw.get("reasoning_content") or raw.get("reasoning"))
    calls = [_call(call) for call in raw.get("tool_calls") or () if isinstance(call, dict)]
    return Message(as_text(raw.get("role")), text, reasoning, calls, raw.get("tool_call_id"), **origin)


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    return as_text(part["text"]) if "text" in part else f"[{part.get('type')}]"


def _call(call: dict[str, Any]) -> Call:
    function = call.get("function") or call.get("custom") or {}
    arguments = function.get("arguments", function.get("input"))
    with suppress(TypeError, RecursionError, DecodeError):
        arguments = loads(arguments or "{}")
    return Call(as_text(call.get("id")), as_text(function.get("name")), arguments)


def reply_of(step: Step) -> dict[str, Any]:
    """The message of a model step's first choice."""
    return choice_of(step.output).get("message") or {}


def choice_of(completion: dict[str, Any] | None) -> dict[str, Any]:
    return next(iter((completion or {}).get("choices") or ()), {})


def error_of(step: Step) -> str | None:
    if step.error:
        return f"{step.error.type.rpartition(':')[2]}: {step.error.message}"
    return "No result is on record." if step.status == "started" else None


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps_text(value)
