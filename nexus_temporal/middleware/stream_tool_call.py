"""Streams one field of a tool call's arguments while the model is still writing them."""

import json
from dataclasses import dataclass
from typing import Any

import jiter

from nexus_temporal.jsondata import valid_text
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.emitter import Emitter
from nexus_temporal.runtime.executor import Token
from nexus_temporal.runtime.tokens import Stream, StreamSource


@dataclass(frozen=True)
class UpdateEvent:
    delta: str
    value: str  # the deltas so far, joined
    call: int  # index of the tool call in the reply
    reset: bool = False  # forget this call's earlier deltas


class StreamToolCallMiddleware(StreamSource):
    """Emits `update` for the argument `key` of each call of `tool`, on the model's node and on `emitter`."""

    def __init__(self, tool: Any, key: str) -> None:
        self.tool: str = tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__
        self.key = key
        self.emitter = Emitter()

    def bind(self, ctx: RunContext) -> None:
        if self not in ctx.attached:
            ctx.attached += (self,)

    def open(self, ctx: RunContext) -> Stream:
        return _Field(ctx, self)


class _Field(Stream):
    name = "update"

    def __init__(self, ctx: RunContext, source: StreamToolCallMiddleware) -> None:
        super().__init__(ctx)
        self.also = source.emitter
        self._tool, self._key = source.tool, source.key
        self._names: dict[int, str] = {}
        self._arguments: dict[int, str] = {}

    def feed(self, token: Token) -> None:
        if token.reset:
            self._names.clear()
            self._arguments.clear()
            for shown in list(self.shown):
                self.reset(shown)
        elif (index := token.tool_call) is not None:
            if token.tool_name:
                self._names[index] = token.tool_name
            text = self._arguments[index] = self._arguments.get(index, "") + token.text
            if self._names.get(index) == self._tool:
                value = self._field(_parse_partial(text))
                if value and isinstance(value, str):
                    self.show(index, value)

    def texts(self, message: dict[str, Any]) -> dict[int, str]:
        texts = {}
        for index, call in enumerate(message.get("tool_calls") or ()):
            function = call.get("function") or {}
            if function.get("name") == self._tool:
                value = self._field(_parse_whole(function.get("arguments") or ""))
                if value is not _ABSENT:
                    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                    texts[index] = valid_text(text)
        return texts

    def data(self, index: int, delta: str, value: str, reset: bool) -> UpdateEvent:
        return UpdateEvent(delta, value, index, reset)

    def _field(self, arguments: Any) -> Any:
        return arguments.get(self._key, _ABSENT) if isinstance(arguments, dict) else _ABSENT


_ABSENT = object()


def _parse_partial(text: str) -> Any:
    if "\ud800" <= text[-1:] <= "\udbff":  # the other half of the character is in the next piece
        text = text[:-1]
    try:
        return jiter.from_json(valid_text(text).encode(), partial_mode="trailing-strings", cache_mode="none")
    except ValueError:
        return None


def _parse_whole(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):  # a reply cut off at its token limit
        return _parse_partial(arguments)
