"""Kills, Ctrl-C, a second command and a full disk."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from tests.batch.support import processes_in, start, succeeded, write_batch
from tests.project import FULL, is_server, until


def repeats(endpoint):
    asked = Counter(json.dumps(request.body["messages"]) for request in endpoint.requests)
    return asked.total() - len(asked)


def test_kills_of_the_command_the_server_and_both_lose_only_calls_in_flight(project, endpoint):
    cap, count = (32, 400) if FULL else (4, 24)
    endpoint.latency = 0.1
    write_batch(project, endpoint, ["held", *(f"r{n}" for n in range(count))], max_concurrent=cap)
    project.write("hold-held", "")
    for number, victims in enumerate((["command"], ["server"], ["server", "command"]), 1):
        enough = len(endpoint.requests) + count * 2 // 3
        command = start(project, *(["batch.yaml"] if number == 1 else []))
        until(lambda: len(endpoint.requests) >= enough and "held 0" in project.lines("sent"))  # noqa: B023
        for victim in victims:
            (command.server() if victim == "server" else command).kill()
        if victims == ["server"]:
            assert "server has died" in command.wait(1).stderr
            assert "Resume with: nexus run-batch" in command.stderr
        until(lambda: not processes_in(project))
        assert repeats(endpoint) <= number * cap
    (project.folder / "hold-held").unlink()
    start(project).wait(1)

    assert repeats(endpoint) <= 3 * cap
    assert max(Counter(project.lines("sent")).values()) == 1
    failed = dict(project.rows("SELECT run_id, error FROM runs WHERE status != 'success'"))
    assert "held" in failed
    assert len(failed) <= cap
    assert all("Unknown outcome" in error and "nexus resolve" in error for error in failed.values()), failed
    assert all(any(line.split()[0] == run_id for line in project.lines("sent")) for run_id in failed)
    assert project.rows("SELECT DISTINCT reward, attempt FROM runs WHERE status = 'success'") == [(1, 1)]
    assert not list(project.folder.glob("results.db.temporal/*/temporal.db"))


def test_ctrl_c_waits_for_a_once_tool_and_a_second_does_not(project, endpoint):
    write_batch(project, endpoint, ["quick", "slow", "stuck", "gated"], ["gated"])
    for name in ("hold-slow", "hold-stuck", "gate"):
        project.write(name, "")
    command = start(project, "batch.yaml")
    until(lambda: succeeded(project) == {"quick"} and {"slow 0", "stuck 0"} <= set(project.lines("sent")))

    second = start(project, "batch.yaml").wait(2)
    assert "Another command is executing" in second.stderr
    assert sum(map(is_server, processes_in(project))) == 1

    command.send()
    until(lambda: all(f"Waiting for send in '{run}'" in command.stderr for run in ("slow", "stuck")))
    (project.folder / "hold-slow").unlink()
    log = next(project.folder.glob("results.db.temporal/live-*/effects.jsonl"))
    until(lambda: log.read_text().count('"run_id":"slow"') == 2)
    assert command.process.poll() is None
    command.send()
    assert "Resume with: nexus run-batch -d results.db" in command.wait(130).stderr
    assert "Traceback" not in command.stderr
    until(lambda: not processes_in(project))
    assert project.statuses() == {"quick": "success"} | dict.fromkeys(["slow", "stuck", "gated"], "pending")

    project.write("hold-gated", "")
    (project.folder / "gate").unlink()
    command = start(project)
    until(lambda: "gated 0" in project.lines("sent"))
    command.send()
    until(lambda: "Waiting for send in 'gated'" in command.stderr)
    (project.folder / "hold-gated").unlink()
    command.wait(130)

    start(project).wait(1)
    assert succeeded(project) == {"quick", "slow", "gated"}
    assert repeats(endpoint) == 0
    assert max(Counter(project.lines("sent")).values()) == 1


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=60m none small
"$0" -m nexus_temporal run-batch batch.yaml -d small/results.db 2>first &
until [ -s arrived ] || grep -q Error first; do sleep 0.05; done
cat /dev/zero >small/filler
rm gate
wait $!; echo $? >codes
rm small/filler
"$0" -m nexus_temporal run-batch -d small/results.db; echo $? >>codes
cp small/results.db .
"""


def test_a_full_disk_stops_the_batch_and_it_resumes_whole(project, endpoint):
    (project.folder / "small").mkdir()
    mount = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", project.folder / "small"]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs here: that needs Linux's user namespaces")
    endpoint.latency = 0.25  # a quicker batch would finish in the space that is held back
    write_batch(project, endpoint, ["a", "b", "c", "d"], ["b"], max_concurrent=1)
    project.write("gate", "")
    both = project.spawn("unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, sys.executable).wait()

    said = "\n".join(project.lines("first"))
    assert project.lines("codes") == ["1", "0"], said + both.stderr
    assert "is full" in said and "Resume with" in said and "Traceback" not in said, said
    assert succeeded(project) == set("abcd")
    assert project.rows("PRAGMA integrity_check") == [("ok",)]
    assert sorted(project.lines("sent")) == [f"{run} {turn}" for run in "abcd" for turn in "01"]
    assert repeats(endpoint) <= 1
