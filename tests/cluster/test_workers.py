"""Workers that die, drain, are absent, or belong to someone else."""

import asyncio
import base64
import collections
import json
import os
import signal
import sys
import time
import urllib.request

from nexus_temporal.host.server import binary, free_port
from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall
from tests.cluster.harness import JOBS, Team, hold, is_listening, item, send, serving
from tests.project import FULL, ROOT, until

CAP, GROUPS = 4, 2
IMPATIENT = """
import datetime
from nexus_temporal.workflow.site import Site
Site.heartbeat_timeout = datetime.timedelta(seconds=7)
"""


def question(run_id, endpoint, groups=()):
    config = {
        "imports": ["jobs"],
        "task": "ask",
        "task_config": {"instance": {"question": run_id}},
        "agent": "tool_calling",
        "agent_config": {"tools": ["bulk"]},
        "openai_clients": {"default": {"model": "m", "base_url": endpoint.url}},
    }
    return {"run_id": run_id, "config": config, "metadata": {"conflict_groups": list(groups)}}


def turn_of(body):
    return body["messages"][0]["content"], len(body["messages"]) // 2


class Model:
    """Three turns a run. It holds each second turn for as long as `is_holding`."""

    def __init__(self):
        self.is_holding = False
        self.held, self.released, self.finished = set(), set(), set()

    async def __call__(self, body):
        run_id, turn = turn_of(body)
        try:
            while turn == 1 and self.is_holding and run_id not in self.released:
                self.held.add(run_id)
                await asyncio.sleep(0.02)
        finally:
            self.held.discard(run_id)
        if turn == 2:
            self.finished.add(run_id)
            return "done"
        return Reply(tool_calls=[ToolCall("bulk", {"size": 8})])


def assert_limits_held(team, db):
    rows = team.rows("SELECT started_at, finished_at, metadata FROM runs", db=db)
    runs = [(start, end, json.loads(metadata)["conflict_groups"]) for start, end, metadata in rows]
    for moment, _, _ in runs:
        running = [groups for start, end, groups in runs if start <= moment < end]
        groups = [group for each in running for group in each]
        assert len(running) <= CAP
        assert len(groups) == len(set(groups))


def test_killed_workers_cost_only_the_calls_in_flight(team):
    """The next worker has no transcript cached, and must still send each model call whole."""
    model, kills = Model(), 3 if FULL else 1
    model.is_holding = True
    with ScriptedEndpoint(model) as endpoint:
        team.write("jobs.py", JOBS + ("" if FULL else IMPATIENT))
        workers = [team.worker()]
        groups = [[f"g{n % GROUPS}"] if n % 3 else [] for n in range(8 * kills)]
        items = [question(f"q{n}", endpoint, each) for n, each in enumerate(groups)]
        team.nexus(*team.batch("kill", items, max_concurrent=CAP), *team.there, "--detach")
        until(lambda: len(model.held) == CAP)
        workers += map(serving, [team.start_worker() for _ in range(kills)])
        for worker in workers[:kills]:
            until(lambda: len(model.held - model.released) == CAP)
            held = set(model.held)
            worker.kill()
            began = time.monotonic()
            model.released |= held
            until(lambda: model.released <= model.finished)
            print(f"The runs had moved and ended after {time.monotonic() - began:.1f} s")
        model.is_holding = False
        team.workflow("result", team.batch_id("kill.db"))
    team.nexus("sync", "-d", "kill.db")
    assert_limits_held(team, "kill.db")
    assert team.outputs("kill.db") == {each["run_id"]: {"answer": "done"} for each in items}
    bodies = collections.defaultdict(list)
    for request in endpoint.requests:
        bodies[turn_of(request.body)].append(request.body)
    repeated = {turn for turn, sent in bodies.items() if len(sent) > 1}
    assert len(repeated) >= CAP
    assert repeated <= {(run_id, 1) for run_id in model.released}
    assert all(body == sent[0] for sent in bodies.values() for body in sent)


def test_a_drained_worker_repeats_nothing(team):
    model = Model()
    model.is_holding = True
    with ScriptedEndpoint(model) as endpoint:
        first = team.worker()
        items = [question(f"q{n}", endpoint) for n in range(6)]
        command = team.start(*team.batch("drain", items, max_concurrent=CAP), *team.there)
        until(lambda: len(model.held) == CAP)
        first.send(signal.SIGTERM)
        until(lambda: f"Draining: {CAP} calls" in first.stderr)
        team.start_worker()
        model.is_holding = False
        first.wait()
        command.wait()
    assert len(endpoint.requests) == 3 * len(items)
    assert_limits_held(team, "drain.db")


def test_a_run_survives_a_worker_with_edited_code(team):
    first = team.worker()
    calls = send("sent"), ["bulk", {"size": 8}], ["event", "go"]
    command = team.start(*team.batch("edit", [item("a", *calls)]), *team.there)
    until(lambda: team.rows("SELECT 1 FROM runs WHERE waiting IS NOT NULL", db="edit.db"))
    first.send(signal.SIGTERM)
    first.wait()
    team.write("jobs.py", JOBS.replace("results = []", "results = [len(await bulk(size=2))]"))
    team.start_worker()
    team.nexus("signal", "-d", "edit.db", "a", "go")
    command.wait(restarts=True)
    [(reason,)] = team.rows("SELECT environment ->> '$[0].restarted_after' FROM runs", db="edit.db")
    assert "Nondeterminism" in reason
    assert team.outputs("edit.db")["a"]["results"][:2] == [2, "sent"]
    assert team.rows("SELECT attempt, executions FROM runs", db="edit.db") == [(1, 2)]
    assert team.lines("sent") == ["a"]


