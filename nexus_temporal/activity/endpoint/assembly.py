"""Adds a stream's chunks up to the completion that an unstreamed call would have returned."""

from collections.abc import Callable
from typing import Any

from nexus_temporal.jsondata import plain, valid_text
from nexus_temporal.runtime.executor import Token

Json = dict[str, Any]

# Strings that servers repeat in each delta. Any other string continues the one before it.
_LABELS = frozenset({"role", "id", "type", "format", "channel"})


class Assembly:
    def __init__(self, on_token: Callable[[Token], None] | None) -> None:
        self.choices: dict[int, Json] = {}
        self._fields: Json = {}
        self._positions: dict[tuple[int, int | None], int] = {}  # of tool calls, by choice and index
        self._on_token = on_token

    @property
    def is_finished(self) -> bool:
        return all(choice.get("finish_reason") for choice in self.choices.values())

    def add(self, chunk: Json) -> None:
        for part in chunk.pop("choices", None) or ():
            index = part.get("index") or 0
            if index not in self.choices:
                self.choices[index] = {"index": index, "message": {"role": "assistant", "content": None}}
            delta = part.pop("delta", None) or {}
            calls = delta.pop("tool_calls", None) or ()
            _merge(self.choices[index], part, join_text=False)
            _merge(self.choices[index]["message"], delta, join_text=True)
            self._emit(index, delta.get("content"))
            for call in calls:
                self._add_tool_call(index, call)
        self._fields.update((key, value) for key, value in chunk.items() if value or key not in self._fields)

    def completion(self) -> Json:
        choices = [self.choices[index] for index in sorted(self.choices)]
        for choice in choices:
            if not choice.get("finish_reason"):
                choice["finish_reason"] = "tool_calls" if "tool_calls" in choice["message"] else "stop"
        self._fields.pop("obfuscation", None)  # OpenAI's padding of each chunk
        return dict(plain({**self._fields, "object": "chat.completion", "choices": choices}))

    def _add_tool_call(self, choice: int, delta: Json) -> None:
        calls = self.choices[choice]["message"].setdefault("tool_calls", [])
        index = delta.pop("index", None)
        function = delta.get("function") or {}
        position = self._positions.get((choice, index))
        # Some servers give every call the same index, or none: then a name opens the next call.
        if position is not None and function.get("name"):
            call = calls[position]
            both_have_ids = delta.get("id") and call.get("id")
            if (delta["id"] != call["id"]) if both_have_ids else (index is None):
                position = None
            elif function["name"] == call["function"]["name"]:
                del function["name"]
        if position is None:
            position = self._positions[choice, index] = len(calls)
            calls.append({"type": "function", "function": {"name": "", "arguments": ""}})
        _merge(calls[position], delta, join_text=True)
        self._emit(choice, function.get("arguments"), position, calls[position]["function"]["name"])

    def _emit(self, choice: int, text: Any, tool_call: int | None = None, name: str | None = None) -> None:
        if self._on_token and choice == 0 and text and isinstance(text, str):
            self._on_token(Token(valid_text(text), tool_call, name))


def _merge(whole: Json, part: Json, *, join_text: bool) -> None:
    for key, value in part.items():
        before = whole.get(key)
        if before is None:
            whole[key] = value
        elif isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value, join_text=join_text)
        elif isinstance(before, list) and isinstance(value, list):
            for item in value:
                if join_text and before and _continues(before[-1], item):
                    _merge(before[-1], item, join_text=True)
                else:
                    before.append(item)
        elif join_text and key not in _LABELS and isinstance(before, str) and isinstance(value, str):
            whole[key] = before + value
        elif value not in (None, ""):
            whole[key] = value


def _continues(last: Any, item: Any) -> bool:
    """Whether two list items are pieces of one, as in OpenRouter's `reasoning_details`."""
    if not (isinstance(last, dict) and isinstance(item, dict) and "index" in item and "data" not in item):
        return False
    return all(last.get(key) == item.get(key) for key in ("index", "type"))
