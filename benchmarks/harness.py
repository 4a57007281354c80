"""What the benchmarks of whole processes share: the endpoint, the contenders and the measuring."""

import contextlib
import gc
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

import click
import psutil

from nexus_temporal.host.server import binary, free_port
from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall

NEXUS = str(Path(sys.executable).with_name("nexus"))
CONTENDERS = Path(__file__).resolve().parent / "contenders"
_SAMPLE_SECONDS = 0.2
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}

python_option = click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False),
    default=sys.executable,
    help="The interpreter that has benchmarks/requirements.txt.",
)


def names_option(flag: str, names: Iterable[str]) -> Any:
    choices = click.Choice(list(names))

    def split(context: click.Context, option: click.Parameter, text: str) -> list[str]:
        return [choices.convert(name, option, context) for name in text.split(",")]

    return click.option(flag, default=",".join(choices.choices), callback=split, help="Separated by commas.")


@dataclass(frozen=True)
class Job:
    runs: int
    turns: int  # each calls the tool, and one more model call gives the answer
    at_once: int
    latency: float = 0.0
    output_bytes: int = 1024

    @property
    def calls(self) -> int:
        return self.runs * (self.turns + 1)


class Call(NamedTuple):
    prompt: str
    turn: int
    time: float


def _serve(job: Job, pipe: Connection) -> None:
    """Does as little as it can, since a real model would not take the contenders' cores."""
    gc.set_threshold(50_000)
    calls: list[Call] = []

    def script(request: dict[str, Any]) -> Reply:
        messages = request["messages"]
        outputs = [message["content"] for message in messages if message["role"] == "tool"]
        if outputs and len(outputs[-1]) != job.output_bytes:
            raise ValueError(f"the tool gave {outputs[-1][:200]!r}")
        prompt, turn = messages[0]["content"], len(outputs)
        calls.append(Call(prompt, turn, time.time()))
        if turn == job.turns:
            return Reply("Done.", usage=_USAGE)
        return Reply(tool_calls=[ToolCall("lookup", {"key": f"{prompt}, turn {turn}"})], usage=_USAGE)

    with ScriptedEndpoint(script, latency=job.latency, record=False) as endpoint:
        pipe.send(endpoint.url)
        with contextlib.suppress(EOFError):
            while question := pipe.recv():
                pipe.send(len(calls) if question == "count" else calls[:])