def test_a_batch_waits_for_its_own_teams_worker_and_says_so(team, tmp_path):
    other = Team(tmp_path / "other", team.address)
    try:
        other.worker()
        began = time.monotonic()
        command = team.start(*team.batch("ours", [item("ours", send("sent"))]), *team.there)
        until(lambda: f"No worker is serving the task queue {team.queue}" in command.stderr)
        print(f"Said after {time.monotonic() - began:.1f} s")
        team.start_worker()
        other.nexus(*other.batch("theirs", [item("theirs", send("sent"))]), *other.there)
        command.wait()
        assert (team.lines("sent"), other.lines("sent")) == (["ours"], ["theirs"])
    finally:
        other.close()


def test_a_detached_batch_is_joined_and_cancelled_from_its_file(served):
    arguments = served.batch("joined", [item("a", hold("joined.gate")), item("b", after=["a"])])
    assert served.nexus(*arguments, *served.there, "--detach").stdout.strip() == served.batch_id("joined.db")
    until(lambda: served.held("joined.gate"))
    again = served.start(*arguments)
    until(lambda: served.statuses("joined.db")["a"] == "running")
    served.nexus("cancel", "-d", "joined.db")
    again.wait(1)
    assert served.statuses("joined.db") == {"a": "cancelled", "b": "cancelled"}
    assert served.held("joined.gate") == ["a"]


def test_a_key_hides_payloads(team):
    team.write("key", base64.b64encode(os.urandom(32)).decode()).chmod(0o600)
    team.start_worker("--key-file", "key")
    items = [item("a", text="confidential"), item("b", ["need", {"file": "confidential"}])]
    team.nexus(*team.batch("keyed", items), *team.there, "--key-file", "key", code=1)
    assert team.statuses("keyed.db") == {"a": "success", "b": "failed"}
    batch_id = team.batch_id("keyed.db")
    for workflow_id in (batch_id, f"{batch_id}/a/1", f"{batch_id}/b/1"):
        assert "confidential" not in team.workflow("show", workflow_id, "--detailed", code=None).stdout
    assert "--key-file" in team.sync(batch_id, code=2).stderr
    team.sync(batch_id, "--key-file", "key", code=1)
    assert team.outputs(f"{batch_id}.db") == team.outputs("keyed.db")


def test_a_worker_without_the_key_says_so_to_the_submitter(served):
    served.write("key", base64.b64encode(os.urandom(32)).decode()).chmod(0o600)
    command = served.start(*served.batch("unkeyed", [item("a")]), *served.there, "--key-file", "key")
    until(lambda: "--key-file" in command.stderr, 30)
    command.kill()
    served.workflow("terminate", served.batch_id("unkeyed.db"))


def test_the_plugin_serves_runs_beside_a_users_own_workflow(team):
    script = """
        import asyncio, sys
        from temporalio import workflow
        from temporalio.client import Client
        from temporalio.worker import Worker

        @workflow.defn
        class Evaluate:
            @workflow.run
            async def run(self, config: dict) -> int:
                output = await workflow.execute_child_workflow("NexusRun", config)
                return output["task_output"]["value"] + 41

        async def main():
            from nexus_temporal import NexusPlugin

            client = await Client.connect(sys.argv[1], plugins=[NexusPlugin(["jobs"])])
            queues = sys.argv[2], f"{sys.argv[2]}-too"
            workers = [Worker(client, task_queue=queue, workflows=[Evaluate]) for queue in queues]
            await asyncio.gather(*(worker.run() for worker in workers))

        if __name__ == "__main__":
            asyncio.run(main())
    """
    team.spawn(sys.executable, team.write("own.py", script), team.address, team.queue)
    team.nexus(*team.batch("own", [item("a", send("sent")), item("b", after=["a"])]), *team.there)
    done = team.submit("Evaluate", "evaluate", item("", send("sent"))["config"], "-o", "json", verb="execute")
    assert json.loads(done.stdout)["result"] == 42
    assert len(team.lines("sent")) == 2
    team.sync(team.lines("sent")[1])


def test_nexus_server_worker_py_and_metrics_work_together(project):
    port, ui, metrics = free_port(), free_port(), free_port()
    server = project.start("server", "--port", port, "--ui-port", ui)
    until(lambda: "web UI" in server.stderr)
    there = ["--address", f"127.0.0.1:{port}"]
    worker = project.spawn(sys.executable, ROOT / "worker.py", *there, "--metrics", f"127.0.0.1:{metrics}")
    with ScriptedEndpoint(lambda body: "Answer: 317") as endpoint:
        source = ROOT / "workflows" / "word_problems.yaml"
        keyless = "defaults.openai_clients.default.api_key=null"
        project.nexus("run-batch", source, "--limit", 1, keyless, *there, OPENAI_BASE_URL=endpoint.url)
    assert project.rows("SELECT reward FROM runs") == [(1.0,)]
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert b"temporal_workflow_completed" in get(f"http://127.0.0.1:{metrics}/metrics").read()
    assert b"<html" in get(f"http://127.0.0.1:{ui}/").read()
    describe = [binary(), "operator", "namespace", "describe", *there, "-n", "default", "-o", "json"]
    kept = json.loads(project.spawn(*describe).wait().stdout)["config"]["workflowExecutionRetentionTtl"]
    assert int(kept.removesuffix("s")) > 5 * 365 * 86400
    assert "in use" in project.nexus("worker", "json", *there, "--metrics", f"127.0.0.1:{ui}", code=2).stderr
    for command, code in ((worker, 0), (server, 130)):
        command.send(signal.SIGTERM)
        command.wait(code)
    assert not is_listening(port)
