"""A task's own timeout, whose deadline passes while the batch is stopped."""

import time

import pytest

from nexus_temporal.testing import Fault
from tests.project import until
from tests.retry.support import calling, case, laboratory, turn_of
from tests.steering.configs import crash

SECONDS = 6
TIMERS = "SELECT started_at FROM steps WHERE kind = 'timer'"


@pytest.mark.parametrize("status", [503, 401], ids=["crash-while-retrying", "pause-on-refusal"])
def test_time_lost_to_the_endpoint_is_not_a_zero_and_other_time_still_counts(tmp_path_factory, status):
    replies = [Fault(status, headers={"Retry-After": "60"})]

    def model(body):
        return replies[-1] if turn_of(body) else calling("look", word="w")

    with laboratory(tmp_path_factory, model) as lab:
        lab.batch(
            {
                "asking": case("forgiving", "hello", seconds=SECONDS, tools=["look"]),
                "asleep": case("napping", seconds=SECONDS),
            }
        )
        first = lab.start("run-batch", "batch.yaml", "-d", "results.db")
        until(lambda: len(lab.rows(TIMERS)) == 3 and len(lab.endpoint.requests) == 2)
        if status == 401:
            first.wait(1)
        else:
            crash(first)
        began = max(started for (started,) in lab.rows(TIMERS))
        until(lambda: time.time() > began + SECONDS)
        replies.append("fine")
        resumed = time.time()
        runs = lab.do("run-batch").runs
        assert (runs["asking"].reward, runs["asleep"].result) == (1, {"timed_out": True})
        assert lab.rows(f"{TIMERS} AND run_id = 'asleep' AND name = 'timeout'")[0][0] < resumed
