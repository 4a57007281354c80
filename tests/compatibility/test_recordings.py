"""What earlier versions wrote, today's code must replay, open and go on from."""

import json
import shutil
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(params=sorted((HERE / "recordings").iterdir()), ids=lambda folder: folder.name)
def recorded(request, project):
    shutil.copytree(request.param, project.folder, dirs_exist_ok=True)
    return project


def edit_tasks(project, old, new):
    path = project.folder / "recorded_tasks.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_histories_replay(recorded):
    replayed = recorded.spawn(sys.executable, HERE / "replay.py").wait().stdout.split()
    assert sorted(name.partition("-")[0] for name in replayed) == ["NexusBatch"] + ["NexusRun"] * 4
    assert not recorded.lines("sent.txt")


def test_histories_do_not_replay_against_other_code(recorded):
    edit_tasks(recorded, "send(text=answer.output)", 'send(text="something else")')
    assert "Nondeterminism" in recorded.spawn(sys.executable, HERE / "replay.py").wait(1).stderr


def test_results_export(recorded):
    recorded.nexus("export", "--format", "jsonl", "-o", "runs.jsonl")
    runs = {
        run["run_id"]: (run["status"], run["reward"]) for run in map(json.loads, recorded.lines("runs.jsonl"))
    }
    assert runs == {"first": ("success", 1), "second": ("success", 1), "broken": ("failed", None)}
    assert "The answer is 4" in recorded.nexus("inspect-batch", "second", "--logs").stdout


def test_journals_replay(recorded):
    assert "Replayed 3 runs: 0 differ" in recorded.nexus("replay").stderr


def test_a_failed_run_is_retried_from_its_journal_alone(recorded):
    edit_tasks(recorded, "if input.is_broken:", "if False:")
    recorded.nexus("run-batch")
    assert set(recorded.statuses().values()) == {"success"}
    assert recorded.rows("SELECT attempt, model_calls FROM runs WHERE run_id = 'broken'") == [(2, 2)]
    assert not recorded.lines("sent.txt")
