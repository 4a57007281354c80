"""The public names, and the docs that list or link them."""

import re
from pathlib import Path

import click
import pytest

import nexus_temporal
from nexus_temporal.cli.main import nexus
from tests.project import ROOT

PUBLIC = """
    AbortController AbortError AbortSignal AgentRunOutput Approval BatchConfig BatchHandle BatchItem Client
    Completed ContextOverflowError DeterminismError Emitter EndpointError ErrorEvent EventMeta ExecResult
    FinishEvent FolderMirror FrameworkError GlobalTrajectoryMiddleware InputError LifecycleMatcher LimitError
    NexusPlugin OpenTelemetryProcessor Processors Run RunAgent RunContext RunInfo RunInput RunOutput
    RuntimeProvider Span SpanProcessor StartEvent StoppedError StreamToolCallMiddleware SuccessEvent Token
    Tool ToolArgumentsError ToolError ToolOutputTooLargeError ToolRejectedError ToolTimeoutError
    TranscriptProcessor UnknownOutcomeError UpdateEvent UsageProcessor agent get_tool idempotency_key
    openai_client processor register_middleware run run_batch run_info runnable_entry runtime_provider sandbox
    task tool wait_for_event
"""


def test_the_public_names_are_these_and_each_loads():
    assert sorted(nexus_temporal.__all__) == sorted(PUBLIC.split())
    assert all(callable(getattr(nexus_temporal, name)) for name in nexus_temporal.__all__)


def command_reference():
    parts = ["# Commands\n\nEach command's `--help`. `python -m tests.test_surface` writes this page.\n"]
    parent = click.Context(nexus, info_name="nexus", terminal_width=100, max_content_width=100)
    for name, command in nexus.commands.items():
        text = command.get_help(click.Context(command, parent, name))
        parts.append(f"## nexus {name}\n\n```text\n{re.sub(r'(?m)^ +--help .*', '', text).strip()}\n```\n")
    return "\n".join(parts)


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == command_reference()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_between_pages_lead_somewhere(page: Path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


if __name__ == "__main__":
    (ROOT / "docs/commands.md").write_text(command_reference())
