"""Tools: the functions through which tasks and agents act on the world."""

import functools
import inspect
import typing
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from nexus_temporal.agents.signature import TOOL_NAME, Signature, node_options
from nexus_temporal.agents.source import Source
from nexus_temporal.errors import FrameworkError, InputError
from nexus_temporal.journal.step import Effects
from nexus_temporal.middleware.approval import require_approval
from nexus_temporal.runtime import registry
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.executor import RunInfo, ToolSpec, current_executor, current_tool
from nexus_temporal.runtime.run import Run, enter

P = ParamSpec("P")
T = TypeVar("T")

_by_reference: dict[str, "Tool[..., Any]"] = {}


class PlainTool(Generic[P, T]):
    """A function as a tool node that runs where it is called: as workflow code, with no step."""

    def __init__(self, function: Callable[P, Any], name: str | None = None, approval: bool = False) -> None:
        self.function = function
        self.name = name or str(getattr(function, "__name__", function))
        if not TOOL_NAME.fullmatch(self.name):
            raise InputError(
                f"{self.name!r} cannot name a tool. Use a function whose name is up to 64 ASCII letters, "
                "digits, _ and -."
            )
        self.approval = approval
        self._signature = Signature(self.name, function)

    @property
    def schema(self) -> dict[str, Any]:
        """The tool as an entry of a chat completion's `tools`."""
        return self._signature.schema

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        """Validate JSON arguments into Python values, and give the call to make."""
        return self._signature.bind(self.function, arguments)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[T]:
        options = node_options(kwargs, self._signature)
        return self.call(self._signature.named(args, kwargs), **options)

    def call(self, arguments: dict[str, Any], **options: Any) -> Run[T]:
        """Call it with a model's arguments, none of which is taken for an option."""
        return enter("tool", self.name, arguments, self._body, instance=self, **options)

    async def _body(self, ctx: RunContext, input: dict[str, Any]) -> Any:
        arguments = self._signature.canonical(input)  # first, so that nobody is asked about a bad call
        approved = await require_approval(ctx, self.name, arguments, self.approval)
        return await self._perform(
            arguments if approved is arguments else self._signature.canonical(approved)
        )

    async def _perform(self, arguments: dict[str, Any]) -> Any:
        result = self.bind(arguments)()
        return await result if inspect.isawaitable(result) else result


class Tool(PlainTool[P, T]):
    """A registered function whose calls are journaled. `@tool` makes one."""

    def __init__(self, function: Callable[P, Any], spec: ToolSpec, approval: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, spec.name, approval)
        self.spec = spec
        self.is_async = inspect.iscoroutinefunction(
            inspect.unwrap(function, stop=inspect.iscoroutinefunction)
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    async def _perform(self, arguments: dict[str, Any]) -> Any:
        executor = current_executor.get()
        if executor is None:
            return await super()._perform(arguments)
        if _by_reference[self.spec.reference] is not self:
            raise FrameworkError(
                f"the tool {self.spec.reference} was defined again, and a worker would run the later one. "
                "Give each its own @tool(name=...).",
                is_fatal=True,
            )
        return self._signature.restore(await executor.call_tool(self.spec, arguments))


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Tool[P, T]: ...


@overload
def tool(function: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T]: ...
@overload
def tool(function: Callable[P, T], /) -> Tool[P, T]: ...
@overload
def tool(
    *,
    effects: Effects = ...,
    local: bool = ...,
    timeout: float = ...,
    retries: int = ...,
    approval: bool = ...,
    name: str | None = ...,
) -> _Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    effects: Effects = "once",
    local: bool = False,
    timeout: float = 600,
    retries: int = 0,
    approval: bool = False,
    name: str | None = None,
) -> Any:
    """Register a function as a tool. Its annotations and docstring become the model's schema.

    Args:
        effects: "once" is started at most once, "idempotent" may be run again with the same
            `idempotency_key()`, and "none" only reads.
        local: Run in the run's own worker, with no server round trip. For quick tools with no effects.
        timeout: Seconds that one try may take.
        retries: Further tries after a retryable error.
        approval: Have a person approve each call, whatever the config says.
        name: What configs and the model call it, if not the function's name.
    """

    def decorate(function: Callable[..., Any]) -> Tool[..., Any]:
        if not callable(function):
            raise InputError(f"@tool takes its options by keyword, as in @tool(name={function!r}).")
        known_as = name or function.__name__
        if fault := _fault(function, effects, local, timeout, retries):
            raise InputError(f"@tool {known_as}: {fault}")
        reference = f"{function.__module__}:{function.__qualname__}"
        if known_as != function.__name__:  # one factory may make many tools
            reference += f"[{known_as}]"
        spec = ToolSpec(known_as, reference, effects, local, timeout, retries, Source(function).digest)
        made = _by_reference[reference] = Tool(function, spec, approval)
        registry.register("tool", known_as, made)
        return made

    return decorate if function is None else decorate(function)


def _fault(function: Callable[..., Any], effects: str, local: bool, timeout: float, retries: int) -> str:
    if effects not in typing.get_args(Effects):
        return f'effects is "once", "idempotent" or "none", not {effects!r}.'
    if local and effects != "none":
        return 'a crash repeats a local tool, so local=True needs effects="none".'
    if retries and effects == "once":
        return 'a "once" tool is never tried again. If that is safe, give effects="idempotent" or "none".'
    if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        return f"timeout is a number of seconds above 0, not {timeout!r}."
    if not isinstance(retries, int) or retries < 0:
        return f"retries is a whole number from 0 up, not {retries!r}."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return "a tool returns its result and cannot yield."
    if next(iter(inspect.signature(function).parameters), None) == "self":
        return "tools share no memory, so a method cannot be one. Pass it undecorated: tools=[env.step]."
    return ""


def by_reference(reference: str) -> Tool[..., Any]:
    """The tool that a `ToolSpec` names, on the worker that is to run it."""
    if reference in _by_reference:
        return _by_reference[reference]
    module = reference.partition(":")[0]
    if module == "__main__" or "<locals>" in reference:
        fix = "Define it at the top of a module that workers can import, and start them with --import."
    else:
        fix = f"Start every worker with --import {module}."
    raise FrameworkError(f"this worker has no tool {reference}. {fix}", is_fatal=True, is_retryable=False)


def get_tool(name: str) -> Tool[..., Any]:
    """The tool registered as `name`, or named `module:function`."""
    executor = current_executor.get()
    found: Tool[..., Any] = registry.find("tool", name, executor.config.imports if executor else ())
    return found


def idempotency_key() -> str:
    """A key for the running tool call, the same in every try and attempt."""
    if scope := current_tool.get():
        return scope.idempotency_key
    raise FrameworkError("idempotency_key() works only inside a @tool that a run called.", is_fatal=True)


def run_info() -> RunInfo:
    """The batch, run, attempt and epoch that the calling task, agent or tool belongs to."""
    if scope := current_tool.get() or current_executor.get():
        return scope.info
    raise FrameworkError("run_info() works only inside a run's task, agents and tools.", is_fatal=True)
