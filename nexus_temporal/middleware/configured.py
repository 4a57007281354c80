"""Middleware and processors that a config names."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from nexus_temporal.errors import InputError
from nexus_temporal.middleware.approval import Approval
from nexus_temporal.middleware.processors import OpenTelemetryProcessor, TranscriptProcessor, UsageProcessor
from nexus_temporal.middleware.spans import Processors
from nexus_temporal.middleware.trajectory import KINDS, GlobalTrajectoryMiddleware
from nexus_temporal.runtime import registry
from nexus_temporal.runtime.context import Kind
from nexus_temporal.runtime.run import Middleware, Run

if TYPE_CHECKING:
    from nexus_temporal.config.models import RunInput

F = TypeVar("F", bound=Callable[..., Any])


def processor(factory: F) -> F:
    """Let configs name this class, or function that returns a processor. Each run gets a new one."""
    registry.register("processor", factory.__name__, factory)
    return factory


def register_middleware(factory: F) -> F:
    """Let configs name this class, function that returns middleware, or function of `ctx` and arguments."""
    registry.register("middleware", factory.__name__, factory)
    return factory


@register_middleware
def approval(tools: list[str], timeout: float | None = None) -> Approval:
    return Approval(tools, timeout)


@register_middleware
def trajectory(
    included: tuple[Kind, ...] = KINDS, excluded: tuple[Kind, ...] = (), max_length: int = 200
) -> GlobalTrajectoryMiddleware:
    return GlobalTrajectoryMiddleware(included=included, excluded=excluded, max_length=max_length)


@processor
def opentelemetry() -> OpenTelemetryProcessor:
    return OpenTelemetryProcessor()


registry.register("processor", "usage", UsageProcessor)
registry.register("processor", "transcript", TranscriptProcessor)


def check(config: "RunInput") -> None:
    """Raise InputError for an unknown name or a bad argument."""
    _build(config)


def attach(run: Run[Any], config: "RunInput") -> Callable[[], dict[str, Any]]:
    """Add the config's processors and middleware to a task's Run. Returns the getter of their results."""
    processors, middleware = _build(config)
    run.middleware(processors, *middleware)
    return processors.results


def _build(config: "RunInput") -> tuple[Processors, list[Middleware]]:
    def make(kind: registry.Kind, key: str, name: str, arguments: dict[str, Any]) -> Any:
        try:
            made = _call(registry.find(kind, name, config.imports), arguments)
            if kind == "middleware" and not callable(getattr(made, "bind", made)):
                raise InputError("it must give a function of the context, or an object with bind(ctx).")
            if isinstance(made, Approval):  # a misspelt name would let the real tool through unasked
                made.tools = [registry.find("tool", tool, config.imports).name for tool in made.tools]
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"{key}.{name}: {error}") from error
        return made

    processors = {name: make("processor", "processors", name, it) for name, it in config.processors.items()}
    middleware = [make("middleware", "middleware", name, it) for name, it in config.middleware.items()]
    return Processors(**processors), middleware


def _call(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    signature = inspect.signature(factory)
    names = list(signature.parameters)
    takes_context = names[:1] == ["ctx"]
    if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        for name in arguments:
            if name not in names[takes_context:]:
                raise InputError(f"unknown argument {name!r}.{registry.suggest(name, names[takes_context:])}")
    signature.bind(*[None] * takes_context, **arguments)
    valid = {name: _validate(factory, name, value) for name, value in arguments.items()}
    return functools.partial(factory, **valid) if takes_context else factory(**valid)


def _validate(factory: Callable[..., Any], name: str, value: Any) -> Any:
    try:
        return _adapter(factory, name).validate_python((value,))[0]
    except ValidationError as error:
        raise InputError(f"{name}: {error.errors()[0]['msg']}, not {value!r}.") from None


@functools.cache
def _adapter(factory: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    try:
        parameter = inspect.signature(factory, eval_str=True).parameters.get(name)
    except NameError:  # an annotation that is imported only for type checking
        parameter = None
    hint: Any = Any if parameter is None or parameter.annotation is parameter.empty else parameter.annotation
    # In a tuple, since pydantic refuses a config for a model or dataclass that is the outermost type.
    return TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))
