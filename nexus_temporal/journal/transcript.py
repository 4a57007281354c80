"""Transcripts as chains of digests, so that a model call carries only its new messages."""

import copy
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct

from nexus_temporal.jsondata import digest, dumps, plain

_THREADS_KEPT = 64
_PAGE_BYTES = 200_000


class Delta(Struct, tag="delta"):
    """Messages, each with the digest of the transcript up to it, that follow the transcript `base`."""

    base: str
    items: list[tuple[str, Raw]]

    def links(self) -> list[tuple[str, str, Raw]]:
        """(digest, parent, message) for each message."""
        parents = [self.base, *(tip for tip, _ in self.items)]
        return [(tip, parent, body) for (tip, body), parent in zip(self.items, parents, strict=False)]


@dataclass
class Thread:
    copies: list[Any]  # compared with the caller's messages, which it may have edited in place
    digests: list[str]
    extends: "Thread | None"
    step_id: str = ""

    @property
    def tip(self) -> str:
        return self.digests[-1] if self.digests else ""


class Transcripts:
    """The conversations of one execution."""

    def __init__(self) -> None:
        self._threads: list[Thread] = []
        self._links: dict[str, tuple[str, Raw]] = {}

    def follow(self, messages: list[Any]) -> tuple[Thread, Delta]:
        shared, nearest = 0, Thread([], [], None)
        for known in self._threads:
            if (length := _shared_length(known.copies, messages)) > shared:
                shared, nearest = length, known
        extends = nearest if shared == len(nearest.copies) else None
        thread = Thread(nearest.copies[:shared], nearest.digests[:shared], extends, nearest.step_id)
        delta = Delta(thread.tip, [])
        for message in messages[shared:]:
            data = plain(message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message)
            tip, body = digest(thread.tip, data), Raw(dumps(data))
            self._links[tip] = (thread.tip, body)
            delta.items.append((tip, body))
            thread.copies.append(data if data == message else copy.deepcopy(message))
            thread.digests.append(tip)
        return thread, delta

    def keep(self, thread: Thread, step_id: str) -> None:
        """Let later calls build on `thread`, now that a recorded step holds its messages."""
        others = [known for known in self._threads if known is not thread.extends]
        thread.extends, thread.step_id = None, step_id
        self._threads = [*others[-_THREADS_KEPT:], thread]

    def page(self, tip: str, count: int) -> Delta:
        """Up to `count` messages that end at `tip`, for a worker that has not seen them."""
        items: list[tuple[str, Raw]] = []
        size = 0
        while tip and len(items) < count and size < _PAGE_BYTES:
            parent, body = self._links[tip]
            items.append((tip, body))
            tip, size = parent, size + len(body)
        return Delta(tip, items[::-1])


def _shared_length(known: list[Any], messages: list[Any]) -> int:
    if known[:2] == messages[:2] and known == messages[: len(known)]:
        return len(known)
    pairs = enumerate(zip(known, messages, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(len(known), len(messages)))