class Bench:
    """An empty folder, and an endpoint for `job` in a process of its own, which lists every call."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._pipe, theirs = multiprocessing.Pipe()
            endpoint = multiprocessing.get_context("spawn").Process(target=_serve, args=[self.job, theirs])
            endpoint.start()
            theirs.close()
            stack.callback(endpoint.join)
            stack.callback(self._pipe.close)
            self.url: str = self._pipe.recv()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def count(self) -> int:
        self._pipe.send("count")
        return int(self._pipe.recv())

    def calls(self) -> list[Call]:
        self._pipe.send("calls")
        return list(self._pipe.recv())

    def missing(self) -> int:
        return self.job.calls - len({(call.prompt, call.turn) for call in self.calls()})

    def start(self, *argv: str) -> "Process":
        ours = ("OPENAI_", "TEMPORAL_", "NEXUS_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
            "BENCHMARK_JOB": json.dumps(asdict(self.job) | {"url": self.url}),
            "BENCHMARK_TEMPORAL": binary(),
            "PYTHONPATH": str(CONTENDERS),
            "XDG_DATA_HOME": str(self.folder / "data"),
            "XDG_STATE_HOME": str(self.folder / "state"),
        }
        process = Process(argv, self.folder, env)
        self._stack.callback(process.kill)
        return process

    def start_contender(
        self, name: str, python: str = sys.executable, options: Sequence[str] = ()
    ) -> "Process":
        file = str(CONTENDERS / f"with_{name.replace('-', '_')}.py")
        if name == "nexus":
            return self.start(NEXUS, "run-batch", file, "-d", "results.db", *options)
        return self.start(os.path.abspath(python), file, *options)

    def start_cluster(self, workers: int) -> tuple[list[str], list["Process"]]:
        """The options that name the cluster, and its processes."""
        port = str(free_port())
        options = ["--address", f"127.0.0.1:{port}", "--blob-store", str(self.folder / "blobs")]
        # In memory, the server's database reaches Linux's limit on memory maps at about 60,000 runs.
        storage = ["--db-filename", "temporal.db"]
        storage += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
        server = self.start(
            binary(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, *storage
        )
        while "Server:" not in server.last_words:
            if not server.is_running:
                raise click.ClickException(f"Temporal did not start:\n{server.last_words}")
            time.sleep(0.1)
        serving = [self.start(NEXUS, "worker", "--import", "with_nexus", *options) for _ in range(workers)]
        return options, [server, *serving]


class Measure(NamedTuple):
    seconds: float
    cpu_seconds: float  # with its children's
    megabytes: float  # the peak of the whole tree's resident memory
    problem: str | None


class Process:
    def __init__(self, argv: Sequence[str], folder: Path, env: dict[str, str]) -> None:
        descriptor, log = tempfile.mkstemp(".log", dir=folder)
        self._log = Path(log)
        self.started = time.time()
        self._popen = psutil.Popen(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=descriptor, stderr=descriptor
        )
        os.close(descriptor)
        self._seen: set[psutil.Process] = set()
        self._cpu: dict[int, float] = {}
        self.peak = self.python_peak = self.server_peak = 0.0

    @property
    def is_running(self) -> bool:
        return bool(self._popen.is_running() and self._popen.status() != psutil.STATUS_ZOMBIE)

    @property
    def last_words(self) -> str:
        return self._log.read_text(errors="replace").strip()[-1500:]

    def _tree(self) -> Iterator[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            self._seen |= {self._popen, *self._popen.children(recursive=True)}
        return (process for process in self._seen if process.is_running())

    def sample(self) -> None:
        server = rest = 0.0
        for process in self._tree():
            with contextlib.suppress(psutil.Error), process.oneshot():
                self._cpu[process.pid] = sum(process.cpu_times()[:2])
                megabytes = process.memory_info().rss / 2**20
                if process.name().startswith(("temporal", "ld-linux")):
                    server += megabytes
                else:
                    rest += megabytes
        self.peak = max(self.peak, server + rest)
        self.python_peak, self.server_peak = max(self.python_peak, rest), max(self.server_peak, server)

    def send(self, number: int) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        """As `kill -9` of it and all that it started."""
        for process in list(self._tree()):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._popen.wait()

    def measure(self, cap: float, also: Sequence["Process"] = ()) -> Measure:
        """Wait for its end, for up to `cap` seconds from its start. `also` are sampled meanwhile."""
        sampled = 0.0
        while not (ended := os.wait4(self._popen.pid, os.WNOHANG))[0]:
            if (now := time.time()) - self.started > cap:
                self.kill()
                return Measure(cap, sum(self._cpu.values()), self.peak, f"over {cap:g} s")
            if now - sampled > _SAMPLE_SECONDS:
                sampled = now
                for process in (self, *also):
                    process.sample()
            time.sleep(0.005)
        seconds = time.time() - self.started
        _, status, usage = ended
        # The kernel counts only the children that were waited for, and samples miss the last moment.
        cpu = max(usage.ru_utime + usage.ru_stime, sum(self._cpu.values()))
        if code := os.waitstatus_to_exitcode(status):
            click.echo(self.last_words, err=True)
        return Measure(seconds, cpu, self.peak, f"exit code {code}" if code else None)

    def succeed(self, cap: float, also: Sequence["Process"] = ()) -> Measure:
        if (measure := self.measure(cap, also)).problem:
            raise click.ClickException(f"{' '.join(self._popen.args)}: {measure.problem}")
        return measure


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        click.echo(f"| {' | '.join(map(str, row))} |")
