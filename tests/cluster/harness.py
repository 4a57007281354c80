"""A Temporal server on its default settings, and a team that has a task queue on it."""

import contextlib
import json
import socket
import subprocess
import uuid
from pathlib import Path

from nexus_temporal.host.server import binary, free_port
from tests.project import Project, until

JOBS = Path(__file__).with_name("jobs.py").read_text()
SHORT_HISTORIES = "from nexus_temporal.workflow import batch\nbatch._HISTORY_EVENTS = 60\n"


def item(run_id, *calls, after=(), groups=(), **instance):
    config = {"imports": ["jobs"], "task": "job", "task_config": {"instance": {"calls": calls, **instance}}}
    metadata = {"conflict_groups": list(groups)} if groups else {}
    return {"run_id": run_id, "config": config, "depends_on": list(after), "metadata": metadata}


def hold(gate):
    return ["hold", {"gate": gate}]


def send(ledger):
    return ["send", {"ledger": ledger}]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def dev_server(folder, *settings, on_disk=False):
    port = free_port()
    command = [binary(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += [f"--dynamic-config-value={setting}" for setting in settings]
    if on_disk:
        command += ["--db-filename", str(folder / "temporal.db"), "--sqlite-pragma", "journal_mode=WAL"]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={"HOME": str(folder)})
    try:
        until(lambda: "Server:" in (folder / "server.log").read_text())
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


class Team(Project):
    def __init__(self, folder, address):
        super().__init__(folder)
        self.address, self.queue = address, f"queue-{uuid.uuid4().hex[:8]}"
        self.write("jobs.py", JOBS)

    @property
    def there(self):
        return "--address", self.address, "--task-queue", self.queue

    def start_worker(self, *options, **env):
        return self.start("worker", *self.there, "--import", "jobs", *options, **env)

    def worker(self, *options, **env):
        return serving(self.start_worker(*options, **env))

    def batch(self, name, items, **batch_config):
        """Returns run-batch's arguments for these items, into NAME.db."""
        self.write(f"{name}.json", {"items": items, "batch_config": batch_config})
        source = f"""
            import json, pathlib
            from nexus_temporal import BatchItem
            given = json.loads(pathlib.Path("{name}.json").read_text())
            batch_config = given["batch_config"]
            def generate_configs():
                return (BatchItem(**item) for item in given["items"])
        """
        self.write(f"batch_{name}.py", source)
        return "run-batch", f"batch_{name}.py", "-d", f"{name}.db"

    def workflow(self, verb, workflow_id, *arguments, code=0):
        command = [binary(), "workflow", verb, "--address", self.address, "--workflow-id", workflow_id]
        return self.spawn(*command, *arguments, HOME=str(self.folder)).wait(code)

    def submit(self, kind, name, data, *options, verb="start", code=0):
        path = self.write(f"{name}.json", data)
        given = ["--type", kind, "--task-queue", self.queue, "--input-file", path]
        return self.workflow(verb, name, *given, *options, code=code)

    def describe(self, workflow_id):
        return json.loads(self.workflow("describe", workflow_id, "-o", "json").stdout)

    def state(self, workflow_id):
        status = self.describe(workflow_id)["workflowExecutionInfo"]["status"]
        return status.removeprefix("WORKFLOW_EXECUTION_STATUS_")

    def sync(self, name, *options, code=0):
        given = ["-d", f"{name}.db", "--batch-id", name, "--address", self.address]
        return self.nexus("sync", *given, *options, code=code)

    def outputs(self, db):
        rows = self.rows("SELECT run_id, output FROM runs WHERE status = 'success'", db=db)
        return {run_id: json.loads(output)["task_output"] for run_id, output in rows}

    def errors(self, db):
        return dict(self.rows("SELECT run_id, error FROM runs WHERE error IS NOT NULL", db=db))

    def batch_id(self, db):
        return self.rows("SELECT value FROM metadata WHERE key = 'batch_id'", db=db)[0][0]

    def held(self, gate):
        return [line.split()[0] for line in self.lines(f"{gate}.held")]

    def open(self, gate):
        self.write(gate, "")


def serving(worker):
    until(lambda: "Serving" in worker.stderr or worker.process.poll() is not None)
    assert worker.process.poll() is None, worker.stderr
    return worker
