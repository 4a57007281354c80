"""The tree of nodes as an indented log."""

import json
import logging
import sys
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, get_args

from nexus_temporal import jsondata
from nexus_temporal.errors import InputError
from nexus_temporal.redaction import redact
from nexus_temporal.runtime.context import Kind, RunContext
from nexus_temporal.runtime.error_records import explain
from nexus_temporal.runtime.events import EventMeta
from nexus_temporal.runtime.tokens import reply_message
from nexus_temporal.terminal import printable

KINDS: tuple[Kind, ...] = get_args(Kind)


class Writer(Protocol):
    def write(self, text: str, /) -> object: ...


class GlobalTrajectoryMiddleware:
    """Writes a line as each node starts and ends, to `target` or else stdout.

    `max_length` caps each value, in characters. `prefixes` replace the names of kinds.
    """

    def __init__(
        self,
        target: Writer | logging.Logger | None = None,
        *,
        included: Iterable[Kind] = KINDS,
        excluded: Iterable[Kind] = (),
        prefixes: Mapping[Kind, str] | None = None,
        max_length: int = 200,
    ) -> None:
        included, excluded = list(included), list(excluded)
        if unknown := [kind for kind in (*included, *excluded, *(prefixes or ())) if kind not in KINDS]:
            raise InputError(f"{unknown[0]!r} is not a kind of node. Give a list from: {', '.join(KINDS)}.")
        self._target = target
        self._max_length = max_length
        self._prefixes = {
            kind: (prefixes or {}).get(kind, f"{kind} ") for kind in included if kind not in excluded
        }

    def bind(self, ctx: RunContext) -> None:
        if self not in ctx.attached:  # else it is bound further up, and hears this node already
            ctx.attached += (self,)
            ctx.emitter.on(self._shows, self._log, match_nested=True, priority=-1, is_blocking=False)

    def _shows(self, meta: EventMeta) -> bool:
        node = meta.node
        wanted = meta.is_lifecycle and meta.name != "finish"
        return wanted and node is not None and node.kind in self._prefixes and not node.replaying

    def _log(self, event: Any, meta: EventMeta) -> None:
        node = meta.node
        assert node is not None
        if meta.name == "start":
            mark, detail = "-->", self._brief(_shown_input(node.kind, event.input))
        elif meta.name == "success":
            mark, detail = "<--", self._result(node, event.output)
        else:
            mark, detail = "<-!", self._cut(explain(event.error)).replace("\n", "\n    ")
        line = f"{mark} {self._prefixes[node.kind]}{node.name}{detail and ': '}{detail}"
        text = textwrap.indent(printable(redact(line)), "  " * self._depth(node))
        if isinstance(self._target, logging.Logger | logging.LoggerAdapter):
            self._target.info("%s", text)
        else:
            target = sys.stdout if self._target is None else self._target
            target.write(text + "\n")
            if hasattr(target, "flush"):
                target.flush()

    def _result(self, node: RunContext, output: Any) -> str:
        return self._brief(_shown_output(node.kind, output))

    def _depth(self, node: RunContext) -> int:
        depth = 0
        while node.parent and self in node.parent.attached:
            node = node.parent
            depth += node.kind in self._prefixes
        return depth

    def _brief(self, value: Any) -> str:
        return self._cut(json.dumps(_showable(value), ensure_ascii=False))

    def _cut(self, text: str) -> str:
        text = redact(text)  # before the cut, which could leave half a secret
        return text if len(text) <= self._max_length else text[: self._max_length] + "..."


def _showable(value: Any, outermost: bool = True) -> Any:
    try:
        return jsondata.plain(value)
    except jsondata.NotJsonError:
        if outermost and isinstance(value, dict):
            return {str(key): _showable(item, False) for key, item in value.items()}
        return repr(value)


def _shown_input(kind: Kind, input: dict[str, Any]) -> Any:
    messages = input.get("messages")
    return messages[-1] if kind == "model" and messages and isinstance(messages, list) else input


def _shown_output(kind: Kind, output: Any) -> Any:
    """Of a chat completion, what it says or calls; of an agent's result, its answer."""
    if kind == "model" and (message := reply_message(output)):
        functions = [call.get("function") or {} for call in message.get("tool_calls") or ()]
        calls = [f"{function.get('name')}({function.get('arguments')})" for function in functions]
        return " ".join(map(str, filter(None, [message.get("content"), *calls])))
    return getattr(output, "output", output) if kind == "agent" and hasattr(output, "stop_reason") else output
