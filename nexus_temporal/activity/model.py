"""Runs one try of a model call: rebuilds its transcript, consults the cache, and asks the endpoint."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from cachetools import FIFOCache, LRUCache
from msgspec import Raw

from nexus_temporal.activity.endpoint.cache import ReplyCache
from nexus_temporal.activity.endpoint.gateway import Gateway
from nexus_temporal.activity.outcome import Try
from nexus_temporal.config.models import ClientConfig
from nexus_temporal.config.secrets import Secrets
from nexus_temporal.errors import EndpointRefusedError, FrameworkError, InputError
from nexus_temporal.journal import tokens
from nexus_temporal.journal.step import Step, Usage
from nexus_temporal.journal.transcript import Delta
from nexus_temporal.jsondata import loads
from nexus_temporal.runtime.executor import ModelReply, Token

_MEMORY_BYTES = 256 * 2**20
Fetch = Callable[[str, int], Awaitable[Delta]]


@dataclass
class _Memory:
    """What this worker has seen of one run's conversations."""

    links: dict[str, tuple[str, Raw]] = field(default_factory=dict)
    # The last few that were asked for, as JSON arrays, since the next call nearly always extends one.
    recent: FIFOCache[str, bytes] = field(default_factory=lambda: FIFOCache(8))
    prompt_tokens: dict[str, list[int]] = field(default_factory=dict)  # by step id, until built upon
    link_bytes: int = 0

    @property
    def size(self) -> int:
        """Roughly its bytes on the heap, where a token id is an object."""
        arrays, token_ids = (sum(map(len, each.values())) for each in (self.recent, self.prompt_tokens))
        return 3000 + self.link_bytes + arrays + 40 * token_ids

    def learn(self, delta: Delta) -> None:
        for tip, parent, body in delta.links():
            self.links[tip] = (parent, body.copy())
            self.link_bytes += len(body) + 400

    async def messages(self, tip: str, fetch: Fetch) -> Raw:
        base, newest_first, page = tip, [], 8
        while base and base not in self.recent:
            if base not in self.links:  # another worker served the last calls, or this one is new
                self.learn(await fetch(base, page))
                page *= 4
            base, body = self.links[base]
            newest_first.append(body)
        array = self.recent.pop(base, b"[]")
        if newest_first:
            added = b",".join(reversed(newest_first))
            array = b"".join((memoryview(array)[:-1], b"," if base else b"", added, b"]"))
        self.recent[tip] = array
        return Raw(array)


class Models:
    def __init__(self, secrets: Secrets) -> None:
        self.gateway = Gateway()
        self._secrets = secrets
        self._memories: LRUCache[str, _Memory] = LRUCache(
            _MEMORY_BYTES, getsizeof=lambda memory: min(memory.size, _MEMORY_BYTES)
        )
        self._cache = functools.cache(ReplyCache)

    async def call(
        self, attempt: Try, run: str, fetch: Fetch, on_token: Callable[[Token], None] | None
    ) -> Step:
        step, details = attempt.call.step, attempt.call.model
        assert details is not None
        memory = self._memories.get(run) or _Memory()
        memory.learn(details.request)
        memory.learn(details.messages)
        request = loads(await memory.messages(step.input["request"], fetch))[0]
        messages = await memory.messages(step.input["messages"], fetch)
        self._memories[run] = memory
        if on_token and attempt.number > 1:
            on_token(Token(reset=True))
        try:
            reply, cached = await self._reply(attempt, request, messages, on_token)
        except InputError as error:  # a key or a cache file that no call can do without
            raise EndpointRefusedError(str(error)) from None
        except EndpointRefusedError:
            raise
        except FrameworkError as error:
            return attempt.raised(error, duration=0.0)
        completion = reply.completion
        if isinstance(prompt_tokens := completion.get(tokens.FIELD), list):
            base = memory.prompt_tokens.pop(details.previous_step, [])
            memory.prompt_tokens[step.id] = prompt_tokens
            self._memories[run] = memory  # weighed again
            completion = tokens.shrink(completion, details.previous_step, base)
        return attempt.returned(completion, usage=reply.usage, duration=reply.duration, cached=cached)

    async def _reply(
        self,
        attempt: Try,
        request: dict[str, Any],
        messages: Raw,
        on_token: Callable[[Token], None] | None,
    ) -> tuple[ModelReply, bool]:
        details = attempt.call.model
        assert details is not None
        cache = self._cache(details.cache_file) if details.cache_file else None
        if cache and (hit := await asyncio.to_thread(cache.get, details.cache_key)):
            return ModelReply(hit["reply"], msgspec.convert(hit["usage"], Usage), 0.0), True
        client = ClientConfig(**details.client)
        key, time_left = self._secrets.resolve(client), attempt.call.time_left
        reply = await self.gateway.complete(client, key, request, messages, on_token, time_left)
        if cache:
            entry = {"reply": reply.completion, "usage": reply.usage}
            await asyncio.to_thread(cache.put, details.cache_key, entry)
        return reply, False
