"""`KEY=VALUE` from the command line."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from nexus_temporal.config import yaml_text
from nexus_temporal.config.interpolation import expressions, interpolate
from nexus_temporal.config.models import RunInput
from nexus_temporal.config.problems import at, parse
from nexus_temporal.config.tree import (
    INSTANCE,
    MAX_DEPTH,
    PROMPTS,
    KeyPath,
    dotted,
    is_free_text,
    merge,
    within_run,
)
from nexus_temporal.errors import InputError

_PART = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")
_KEY = re.compile(r"[^.\[\]\s:]+(\.[^.\[\]]+|\[[^\]]+\])*")


def apply(config: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Override a stored run config. Only the new values are interpolated, and the result is checked."""
    changed = override(config, [text.removeprefix("defaults.") for text in overrides])
    with at("overrides"):
        changed = interpolate(changed, settled=expressions(config))
    parse(RunInput, changed, "overrides")
    return changed


def override(document: dict[str, Any], overrides: Sequence[str], in_batch: bool = False) -> dict[str, Any]:
    """Override a file's contents. In a batch file, a key of a run's config means that key of `defaults`."""
    for keys, text in split(overrides):
        if in_batch and keys[0] in RunInput.model_fields:
            keys = ["defaults", *keys]
        document = _put(document, keys, text, ())
    return document


def split(overrides: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    for number, text in enumerate(overrides, 1):
        key, equals, value = text.partition("=")
        keys = [bracketed or bare for bracketed, bare in _PART.findall(key)]
        if not equals or not _KEY.fullmatch(key) or len(keys) > MAX_DEPTH:
            shown = f" ({key})" if re.fullmatch(r"[a-z_./]+", key) else ""  # anything else may be an API key
            raise InputError(
                f"override {number}{shown} is not KEY=VALUE. Write it as in agent_config.max_turns=10, "
                "with no space around the '='."
            )
        yield keys, value


def _put(node: Any, keys: list[str], text: str, path: KeyPath) -> Any:
    if not keys:
        return merge(node, _value(text, path))
    if isinstance(node, list):
        if not keys[0].isdecimal() or (index := int(keys[0])) >= len(node):
            raise InputError(
                f"cannot override {dotted((*path, keys[0]))}: {dotted(path)} is a list of {len(node)}. "
                "Give an index, counted from 0, or the whole list as [a,b]."
            )
        return [*node[:index], _put(node[index], keys[1:], text, (*path, index)), *node[index + 1 :]]
    if not isinstance(node, dict | None):
        raise InputError(f"cannot override {dotted((*path, keys[0]))}: {dotted(path)} is not a mapping.")
    node = node or {}
    # A name that is there already may have dots in it, as the variant gpt-4.1 does.
    length = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in node), 1)
    key = ".".join(keys[:length])
    return node | {key: _put(node.get(key), keys[length:], text, (*path, key))}


def _value(text: str, path: KeyPath) -> Any:
    if within_run(path) in PROMPTS or (is_free_text(path) and not text):
        return text
    takes_yaml = not is_free_text(path) or (within_run(path) == INSTANCE and text.startswith("{"))
    if takes_yaml and text.startswith(("[", "{", '"', "'")):
        return yaml_text.typed(yaml_text.read(text, f"the override of {dotted(path)}"), path)
    return yaml_text.typed(yaml_text.Unquoted(text), path)
