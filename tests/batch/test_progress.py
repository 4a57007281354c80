"""The progress display at a terminal."""

import contextlib
import os
import pty
import subprocess
import sys

from nexus_temporal.testing import Fault, ScriptedEndpoint
from tests.batch.support import write_batch


def test_a_terminal_shows_counts_time_left_and_what_is_retried(project):
    shown = bytearray()

    def script(request):
        is_held = request["messages"][0]["content"] == "b" and not (b"left" in shown and b"503" in shown)
        return Fault(503) if is_held else "done"

    screen, terminal = pty.openpty()
    with ScriptedEndpoint(script) as endpoint:
        write_batch(project, endpoint, ["a", "b"])
        argv = [sys.executable, "-m", "nexus_temporal", "run-batch", "batch.yaml", "-d", "results.db"]
        env = project.env | {"TERM": "xterm", "COLUMNS": "200"}
        command = subprocess.Popen(argv, cwd=project.folder, env=env, stdout=subprocess.PIPE, stderr=terminal)
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                shown += chunk
        summary = command.communicate()[0]

    assert command.returncode == 0
    for part in (b"1/2 done, 1 running, 1 success", b"runs/s", b"tokens", b"retrying 1: "):
        assert part in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor was left hidden"
    assert b"success" in summary and b"\x1b" not in summary
