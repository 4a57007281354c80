"""Validation whose failure is one readable message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nexus_temporal.config.tree import KeyPath, dotted
from nexus_temporal.errors import InputError
from nexus_temporal.redaction import redact
from nexus_temporal.runtime.registry import suggest

Model = TypeVar("Model", bound=BaseModel)

_MAX_SHOWN = 5
_MAPPING = "must be a mapping of keys to values"
_WORDING = {
    "missing": "is required",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "string_unicode": "has half of a surrogate pair, which cannot be stored",
}


def parse(model: type[Model], data: Any, place: str) -> Model:
    """Validate `data`, or raise an InputError that names `place` and each key at fault, but no value."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
    # A misspelt key is also a missing one, and the spelling is what to fix.
    details.sort(key=lambda detail: detail["type"] != "extra_forbidden")
    problems = list(dict.fromkeys(_describe(model, detail) for detail in details))
    if len(problems) > _MAX_SHOWN:
        problems[_MAX_SHOWN:] = [f"and {len(problems) - _MAX_SHOWN} more"]
    separator = " " if len(problems) == 1 else "\n  "
    raise InputError(redact(f"{place}:{separator}{separator.join(problems)}"))


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` before the message of an InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _describe(model: type[BaseModel], detail: ErrorDetails) -> str:
    path = detail["loc"]
    if detail["type"] == "extra_forbidden":
        # In `{api_key:sk-...}` the value is part of the key, and must not be shown.
        key = str(path[-1]).replace("=", ":").replace(" ", ":")
        name, glued, _ = key.partition(":")
        names = _names(model, path[:-1])
        if glued and name in names:
            return f"{dotted((*path[:-1], name))} needs a colon and a space before its value."
        return f"unknown key {dotted((*path[:-1], name + '...' * bool(glued)))}.{suggest(name, names)}"
    if path[-2:-1] == ("config",):  # pydantic adds the member of the union that it tried
        return f"{dotted(path[:-1])} must be a RunInput or a mapping."
    if detail["type"] in _WORDING:
        return f"{dotted(path) or 'the value'} {_WORDING[detail['type']]}."
    return f"{dotted(path)}: {detail['msg'].removeprefix('Value error, ')}."


def _names(annotation: Any, path: KeyPath) -> list[str]:
    """The keys that are valid at `path` below a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not path:
            return list(fields)
        return _names(fields[str(path[0])].annotation, path[1:]) if path[0] in fields else []
    if get_origin(annotation) in (dict, list):
        return _names(get_args(annotation)[-1], path[1:])
    return [name for member in get_args(annotation) for name in _names(member, path)]
