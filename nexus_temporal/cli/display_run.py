"""One run, as lines for the terminal."""

from collections.abc import Iterator

import click

from nexus_temporal.cli.display import waits
from nexus_temporal.cli.display_text import (
    block,
    coloured,
    dim,
    dollars,
    duration,
    heading,
    moment,
    one_line,
    plural,
    table,
)
from nexus_temporal.results.reading.conversations import Conversation, Message, as_text
from nexus_temporal.results.reading.runs import Record
from nexus_temporal.results.reading.streaming import json_indented
from nexus_temporal.results.reading.trace import Node

_LONGEST_TEXT = 4000


def run_lines(run: Record, *, logs: bool, trace: bool) -> Iterator[str]:
    yield from _overview(run)
    of_attempt = f"of attempt {run['shown_attempt']}"
    if not logs and not trace:
        output = run["output"] or {}
        values = {
            "Metadata": run["metadata"] or None,
            "Config": run["config"],
            "Output": output.get("task_output"),
            "Processors": output.get("processor_results") or None,
        }
        for title, value in values.items():
            if value is not None:
                yield heading(title)
                yield from block(json_indented(value), limit=_LONGEST_TEXT)
        for number, conversation in enumerate(run["conversations"], 1):
            yield heading(f"Conversation {number} {of_attempt}")
            yield from _conversation(conversation)
    if trace:
        yield heading(f"Trace {of_attempt}")
        yield from _tree(run["trace"]) if run["trace"] else ["  Nothing is on record."]
    if logs:
        yield heading(f"Logs {of_attempt}")
        yield from block(run["logs"] or "Nothing is on record.")


def _overview(run: Record) -> Iterator[str]:
    facts = {name: run[name] for name in ("failure_kind", "reward", "sample_id", "variant", "epoch")}
    known = ", ".join(f"{name} {one_line(value)}" for name, value in facts.items() if value is not None)
    yield f"{click.style(one_line(run['run_id']), bold=True)}  {coloured(run['status'])}  {known}".rstrip()
    if fork := run["forked_from"]:
        yield f"Forked from {one_line(fork['run_id'])} at step {fork['step']}"
    for title, key in (("Depends on", "dependencies"), ("Needed by", "dependents")):
        if run[key]:
            others = (f"{one_line(other['run_id'])} ({coloured(other['status'])})" for other in run[key])
            yield f"{title} {', '.join(others)}"
    if run["error"]:
        yield heading("Error")
        yield from block(run["error"])
    if run["waiting"]:
        yield heading("Waiting")
        yield from waits(run)
    if run["attempts"]:
        yield heading("Attempts")
        header = ("attempt", "status", "started", "time", "tokens", "cost", "error")
        yield from table(header, [_attempt(attempt) for attempt in run["attempts"]])
    if run["decisions"]:
        yield heading("Decisions")
        rows = [
            (
                moment(d["at"]),
                one_line(d["by"]),
                d["verdict"],
                one_line(d["on"]),
                one_line(as_text(d["value"])),
            )
            for d in run["decisions"]
        ]
        yield from table(("when", "who", "verdict", "on", "value"), rows)


def _attempt(attempt: Record) -> tuple[str, ...]:
    return (
        str(attempt["attempt"]),
        coloured(attempt["status"]),
        moment(attempt["started_at"]),
        duration(attempt["finished_at"] and attempt["finished_at"] - attempt["started_at"]),
        f"{attempt['input_tokens'] + attempt['output_tokens']:,}",
        dollars(attempt["cost"]),
        one_line((attempt["error"] or "").partition("\n")[0], 160),
    )


def _conversation(conversation: Conversation) -> Iterator[str]:
    if conversation.omitted:
        yield dim(
            f"  The first {conversation.omitted:,} messages are those of step {conversation.omitted_from}."
        )
    for message in conversation.messages:
        yield from _message(message)


def _message(message: Message) -> Iterator[str]:
    notes = [f"step {message.step}" if message.step else "", "replayed" * message.replayed]
    origin = dim(" " + ", ".join(filter(None, notes))) if message.step else ""
    yield f"  {click.style(one_line(message.role), fg='cyan')}{origin}"
    yield from map(dim, block(message.reasoning, 4, _LONGEST_TEXT))
    yield from block(message.text, 4, _LONGEST_TEXT)
    for call in message.calls:
        yield from block(f"→ {call.name}({as_text(call.arguments)})", 4, _LONGEST_TEXT)
    yield from (coloured("failed", line) for line in block(message.error or "", 4))


def _tree(nodes: list[Node]) -> Iterator[str]:
    yield dim("  step")
    for node in nodes:
        notes = [
            "unfinished" if node.finished is None else "",
            "" if node.seconds is None else duration(node.seconds),
            plural(node.tokens, "token") if node.tokens else "",
            f"{node.tries} tries" if node.tries > 1 else "",
            "replayed" * node.replayed,
            "cached" * node.cached,
        ]
        result = coloured("failed", one_line(node.error, 120)) if node.error else one_line(node.output, 80)
        parts = [
            f"{node.step or '':>6}  {dim('│ ' * node.depth)}{node.kind} {one_line(node.name)}",
            dim(f"[{', '.join(filter(None, notes))}]") if any(notes) else "",
            one_line(node.input, 80),
            result and f"→ {result}",
        ]
        yield " ".join(filter(None, parts))
