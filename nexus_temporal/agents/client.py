"""`openai_client`: the chat completions of openai's client, as journaled calls.

Only code that uses the client imports this module, so only that code waits for openai to load.
"""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import openai
from openai.types.chat import ChatCompletion, ParsedChatCompletion
from pydantic import BaseModel

from nexus_temporal.agents.model import as_dict, call_model
from nexus_temporal.errors import InputError
from nexus_temporal.runtime.events import EventMeta, StartEvent
from nexus_temporal.runtime.run import Run

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_ABSENT = (openai.NotGiven, openai.Omit)


@dataclass(frozen=True)
class Completions:
    client: str

    def create(self, *, messages: Iterable[Any], **arguments: Any) -> Run[ChatCompletion]:
        """Ask the model. `stream=True` makes the endpoint stream, but the result is still whole."""
        if isinstance(arguments.get("response_format"), type):
            raise InputError("a class as response_format needs chat.completions.parse, not create.")
        return self._call(messages, arguments, lambda reply: ChatCompletion.construct(**reply))

    def parse(
        self, *, messages: Iterable[Any], response_format: type[M], **arguments: Any
    ) -> Run[ParsedChatCompletion[M]]:
        """Ask for JSON that fits a pydantic model, and give it as each choice's `message.parsed`."""

        def build(reply: dict[str, Any]) -> ParsedChatCompletion[M]:
            completion: ParsedChatCompletion[Any] = ParsedChatCompletion.construct(**reply)
            for choice in completion.choices:
                if choice.finish_reason == "length":
                    raise openai.LengthFinishReasonError(completion=completion)
                if (message := choice.message).content and not message.refusal:
                    message.parsed = response_format.model_validate_json(message.content)
            return completion

        schema = {
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", response_format.__name__),
            "schema": openai.pydantic_function_tool(response_format)["function"]["parameters"],
            "strict": True,
        }
        arguments["response_format"] = {"type": "json_schema", "json_schema": schema}
        return self._call(messages, arguments, build)

    def _call(
        self, messages: Iterable[Any], arguments: dict[str, Any], build: Callable[[dict[str, Any]], T]
    ) -> Run[T]:
        if isinstance(messages, str | dict):
            raise InputError('messages is a list, such as [{"role": "user", "content": "..."}].')
        body = {key: value for key, value in arguments.items() if not isinstance(value, _ABSENT)}
        body["messages"] = messages if isinstance(messages, list) else list(messages)

        def build_supplied(event: StartEvent, meta: EventMeta) -> None:
            if event.answered:
                event.output = build(as_dict(event.output))

        # Last of all listeners, so that a reply which one of them supplies has the promised type too.
        return call_model(self.client, body, build).on("start", build_supplied, priority=-sys.maxsize)


@dataclass(frozen=True)
class Chat:
    completions: Completions


@dataclass(frozen=True)
class OpenAIClient:
    chat: Chat


def openai_client(name: str = "default") -> OpenAIClient:
    """The client that the run's config has under `openai_clients.NAME`."""
    return OpenAIClient(Chat(Completions(name)))
