"""Places in a config: how they are named, merged and bounded, and which of them hold free text."""

from collections.abc import Iterator
from typing import Any

from nexus_temporal.errors import InputError

KeyPath = tuple[str | int, ...]

MAX_DEPTH = 100
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit"
INSTANCE = ("task_config", "instance")
PROMPTS = (("agent_config", "user_prompt"), ("agent_config", "system_prompt"))


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def within_run(path: KeyPath) -> KeyPath:
    """Drop the part of a batch file's path that leads to a run's config."""
    match path:
        case ("defaults", *rest) | ("variants", _, *rest) | ("runs", _, "config", *rest):
            return tuple(rest)
    return path


def is_free_text(path: KeyPath) -> bool:
    head = within_run(path)[:2]
    return head == INSTANCE or head in PROMPTS


def is_api_key(path: KeyPath) -> bool:
    path = within_run(path)
    return len(path) == 3 and path[0] == "openai_clients" and path[2] == "api_key"


def merge(base: Any, over: Any) -> Any:
    """Mappings merge key by key; anything else, a list too, is replaced. Neither argument is changed."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merge(base.get(key), value) for key, value in over.items()}


def strings(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Every string outside free text, with its place."""
    if len(path) == 2 and is_free_text(path):
        return
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings(item, (*path, key))


def check_depth(value: Any, place: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        if not containers:
            return
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise InputError(f"{place}: the data {TOO_DEEP}. Flatten it, or keep the deep part as a string.")
