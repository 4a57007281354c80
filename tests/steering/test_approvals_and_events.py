"""One batch with one slot, whose runs wait, are killed, and are answered while stopped and while running."""

import getpass
from types import SimpleNamespace

import pytest

from tests.project import until
from tests.steering.configs import DB, calling, chat, crash, of, output, waits, write_batch

GUARDED = {"middleware": {"approval": {"tools": ["mail"]}}}
WAITING = {
    "stopped": chat(calling("mail", to="ada"), **GUARDED),
    "edited": chat(calling("mail", to="bob"), **GUARDED),
    "rejected": chat(calling("wire", cents=9), middleware={"approval": {"tools": []}}),
    "several": of("wire_all", 1, 2, 3, 3),
    "events": of("listen", "go", "early", "go"),
}
UNATTENDED = {
    "deadline": chat(calling("mail", to="cy"), middleware={"approval": {"tools": ["mail"], "timeout": 0.5}}),
    "silence": of("listen", "go", seconds=0.5),
    "free": chat("hi"),
}


@pytest.fixture(scope="module")
def seen(shared, endpoint):
    write_batch(shared, endpoint, WAITING | UNATTENDED, max_concurrent=1)
    first = shared.start("run-batch", "batch.yaml", *DB)
    until(lambda: [shared.statuses().get(run_id) for run_id in UNATTENDED] == ["success"] * 3)
    before = waits(shared)
    crash(first)
    listing = shared.nexus("inspect-batch", *DB, "--waiting", code=None).stdout
    shared.nexus("approve", *DB, "stopped")
    shared.nexus("signal", *DB, "events", "early", '"kept"')
    ambiguous = shared.nexus("approve", *DB, "several", code=2).stderr

    second = shared.start("run-batch", *DB)
    until(lambda: shared.statuses()["stopped"] == "success" and len(waits(shared)) == 4)
    shared.nexus("approve", *DB, "edited", "--arguments", '{"to": "eve"}')
    shared.nexus("reject", *DB, "rejected", "--reason", "too much")
    [two] = [wait["target"] for wait in before["several"] if wait["arguments"] == {"cents": 2}]
    shared.nexus("reject", *DB, "several", "--call", two[:8])
    shared.nexus("approve", *DB, "several", "--all")
    for data in ("1", '{"n": 2}'):
        shared.nexus("signal", *DB, "events", "go", data)
    second.wait(seconds=60)
    return SimpleNamespace(before=before, listing=listing, ambiguous=ambiguous, progress=first.stderr)


def answer(project, run_id):
    return output(project, run_id)["agent_output"]["output"]


def test_waiting_runs_hold_no_slot(seen):
    assert set(seen.before) == set(WAITING)


def test_a_waiting_call_is_shown_with_its_arguments_even_after_a_crash(seen):
    for text in (seen.listing, seen.progress):
        assert "mail" in text and '"ada"' in text and "nexus approve -d results.db stopped" in text


def test_an_approval_given_while_stopped_runs_the_call_once(seen, shared, endpoint):
    assert (shared.lines("stopped.log"), answer(shared, "stopped")) == (["ada"], "mailed ada")
    assert sum("ada" in request.body["messages"][0]["content"] for request in endpoint.requests) == 2


def test_edited_arguments_replace_the_calls_own(seen, shared):
    assert (shared.lines("edited.log"), answer(shared, "edited")) == (["eve"], "mailed eve")


def test_a_rejection_reaches_the_model_as_text(seen, shared):
    assert "rejected the call of wire: too much" in answer(shared, "rejected")
    assert shared.lines("rejected.log") == []


def test_a_deadline_rejects(seen, shared):
    assert "nobody approved" in answer(shared, "deadline")
    assert shared.lines("deadline.log") == []


def test_several_calls_are_answered_one_by_one_or_all_at_once(seen, shared):
    assert seen.ambiguous.count("--call") == 4
    rejected = "a person rejected the call of wire"
    assert output(shared, "several")["task_output"] == ["wired 1", rejected, "wired 3", "wired 3"]
    assert sorted(shared.lines("several.log")) == ["1", "3", "3"]


def test_events_come_in_order_and_an_early_one_is_kept(seen, shared):
    assert output(shared, "events")["task_output"] == [1, "kept", {"n": 2}]
    assert output(shared, "silence")["task_output"] == "silence"


def test_a_decision_records_who_made_it(seen, shared):
    [(by,)] = shared.rows("SELECT decided_by FROM decisions WHERE run_id = 'edited'")
    assert by.startswith(f"{getpass.getuser()}@")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["approve", "edited"], "No call of 'edited' is waiting"),
        (["reject", "editd"], "edited"),
        (["signal", "free", "go"], "already succeeded"),
        (["signal", "free", "go", "text"], "is not JSON"),
    ],
)
def test_an_answer_that_fits_nothing_is_refused(seen, shared, arguments, message):
    assert message in shared.nexus(*arguments, *DB, code=2).stderr
