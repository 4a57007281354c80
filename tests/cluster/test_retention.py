"""Histories that are gone before they were projected. `temporal workflow delete` stands in for retention."""

import pytest

from tests.cluster.harness import SHORT_HISTORIES, dev_server, hold, item, send
from tests.project import FULL, until


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """On the default settings, a delete takes up to a minute."""
    prompt = [
        f"history.{queue}ProcessorEnsureCloseBeforeDelete=false" for queue in ("transfer", "visibility")
    ]
    with dev_server(tmp_path_factory.mktemp("temporal"), *([] if FULL else prompt)) as address:
        yield address


def delete(team, workflow_id, *which):
    team.workflow("delete", workflow_id, *which)
    until(lambda: team.workflow("show", workflow_id, *which, code=None).process.returncode, 120)


def finished_unseen(team, name):
    items = [item(run_id, send(f"{name}.sent")) for run_id in ("gone", "kept")]
    batch_id = team.nexus(*team.batch(name, items), *team.there, "--detach").stdout.strip()
    team.workflow("result", batch_id)
    return batch_id


def test_a_run_whose_history_is_gone_is_named_and_runs_again_only_if_asked(served):
    delete(served, f"{finished_unseen(served, 'one')}/gone/1")
    assert "1 runs: 'gone'" in served.nexus("sync", "-d", "one.db", code=1).stderr
    served.nexus("run-batch", "-d", "one.db", "--retry-failed", 1, code=1)
    assert served.statuses("one.db") == {"gone": "failed", "kept": "success"}
    served.nexus("run-batch", "-d", "one.db", "--rerun", "gone", code=1)
    assert "nexus resolve" in served.errors("one.db")["gone"]
    assert sorted(served.lines("one.sent")) == ["gone", "kept"]


def test_a_batch_whose_history_is_gone_leaves_nothing_pending(served):
    batch_id = finished_unseen(served, "all")
    delete(served, batch_id)
    assert "'gone', 'kept'" in served.nexus("sync", "-d", "all.db", code=1).stderr
    served.nexus("run-batch", "-d", "all.db", code=1)
    assert served.rows("SELECT DISTINCT status, failure_kind FROM runs", db="all.db") == [("failed", "lost")]
    assert len(served.lines("all.sent")) == 2
    assert "retention" in served.sync(batch_id, code=2).stderr


def test_a_batch_that_outlives_its_first_history_loses_only_what_ended_there(team):
    team.write("short.py", SHORT_HISTORIES)
    team.start_worker("--import", "short")
    early = [item(f"early{n}", send("sent")) for n in range(12)]
    items = [item("slow", hold("gate")), *early, item("late", after=["slow", "early0"])]
    arguments = team.batch("long", items, max_concurrent=2)
    batch_id = team.nexus(*arguments, *team.there, "--detach").stdout.strip()
    until(lambda: len(team.lines("sent")) == len(early))
    delete(team, batch_id, "--run-id", team.describe(batch_id)["workflowExecutionInfo"]["firstRunId"])
    assert "'early0'" in team.nexus("sync", "-d", "long.db", code=1).stderr
    assert team.statuses("long.db").items() >= {"slow": "running", "late": "pending"}.items()
    team.open("gate")
    team.nexus("sync", "-d", "long.db", "--follow", code=1)
    outputs = team.outputs("long.db")
    assert outputs["late"]["value"] == 3
    assert outputs.keys() >= {"slow", "early11"}
    assert "Retention" in team.sync(batch_id).stderr
    assert team.outputs(f"{batch_id}.db") == outputs
    assert len(team.lines("sent")) == len(early)
