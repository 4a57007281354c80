"""Test tasks and agents with a scripted model."""

from typing import TYPE_CHECKING, Any

from nexus_temporal.testing.endpoint import Request, ScriptedEndpoint
from nexus_temporal.testing.endpoint_replies import Fault, Reply, ToolCall

if TYPE_CHECKING:
    from nexus_temporal.testing.plain import run_plain

__all__ = ["Fault", "Reply", "Request", "ScriptedEndpoint", "ToolCall", "run_plain"]


def __getattr__(name: str) -> Any:
    if name == "run_plain":  # loads the whole runtime, which a process that only serves does not need
        from nexus_temporal.testing.plain import run_plain

        return run_plain
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
