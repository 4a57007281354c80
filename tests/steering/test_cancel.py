"""`nexus cancel`, of a run and of a batch, running and stopped."""

import pytest

from tests.project import until
from tests.steering.configs import DB, chat, crash, of, waits, write_batch

HOLDING = {name: of(name) for name in ("hold_and_wait_in_cleanup", "hold_until_it_works")}
BUSY = {
    "asking": chat("hang"),
    "holding": chat("hi", task="chat_and_hold"),
    "sleeping": of("sleep_and_mail", seconds=600),
    **HOLDING,
    "waiting": of("wire_all", 1),
}


def start(project, endpoint):
    write_batch(project, endpoint, BUSY | {"queued": chat("hi")}, needs={"queued": ["sleeping"]})
    command = project.start("run-batch", "batch.yaml", *DB)
    until(lambda: all(project.lines(f"{run_id}.log") for run_id in ("holding", *HOLDING)))
    until(lambda: waits(project) and endpoint.in_flight)
    return command


@pytest.fixture
def project(project, shared):
    project.env["PYTHONPATH"] = shared.env["PYTHONPATH"]
    return project


def test_cancelling_a_run_and_then_its_batch_while_they_run(project, endpoint):
    command = start(project, endpoint)
    project.nexus("cancel", *DB, "asking")
    until(lambda: project.statuses()["asking"] == "cancelled")
    assert any(request.disconnected for request in endpoint.requests)
    assert list(project.statuses().values()).count("running") == len(BUSY) - 1

    project.nexus("cancel", *DB)
    command.wait(code=1, seconds=60)
    assert set(project.statuses().values()) == {"cancelled"}
    assert not waits(project) and "Traceback" not in command.stderr
    for run_id in ("holding", *HOLDING):
        assert project.lines(f"{run_id}.log") == ["holding", "let go"]
    errors = dict(project.rows("SELECT run_id, error FROM runs"))
    assert all("cancelled by" in errors[run_id].lower() for run_id in BUSY), errors
    trace = [name for (name,) in project.rows("SELECT name FROM trace_events WHERE run_id = 'holding'")]
    assert trace.count("model.default.success") == 2
    assert trace[-3:] == ["tool.hold.start", "tool.hold.error", "task.chat_and_hold.error"]
    assert "already ended" in project.nexus("cancel", *DB, "asking", code=2).stderr


def test_cancelling_while_stopped_holds_through_a_resume(project, endpoint):
    crash(start(project, endpoint))
    project.nexus("cancel", *DB, "waiting")
    assert [run for run, status in project.statuses().items() if status == "cancelled"] == ["waiting"]
    project.nexus("cancel", *DB)
    asked = len(endpoint.requests)
    project.nexus("run-batch", *DB, code=1)
    assert set(project.statuses().values()) == {"cancelled"}
    assert len(endpoint.requests) == asked and not waits(project)
    assert project.rows("SELECT 1 FROM trace_events WHERE run_id = 'holding' AND name = 'tool.hold.start'")
