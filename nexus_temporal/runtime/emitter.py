"""Emitters: an event climbs from one to all of its ancestors, and reaches each listener once."""

import contextlib
import inspect
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from nexus_temporal.runtime import watchers
from nexus_temporal.runtime.events import EventMeta, Matcher, Predicate, compile_matcher

if TYPE_CHECKING:
    from nexus_temporal.runtime.context import RunContext

Callback = Callable[[Any, EventMeta], object]
_registrations = itertools.count()  # only ever compared, so other runs in the process do not matter


class ListenerOptions(TypedDict, total=False):
    match_nested: bool | None
    priority: float
    once: bool
    is_blocking: bool


@dataclass(slots=True, eq=False)
class _Listener:
    emitter: "Emitter"
    matcher: Matcher
    accepts: Predicate
    callback: Callback
    nested: bool
    rank: tuple[float, int]
    once: bool
    is_blocking: bool
    active: bool = True

    def hears(self, meta: EventMeta) -> bool:
        try:
            return self.active and bool(self.accepts(meta))
        except Exception as error:
            if self.is_blocking:
                raise
            watchers.log_failure(meta.path, error)
            return False

    def remove(self) -> None:
        self.active = False
        with contextlib.suppress(ValueError):
            self.emitter._listeners.remove(self)


@dataclass(slots=True)
class Event:
    """One event on its way to the listeners within reach, in the order in which they hear it."""

    meta: EventMeta
    listeners: list[_Listener]

    @property
    def watched(self) -> bool:
        return any(not each.is_blocking and each.hears(self.meta) for each in self.listeners)

    def show(self, data: Any) -> None:
        """Deliver to the watchers alone."""
        for listener in self._claim(blocking=False, watching=True):
            watchers.notify(listener.callback, data, self.meta)

    async def send(self, data: Any, *, watching: bool = True, to_all: bool = False) -> None:
        """A blocking listener's error stops the delivery, or with `to_all` is raised at its end."""
        failure = None
        for listener in self._claim(blocking=True, watching=watching):
            if not listener.is_blocking:
                watchers.notify(listener.callback, data, self.meta)
                continue
            try:
                result = listener.callback(data, self.meta)
                if result is not None and inspect.isawaitable(result):
                    await result
            except Exception as error:
                if not to_all:
                    raise
                if failure is None:
                    failure = error
                else:
                    watchers.log_failure(self.meta.path, error)
        if failure is not None:
            raise failure

    def _claim(self, *, blocking: bool, watching: bool) -> Iterator[_Listener]:
        for listener in self.listeners:
            if (blocking if listener.is_blocking else watching) and listener.hears(self.meta):
                if listener.once:
                    listener.remove()
                yield listener


class Emitter:
    __slots__ = ("_listeners", "_node", "_targets", "namespace")

    def __init__(
        self, namespace: str = "", parent: "Emitter | None" = None, node: "RunContext | None" = None
    ) -> None:
        self.namespace = namespace
        self._node = node
        self._targets = [parent] if parent else []
        self._listeners: list[_Listener] = []

    def on(
        self,
        matcher: Matcher,
        callback: Callback,
        *,
        match_nested: bool | None = None,
        priority: float = 0,
        once: bool = False,
        is_blocking: bool = True,
    ) -> Callable[[], None]:
        """Call `callback(data, meta)` for matching events. Returns a remover."""
        accepts, nested = compile_matcher(matcher)
        nested = nested if match_nested is None else match_nested
        rank = (-priority, next(_registrations))
        listener = _Listener(self, matcher, accepts, callback, nested, rank, once, is_blocking)
        self._listeners.append(listener)
        return listener.remove

    def off(self, matcher: Matcher | None = None, callback: Callback | None = None) -> None:
        """Remove the listeners with this matcher, this callback or both; given neither, all of them."""
        for listener in self._listeners[:]:
            if matcher in (None, listener.matcher) and callback in (None, listener.callback):
                listener.remove()

    @property
    def listener_count(self) -> int:
        return len(self._listeners)

    def child(self, namespace: str = "") -> "Emitter":
        """An emitter of the same node whose events climb to this one. `namespace` extends this one's."""
        return Emitter(".".join(filter(None, (self.namespace, namespace))), self, self._node)

    def pipe(self, target: "Emitter") -> Callable[[], None]:
        """Let this emitter's events climb to `target` too. Returns a remover."""
        self._targets.append(target)
        return lambda: self._targets.remove(target) if target in self._targets else None

    async def emit(self, name: str, data: Any = None) -> None:
        if not name or "." in name or "*" in name:
            raise ValueError(f'the event name {name!r} must be a word without "." or "*"')
        # An emitter made outside the tree is traced under the node into which it is piped.
        if node := next((each._node for each in self._reach() if each._node), None):
            node.trace_event(self._path(name), data)
        if event := self.prepare(name):
            await event.send(data)

    def prepare(self, name: str, *, lifecycle: bool = False, also: "Emitter | None" = None) -> Event | None:
        """The event, or None if no listener is within reach. `also` hears it as one of its own."""
        node = self._node
        listeners = []
        for emitter in self._reach(also):
            if emitter._listeners:
                own = emitter is self or emitter is also or (node is not None and emitter._node is node)
                listeners += [each for each in emitter._listeners[:] if own or each.nested]
        if not listeners:
            return None
        listeners.sort(key=lambda each: each.rank)
        creator, context = (node.instance, node.context) if node else (None, {})
        meta = EventMeta(name, self._path(name), time.time(), creator, context, lifecycle, node)
        return Event(meta, listeners)

    def _path(self, name: str) -> str:
        return f"{self.namespace}.{name}" if self.namespace else name

    def _reach(self, also: "Emitter | None" = None) -> list["Emitter"]:
        reached = [self, also] if also else [self]
        for emitter in reached:  # grows as it is read
            for target in emitter._targets:
                if target not in reached:
                    reached.append(target)
        return reached
