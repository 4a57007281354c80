"""A batch is killed inside its tools, edited, resumed and resolved."""

import shutil

import pytest

from nexus_temporal.testing import Reply
from tests.project import until
from tests.retry.support import USAGE, calling, case, laboratory, prompt_of, turn_of

UNKNOWN = ["crashed", "caught", "by-agent", "late", "own-timeout"]


def model(body):
    if prompt_of(body) == "send" and turn_of(body) == 0:
        return calling("send_held")
    return Reply("done", usage=USAGE)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with laboratory(tmp_path_factory, model) as lab:
        yield lab


@pytest.fixture(scope="module")
def killed(lab):
    cases = {
        "crashed": case("sending", "send_held"),
        "caught": case("shrugging", "send_held"),
        "by-agent": case("chat", "send", tools=["send_held"]),
        "late": case("shrugging", "send_late"),
        "own-timeout": case("shrugging", "send_held", seconds=4),
        "cancelled": case("sending", "send_held"),
        "raised": case("sending", "send_failing"),
        "charging": case("charging"),
        "interrupted": case("interrupted"),
        "spending": case("spending", limits={"max_tokens": 150}),
    }
    lab.batch(cases)
    lab.write("hold", "")
    command = lab.start("run-batch", "batch.yaml", "-d", "results.db")
    until(lambda: len(calls := lab.calls()) == len(cases) and "held" in calls["interrupted"])
    until(lambda: lab.statuses()["cancelled"] == "running")
    lab.do("cancel", "cancelled")
    until(lambda: all(lab.statuses()[name] != "running" for name in ("late", "own-timeout", "cancelled")))
    command.kill()
    (lab.folder / "hold").unlink()
    return lab.calls()


@pytest.fixture(scope="module")
def resumed(lab, killed):
    lab.edit()
    return lab.do("run-batch", "--rerun-cancelled", "--retry-failed", 2, code=1)


@pytest.mark.parametrize("name", [*UNKNOWN, "cancelled"])
def test_a_once_tool_that_was_cut_off_has_an_unknown_outcome(killed, resumed, name):
    run = resumed.runs[name]
    assert (run.status, run.failure_kind) == ("failed", "unknown_outcome")
    assert "nexus resolve" in run.error
    assert len(killed[name]) == 1
    assert name not in resumed.calls


def test_a_once_tool_that_raised_is_not_run_by_a_retry(resumed):
    assert resumed.runs["raised"].failure_kind == "tool"
    assert "raised" not in resumed.calls


def test_an_idempotent_tool_runs_again_with_the_same_key(killed, resumed):
    again, second = resumed.calls["charging"]
    assert [again] == killed["charging"]
    assert second != again
    assert resumed.runs["charging"].status == "success"


def test_code_edited_while_stopped_goes_on_from_the_journal(resumed):
    run = resumed.runs["interrupted"]
    assert (run.status, run.attempt, run.result["replies"]) == ("success", 1, ["done", "INSERTED"])
    assert resumed.calls["interrupted"] == ["look inserted", "held"]
    assert [prompt_of(body) for body in resumed.asked] == ["second"]


def test_limits_count_across_a_crash(resumed):
    run = resumed.runs["spending"]
    assert (run.failure_kind, run.input_tokens + run.output_tokens) == ("limit", 200)


@pytest.fixture(scope="module")
def resolved(lab, resumed):
    lab.do("resolve", "crashed", "--result", '"by hand"')
    for name in ("late", "raised"):
        lab.do("resolve", name, "--allow")
    return lab.do("run-batch", code=1)


def test_resolve_gives_a_result_or_allows_one_call(resolved):
    assert resolved.runs["crashed"].result == {"result": "by hand"}
    assert resolved.runs["late"].result == resolved.runs["raised"].result == {"result": "sent"}
    assert resolved.calls == {"late": ["send_late"], "raised": ["send_failing"]}
    assert resolved.runs["caught"].failure_kind == "unknown_outcome"


def test_replay_takes_resolved_and_unresolved_calls_as_they_were(lab, resolved):
    assert lab.do("replay").stdout == ""


@pytest.fixture(scope="module")
def finished_elsewhere(lab, resolved):
    with lab.elsewhere() as other:
        finished = other.do("run-batch", "--repeat-side-effects", "limits.max_tokens=1000")
        shutil.copy(other.folder / "results.db", lab.folder)
    return finished


def test_repeat_side_effects_runs_the_rest_again(finished_elsewhere):
    names = ["caught", "by-agent", "own-timeout", "cancelled"]
    assert finished_elsewhere.calls == {name: ["send_held"] for name in names}
    assert len(finished_elsewhere.asked) == 1


def test_a_batch_finished_elsewhere_and_copied_back_runs_nothing(lab, finished_elsewhere):
    back = lab.do("run-batch")
    assert (back.asked, back.calls, back.runs) == ([], {}, finished_elsewhere.runs)


def test_server_state_older_than_results_db_is_set_aside(tmp_path_factory):
    with laboratory(tmp_path_factory, model) as lab:
        lab.batch({"reading": case("spending"), "sending": case("interrupted")})
        lab.write("hold", "")
        command = lab.start("run-batch", "batch.yaml", "-d", "results.db")
        until(lambda: sum("held" in calls for calls in lab.calls().values()) == 2)
        command.kill()
        with lab.elsewhere() as other:  # without the write-ahead log, so without the steps
            copied = other.do("run-batch", code=1)
            assert "without a clean stop" in copied.stderr
            assert copied.runs["reading"].status == "success"
            assert copied.runs["sending"].failure_kind == "unknown_outcome"
            assert "sending" not in copied.calls
            other.do("resolve", "--result", '"by hand"')
            finished = other.do("run-batch")
            for stale in lab.folder.glob("results.db-*"):
                stale.unlink()
            shutil.copy(other.folder / "results.db", lab.folder)
        back = lab.do("run-batch")
        assert (back.asked, back.calls, back.runs) == ([], {}, finished.runs)
