"""A function's source, read when it is decorated: workflow code cannot open files later."""

import inspect
import linecache
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any

from nexus_temporal.errors import DeterminismError
from nexus_temporal.jsondata import digest
from nexus_temporal.runtime.executor import current_executor


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        if current_executor.get() is not None and "<locals>" in function.__qualname__:
            raise DeterminismError(
                f"{function.__name__} is decorated inside a run, so no other worker could find it. Define it "
                "at the top of a module. To give an agent a tool that uses the run's own state, pass the "
                "plain function or method, without @tool."
            )
        function = inspect.unwrap(function)
        code = getattr(function, "__code__", None)
        self._file = code.co_filename if code else function.__qualname__
        try:
            self._lines, self._first = inspect.getsourcelines(function)
        except (OSError, TypeError):  # typed at a prompt, or written in C
            self._lines, self._first = [], code.co_firstlineno if code else 0
        # Neither form holds a path or a line number, so moving a function does not change it.
        self.digest = digest(textwrap.dedent("".join(self._lines)) or _fingerprint(code))
        self.with_module = digest(self.digest, linecache.getlines(self._file))

    def place(self, line: int | None) -> str:
        """`file:line: text` of one of the function's lines, or of its first."""
        line = line or self._first
        index = line - self._first
        text = self._lines[index].strip() if 0 <= index < len(self._lines) else ""
        return f"{self._file}:{line}: {text}".removesuffix(": ")


def _fingerprint(value: object) -> Any:
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, [_fingerprint(item) for item in value.co_consts]]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
