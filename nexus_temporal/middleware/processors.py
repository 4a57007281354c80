"""The built-in span processors."""

import contextvars
from dataclasses import dataclass, field
from typing import Any

from nexus_temporal import jsondata
from nexus_temporal.journal.step import Usage
from nexus_temporal.middleware.spans import Span, SpanProcessor
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.error_records import explain
from nexus_temporal.runtime.tokens import reply_message
from nexus_temporal.runtime.watchers import watcher_loop


class UsageProcessor(SpanProcessor):
    """Tokens, cost and the endpoints' latency, in all and for each client."""

    def __init__(self) -> None:
        self._calls: dict[str, list[tuple[Usage, float]]] = {}
        self._tool_calls = 0

    def on_end(self, span: Span) -> None:
        self._tool_calls += span.kind == "tool"
        if span.usage is not None:
            self._calls.setdefault(span.name, []).append((span.usage, span.duration or 0.0))

    def result(self) -> dict[str, Any]:
        return {
            **_totals([call for calls in self._calls.values() for call in calls]),
            "tool_calls": self._tool_calls,
            "clients": {client: _totals(calls) for client, calls in self._calls.items()},
        }


def _totals(calls: list[tuple[Usage, float]]) -> dict[str, Any]:
    usage = sum((usage for usage, _ in calls), Usage())
    return {
        "model_calls": len(calls),
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": usage.cost,
        "latency": sum(duration for _, duration in calls),
    }


@dataclass
class _Conversation:
    span_id: str | None  # of the node that made its first call
    client: str
    request: list[Any] = field(default_factory=list)
    reply: dict[str, Any] | None = None

    def leads_to(self, messages: list[Any]) -> bool:
        if self.reply is None or len(messages) <= len(self.request):
            return False
        sent_back = _plain_message(messages[len(self.request)])
        return _gist(sent_back) == _gist(self.reply) and all(
            new == old or _plain_message(new) == old for old, new in zip(self.request, messages, strict=False)
        )


class TranscriptProcessor(SpanProcessor):
    """The conversations with models. A call that continues an earlier one adds only its new messages."""

    def __init__(self) -> None:
        self._conversations: list[_Conversation] = []
        self._open: dict[int, _Conversation] = {}

    def on_start(self, span: Span) -> None:
        if span.kind != "model":
            return
        messages = list(span.input.get("messages") or ())
        earlier = (each for each in reversed(self._conversations) if each.client == span.name)
        conversation = next((each for each in earlier if each.leads_to(messages)), None)
        if conversation is None:
            self._conversations.append(conversation := _Conversation(span.parent_id, span.name))
        conversation.request += map(_plain_message, messages[len(conversation.request) :])
        conversation.reply = None
        self._open[id(span)] = conversation

    def on_end(self, span: Span) -> None:
        if conversation := self._open.pop(id(span), None):
            conversation.reply = jsondata.plain(reply_message(span.output)) or None

    def result(self) -> list[dict[str, Any]]:
        return [
            {
                "span_id": each.span_id,
                "client": each.client,
                "messages": [*each.request, each.reply] if each.reply else each.request,
            }
            for each in self._conversations
        ]


def _plain_message(message: Any) -> Any:
    dump = getattr(message, "model_dump", None)
    return jsondata.plain(dump(exclude_none=True, warnings=False) if dump else message)


def _gist(message: dict[str, Any]) -> object:
    """What stays the same when an agent sends a reply back in its own form."""
    calls = [call.get("function", {}).get("name") for call in message.get("tool_calls") or ()]
    return message.get("role"), message.get("content") or "", calls


class OpenTelemetryProcessor(SpanProcessor):
    """Sends the spans, without inputs or outputs, to the process's tracer provider or the one given.

    They go when the outermost one ends, since an open span is lost if the run moves to another worker.
    """

    def __init__(self, tracer_provider: Any = None) -> None:
        self._provider = tracer_provider
        self._trees: dict[RunContext, list[Span]] = {}  # by their outermost node

    def on_start(self, span: Span) -> None:
        top: RunContext | None = span.node
        while top and top not in self._trees:
            top = top.parent
        self._trees.setdefault(top or span.node, []).append(span)

    def on_end(self, span: Span) -> None:
        if (spans := self._trees.pop(span.node, None)) is None or span.node.replaying:
            return
        # The SDK reads clocks, draws random ids and may do I/O, none of which belongs in a workflow.
        if loop := watcher_loop.get():
            loop.call_soon_threadsafe(self._export, spans, context=contextvars.Context())
        else:
            self._export(spans)

    def _export(self, spans: list[Span]) -> None:
        from opentelemetry import trace

        tracer = trace.get_tracer("nexus_temporal", tracer_provider=self._provider)
        contexts: dict[str | None, Any] = {}
        for span in spans:
            attributes: dict[str, Any] = {"nexus.run_id": span.node.group_id, "nexus.span_id": span.id}
            if span.usage:
                attributes["gen_ai.usage.input_tokens"] = span.usage.input_tokens
                attributes["gen_ai.usage.output_tokens"] = span.usage.output_tokens
            exported = tracer.start_span(
                f"{span.kind}.{span.name}",
                contexts.get(span.parent_id),
                attributes=attributes,
                start_time=int(span.started * 1e9),
            )
            contexts[span.id] = trace.set_span_in_context(exported)
            if span.error:
                exported.set_status(trace.StatusCode.ERROR, explain(span.error))
            exported.end(int((span.ended or spans[0].ended or span.started) * 1e9))
