"""The Agent Trajectory Interchange Format: a run's last attempt, with later conversations embedded."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from nexus_temporal.journal.step import Usage
from nexus_temporal.results.exports.times import iso_time
from nexus_temporal.results.journal import Entry, entries
from nexus_temporal.results.reading.conversations import Call, Conversation, Message, choice_of, conversations
from nexus_temporal.results.reading.detail import Replies
from nexus_temporal.results.reading.runs import Record

_RUN_FACTS = ("status", "failure_kind", "error", "reward", "attempt", "sample_id", "variant", "epoch")


def trajectory(db: sqlite3.Connection, run: Record, *, token_ids: bool) -> dict[str, Any]:
    """Its steps are iterators. `token_ids` adds those, and logprobs, to each reply's metrics."""
    steps = entries(db, run["run_id"], run["attempt"])
    replies = Replies(db) if token_ids else None
    # The format needs at least one step.
    silence = Conversation("", {}, 0, None, [Message("system", "This run has made no model call.")])
    root, *others = [
        _document(run, number, conversation, _steps(conversation, steps, replies))
        for number, conversation in enumerate(conversations(db, steps) or [silence], 1)
    ]
    usage = sum((entry.step.usage for entry in steps if entry.step.usage), Usage())
    root["final_metrics"] = _present(
        total_prompt_tokens=usage.input_tokens,
        total_completion_tokens=usage.output_tokens,
        total_cost_usd=usage.cost,
    )
    root["extra"] = {name: run[name] for name in _RUN_FACTS}
    return root | ({"subagent_trajectories": iter(others)} if others else {})


def _document(run: Record, number: int, conversation: Conversation, steps: Iterator[Any]) -> dict[str, Any]:
    environment = (run["environment"] or [{}])[-1]
    agent = _present(
        name=run["config"].get("agent") or run["config"].get("task") or "unknown",
        version=environment.get("code") or "unknown",
        model_name=conversation.request.get("model"),
        tool_definitions=conversation.request.get("tools"),
    )
    omitted = f"The first {conversation.omitted} messages repeat an earlier trajectory's and are left out."
    return _present(
        schema_version="ATIF-v1.7",
        session_id=run["run_id"],
        trajectory_id=f"{run['run_id']}:{number}",
        agent=agent,
        notes=omitted if conversation.omitted else None,
        steps=steps,
    )


def _steps(conversation: Conversation, steps: list[Entry], replies: Replies | None) -> Iterator[Any]:
    turns: list[tuple[Message, list[Message]]] = []
    for message in conversation.messages:
        if message.role == "tool" and turns:
            turns[-1][1].append(message)
        else:
            turns.append((message, []))
    for number, (message, results) in enumerate(turns, 1):
        source = {"assistant": "agent", "user": "user"}.get(message.role, "system")
        step = {"step_id": number, "source": source, "message": message.text}
        calls = message.calls if source == "agent" else []
        if source == "agent":
            step |= _present(
                reasoning_content=message.reasoning or None, tool_calls=[*map(_call, calls)] or None
            )
        if results:
            step["observation"] = {"results": [_result(result, calls) for result in results]}
        if message.step and source == "agent":
            step |= _model_call(steps[message.step - 1], message, replies)
        elif message.copied or source == "agent":  # the model did not write it here
            step["is_copied_context"] = True
        yield step


def _call(call: Call) -> dict[str, Any]:
    fields: dict[str, Any] = {"tool_call_id": call.id, "function_name": call.name}
    if isinstance(call.arguments, dict):
        return fields | {"arguments": call.arguments}
    return fields | {"arguments": {}, "extra": {"invalid_arguments": call.arguments}}


def _result(result: Message, calls: list[Call]) -> dict[str, Any]:
    answers = result.answers if any(call.id == result.answers for call in calls) else None
    return _present(source_call_id=answers, content=result.error or result.text)


def _model_call(entry: Entry, message: Message, replies: Replies | None) -> dict[str, Any]:
    step = entry.step
    usage, completion = step.usage or Usage(), step.output or {}
    metrics = _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=((completion.get("usage") or {}).get("prompt_tokens_details") or {}).get(
            "cached_tokens"
        ),
        cost_usd=usage.cost,
    )
    if replies and (whole := replies.whole(entry)):
        choice = choice_of(whole)
        logprobs = (choice.get("logprobs") or {}).get("content") or ()
        metrics |= _present(
            prompt_token_ids=whole.get("prompt_token_ids"),
            completion_token_ids=choice.get("token_ids"),
            logprobs=[float(token["logprob"]) for token in logprobs] or None,
        )
    extra = _present(step=entry.number, attempt=step.attempt, replayed=entry.replayed, error=message.error)
    return _present(
        timestamp=iso_time(step.finished or step.started),
        model_name=completion.get("model"),
        llm_call_count=1,
        metrics=metrics,
        extra=extra,
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
