"""The built-in agent: ask the model, run the tools that it calls, and repeat until it answers."""

import asyncio
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, PositiveInt, ValidationError

from nexus_temporal.agents.agent import agent
from nexus_temporal.agents.model import Reply, as_dict, call_model
from nexus_temporal.agents.replies import Call, read_reply
from nexus_temporal.agents.signature import function_schema, problems
from nexus_temporal.agents.tool import PlainTool, get_tool
from nexus_temporal.config.models import AgentRunOutput
from nexus_temporal.errors import (
    AbortError,
    ContextOverflowError,
    EndpointError,
    FrameworkError,
    InputError,
    ToolOutputTooLargeError,
)
from nexus_temporal.jsondata import dumps_text, plain
from nexus_temporal.runtime.error_records import explain

FINAL_ANSWER = "final_answer"
FINAL_ANSWER_TRIES = 4

Tools = dict[str, PlainTool[..., Any]]


def _class_by_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(":")
    if found := vars(sys.modules[module]).get(name) if module in sys.modules else None:
        return found
    raise ValueError(f"found no {value!r}; name a pydantic model as module:Class, and import that module")


def _tool_or_name(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError("give a tool's name, a tool or a function")


class ToolCallingInput(BaseModel):
    user_prompt: str | list[dict[str, Any]]
    system_prompt: str | None = None
    tools: list[Annotated[str | Callable[..., Any], BeforeValidator(_tool_or_name)]] = []
    max_turns: PositiveInt | None = 50
    max_tool_output: PositiveInt = 100_000
    client: str = "default"
    request_args: dict[str, Any] | None = None
    output_type: Annotated[type[BaseModel] | None, BeforeValidator(_class_by_name)] = None


@agent
async def tool_calling(input: ToolCallingInput) -> AgentRunOutput:
    final = _FinalAnswer(input.output_type) if input.output_type else None
    tools = _by_name(input.tools, reserved=FINAL_ANSWER if final else None)
    schemas = [tool.schema for tool in tools.values()] + ([final.schema] if final else [])
    messages: list[dict[str, Any]] = [{"role": "user", "content": input.user_prompt}]
    if input.system_prompt:
        messages.insert(0, {"role": "system", "content": input.system_prompt})
    request = {"messages": messages} | ({"tools": schemas} if schemas else {})
    used_ids: set[str] = set()
    text = ""

    def stop(reason: str) -> AgentRunOutput:
        return AgentRunOutput(output=final.value if final else text, messages=messages, stop_reason=reason)

    async def answer(call: Call) -> str:
        if call.name not in tools and not (final and call.name == FINAL_ANSWER):
            known = ", ".join(schema["function"]["name"] for schema in schemas) or "none"
            return f"There is no tool {call.name[:100]!r}. The tools are: {known}."
        if call.fault:
            return f"{call.name} did not run. Call it again with one JSON object. Your arguments {call.fault}"
        if final and call.name == FINAL_ANSWER:
            return final.offer(call.arguments)
        return await _run_tool(tools[call.name], call.arguments, input.max_tool_output)

    for _ in itertools.count() if input.max_turns is None else range(input.max_turns):
        try:
            turn = read_reply(as_dict(await call_model(input.client, request, Reply)), used_ids)
        except ContextOverflowError:
            return stop("context_overflow")
        messages.append(turn.message)
        text = turn.text
        if turn.cut_off:
            return stop("length")
        if len(turn.calls) == 1:
            results = [await answer(turn.calls[0])]
        else:
            results = await _all([answer(call) for call in turn.calls])
        for call, result in zip(turn.calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if final.value is not None if final else not turn.calls:
            return stop("stop")
        if final and not turn.calls:
            final.missed("it answered in text")
            messages.append({"role": "user", "content": f"Give your answer by calling {FINAL_ANSWER}."})
        elif final:
            for call, result in zip(turn.calls, results, strict=True):
                if call.name == FINAL_ANSWER:
                    final.missed(result)
    return stop("max_turns")


def _by_name(given: list[str | Callable[..., Any]], reserved: str | None) -> Tools:
    tools: Tools = {}
    for item in given:
        found = get_tool(item) if isinstance(item, str) else item
        tool = found if isinstance(found, PlainTool) else PlainTool(found)
        if tools.setdefault(tool.name, tool) is not tool or tool.name == reserved:
            raise InputError(f"two of the agent's tools are named {tool.name}. Rename one.")
    return tools


async def _all(calls: list[Any]) -> list[str]:
    """Let every call end before raising: a `once` tool that is cut off has an unknown outcome."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [str(result) for result in results]


async def _run_tool(tool: PlainTool[..., Any], arguments: dict[str, Any], limit: int) -> str:
    try:
        result = plain(await tool.call(arguments))
        text = result if isinstance(result, str) else dumps_text(result)
    except ToolOutputTooLargeError as error:
        return _cut(error.context["head"][:limit], f"{error.context['size']:,} bytes")
    except Exception as error:
        if isinstance(error, AbortError | EndpointError) or FrameworkError.is_fatal(error):
            raise
        text = explain(error)
    return text if len(text) <= limit else _cut(text[:limit], f"{len(text):,} characters")


def _cut(head: str, size: str) -> str:
    return f"{head}\n[Output cut: these are the first {len(head):,} characters of {size}.]"


class _FinalAnswer:
    """The tool through which the model fills `output_type`."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self._misses = 0
        self.schema = _final_answer_schema(model)
        self.value: BaseModel | None = None

    def offer(self, arguments: dict[str, Any]) -> str:
        try:
            self.value = self._model.model_validate_json(dumps_text(arguments))
        except ValidationError as error:
            return f"The answer is not valid: {problems(error.errors())}. Call {FINAL_ANSWER} again."
        return "Answer accepted."

    def missed(self, why: str) -> None:
        self._misses += 1
        if self._misses == FINAL_ANSWER_TRIES:
            raise FrameworkError(
                f"the model gave no valid {self._model.__name__} in {self._misses} tries. The last: {why}",
                is_retryable=False,
            )


@functools.lru_cache(maxsize=128)
def _final_answer_schema(model: type[BaseModel]) -> dict[str, Any]:
    return function_schema(
        FINAL_ANSWER, "Give your final answer, which ends the work.", model.model_json_schema()
    )
