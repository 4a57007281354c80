"""A model's reply as events: in live pieces for watchers, and whole for blocking listeners.

The live half runs outside the workflow, so it touches nothing that a blocking listener or a tracer sees.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.emitter import Emitter, Event
from nexus_temporal.runtime.executor import Token


class Stream(ABC):
    """Turns one reply into events of one name. Each of its texts has an index, and grows by deltas."""

    name: str
    also: Emitter | None = None

    def __init__(self, ctx: RunContext) -> None:
        self._ctx = ctx
        self.shown: dict[int, str] = {}

    @abstractmethod
    def feed(self, token: Token) -> None:
        """Take a live token, and `show` what it adds."""

    @abstractmethod
    def texts(self, message: dict[str, Any]) -> dict[int, str]:
        """The final texts of the finished message."""

    @abstractmethod
    def data(self, index: int, delta: str, value: str, reset: bool) -> object: ...

    def event(self) -> Event | None:
        return self._ctx.emitter.prepare(self.name, also=self.also)

    def show(self, index: int, value: str) -> None:
        """Bring the watchers to `value`, by way of a reset if it does not continue what they have."""
        before = self.shown.get(index)
        if value == before or not (event := self.event()):
            return
        if before and not value.startswith(before):
            event.show(self.data(index, "", "", True))
            before = None
        self.shown[index] = value
        event.show(self.data(index, value[len(before or "") :], value, False))

    def reset(self, index: int) -> None:
        if self.shown.pop(index, None) and (event := self.event()):
            event.show(self.data(index, "", "", True))

    async def finish(self, message: dict[str, Any]) -> None:
        if not self.event():
            return
        texts = self.texts(message)
        for index in [index for index in self.shown if index not in texts]:
            self.reset(index)
        for index, text in texts.items():
            streamed = index in self.shown
            if streamed:
                self.show(index, text)
            if event := self.event():
                await event.send(self.data(index, text, text, False), watching=not streamed)


class StreamSource(ABC):
    """Middleware in `ctx.attached` that adds a stream to each model call below it."""

    @abstractmethod
    def open(self, ctx: RunContext) -> Stream: ...


class _Content(Stream):
    name = "new_token"

    def feed(self, token: Token) -> None:
        if token.reset:
            self.reset(0)
        elif token.text and token.tool_call is None:
            self.show(0, self.shown.get(0, "") + token.text)

    def texts(self, message: dict[str, Any]) -> dict[int, str]:
        content = message.get("content")
        return {0: content} if content and isinstance(content, str) else {}

    def data(self, index: int, delta: str, value: str, reset: bool) -> Token:
        return Token(text=delta, reset=reset)


def _streams(ctx: RunContext) -> list[Stream]:
    return [_Content(ctx), *(each.open(ctx) for each in ctx.attached if isinstance(each, StreamSource))]


def watching(ctx: RunContext) -> Callable[[Token], None] | None:
    """The function to call with each live token of this model node, or None if nobody would see them."""
    streams = _streams(ctx)
    watched = [stream for stream in streams if (event := stream.event()) and event.watched]
    if not watched:
        return None
    ctx.streams = streams

    def on_token(token: Token) -> None:
        if ctx.streams is streams and not ctx.signal.aborted:
            for stream in watched:
                stream.feed(token)

    return on_token


async def announce(ctx: RunContext, completion: dict[str, Any]) -> None:
    """Give blocking listeners the whole reply, and watchers whatever part of it they have not seen."""
    streams, ctx.streams = ctx.streams or _streams(ctx), None
    message = reply_message(completion)
    for stream in streams:
        await stream.finish(message)


def reply_message(completion: Any) -> dict[str, Any]:
    """The first choice's message, from a dict or openai's object. Empty for anything else."""
    if not isinstance(completion, dict):
        completion = completion.to_dict(warnings=False) if hasattr(completion, "to_dict") else {}
    return (completion.get("choices") or [{}])[0].get("message") or {}
