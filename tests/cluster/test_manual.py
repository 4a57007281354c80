"""The commands in docs/cluster.md and docs/operating.md, run as they are written."""

import re
import sys
from pathlib import Path

import pytest

from nexus_temporal.host.server import binary
from tests.cluster.harness import Team, item, send, serving
from tests.project import ROOT, until

MANUAL = "".join((ROOT / "docs" / name).read_text() for name in ("cluster.md", "operating.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


WORKER, *COMMANDS = "".join(blocks("sh")).splitlines()
STEERING = {verb: line for line, verb in re.findall(r"`(temporal workflow (\w+) [^`]*)`", MANUAL)}


@pytest.fixture(scope="module")
def reader(tmp_path_factory, address):
    team = Team(tmp_path_factory.mktemp("manual"), address)
    team.queue = "nexus"
    team.write("bin/nexus", f'#!/bin/sh\nexec "{sys.executable}" -m nexus_temporal "$@"\n').chmod(0o700)
    path = f"{team.folder / 'bin'}:{Path(binary()).parent}:{team.env['PATH']}"
    team.env |= {"PATH": path, "TEMPORAL_ADDRESS": address, "HOME": str(team.folder)}
    serving(shell(team, WORKER))
    yield team
    team.close()


def shell(team, line):
    return team.spawn("sh", "-c", f"exec {line}")


def test_the_shell_examples_run(reader):
    config = item("")["config"]
    reader.write("batch.yaml", {"runs": [{"run_id": "a", "config": config}]})
    reader.write("batch.json", blocks("json")[0])
    reader.write("run.json", config)
    for line in COMMANDS:
        shell(reader, line).wait()
    assert reader.statuses() == {"a": "success"}
    assert reader.outputs("nightly.db")["b"]["value"] == 2


def test_the_python_example_runs(reader):
    script = reader.write("rollouts.py", next(code for code in blocks("python") if "as_completed" in code))
    assert reader.spawn(sys.executable, script).wait().stdout.count("success") == 3


EXPECTED = {"signal": "COMPLETED", "cancel": "CANCELED", "terminate": "TERMINATED", "reset": "COMPLETED"}


@pytest.mark.parametrize("verb", STEERING)
def test_each_steering_command_has_its_effect(reader, verb):
    # A batch id runs once, so each command gets its own.
    reader.submit("NexusBatch", verb, {"items": [item("a", send(verb), ["event", "go"])]})
    until(lambda: "nexus.waiting" in reader.workflow("show", verb, "-o", "json").stdout)
    shell(reader, STEERING[verb].replace("nightly", verb)).wait()
    reader.workflow("result", verb, code=None)
    assert reader.state(verb) == EXPECTED[verb]
    assert reader.lines(verb) == ["a"]
