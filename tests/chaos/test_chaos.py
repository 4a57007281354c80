import contextlib
import random
import sqlite3

import pytest

from tests.chaos.batch import make_runs
from tests.chaos.checks import undisturbed_results, violations
from tests.chaos.trial import Trial, disturb

RUNS = make_runs(seed=1, count=6)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return undisturbed_results(Trial(tmp_path_factory.mktemp("undisturbed"), RUNS))


def test_the_promises_hold_under_faults(tmp_path, undisturbed):
    series = [
        ("fail", "endpoint"),
        ("freeze", "server"),
        ("kill", "command"),
        ("freeze", "command"),
        ("kill", "server"),
    ]
    with Trial(tmp_path, RUNS) as trial:
        struck = disturb(trial, iter(series), random.Random(1))
    assert ("kill", "command") in struck
    assert violations(trial, undisturbed) == []


def test_the_checks_fail_when_the_journal_is_broken(tmp_path, undisturbed):
    with Trial(tmp_path, RUNS[1:2]) as trial:
        assert trial.wait_for_calls(4)
        trial.strike("interrupt", "command", random.Random(1))
        trial.commands[-1].wait(130)
        with contextlib.closing(sqlite3.connect(tmp_path / "results.db")) as db:
            db.executescript("DELETE FROM journal; DELETE FROM steps;")
        trial.wait()
    found = {violation.partition(":")[0] for violation in violations(trial, {"r1": undisturbed["r1"]})}
    assert {"side effect repeated", "journaled call made again", "results differ"} <= found
