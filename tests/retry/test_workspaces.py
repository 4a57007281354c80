"""A sandbox's files through crashes, retries and forks."""

import json
import platform
import random
import shutil
import time

import pytest

from nexus_temporal.sandboxing.mirror import delete_tree
from tests.project import FULL, until
from tests.retry.support import case, laboratory, prompt_of

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

LINES = [str(number) for number in range(30)]
KILLS = 8 if FULL else 2


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with laboratory(tmp_path_factory, lambda body: prompt_of(body).split()[-1]) as lab:
        yield lab


@pytest.fixture(scope="module")
def survived(origin):
    origin.batch({"run": case("appending", count=len(LINES), runtime_provider={"name": "bubblewrap"})})
    chance = random.Random(6)
    for line in sorted(chance.sample(range(2, 26), KILLS)):
        command = origin.start("run-batch", "batch.yaml", "-d", "results.db")
        asked = len(origin.endpoint.requests)
        until(lambda: len(origin.endpoint.requests) > max(line, asked + 1))  # noqa: B023
        time.sleep(chance.uniform(0, 0.1))
        command.kill()
        [workspaces] = origin.folder.glob("results.db.temporal/live-*/sandboxes")
        delete_tree(workspaces)
    return origin.do("run-batch", code=1).runs["run"]


@pytest.fixture(scope="module")
def lab(origin, survived):
    with origin.elsewhere() as lab:
        lab.edit()
        yield lab


@pytest.fixture(scope="module")
def retried(lab):
    return lab.do("run-batch", "--retry-only")


def test_a_killed_run_has_each_line_once(origin, survived):
    assert "the grader is broken" in survived.error
    [(output,)] = origin.rows("SELECT body FROM steps WHERE body LIKE '%cat lines%'")
    assert json.loads(output)["output"]["stdout"].split() == LINES
    assert (survived.attempt, survived.model_calls, survived.tool_calls) == (1, 30, 31)


def test_a_retry_from_a_copy_has_the_files(survived, retried):
    run = retried.runs["run"]
    assert (run.result["lines"], run.tool_calls, retried.asked) == (LINES, survived.tool_calls + 1, [])


def test_forks_do_not_see_each_others_files(lab, retried):
    endings = iter("abcdefgh")
    lab.endpoint.script = lambda body: next(endings)
    runs = lab.do("fork", "run", "--at", 2 * 27 + 1, "-n", 2).runs
    first, second = (runs[f"run@55.{number}"].result["lines"] for number in (1, 2))
    assert first[:27] == second[:27] == LINES[:27]
    assert len(first) == len(second) == 30
    assert sorted(first[27:] + second[27:]) == list("abcdef")


def test_replay_needs_no_sandbox(lab, retried):
    assert lab.do("replay", PATH="").stdout == ""


def test_each_attempt_records_its_environment(retried):
    first, second = json.loads(retried.runs["run"].environment)
    for number, environment in enumerate((first, second), 1):
        assert (environment["attempt"], environment["models"]) == (number, ["scripted"])
        assert environment["python"] == platform.python_version()
        assert environment["sandbox"]["provider"] == "bubblewrap"
        assert all([environment["version"], environment["sandbox"]["id"], environment["sandbox"]["root"]])
    assert first["worker"] != second["worker"]
    assert first["code"] != second["code"]
