import asyncio
import json

import pytest

from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall
from tests.project import ROOT, Project


async def script(request):
    """The prompt is the script: `hang`, a Reply's fields as JSON, or text to repeat. Results are repeated."""
    last = request["messages"][-1]
    if last["content"] == "hang":
        await asyncio.Event().wait()
    if last["role"] == "tool" or not last["content"].startswith("{"):
        return last["content"]
    fields = json.loads(last["content"])
    return Reply(tool_calls=[ToolCall(*call) for call in fields.pop("calls", ())], **fields)


@pytest.fixture(scope="module")
def endpoint():
    with ScriptedEndpoint(script) as served:
        yield served


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One project for all of a module's tests."""
    made = Project(tmp_path_factory.mktemp("project"))
    made.env["PYTHONPATH"] = str(ROOT)
    yield made
    made.close()
