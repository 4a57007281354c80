"""What another client finds on the server that a command starts for itself."""

import base64
import contextlib
import json
import signal
import socket
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue

from nexus_temporal import run_batch, task
from nexus_temporal.host import server
from nexus_temporal.host.private_converter import _REFERENCE
from nexus_temporal.host.server import Server, binary
from tests.batch.history import workflows_in
from tests.cluster.harness import Team, hold, item, send
from tests.project import until

LARGE = 5_000_000  # more than the server takes
RUNNING_RUNS_GO_UNREAD = "from nexus_temporal.host import exporter\nexporter._POLL_AGE = 1000\n"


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
    left = Server(live, is_private=True)
    try:
        left.wait_until_up()
        describe = [binary(), "operator", "namespace", "describe", "--address", left.address, "-o", "json"]
        config = json.loads(team.spawn(*describe).wait().stdout)["config"]
    finally:
        left.stop()
    assert int(config["workflowExecutionRetentionTtl"].removesuffix("s")) > 5 * 365 * 86400
    team.open("gate")
    team.nexus("run-batch", "-d", "private.db")
    assert team.lines("sent") == ["confidential-id"]


async def test_a_forged_reference_to_a_blob_does_not_spoil_recovery(running):
    team, command = running
    client = await Client.connect(team.address, namespace="nexus")
    batch = client.get_workflow_handle(team.batch_id("private.db"))
    started = (await batch.fetch_history()).events[0].workflow_execution_started_event_attributes
    command.send(signal.SIGSTOP)  # so that only the recovery reads the signals
    for data in (b"0" * 64, started.input.payloads[0].data):
        await batch.signal("nexus.ended", RawValue(Payload(metadata=_REFERENCE, data=data)))
    command.kill()
    team.open("gate")
    team.nexus("run-batch", "-d", "private.db")
    assert team.statuses("private.db") == {"confidential-id": "success"}


@pytest.mark.parametrize(
    ("call", "text", "result"),
    [
        (["bulk", {"size": LARGE}], "", LARGE),
        (["length", {"text": {"repeat": LARGE}}], "", LARGE),
        (["length", {"text": "x"}], "x" * LARGE, 1),
    ],
    ids=["result", "argument", "instance"],
)
def test_the_first_large_payload_may_come_from_anywhere_and_outlives_a_kill(tmp_path, call, text, result):
    with contextlib.closing(Team(tmp_path, None)) as team:
        arguments = team.batch("large", [item("a", send("sent"), call, hold("gate"), text=text)])
        source = team.folder / "batch_large.py"
        source.write_text(source.read_text() + RUNNING_RUNS_GO_UNREAD)
        command = team.start(*arguments)
        until(lambda: team.held("gate"))
        command.kill()
        team.open("gate")
        team.nexus("run-batch", "-d", "large.db")
        output = team.outputs("large.db")["a"]
        assert (output["results"][1], output["text"], team.lines("sent")) == (result, len(text), ["a"])
        executions = "SELECT json_extract(body, '$.execution') FROM steps WHERE name = ?"
        assert team.rows(executions, call[0], db="large.db") == team.rows(executions, "send", db="large.db")


def test_a_private_server_starts_without_reading_its_whole_program(tmp_path):
    if not server.has_loader(program := binary()):
        pytest.skip("needs conda-forge's build for x86-64 Linux")
    started = Server(tmp_path, is_private=True)
    try:
        started.wait_until_up()
        read = psutil.Process(started._process.pid).io_counters().read_chars
    finally:
        started.stop()
    assert read < Path(program).stat().st_size / 2


def test_a_port_found_free_is_not_handed_to_others_while_its_server_starts():
    ours = [server.free_port() for _ in range(100)]
    for _ in range(2000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ours
    server.check_free(*ours)


async def test_a_server_whose_port_is_taken_starts_again_on_another(tmp_path, monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        ports = [server.free_port(), taken.getsockname()[1]]
        monkeypatch.setattr(server, "free_port", ports.pop)
        batch = await run_batch(
            [{"run_id": "a", "config": {"task": "say_hello"}}], db=tmp_path / "results.db"
        )
    assert (batch["a"].task_output, ports) == ({"said": "hello"}, [])


class Nothing(BaseModel):
    pass


@task
async def say_hello(input: Nothing) -> dict:
    return {"said": "hello"}
