"""One batch with its processes, the person who looks after it, and the faults that can strike it."""

import contextlib
import json
import shutil
import signal
import time
from pathlib import Path

import psutil

from nexus_temporal.host.server import binary, free_port
from nexus_temporal.testing import Fault, ScriptedEndpoint
from tests.chaos.batch import Model, Performance, make_source
from tests.project import Project, is_server

PATIENCE = 150  # seconds in which nothing happens, after which the batch counts as hung
LONG_FREEZE = 25  # longer than a cluster waits for a worker
ENDPOINT_FAULTS = [
    Fault(500),
    Fault(503, "<html>Unavailable</html>"),
    Fault(429, headers={"Retry-After": "1"}),
    Fault(drop=True),
    Fault(cut="Half of this reply"),
]


class Stuck(AssertionError):
    """The batch cannot be brought to its end."""


class Trial:
    def __init__(self, folder, runs, *, cluster=False):
        self.project, self.runs, self.cluster = Project(folder), runs, cluster
        self.project.env["PYTHONFAULTHANDLER"] = "1"
        self.model = Model()
        self.endpoint = ScriptedEndpoint(self.model)
        self.commands = []
        self.starts = []  # when each command started
        self.freezes = []  # from when until when a worker or the server of a cluster stood still
        self.recorded = {}  # step id -> the digest of its result, as results.db had it at any fault
        self.resolved = 0
        self._options, self._workers, self._approving = [], [], None

    def __enter__(self):
        self.endpoint.__enter__()
        shutil.copy(Path(__file__).with_name("chaos_tasks.py"), self.project.folder)
        self.project.write("batch.yaml", make_source(self.runs, self.endpoint.url))
        if self.cluster:
            self._port = free_port()
            self._options = ["--address", f"127.0.0.1:{self._port}", "--blob-store", "blobs"]
            self._server = self._start_server()
            self._workers = [self._start_worker(), self._start_worker()]
        self.resume()
        return self

    def __exit__(self, *_):
        self.project.close()
        self.endpoint.__exit__()

    def _start_server(self):
        command = [binary(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self._port]
        server = self.project.spawn(*command, "--db-filename", "server.db", "--log-level", "error")
        while "Server:" not in server.stdout:
            if server.process.poll() is not None:
                raise Stuck(f"Temporal did not start: {server.stderr[-2000:]}")
            time.sleep(0.05)
        return server

    def _start_worker(self):
        cache = str(self.project.folder / ".cache")
        return self.project.start("worker", "--import", "chaos_tasks", *self._options, XDG_CACHE_HOME=cache)

    def ledger(self):
        tools = [Performance(*json.loads(line)) for line in self.project.lines("ledger.jsonl")]
        return sorted(tools + self.model.ledger, key=lambda performance: performance.time)

    def _activity(self):
        return len(self.endpoint.requests) + len(self.project.lines("ledger.jsonl"))

    # The person

    def resume(self):
        self.starts.append(time.time())
        self.commands.append(self.project.start("run-batch", "batch.yaml", *self._options))

    def _waiting(self, kind):
        rows = self.project.rows("SELECT run_id, waiting FROM runs WHERE waiting IS NOT NULL")
        return [(run, wait) for run, waits in rows for wait in json.loads(waits) if wait["kind"] == kind]

    def _resolve(self):
        """As a person would: by looking at whether the effect happened."""
        for run_id, wait in self._waiting("resolve"):
            done = [each.result for each in self.ledger() if each.call == wait["arguments"]["call"]]
            verdict = ["--result", json.dumps(done[0])] if done else ["--allow"]
            self.project.nexus("resolve", run_id, "--call", wait["target"], *verdict)
            self.resolved += 1

    def _attend(self):
        """Approve, resolve and resume. Returns whether the batch has succeeded."""
        code = self.commands[-1].process.poll()
        if code is None:
            if (not self._approving or self._approving.process.poll() is not None) and self._waiting(
                "approval"
            ):
                self._approving = self.project.start("approve", "--all")
        elif code != 0:
            self._resolve()
            self.resume()
        return code == 0

    def wait(self, condition=lambda: False):
        """Attend to the batch until `condition()` holds. Returns False if the batch succeeded first."""
        activity, since, commands = self._activity(), time.monotonic(), len(self.commands)
        while not self._attend():
            if condition():
                return True
            if activity != (activity := self._activity()):
                since, commands = time.monotonic(), len(self.commands)
            if time.monotonic() - since > PATIENCE:
                raise Stuck(f"nothing happened for {PATIENCE} s: {self.commands[-1].stderr[-2000:]}")
            if len(self.commands) - commands > 4:
                last = self.commands[-2]
                raise Stuck(f"resuming does not help: {last.stdout[-2000:]}{last.stderr[-2000:]}")
            time.sleep(0.05)
        return False

    def wait_for_calls(self, count):
        goal = self._activity() + count
        return self.wait(lambda: self._activity() >= goal)

    def wait_for_seconds(self, seconds):
        end = time.monotonic() + seconds
        return self.wait(lambda: time.monotonic() >= end)

    # The faults

    def strike(self, action, target, chance):
        """Returns False if there was no such process at this moment."""
        self.recorded |= self.project.rows(
            "SELECT id, json_extract(body, '$.digest') FROM steps WHERE status = 'returned'"
        )
        if target == "endpoint":
            self.model.faults = chance.choices(ENDPOINT_FAULTS, k=chance.randint(1, 3))
            return True
        number = chance.randrange(2)
        try:
            if (process := self._find(target, number)) is None:
                return False
            if action in ("freeze", "long freeze"):
                self._freeze(process, target, chance.uniform(0.2, 3) if action == "freeze" else LONG_FREEZE)
            else:
                process.send_signal(signal.SIGKILL if action == "kill" else signal.SIGINT)
        except psutil.NoSuchProcess:
            return False
        if action == "kill" and target == "worker":
            self._workers[number] = self._start_worker()
        elif action == "kill" and target == "server" and self.cluster:
            self._server.process.wait()
            self._server = self._start_server()
        return True

    def _find(self, target, number):
        if target == "worker":
            owner = self._workers[number]
        else:
            owner = self._server if target == "server" and self.cluster else self.commands[-1]
        if owner.process.poll() is not None:
            if owner is not self.commands[-1]:
                raise Stuck(
                    f"the {target} ended with code {owner.process.returncode}: {owner.stderr[-2000:]}"
                )
            return None
        process = psutil.Process(owner.process.pid)
        if target == "server" and not self.cluster:
            return next(filter(is_server, process.children()), None)
        return process

    def _freeze(self, process, target, seconds):
        began = time.time()
        process.suspend()
        try:
            time.sleep(seconds)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        if self.cluster and target != "command" and seconds == LONG_FREEZE:
            time.sleep(3)  # calls that were given up for lost may go on now, and a person would wait for them
            self.freezes.append((began, time.time()))


def faults(chance, *, cluster):
    """An endless series of (action, target)."""
    targets = ["command", "server", *(["worker"] * 2 if cluster else [])]
    while True:
        [action] = chance.choices(["kill", "freeze", "fail", "interrupt", "long freeze"], [38, 32, 24, 4, 2])
        yield action, {"fail": "endpoint", "interrupt": "command"}.get(action) or chance.choice(targets)


def disturb(trial, series, chance, say=lambda text: None):
    """Strike at random moments until `series` or the batch ends, then finish it. Returns what struck."""
    struck = []
    going = trial.wait_for_calls(chance.randint(1, 12))
    while going and (fault := next(series, None)):
        if trial.strike(*fault, chance):
            struck.append(fault)
            say(" ".join(fault))
        # Most faults find calls in flight. The rest come during the recovery from the last one.
        if chance.random() < 0.7:
            going = trial.wait_for_calls(chance.randint(1, 10))
        else:
            going = trial.wait_for_seconds(chance.uniform(0.1, 3))
    trial.wait()
    return struck
