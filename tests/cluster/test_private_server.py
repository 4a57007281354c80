"""What another client finds on the server that a command starts for itself."""

import base64
import json

import pytest

from nexus_temporal.host.server import Server, binary
from tests.batch.history import workflows_in
from tests.cluster.harness import Team, hold, item, send
from tests.project import until


@pytest.fixture
def running(tmp_path):
    team = Team(tmp_path, None)
    items = [item("confidential-id", send("sent"), hold("gate"), text="confidential")]
    command = team.start(*team.batch("private", items))
    until(lambda: team.held("gate"))
    arguments = command.server().cmdline()
    team.address, team.queue = f"127.0.0.1:{arguments[arguments.index('--port') + 1]}", "nexus"
    team.env["TEMPORAL_NAMESPACE"] = "nexus"
    yield team, command
    team.close()


def readable(value, key=""):
    if isinstance(value, dict):
        return " ".join(readable(each, name) for name, each in value.items())
    if isinstance(value, list):
        return " ".join(map(readable, value))
    return str(base64.b64decode(value) if key == "data" else value)


def test_it_runs_no_plain_workflow_and_shows_nothing_readable(running):
    team, command = running
    plain = item("plain", send("sent"))
    team.submit("NexusRun", "run", plain["config"], verb="execute", code=1)
    team.submit("NexusBatch", "batch", {"items": [plain]}, verb="execute", code=1)
    [live] = team.folder.glob("private.db.temporal/live-*")
    workflow_ids = [workflow_id for workflow_id, _ in workflows_in(live)]
    assert len(workflow_ids) == 4
    for workflow_id in set(workflow_ids) - {"run", "batch"}:
        history = readable(json.loads(team.workflow("show", workflow_id, "-o", "json").stdout))
        assert "EVENT_TYPE_WORKFLOW_EXECUTION_STARTED" in history
        assert "confidential" not in history
    team.open("gate")
    command.wait()
    assert team.lines("sent") == ["confidential-id"]


def test_what_a_killed_command_leaves_is_kept_for_years_and_resumes(running):
    team, command = running
    command.kill()
    [live] = team.folder.glob("private.db.temporal/live-*")
    server = Server(live, is_private=True)
    try:
        server.wait_until_up()
        describe = [binary(), "operator", "namespace", "describe", "--address", server.address, "-o", "json"]
        config = json.loads(team.spawn(*describe).wait().stdout)["config"]
    finally:
        server.stop()
    assert int(config["workflowExecutionRetentionTtl"].removesuffix("s")) > 5 * 365 * 86400
    team.open("gate")
    team.nexus("run-batch", "-d", "private.db")
    assert team.lines("sent") == ["confidential-id"]
