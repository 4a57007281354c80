"""The Python API, from a script, on its own Temporal and on a cluster."""

import json
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import Team


@pytest.fixture(scope="module", params=["embedded", "cluster"])
def seen(request, tmp_path_factory):
    if request.param == "cluster":
        team = request.getfixturevalue("served")
        connection = {"address": team.address, "task_queue": team.queue}
    else:
        team, connection = Team(tmp_path_factory.mktemp("embedded"), None), {}
        request.addfinalizer(team.close)
    script = team.write("trainer.py", Path(__file__).with_name("trainer.py").read_text())
    return json.loads(team.spawn(sys.executable, script, json.dumps(connection)).wait().stdout)


def test_run_returns_the_output(seen):
    assert seen["run"] == {"value": 1, "results": [], "text": 0}


def test_a_later_submit_runs_beside_an_earlier_one(seen):
    assert seen["beside"] == ["quick"]


def test_a_run_may_depend_on_one_of_an_earlier_submit(seen):
    assert seen["dependent"] == 2


def test_an_approval_may_change_the_arguments(seen):
    assert seen["waiting"] == [["pay", "pay", {"cents": 900}]]
    assert seen["paid"] == [9]


def test_a_cancel_stops_only_its_handles_runs(seen):
    assert seen["cancelled"] == [["stuck", "cancelled"]]


def test_as_completed_goes_on_from_a_cursor_in_a_new_client(seen):
    assert seen["first"] == "early"
    assert seen["rest"] == ["pay", "last"]


def test_run_batch_resumes_and_repeats_nothing(seen):
    assert seen["resumed"] == {"sender": True}
    assert seen["sent"] == "sender\n"


def test_an_invalid_item_is_refused_and_leaves_the_client_usable(seen):
    assert "job" in seen["refused"]


def test_a_cursor_sees_a_run_that_was_retried(seen):
    assert seen["retried"] == ["success"]


def test_a_cancel_does_not_reach_the_next_submit(seen):
    assert seen["after_cancel"]
