"""YAML, read so that an unquoted value means what its place in a config needs.

A YAML library decides from the spelling alone, and so turns the id `010` into 8 and the answer `no` into
false. Here `read` leaves unquoted values as text, and `typed` decides once their place is known.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from nexus_temporal.config.files import MAX_CHARACTERS
from nexus_temporal.config.tree import INSTANCE, MAX_DEPTH, PROMPTS, TOO_DEEP, KeyPath, within_run
from nexus_temporal.errors import InputError

MAX_VALUES = 5_000_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_FIXES = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break space, on this line or the one above, with a plain space.",
    "```": "Remove the ``` lines.",
    "${": "Inside [] or {}, put quotes around a value that has '${'.",
}
_USUAL_FIX = "Check the indentation, quotes and brackets, and put quotes around a value that has ': '."
_NULLS = ("", "~", "null")
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
_NUMBER = re.compile(r"[-+]?((0|[1-9](_?\d)*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NUMBER_AS_WRITTEN = re.compile(r"(?!-0$)-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?([eE][-+]?\d+)?", re.ASCII)


class Unquoted(str):
    """A scalar whose type is not decided yet."""


@dataclass
class _Node:
    value: Any
    anchor: str | None = None
    values: int = 1  # these three count what aliases stand for
    characters: int = 0
    depth: int = 0
    key: str | None = None  # of a mapping, while its value is being read
    merged: list[dict[str, Any]] = field(default_factory=list)


def read(text: str, place: str) -> Any:
    """Build from the parser's events, so that a bomb or a deep nest is refused before it is expanded."""
    stack = [_Node([])]
    anchors: dict[str, _Node] = {}
    line = 0
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            line = event.start_mark.line if event.start_mark else line
            if node := _finished_by(event, stack, anchors):
                if node.anchor:
                    anchors[node.anchor] = node
                _add(node, stack[-1], len(stack) - 1)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = error.problem_mark.line if error.problem_mark else line
        if "nesting depth" in str(error.problem):  # the scanner reads ahead, and may get there first
            raise InputError(f"{place}, line {line + 1}: the data {TOO_DEEP}.") from None
        nearby = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        fix = next((fix for mark, fix in _FIXES.items() if mark in nearby), _USUAL_FIX)
        raise InputError(f"{place}, line {line + 1}: not valid YAML ({error.problem}). {fix}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n")
        raise InputError(f"{place}, line {line + 1}: YAML allows no control character. Remove it.") from None
    except InputError as error:
        raise InputError(f"{place}, line {line + 1}: {error}") from None
    documents = [document for document in stack[0].value if document != ""]
    if len(documents) > 1:
        raise InputError(f"{place} has {len(documents)} YAML documents. Remove the '---' between them.")
    return documents[0] if documents else None


def _finished_by(event: Any, stack: list[_Node], anchors: dict[str, _Node]) -> _Node | None:
    tag = getattr(event, "tag", None)
    if tag and not _CORE_TAG.fullmatch(tag):
        raise InputError("a YAML tag is not supported here. Put quotes around a value that starts with '!'.")
    if isinstance(event, yaml.ScalarEvent):
        is_text = tag.endswith(":str") if tag else event.style
        return _Node(event.value if is_text else Unquoted(event.value), event.anchor, 1, len(event.value))
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise InputError(f"the alias *{event.anchor} needs a finished &{event.anchor} above it.")
        return anchors[event.anchor]
    if isinstance(event, yaml.CollectionStartEvent):
        stack.append(_Node({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor, depth=1))
        if len(stack) - 1 > MAX_DEPTH:
            raise InputError(f"the data {TOO_DEEP}.")
    elif isinstance(event, yaml.CollectionEndEvent):
        node = stack.pop()
        for mapping in node.merged:
            node.value = mapping | node.value
        return node
    return None


def _add(node: _Node, parent: _Node, level: int) -> None:
    parent.values += node.values
    parent.characters += node.characters
    parent.depth = max(parent.depth, node.depth + 1)
    if level + node.depth > MAX_DEPTH:
        raise InputError(f"the data {TOO_DEEP}.")
    if parent.values > MAX_VALUES or parent.characters > MAX_CHARACTERS:
        raise InputError(
            f"with its aliases written out, this passes the limit of {MAX_VALUES:,} values or "
            f"{MAX_CHARACTERS:,} characters. Put shared settings under `defaults`, and rows in a dataset."
        )
    if isinstance(parent.value, list):
        parent.value.append(node.value)
    elif parent.key is None:
        if not isinstance(node.value, str):
            raise InputError("a key must be text. Put quotes around a value that starts with '{{'.")
        if node.value in parent.value:
            raise InputError(f"the key {node.value!r} is given twice. Remove one, or join the two.")
        parent.key = node.value
    else:
        if parent.key == "<<" and isinstance(parent.key, Unquoted):
            mappings = node.value if isinstance(node.value, list) else [node.value]
            if not all(isinstance(mapping, dict) for mapping in mappings):
                raise InputError("'<<' takes a mapping, or a list of mappings.")
            parent.merged += mappings
        else:
            parent.value[str(parent.key)] = node.value
        parent.key = None


def typed(value: Any, path: KeyPath = ()) -> Any:
    """Copy what `read` gave for the place `path`, giving each unquoted value its type."""
    if isinstance(value, dict):
        return {key: typed(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, Unquoted):
        return value
    text = str(value)
    if text in _NULLS:
        return None
    path = within_run(path)
    if _holds_text(path):
        return text
    is_data = path[:2] == INSTANCE or (path[:1] == ("runs",) and path[2:3] == ("metadata",))
    word = text.lower() if text in (text.lower(), text.upper(), text.title()) else None
    if word == "null" and not is_data:
        return None
    if word in ("true", "false") or (word in _FLAGS and not is_data):
        return _FLAGS[word]
    if len(text) < 300 and (_NUMBER_AS_WRITTEN if is_data else _NUMBER).fullmatch(text):
        number = float(text) if any(mark in text for mark in ".eE") else int(text)
        return number if math.isfinite(number) else text
    return text


def _holds_text(path: KeyPath) -> bool:
    match path:
        case (
            ("task" | "agent" | "imports" | "dataset" | "cache_config", *_)
            | ("openai_clients", _, "model" | "api_key")
            | ("agent_config", "client" | "tools", *_)
            | ("runs", _, "run_id" | "depends_on" | "sample_id" | "variant", *_)
            | ("runs", _, "metadata", "conflict_groups", *_)
        ):
            return True
    return path[:2] in PROMPTS
