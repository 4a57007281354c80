"""What the submitter says of a batch that makes no progress."""

import contextlib
import sqlite3

from nexus_temporal.testing import Fault, ScriptedEndpoint
from tests.cluster.harness import JOBS, Team, dev_server, hold, item
from tests.cluster.test_workers import question
from tests.project import until

IMPATIENT = """
import datetime
from nexus_temporal.host import lookout
lookout._QUIET_SECONDS, lookout._LONGEST_WAIT, lookout._PROBE_TIME = 1, 1, datetime.timedelta(seconds=5)
"""


def test_it_names_a_long_call_and_then_a_server_that_takes_no_writes(tmp_path):
    with (
        dev_server(tmp_path, on_disk=True) as address,
        contextlib.closing(Team(tmp_path / "team", address)) as team,
    ):
        team.write("jobs.py", JOBS + IMPATIENT)
        worker = team.worker()
        command = team.start(*team.batch("still", [item("a", hold("gate"))]), *team.there)
        until(
            lambda: (
                f"'a' is in its call of the tool hold, on the worker {worker.process.pid}@" in command.stderr
            )
        )
        with contextlib.closing(sqlite3.connect(tmp_path / "temporal.db", timeout=30)) as database:
            database.execute("BEGIN IMMEDIATE")
            until(lambda: "Temporal takes no writes" in command.stderr)
        team.open("gate")
        command.wait()


def test_it_gives_the_failure_that_a_worker_is_retrying(team):
    team.write("jobs.py", JOBS + IMPATIENT)
    team.start_worker()
    replies = [Fault(503, {"error": {"message": "warming up"}}, {"Retry-After": "1"})]
    with ScriptedEndpoint(lambda body: replies[-1]) as endpoint:
        command = team.start(*team.batch("failing", [question("q", endpoint)]), *team.there)
        until(lambda: "'q' is retrying its call of a model" in command.stderr)
        assert "warming up" in command.stderr
        replies.append("done")
        command.wait()
