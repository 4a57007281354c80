"""The model node, on plain dictionaries: the built-in agent does not pay for importing openai."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nexus_temporal.config.models import ClientConfig, RunInput
from nexus_temporal.errors import FrameworkError, InputError
from nexus_temporal.journal.step import Usage
from nexus_temporal.jsondata import plain
from nexus_temporal.runtime import registry, tokens
from nexus_temporal.runtime.context import RunContext, current_node
from nexus_temporal.runtime.executor import current_executor
from nexus_temporal.runtime.run import Run, enter

T = TypeVar("T")

_KEY_FIX = "a key would be written to the journal. Set the client's api_key, and api_key_header if need be"
_NOT_IN_A_REQUEST = {
    "api_key": _KEY_FIX,
    "extra_headers": _KEY_FIX,
    "extra_query": "put query parameters in the client's base_url",
    "timeout": "set the client's timeout, or wrap the call in asyncio.timeout()",
}


@dataclass
class AgentScope:
    """What an agent gives to the model calls inside it, and what they have used."""

    request_args: dict[str, Any]
    usage: Usage = field(default_factory=Usage)


def request_layer(arguments: Mapping[str, Any] | None, place: str) -> dict[str, Any]:
    """Request arguments as they go in the body, with `extra_body` opened up."""
    if not isinstance(arguments, Mapping | None):
        raise InputError(f"{place}: give a mapping, such as {{temperature: 0.7}}.")
    layer = dict(arguments or {})
    for key, fix in _NOT_IN_A_REQUEST.items():
        if layer.pop(key, None):
            raise InputError(f"{place}.{key} is not accepted: {fix}.")
    if extra := layer.pop("extra_body", None):
        layer |= request_layer(extra, f"{place}.extra_body")
    return layer


def find_client(config: RunInput, name: str) -> ClientConfig:
    if name not in config.openai_clients:
        hint = registry.suggest(name, config.openai_clients) or " Add it, with its model and base_url."
        raise InputError(f"openai_clients has no client {name!r}.{hint}")
    return config.openai_clients[name]


def call_model(client: str, arguments: dict[str, Any], build: Callable[[dict[str, Any]], T]) -> Run[T]:
    """One chat completion, made into the caller's type by `build`. The node's input is the whole body."""
    executor, caller = current_executor.get(), current_node.get()
    scopes = [each for each in caller.attached if isinstance(each, AgentScope)] if caller else []
    request: dict[str, Any] = {}
    if executor and (config := executor.config.openai_clients.get(client)):
        request = {"model": config.model} | request_layer(config.request_args, "request_args")
    request |= scopes[-1].request_args if scopes else {}
    request |= request_layer(arguments, "chat.completions")

    async def body(ctx: RunContext, input: dict[str, Any]) -> T:
        if executor is None:
            raise FrameworkError(
                "models are called from a run's tasks and agents, not from inside a tool or outside a run. "
                "Move the call there; in a test, use nexus_temporal.testing.run_plain.",
                is_fatal=True,
            )
        find_client(executor.config, client)
        rest = plain({key: value for key, value in input.items() if key != "messages"})
        reply = await executor.call_model(client, rest, input["messages"], tokens.watching(ctx))
        ctx.usage, ctx.duration = reply.usage, reply.duration
        for scope in scopes:
            scope.usage += reply.usage
        await tokens.announce(ctx, reply.completion)
        return build(reply.completion)

    return enter("model", client, request, body, signal=request.pop("signal", None))


class Reply(dict[str, Any]):
    """A completion that a listener can also read as a ChatCompletion, which is built only then."""

    _completion: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._completion is None:
            from openai.types.chat import ChatCompletion

            self._completion = ChatCompletion.construct(**self)
        return getattr(self._completion, name)


def as_dict(reply: Any) -> dict[str, Any]:
    """A model node's output as plain data, whichever form a listener gave it or edited."""
    if isinstance(reply, Reply) and reply._completion is not None:
        reply = reply._completion
    return reply if isinstance(reply, dict) else reply.to_dict(warnings=False)
