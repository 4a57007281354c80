"""An attempt as a tree: the trace's nodes and events, joined to the journal's steps."""

import re
import sqlite3
from collections import defaultdict

from msgspec import Struct

from nexus_temporal.jsondata import loads
from nexus_temporal.results.journal import Entry
from nexus_temporal.results.reading.conversations import as_text, error_of, reply_of

_LIFECYCLE = re.compile(r"(task|agent|model|tool)\.(.*)\.(start|success|error)", re.DOTALL)
_PREVIEW = 300


class Node(Struct, omit_defaults=True):
    kind: str  # task, agent, a step's kind, or "emitted" for a user's own event
    name: str
    started: float
    finished: float | None = None
    depth: int = 0
    seconds: float | None = None  # for a replayed step, what the original took
    input: str = ""
    output: str = ""
    error: str | None = None
    step: int | None = None
    replayed: bool = False
    cached: bool = False
    tokens: int = 0
    tries: int = 1


def trace(
    db: sqlite3.Connection, run_id: str, attempt: int, entries: list[Entry], began: float
) -> list[Node]:
    """The nodes, depth first. Without trace events, the steps alone."""
    spans: dict[str, Node] = {}
    children: defaultdict[str | None, list[tuple[str | None, Node]]] = defaultdict(list)

    def add(node: Node, parent: str | None, span: str | None = None) -> Node:
        while parent and parent not in spans:
            parent = parent.rpartition(".")[0]
        children[parent or None].append((span, node))
        node.depth = spans[parent].depth + 1 if parent else 0
        return node

    events = db.execute(
        """SELECT span_id, parent_id, name, data, timestamp FROM trace_events
           WHERE run_id = ? AND attempt = ? ORDER BY seq""",
        (run_id, attempt),
    )
    for span, parent, name, body, time in events:
        data = loads(body)
        lifecycle = None if "data" in data else _LIFECYCLE.fullmatch(name)
        if lifecycle is None:
            add(Node("emitted", name, time, time, output=_preview(data.get("data"))), span)
            continue
        if span not in spans:
            spans[span] = add(Node(lifecycle[1], lifecycle[2], time), parent, span)
        node = spans[span]
        if lifecycle[3] == "start":
            node.input = _preview(data.get("input"))
        else:
            node.finished, node.seconds = time, time - node.started
            node.output = _preview(data.get("output"))
            node.error = as_text(data.get("error")) or "Failed." if lifecycle[3] == "error" else None
    for entry in entries:
        step, traced = entry.step, spans.get(entry.span_id)
        if traced is None or traced.kind != step.kind or traced.step is not None:
            start = max(step.started, traced.started if traced else began)
            traced = add(Node(step.kind, step.name, start, start), entry.span_id)
        _describe(traced, entry)

    def latest_first(span: str | None) -> list[tuple[str | None, Node]]:
        return sorted(children[span], key=lambda child: child[1].started)[::-1]

    nodes, stack = [], latest_first(None)
    while stack:
        span, node = stack.pop()
        nodes.append(node)
        stack += latest_first(span) if span else ()
    return nodes


def _describe(node: Node, entry: Entry) -> None:
    step = entry.step
    node.step, node.replayed, node.cached, node.tries = entry.number, entry.replayed, step.cached, step.tries
    node.error = error_of(step) or node.error
    node.tokens = step.usage.total_tokens if step.usage else 0
    if step.status == "started":
        node.finished = None
    else:
        node.seconds = step.duration or max(step.finished - step.started, 0)
        if not entry.replayed:
            node.finished = max(node.finished or 0, step.finished)
    if step.kind == "model":
        reply = reply_of(step)
        calls = [call.get("function") or {} for call in reply.get("tool_calls") or ()]
        called = " ".join(f"{call.get('name')}({call.get('arguments')})" for call in calls)
        node.output = _preview(reply.get("content") or called)
    else:
        node.input, node.output = _preview(step.input), _preview(step.output)


def _preview(value: object) -> str:
    text = as_text(value)
    return text if len(text) <= _PREVIEW else text[:_PREVIEW] + "…"
