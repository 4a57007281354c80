"""Durable waits: for a person's decision on a tool call, and for any outside event."""

import math
from collections.abc import Iterable
from typing import Any

from nexus_temporal.errors import FrameworkError, InputError, ToolRejectedError
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.executor import current_executor


class Approval:
    """Calls of these tools, at or below the node, wait for a person for up to `timeout` seconds.

    A tool is given by name, or as the tool, function or method itself.
    """

    def __init__(self, tools: Iterable[Any], timeout: float | None = None) -> None:
        listed = [tools] if isinstance(tools, str) else tools
        self.tools = [
            tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__ for tool in listed
        ]
        self.timeout = _checked(timeout)

    def bind(self, ctx: RunContext) -> None:
        ctx.attached += (self,)


def _checked(timeout: float | None) -> float | None:
    if timeout is not None and not 0 <= timeout < math.inf:
        raise InputError(f"timeout is a number of seconds, not {timeout!r}. Leave it out for no deadline.")
    return timeout


async def require_approval(
    ctx: RunContext, tool_name: str, arguments: dict[str, Any], always: bool
) -> dict[str, Any]:
    """The arguments with which the call may go on: `arguments` itself, unless a person edited them."""
    rules = [each for each in ctx.attached if isinstance(each, Approval) and tool_name in each.tools]
    if not rules and not always:
        return arguments
    if (executor := current_executor.get()) is None:
        raise FrameworkError(
            f"the tool {tool_name} needs approval, and outside a run nobody can give it. "
            "In a test, set `event.output` in a listener of its `start`.",
            is_fatal=True,
        )
    timeout = min((rule.timeout for rule in rules if rule.timeout is not None), default=None)
    decision = await executor.wait("approval", tool_name, arguments, timeout)
    if decision is None:
        raise ToolRejectedError(f"nobody approved the call of {tool_name} in time, so it did not run")
    if decision.verdict != "approve":
        reason = f": {decision.value}" if decision.value else ""
        raise ToolRejectedError(f"a person rejected the call of {tool_name}{reason}")
    if decision.value is None:
        return arguments
    if not isinstance(decision.value, dict):
        raise ToolRejectedError(f"the edited arguments of {tool_name} are not an object, so it did not run")
    return decision.value


async def wait_for_event(name: str, timeout: float | None = None) -> Any:
    """The data of the next outside event called `name`. Raises TimeoutError after `timeout` seconds."""
    if (executor := current_executor.get()) is None:
        raise FrameworkError("wait_for_event() works only in a run's task or agent.", is_fatal=True)
    decision = await executor.wait("event", name, None, _checked(timeout))
    if decision is None:
        raise TimeoutError(f"no event {name!r} came within {timeout} s")
    return decision.value
