"""asyncio keeps tasks in sets, whose order differs on replay. These stand-ins keep them in order."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from typing import Any

from nexus_temporal.execution.branch import current_branch

Future = asyncio.Future[Any]

_wait = asyncio.wait


class _InOrder(set[Future]):
    """A set that gives its members in the order in which they were put in."""

    def __init__(self, members: Iterable[Future]) -> None:
        self._places = {member: place for place, member in enumerate(members)}
        super().__init__(self._places)

    def __iter__(self) -> Iterator[Future]:
        return iter(sorted(super().__iter__(), key=lambda member: self._places.get(member, -1)))

    def add(self, member: Future) -> None:
        self._places.setdefault(member, len(self._places))
        super().add(member)

    def pop(self) -> Future:
        if not self:
            raise KeyError("pop from an empty set")
        self.remove(first := next(iter(self)))
        return first


@functools.cache
def order_task_groups() -> None:
    """Make a run's TaskGroup cancel its members in the order in which they were started."""
    original = asyncio.TaskGroup.__init__

    def __init__(group: Any) -> None:
        original(group)
        if current_branch.get():
            group._tasks = _InOrder(())

    asyncio.TaskGroup.__init__ = __init__  # type: ignore[method-assign, assignment]


async def wait(fs: Iterable[Future], **options: Any) -> tuple[set[Future], set[Future]]:
    given = list(fs)
    done, pending = await _wait(given, **options)
    return _InOrder(each for each in given if each in done), _InOrder(f for f in given if f in pending)


class AsCompleted:
    def __init__(self, fs: Iterable[Awaitable[Any]], *, timeout: float | None = None) -> None:
        futures = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
        self._unread = self._unfinished = len(futures)
        self._finished: asyncio.Queue[Future | None] = asyncio.Queue()
        self._timer = None
        for future in futures:
            future.add_done_callback(self._on_done)
        if futures and timeout is not None:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._on_timeout)

    def _on_done(self, future: Future) -> None:
        self._finished.put_nowait(future)
        self._unfinished -= 1
        if self._timer and not self._unfinished:
            self._timer.cancel()

    def _on_timeout(self) -> None:
        for _ in range(self._unfinished):
            self._finished.put_nowait(None)

    async def _next_future(self) -> Future:
        if (future := await self._finished.get()) is None:
            raise TimeoutError
        return future

    async def _next_result(self) -> Any:
        return (await self._next_future()).result()

    def __iter__(self) -> Iterator[Awaitable[Any]]:
        return self

    def __next__(self) -> Awaitable[Any]:
        if not self._unread:
            raise StopIteration
        self._unread -= 1
        return self._next_result()

    def __aiter__(self) -> AsyncIterator[Future]:
        return self

    async def __anext__(self) -> Future:
        if not self._unread:
            raise StopAsyncIteration
        self._unread -= 1
        return await self._next_future()
