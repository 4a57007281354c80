"""Tasks, and what a run's config means in terms of registered code."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import ErrorDetails

from nexus_temporal.agents.agent import Agent, RunAgent
from nexus_temporal.agents.entry import Entry, Function
from nexus_temporal.agents.model import find_client, request_layer
from nexus_temporal.agents.tool import Tool
from nexus_temporal.agents.tool_calling import tool_calling
from nexus_temporal.config.models import AgentRunOutput, RunInput
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import NotJsonError, digest, plain
from nexus_temporal.runtime import registry
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.run import Run, enter


class Task(Entry[Any]):
    kind = "task"

    async def _body(self, ctx: RunContext, input: dict[str, Any]) -> Any:
        coroutine = self._start(self.validate(input, "task_config"))
        # Kept past the coroutine's end, its frame tells which `return` it left by.
        frame = getattr(coroutine, "cr_frame", None)
        result = await coroutine
        try:
            return plain(result)
        except NotJsonError as error:
            line = frame.f_lineno if frame and not hasattr(self.function, "__wrapped__") else None
            raise NotJsonError(
                f"{self.source.place(line)}: the task {self.name} must return JSON, but {error}. "
                "Return dicts, lists, strings, numbers or pydantic models."
            ) from None

    def supplied(self, run_agent: RunAgent, upstream: dict[str, Any]) -> dict[str, Any]:
        """The inputs that do not come from `task_config`, each only if declared."""
        offered = {"run_agent": run_agent, "upstream": upstream}
        return {key: value for key, value in offered.items() if key in self.keys}


def task(function: Function) -> Task:
    """Register an async function of one pydantic model that returns JSON."""
    return Task(function)


@dataclass(frozen=True)
class TaskRun:
    run: Run[Any]
    _run_agent: RunAgent

    @property
    def agent_output(self) -> AgentRunOutput | None:
        """The last result of `run_agent`."""
        return self._run_agent.last_output


def start_task(config: RunInput, upstream: dict[str, Any]) -> TaskRun:
    """The root node of a run. Nothing happens until its `run` is awaited."""
    task, agent = _task_and_agent(config)
    # Copies, because user code may edit its input, and the config is read again by later executions.
    run_agent = RunAgent(agent, plain(config.agent_config))
    fields = plain(config.task_config) | task.supplied(run_agent, upstream)
    # Listeners and traces get the node's input as data, so the callable goes round it.
    hidden = {"run_agent": fields.pop("run_agent")} if "run_agent" in task.keys else {}
    run = enter("task", task.name, fields, lambda ctx, input: task._body(ctx, hidden | input), instance=task)
    return TaskRun(run, run_agent)


def check(config: RunInput) -> None:
    """Raise InputError if the config names unknown code, or cannot fit that code's input."""
    task, agent = _task_and_agent(config)
    supplied = task.supplied(RunAgent(agent), {})
    for key in supplied:
        if key in config.task_config:
            raise InputError(f"task_config.{key}: the run supplies this input itself. Remove the key.")

    def needs_upstream(fault: ErrorDetails) -> bool:
        return "upstream" in supplied and fault["loc"][:1] in ((), ("upstream",))

    def task_may_supply(fault: ErrorDetails) -> bool:
        return not fault["loc"] or (fault["type"] == "missing" and len(fault["loc"]) == 1)

    task.validate(config.task_config | supplied, "task_config", needs_upstream)
    for index, name in enumerate(_tool_names(config)):
        found: Tool[..., Any] = _find("tool", name, config, f"agent_config.tools[{index}]")
        _ = found.schema  # an annotation with no JSON form is refused now
    agent.validate(agent.own_fields(config.agent_config), "agent_config", task_may_supply)
    if agent is tool_calling and "client" in config.agent_config:
        find_client(config, config.agent_config["client"])
    request_layer(config.agent_config.get("request_args"), "agent_config.request_args")
    for name, client in config.openai_clients.items():
        request_layer(client.request_args, f"openai_clients.{name}.request_args")


def modules(config: RunInput) -> list[str]:
    """The modules that must be loaded before the config's names can be found."""
    names = [config.task, config.agent, *_tool_names(config), *config.middleware, *config.processors]
    if config.runtime_provider:
        names.append(config.runtime_provider.name)
    if config.agent == tool_calling.name and isinstance(config.agent_config.get("output_type"), str):
        names.append(config.agent_config["output_type"])
    return list(dict.fromkeys([*config.imports, *(name.rsplit(":", 1)[0] for name in names if ":" in name)]))


def code_digest(config: RunInput) -> str:
    """A digest of the source of the config's tools, and of the modules that define its task and agent."""
    tools = [_find("tool", name, config, "agent_config.tools").spec.source for name in _tool_names(config)]
    return digest([entry.source.with_module for entry in _task_and_agent(config)], tools)


def _task_and_agent(config: RunInput) -> tuple[Task, Agent]:
    return _find("task", config.task, config, "task"), _find("agent", config.agent, config, "agent")


def _tool_names(config: RunInput) -> list[str]:
    tools = config.agent_config.get("tools")
    return [name for name in tools if isinstance(name, str)] if isinstance(tools, list) else []


def _find(kind: registry.Kind, name: str, config: RunInput, place: str) -> Any:
    try:
        return registry.find(kind, name, config.imports)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
