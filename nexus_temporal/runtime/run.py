"""`Run`, the one way into a node: what calling a task, an agent, a model or a tool returns."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from typing import Any, Protocol, Self, TypeVar, Unpack, cast, overload

from nexus_temporal.errors import FrameworkError
from nexus_temporal.runtime.abort import AbortSignal
from nexus_temporal.runtime.context import Kind, RunContext, Tracer, current_node
from nexus_temporal.runtime.emitter import Callback, Emitter, ListenerOptions
from nexus_temporal.runtime.events import Matcher
from nexus_temporal.runtime.iteration import EventIterator, Relay
from nexus_temporal.runtime.node import Node, Setup
from nexus_temporal.runtime.watchers import in_watcher

T = TypeVar("T")


class Bindable(Protocol):
    def bind(self, ctx: RunContext, /) -> object: ...


Middleware = Bindable | Callable[[RunContext], object]


class Run(Coroutine[Any, Any, T]):
    """A call that starts when it is first awaited or iterated. It is accepted wherever a coroutine is."""

    _started = False
    _outcome: tuple[Any, BaseException | None] | None = None

    def __init__(
        self,
        kind: Kind,
        name: str,
        input: dict[str, Any],
        body: Callable[[RunContext, dict[str, Any]], Awaitable[T]],
        *,
        instance: Any = None,
        signal: AbortSignal | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self._identity = (kind, name, instance)
        self._call = (body, input, signal)
        self._setups: list[Setup] = []
        self._tracers: tuple[Tracer, ...] = ()
        self._waiters: list[asyncio.Future[None]] = []
        self._drivers: dict[object, Coroutine[Any, Any, T]] = {}
        if context:
            self.context(context)
        if middlewares := getattr(instance, "middlewares", None):
            self.middleware(*middlewares)

    def on(self, matcher: Matcher, callback: Callback, **options: Unpack[ListenerOptions]) -> Self:
        return self._add(lambda ctx: ctx.emitter.on(matcher, callback, **options))

    def observe(self, observer: Callable[[Emitter], object]) -> Self:
        return self._add(lambda ctx: observer(ctx.emitter))

    def context(self, values: Mapping[str, Any]) -> Self:
        return self._add(lambda ctx: ctx.context.update(values))

    def middleware(self, *items: Middleware) -> Self:
        for item in items:
            setup = getattr(item, "bind", item)
            if isinstance(item, type) or not callable(setup):
                raise TypeError(f"{item!r} is not middleware: give a function or an instance with bind(ctx)")
            self._add(setup)
        return self

    def traced(self, tracer: Tracer) -> Self:
        self._check_unstarted()
        self._tracers += (tracer,)
        return self

    def _add(self, setup: Setup) -> Self:
        self._check_unstarted()
        self._setups.append(setup)
        return self

    def _check_unstarted(self) -> None:
        if self._started:
            raise FrameworkError("this Run has started: add listeners to it, or iterate it, before that")

    async def _result(self) -> T:
        if not self._started:
            if in_watcher.get():
                raise FrameworkError("a non-blocking listener only watches: make it blocking to make calls")
            self._started = True
            try:
                node = Node(*self._identity, current_node.get())
                node.tracers += self._tracers
                output: T = await node.perform(self._setups, *self._call)
                self._outcome = (output, None)
                return output
            except BaseException as raised:
                # Those who await it later were not cancelled themselves.
                cancelled = isinstance(raised, asyncio.CancelledError)
                self._outcome = (None, FrameworkError.ensure(raised) if cancelled else raised)
                raise
            finally:
                self._setups.clear()
                for waiter in self._waiters:
                    if not waiter.done():
                        waiter.set_result(None)
        while self._outcome is None:
            self._waiters.append(asyncio.get_running_loop().create_future())
            await self._waiters[-1]
        value, error = self._outcome
        if error is not None:
            raise error
        return cast(T, value)

    def __await__(self) -> Generator[Any, None, T]:
        return self._result().__await__()

    def __aiter__(self) -> EventIterator:
        self._check_unstarted()
        relay = Relay(self)
        self._setups.insert(0, relay.bind)  # first, so that it hears of a middleware's failure
        return EventIterator(relay)

    def send(self, value: Any) -> Any:
        return self._step("send", value)

    def throw(self, *error: Any) -> Any:
        return self._step("throw", *error)

    def close(self) -> None:
        while self._drivers:
            self._drivers.popitem()[1].close()

    def _step(self, method: str, *arguments: Any) -> Any:
        """Each asyncio task that was given this Run drives a coroutine of its own."""
        task = asyncio.current_task()
        driver = self._drivers.pop(task, None) or self._result()
        waiting_on = getattr(driver, method)(*arguments)
        self._drivers[task] = driver
        return waiting_on


enter = Run

Entry = Callable[..., Run[T]]


@overload
def runnable_entry(function: Callable[..., Awaitable[T]], /) -> Entry[T]: ...
@overload
def runnable_entry(
    *, kind: Kind = "agent", name: str | None = None
) -> Callable[[Callable[..., Awaitable[T]]], Entry[T]]: ...
def runnable_entry(function: Any = None, /, *, kind: Kind = "agent", name: str | None = None) -> Any:
    """Make an async function or method a node: calling it gives a Run, and takes `signal=` and `context=`."""
    if function is None:
        return lambda function: runnable_entry(function, kind=kind, name=name)  # type: ignore[call-overload]
    signature = inspect.signature(function)
    is_method = next(iter(signature.parameters), None) in ("self", "cls")

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Run[Any]:
        # A parameter of the function's own by one of these names stays its own.
        options = {k: kwargs.pop(k, None) for k in ("signal", "context") if k not in signature.parameters}
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        owner = {key: arguments.pop(key) for key in list(arguments)[:is_method]}

        async def body(ctx: RunContext, input: dict[str, Any]) -> Any:
            if unknown := [key for key in input if key not in signature.parameters]:
                raise TypeError(f"{function.__name__}() has no parameter {unknown[0]!r}")
            bound.arguments = {**owner, **input}
            result = function(*bound.args, **bound.kwargs)
            return await result if inspect.isawaitable(result) else result

        instance = args[0] if is_method and args else entry
        return Run(kind, name or function.__name__, arguments, body, instance=instance, **options)

    return entry
