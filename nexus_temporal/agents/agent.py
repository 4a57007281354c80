"""Agents, and the `run_agent` through which a task calls the one that its config names."""

from typing import Any

from pydantic_core import core_schema

from nexus_temporal.agents.entry import Entry, Function
from nexus_temporal.agents.model import AgentScope, request_layer
from nexus_temporal.config.models import AgentRunOutput
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.run import Run


class Agent(Entry[AgentRunOutput]):
    kind = "agent"

    def own_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Every agent may be given `request_args`, but its input gets them only if it declares them."""
        return {key: value for key, value in fields.items() if key != "request_args" or key in self.keys}

    async def _body(self, ctx: RunContext, input: dict[str, Any]) -> AgentRunOutput:
        valid = self.validate(self.own_fields(input), "agent_config")
        request_args = getattr(valid, "request_args", input.get("request_args"))
        scope = AgentScope(request_layer(request_args, "agent_config.request_args"))
        ctx.attached += (scope,)
        result = await self._start(valid)
        if not isinstance(result, AgentRunOutput):
            raise TypeError(
                f"{self.source.place(None)}: the agent {self.name} returned {type(result).__name__}. "
                "Return AgentRunOutput(output=...)."
            )
        if not result.usage:
            used = scope.usage
            result.usage = {
                "input_tokens": used.input_tokens,
                "output_tokens": used.output_tokens,
                "total_tokens": used.total_tokens,
                "cost": used.cost,
            }
        return result


def agent(function: Function) -> Agent:
    """Register an async function of one pydantic model that returns an `AgentRunOutput`."""
    return Agent(function)


class RunAgent:
    """Calls an agent with keyword arguments merged over `config`."""

    def __init__(self, agent: Agent, config: dict[str, Any] | None = None) -> None:
        self._agent = agent
        self._config = config or {}
        self.last_output: AgentRunOutput | None = None

    def __call__(self, /, **kwargs: Any) -> Run[AgentRunOutput]:
        fields = self._config | kwargs
        if "request_args" in kwargs:
            below = request_layer(self._config.get("request_args"), "agent_config.request_args")
            fields["request_args"] = below | request_layer(kwargs["request_args"], "request_args")
        return self._agent(**fields).on("success", self._remember)

    def _remember(self, event: Any, meta: Any) -> None:
        self.last_output = event.output

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.callable_schema()  # so a unit test may give any async function in its place
