"""The built-in tools that give a model the run's sandbox."""

from nexus_temporal.agents.tool import tool
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.journal.step import Effects
from nexus_temporal.runtime.executor import ToolSpec
from nexus_temporal.sandboxing import providers
from nexus_temporal.sandboxing.access import sandbox, sandbox_exec
from nexus_temporal.sandboxing.protocol import TOOL_TIMEOUT, ExecResult

PAGE_CHARACTERS = 30_000


@tool(timeout=TOOL_TIMEOUT)
async def bash(command: str) -> str:
    """Run a bash command in the workspace, and get its output.

    Only the workspace's files last from one call to the next. Variables, the current folder and temporary
    folders do not, and background processes are killed when the command ends.
    """
    return _report(await sandbox().exec(command))


@tool(timeout=TOOL_TIMEOUT)
async def python(code: str) -> str:
    """Run a Python script in the workspace, and get what it prints.

    Only the workspace's files last from one call to the next.
    """
    return _report(await sandbox().exec(["python3", "-"], stdin=code))


@tool(effects="none")
async def read_file(path: str, offset: int = 0) -> str:
    """Read a text file in the workspace.

    Args:
        path: Relative to the workspace.
        offset: How many characters to skip, to read on in a long file.
    """
    text = await sandbox().read(path)
    start = max(offset, 0)
    end = start + PAGE_CHARACTERS
    more = f"\n[{len(text) - end} more characters; read on with offset={end}]" if len(text) > end else ""
    return text[start:end] + more


@tool(effects="none")
async def write_file(path: str, content: str) -> str:
    """Create or replace a text file in the workspace, and the folders above it.

    Args:
        path: Relative to the workspace.
        content: The whole file.
    """
    await sandbox().write(path, content)
    return f"Wrote {len(content)} characters to {path}."


def _report(result: ExecResult) -> str:
    parts = [result.stdout, result.stderr and f"[stderr]\n{result.stderr}"]
    if result.stopped == "timeout":
        parts.append("[killed: it ran past the time limit]")
    elif result.stopped == "output":
        parts.append("[killed: it printed too much]")
    elif result.exit_code:
        parts.append(f"[exit code {result.exit_code}]")
    return "\n".join(part.removesuffix("\n") for part in parts if part) or "[no output]"


_COMMANDS = {command.spec.reference for command in (bash, python, sandbox_exec)}


def effects_for(spec: ToolSpec, provider: ProviderConfig | None) -> Effects:
    """A command has no effects where it can reach only the workspace, which a snapshot puts back."""
    if spec.reference not in _COMMANDS:
        return spec.effects
    if provider is None:  # it will fail before it does anything
        return "none"
    return "none" if getattr(providers.create(provider), "isolated", False) is True else "once"
