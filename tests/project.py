"""A user's project folder, and the real `nexus` command run in it."""

import contextlib
import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
FULL = bool(os.environ.get("NEXUS_TEST_FULL"))  # the large sizes, which take too long for CI


def until(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up on line {condition.__code__.co_firstlineno}"
        time.sleep(0.02)
    return value


def is_server(process):
    return process.name().startswith(("temporal", "ld-linux"))


class Command:
    """A process that runs in the background, with its output in files."""

    def __init__(self, argv, folder, env, logs):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def server(self):
        """The embedded Temporal that this command started."""
        children = psutil.Process(self.process.pid).children
        return until(lambda: next(filter(is_server, children()), None))

    def send(self, number=signal.SIGINT):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self, code=0, seconds=3000 if FULL else 150, *, restarts=False):
        """Checks the exit code, unless `code` is None, and that no restart has hidden a broken workflow."""
        ended = self.process.wait(seconds)
        assert code in (None, ended), f"exit code {ended}\n{self.stdout[-3000:]}\n{self.stderr[-5000:]}"
        assert restarts == ("goes on from its journal" in self.stderr), self.stderr[-5000:]
        return self


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "TEMPORAL_", "NEXUS_"))
        }
        # Without bytecode, a module that is rewritten within a second is still seen to have changed.
        self.env = inherited | {"XDG_STATE_HOME": str(folder / ".state"), "PYTHONDONTWRITEBYTECODE": "1"}
        self._commands = []
        self._numbers = itertools.count()

    def write(self, name, content):
        """Text is dedented, and anything else is written as JSON, which is also YAML."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(content) if isinstance(content, str) else json.dumps(content))
        return path

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def spawn(self, *argv, **env):
        (logs := self.folder / ".logs").mkdir(exist_ok=True)
        command = Command([*map(str, argv)], self.folder, self.env | env, logs / str(next(self._numbers)))
        self._commands.append(command)
        return command

    def start(self, *arguments, **env):
        return self.spawn(sys.executable, "-m", "nexus_temporal", *arguments, **env)

    def nexus(self, *arguments, code=0, **env):
        return self.start(*arguments, **env).wait(code)

    def rows(self, query, *values, db="results.db"):
        """No rows while the file or its tables do not exist yet."""
        if not (self.folder / db).exists():
            return []
        with contextlib.closing(sqlite3.connect(self.folder / db, timeout=30)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []
            return connection.execute(query, values).fetchall()

    def statuses(self, db="results.db"):
        return dict(self.rows("SELECT run_id, status FROM runs", db=db))

    def close(self):
        for command in self._commands:
            command.kill()
