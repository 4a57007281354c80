"""What listeners, processors and timers leave on record when a batch is killed and resumed."""

from collections import Counter

import pytest

from tests.project import until
from tests.steering.configs import DB, calling, chat, crash, of, output, write_batch

HOOKS = {"processors": {"usage": {}, "Kinds": {}}, "middleware": {"redirect": {"to": "ops"}}}
RUNS = {
    "chatty": chat(calling("mail", to="ada"), **HOOKS) | {"task": "chat_and_hold"},
    "sleeper": of("sleep_and_mail", seconds=6),
    "retried": of("sleep_and_mail", "fails", seconds=1),
    "deadlock": of("deadlock"),
}
TIMERS = "SELECT started_at, body ->> 'finished' FROM steps WHERE kind = 'timer' AND run_id = ?"


@pytest.fixture(scope="module")
def sleep_before_the_crash(shared, endpoint):
    write_batch(shared, endpoint, RUNS)
    first = shared.start("run-batch", "batch.yaml", *DB)
    until(lambda: shared.lines("chatty.log")[2:] and shared.statuses()["retried"] == "failed")
    until(lambda: shared.rows("SELECT 1 FROM log_chunks WHERE content LIKE 'between%'"))
    timers = until(lambda: shared.rows(TIMERS, "sleeper"))
    crash(first)
    shared.write("release", "")
    shared.nexus("run-batch", *DB, code=1)
    return timers[0]


pytestmark = pytest.mark.usefixtures("sleep_before_the_crash")


def test_no_trace_event_is_there_twice_or_missing(shared):
    events = Counter(shared.rows("SELECT span_id, name FROM trace_events WHERE run_id = 'chatty'"))
    assert set(events.values()) == {1}
    nodes = 1 + 3 + 5 + 3  # the task, agents, model calls and tools
    assert Counter(name.split(".")[-1] for _, name in events) == {"start": nodes, "success": nodes, "note": 1}


def test_no_log_chunk_is_there_twice_or_missing(shared):
    chunks = shared.rows("SELECT content FROM log_chunks WHERE run_id = 'chatty' ORDER BY attempt, seq")
    lines = "".join(content for (content,) in chunks).splitlines()
    assert lines == ["before", "mailing ops", "mailing ops", "between", "after"]


def test_usage_equals_the_endpoints_own_count(shared, endpoint):
    counted = [
        sum(each.usage[key] for each in endpoint.requests) for key in ("prompt_tokens", "completion_tokens")
    ]
    usage = output(shared, "chatty")["processor_results"]["usage"]
    assert [usage["input_tokens"], usage["output_tokens"], usage["model_calls"]] == [*counted, 5]
    assert shared.rows("SELECT sum(input_tokens), sum(output_tokens) FROM runs") == [tuple(counted)]


def test_a_users_own_processor_sees_each_span_once(shared):
    kinds = Counter(output(shared, "chatty")["processor_results"]["Kinds"])
    assert kinds == {"task": 1, "agent": 3, "model": 5, "tool": 3}


def test_a_sleep_keeps_its_deadline_through_a_crash(shared, sleep_before_the_crash):
    [(started, finished)] = shared.rows(TIMERS, "sleeper")
    assert started == sleep_before_the_crash[0] and finished >= started + 5.9
    assert shared.lines("sleeper.log") == ["awake"]


def test_a_retry_does_not_sleep_again(shared):
    assert shared.rows("SELECT status, attempt FROM runs WHERE run_id = 'retried'") == [("success", 2)]
    assert len(shared.rows(TIMERS, "retried")) == 1


def test_a_task_that_nothing_could_wake_fails(shared):
    assert "can never happen" in output(shared, "deadlock")["error"]
