"""Prompt token ids, stored as what each reply adds to an earlier one, since whole lists are quadratic."""

from collections.abc import Callable
from os.path import commonprefix
from typing import Any

FIELD = "prompt_token_ids"


def shrink(completion: dict[str, Any], base_id: str, base_tokens: list[int]) -> dict[str, Any]:
    """`base_tokens` are the whole prompt token ids of the step `base_id`."""
    tokens = completion.get(FIELD)
    if not isinstance(tokens, list) or not base_tokens:
        return completion
    shared = len(commonprefix([tokens, base_tokens]))
    return {**completion, FIELD: {"step": base_id, "shared": shared, "rest": tokens[shared:]}}


def expand(completion: dict[str, Any], output_of: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """The completion as the endpoint sent it. `output_of` gives a step's stored output by id."""
    tokens = completion.get(FIELD)
    if not isinstance(tokens, dict):
        return completion
    links = []
    while isinstance(tokens, dict):
        links.append(tokens)
        tokens = output_of(tokens["step"])[FIELD]
    whole = list(tokens or ())
    for link in reversed(links):
        whole[link["shared"] :] = link["rest"]
    return {**completion, FIELD: whole}
