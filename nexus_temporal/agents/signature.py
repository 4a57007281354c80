"""What a function's annotations and docstring say: its schema, and its arguments and result as JSON."""

import contextlib
import inspect
import itertools
import re
import typing
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import docstring_parser
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_jsonable_python

from nexus_temporal.errors import InputError, ToolArgumentsError
from nexus_temporal.jsondata import NotJsonError, plain

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what endpoints accept


class _QuietSchema(GenerateJsonSchema):
    def emit_warning(self, kind: object, detail: str) -> None:
        """Showing a warning reads a source file, which workflow code cannot."""


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._doc = inspect.getdoc(function) or ""
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})
        signature = inspect.signature(function)
        self._returns = signature.return_annotation
        parameters = signature.parameters.values()
        self._open = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._parameters = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            raise InputError(f"the tool {name} takes *args, which a model cannot name. Take a list instead.")

    def _resolve(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        return typing.get_type_hints(holder, self._globals, {}, include_extras=True)["value"]

    @cached_property
    def _model(self) -> type[BaseModel]:
        config = ConfigDict(extra="allow" if self._open else "forbid")
        try:
            # Fields go by alias, since a parameter may be called `json`, `copy` or `_id`.
            fields: dict[str, Any] = {
                f"field {p.name}": (
                    typing.Annotated[self._resolve(p.annotation), Field(alias=p.name)],
                    ... if p.default is p.empty else p.default,
                )
                for p in self._parameters
            }
            return create_model(self._name, __config__=config, **fields)
        except (NameError, PydanticUserError) as error:
            raise InputError(
                f"the parameters of the tool {self._name} have no JSON form: {str(error).split('. ')[0]}. "
                "Annotate them with JSON types, or with pydantic models defined at the top of a module."
            ) from None

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """The defaults that have a JSON form."""
        defaults = {}
        for p in self._parameters:
            default = p.default.default if isinstance(p.default, FieldInfo) else p.default
            if default is not p.empty:
                with contextlib.suppress(TypeError, ValueError):
                    defaults[p.name] = _as_json(default)
        return defaults

    @cached_property
    def schema(self) -> dict[str, Any]:
        doc = docstring_parser.parse(self._doc)
        parameters = self._model.model_json_schema(schema_generator=_QuietSchema)
        described = {param.arg_name: param.description for param in doc.params}
        for name, field in parameters["properties"].items():
            field.pop("title", None)
            if described.get(name):
                field.setdefault("description", described[name])
        return function_schema(self._name, (doc.description or "").strip(), parameters)

    def __contains__(self, name: object) -> bool:
        return self._open or any(p.name == name for p in self._parameters)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A Python call's arguments, all by name."""
        names = [p.name for p in self._parameters if p.kind is not p.KEYWORD_ONLY]
        if len(args) > len(names):
            raise ToolArgumentsError(f"{self._name} takes {len(names)} positional arguments, not {len(args)}")
        arguments = dict(zip(names, args, strict=False))
        if repeated := [name for name in arguments if name in kwargs]:
            raise ToolArgumentsError(f"{self._name} was given {repeated[0]} twice")
        return arguments | kwargs

    def _validate(self, arguments: dict[str, Any]) -> BaseModel:
        # A default need not fit its own annotation (`text: str = None`), so it is not validated.
        defaults = self._defaults
        given = {
            name: value
            for name, value in arguments.items()
            if not (name in defaults and type(value) is type(defaults[name]) and value == defaults[name])
        }
        try:
            return self._model.model_validate(given)
        except ValidationError as error:
            names = ", ".join(p.name for p in self._parameters) or "no arguments"
            raise ToolArgumentsError(
                f"{self._name} did not run: {problems(error.errors())}. It takes {names}."
            ) from None

    def canonical(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Validated JSON arguments with defaults filled, so that equal calls are written alike."""
        valid = self._validate(arguments)
        unset = self._model.model_fields.keys() - valid.model_fields_set
        try:
            given = _as_json(valid.model_dump(by_alias=True, round_trip=True, exclude=unset, warnings=False))
        except (TypeError, ValueError) as error:
            raise ToolArgumentsError(f"{self._name} did not run: an argument is not JSON: {error}") from None
        filled: dict[str, Any] = self._defaults | given
        return {p.name: filled[p.name] for p in self._parameters if p.name in filled} | filled

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Callable[[], Any]:
        valid = self._validate(arguments)
        values = {p.name: getattr(valid, f"field {p.name}") for p in self._parameters}
        positional = [values.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        return partial(function, *positional, **values, **(valid.model_extra or {}))

    @cached_property
    def _result(self) -> TypeAdapter[Any] | None:
        try:
            returns = self._resolve(self._returns)
            return None if returns in (Any, str, int, bool, dict, list, type(None)) else TypeAdapter(returns)
        except (NameError, PydanticUserError):
            return None

    def restore(self, result: Any) -> Any:
        """A JSON result as the annotated type, or as it is if the two disagree: the tool has run."""
        if self._result is not None:
            with contextlib.suppress(ValidationError, PydanticUserError):
                return self._result.validate_python(result, strict=False, by_name=True)
        return result


def node_options(kwargs: dict[str, Any], own: Container[str]) -> dict[str, Any]:
    """Take out a caller's `signal=` and `context=`, unless the function has its own of that name."""
    return {key: kwargs.pop(key) for key in ("signal", "context") if key in kwargs and key not in own}


def function_schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    parameters = {key: value for key, value in parameters.items() if key != "title"}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def problems(faults: Iterable[ErrorDetails], *place: str) -> str:
    """Pydantic's faults without its links, which change with its version and would change a prompt."""
    lines = (f"{'.'.join(map(str, (*place, *fault['loc'])))}: {fault['msg']}" for fault in faults)
    return "; ".join(line.removeprefix(": ") for line in itertools.islice(lines, 10))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return plain({key: _as_json(item) for key, item in value.items()})
    if isinstance(value, set | frozenset):  # their order differs between processes
        return sorted(map(_as_json, value), key=repr)
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    try:
        return plain(value)
    except NotJsonError:
        return to_jsonable_python(value)
