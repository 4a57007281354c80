"""Batches and runs that the `temporal` CLI starts, stops and resets."""

import json

import pytest

from tests.cluster.harness import hold, item, send
from tests.project import until

DIAMOND = [
    item("d", after=["b", "c"]),
    item("a", send("diamond.sent")),
    item("b", after=["a"], groups=["gpu"]),
    item("c", after=["a"], groups=["gpu"]),
]
TABLES = [
    """SELECT position, run_id, sample_id, variant, epoch, status, failure_kind, attempt, model_calls,
       tool_calls, config_digest, depends_on, metadata, config, output, error FROM runs""",
    "SELECT run_id, attempt, status FROM attempts",
    "SELECT run_id, attempt, kind, name, status, effects FROM steps",
    "SELECT run_id, attempt, seq, name FROM trace_events",
    "SELECT value FROM metadata WHERE key IN ('batch_config', 'schema_version')",
]


def test_a_diamond_synced_is_what_run_batch_gives(served):
    served.submit("NexusBatch", "diamond", {"items": DIAMOND})
    served.workflow("result", "diamond")
    served.sync("diamond")
    served.nexus(*served.batch("direct", DIAMOND), *served.there)
    assert served.outputs("diamond.db")["d"]["value"] == 5
    for query in TABLES:
        assert sorted(served.rows(query, db="diamond.db")) == sorted(served.rows(query, db="direct.db"))


def test_a_single_run_synced_is_what_run_gives(served):
    config = item("", send("single.sent"))["config"]
    done = served.submit("NexusRun", "single", config, "-o", "json", verb="execute")
    served.sync("single")
    direct = served.nexus("run", "single.json", "-d", "one.db", *served.there)
    assert json.loads(done.stdout)["result"] == json.loads(direct.stdout)
    for query in TABLES[:-1]:
        assert sorted(served.rows(query, db="single.db")) == sorted(served.rows(query, db="one.db"))


def using(**client):
    return item("a")["config"] | {"openai_clients": {"default": {"model": "m", **client}}}


BAD = {
    "cycle": ("NexusBatch", {"items": [item("a", after=["b"]), item("b", after=["a"])]}, "cycle"),
    "typo": ("NexusBatch", {"itmes": []}, "itmes"),
    "list": ("NexusBatch", [1], "NexusBatch's input"),
    "task": ("NexusRun", {"imports": ["jobs"], "task": "jbo"}, "job"),
    "number": ("NexusRun", 3, "RunInput"),
    "module": ("NexusRun", {"imports": ["jobs", "colorsys"], "task": "job"}, "--import colorsys"),
    "function": ("NexusRun", {"task": "colorsys:rgb_to_hls"}, "--import colorsys"),
    "variable": ("NexusRun", using(model="${oc.env:PRIVATE_TOKEN}"), "--env PRIVATE_TOKEN"),
    "key": ("NexusRun", using(api_key="${oc.env:PRIVATE_TOKEN}"), "--env PRIVATE_TOKEN"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_fails_the_workflow_readably(served, name):
    kind, data, expected = BAD[name]
    shown = served.submit(kind, name, data, verb="execute", code=1).stdout.partition("Results:")[2]
    assert expected in shown
    assert "not-for-configs" not in shown


@pytest.mark.parametrize("kind", ["NexusRun", "NexusBatch"])
def test_no_input_fails_the_workflow_readably(served, kind):
    given = ["--type", kind, "--task-queue", served.queue]
    shown = served.workflow("execute", f"empty-{kind}", *given, code=1).stdout
    assert {"NexusRun": "RunInput", "NexusBatch": "NexusBatch's input"}[kind] in shown


def test_a_worker_refuses_what_our_own_submitter_let_through(served):
    served.write("extra.py", "")
    configs = {
        "module": {"imports": ["jobs", "extra"], "task": "job"},
        "key": using(api_key="${oc.env:PRIVATE_TOKEN}"),
    }
    items = [{"run_id": run_id, "config": config} for run_id, config in configs.items()]
    served.nexus(*served.batch("refused", items), *served.there, code=1)
    errors = served.errors("refused.db")
    assert "--import extra" in errors["module"]
    assert "--env PRIVATE_TOKEN" in errors["key"]


def test_a_batch_submitted_twice_runs_once(served):
    batch = {"items": [item("a", send("twice.sent"), hold("twice.gate")), item("b", after=["a"])]}
    served.submit("NexusBatch", "twice", batch)
    served.submit("NexusBatch", "twice", batch)
    served.open("twice.gate")
    served.workflow("result", "twice")
    served.sync("twice")
    served.submit("NexusBatch", "twice", batch, verb="execute")
    served.sync("twice")
    assert served.lines("twice.sent") == ["a"]
    assert served.outputs("twice.db")["b"]["value"] == 2
    assert served.rows("SELECT count(*) FROM runs WHERE submitted", db="twice.db") == [(0,)]


def start_held(served, name):
    items = [item("first", send(f"{name}.sent"), hold(f"{name}.gate")), item("second", send(f"{name}.sent"))]
    served.submit("NexusBatch", name, {"items": items, "batch_config": {"max_concurrent": 1}})
    until(lambda: served.held(f"{name}.gate"))


def test_cancelling_a_batch_cancels_its_runs(served):
    start_held(served, "cancel")
    served.workflow("cancel", "cancel")
    served.sync("cancel", "--follow", code=1)
    assert served.statuses("cancel.db") == {"first": "cancelled", "second": "cancelled"}
    assert served.state("cancel") == served.state("cancel/first/1") == "CANCELED"


@pytest.mark.parametrize("verb", ["cancel", "terminate"])
def test_stopping_a_run_lets_the_batch_go_on(served, verb):
    start_held(served, name := f"{verb}-run")
    served.workflow(verb, f"{name}/first/1")
    served.sync(name, "--follow", code=1)
    assert served.statuses(f"{name}.db") == {"first": "cancelled", "second": "success"}


def test_terminating_a_batch_stops_new_starts_and_it_can_be_resumed(served):
    start_held(served, "terminate")
    served.workflow("terminate", "terminate")
    served.open("terminate.gate")
    assert "Terminated" in served.sync("terminate", "--follow", code=1).stderr
    assert served.statuses("terminate.db") == {"first": "success", "second": "pending"}
    served.nexus("run-batch", "-d", "terminate.db")
    assert served.lines("terminate.sent") == ["first", "second"]


def reset(served, workflow_id):
    served.workflow("reset", workflow_id, "--type", "FirstWorkflowTask", "--reason", "a test")


def test_resetting_a_finished_run_repeats_no_side_effect(served):
    served.submit("NexusRun", "again", item("", send("again.sent"))["config"], verb="execute")
    reset(served, "again")
    served.sync("again", "--follow", code=1)
    assert "nexus resolve" in served.errors("again.db")["again"]
    assert served.lines("again.sent") == ["again"]


def test_resetting_a_run_of_a_batch_repeats_no_side_effect(served):
    start_held(served, "child")
    reset(served, "child/first/1")
    served.open("child.gate")
    served.sync("child", "--follow", code=1)
    assert served.statuses("child.db") == {"first": "failed", "second": "success"}
    assert "nexus resolve" in served.errors("child.db")["first"]
    served.nexus("run-batch", "-d", "child.db", code=None)
    assert served.lines("child.sent") == ["first", "second"]


def test_resetting_a_batch_repeats_no_run(served):
    start_held(served, "parent")
    reset(served, "parent")
    served.open("parent.gate")
    served.sync("parent", "--follow")
    assert served.lines("parent.sent") == ["first", "second"]
