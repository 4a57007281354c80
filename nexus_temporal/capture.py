"""Routes what a run's code prints or logs to that run, by context variable."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

current_sink: ContextVar[Callable[[str], None] | None] = ContextVar("nexus_sink", default=None)


class Allowance:
    """Lets `limit` characters through, and says so once when they are used up."""

    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit

    def take(self, text: str) -> str:
        left, self._left = self._left, self._left - len(text)
        if self._left >= 0:
            return text
        return f"{text[:left]}\n[log cut at {self._limit:,} characters]\n" if left >= 0 else ""


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        sink = current_sink.get()
        if sink is None:
            return self.stream.write(text)
        sink(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sink := current_sink.get():
            sink(f"{self.format(record)}\n")
        elif logging.root.handlers == [self] and record.levelno >= logging.WARNING:
            print(self.format(record), file=sys.stderr)


_users = 0
_handler = _Handler()
_handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))


@contextmanager
def capturing() -> Iterator[None]:
    global _users
    _users += 1
    if _users == 1:
        sys.stdout, sys.stderr = _Stream(sys.stdout), _Stream(sys.stderr)
        if not logging.root.handlers:
            logging.root.setLevel(logging.INFO)
        logging.root.addHandler(_handler)
    try:
        yield
    finally:
        _users -= 1
        if _users == 0:
            sys.stdout, sys.stderr = (getattr(s, "stream", s) for s in (sys.stdout, sys.stderr))
            logging.root.removeHandler(_handler)
            if not logging.root.handlers:
                logging.root.setLevel(logging.WARNING)
