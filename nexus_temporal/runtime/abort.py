"""Abort signals: a reason to stop that travels down the tree."""

from collections.abc import Callable
from typing import Any

from nexus_temporal.errors import AbortError


class AbortSignal:
    __slots__ = ("_listeners", "aborted", "reason")

    def __init__(self) -> None:
        self.aborted = False
        self.reason: Any = None
        self._listeners: dict[object, Callable[[Any], object]] = {}

    def on_abort(self, listener: Callable[[Any], object]) -> Callable[[], object]:
        """Call `listener(reason)` on abort, or now if that has happened. Returns a remover."""
        key = object()
        if self.aborted:
            listener(self.reason)
        else:
            self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    def error(self) -> AbortError:
        error = AbortError("aborted" if self.reason is None else str(self.reason))
        error.__cause__ = self.reason if isinstance(self.reason, BaseException) else None
        return error

    def throw_if_aborted(self) -> None:
        if self.aborted:
            raise self.error()

    def _fire(self, reason: Any) -> None:
        if self.aborted:
            return
        self.aborted, self.reason = True, reason
        self._notify()

    def _notify(self) -> None:
        while self._listeners:
            listener = self._listeners.pop(next(iter(self._listeners)))
            try:
                listener(self.reason)
            except BaseException:
                self._notify()  # one failing listener must not leave the other nodes running
                raise


class AbortController:
    __slots__ = ("signal",)

    def __init__(self) -> None:
        self.signal = AbortSignal()

    def abort(self, reason: Any = None) -> None:
        """Only the first reason counts."""
        self.signal._fire(reason)
