"""One batch fails, is fixed and retried in another folder, and is then replayed and forked."""

import itertools
import json

import pytest

from nexus_temporal.testing import Reply
from tests.project import FULL
from tests.retry.support import USAGE, calling, case, laboratory, prompt_of, turn_of

GRADED = [f"graded-{number}" for number in range(50 if FULL else 2)]
TOOLS = ["send", "look"]
replies = itertools.count()


def model(body):
    prompt, turn = prompt_of(body), turn_of(body)
    if prompt.startswith("say") and turn == 0:
        return calling("send", text=prompt.split()[-1])
    if prompt.startswith("graded") and turn < 9:
        return calling("send", text="hello") if turn == 2 else calling("look", word=f"w{turn}")
    return Reply(f"reply {next(replies)}", usage=USAGE, delay=60 * (prompt == "slow"))


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with laboratory(tmp_path_factory, model) as lab:
        yield lab


@pytest.fixture(scope="module")
def failed(origin):
    cases = {
        name: case(name) for name in ("reprompted", "parallel", "moved", "sources", "drawing", "hopeless")
    }
    cases |= {name: case("solve", name, tools=TOOLS) for name in GRADED}
    cases |= {name: case("solve", "say hello", tools=TOOLS) for name in ("same-words", "other-words")}
    cases |= {"still-slow": case("impatient", seconds=1), "now-quick": case("impatient", seconds=4, count=1)}
    origin.batch(cases)
    return origin.do("run-batch", "batch.yaml", "--retry-failed", 3, code=1)


@pytest.fixture(scope="module")
def lab(origin, failed):
    with origin.elsewhere() as lab:
        lab.edit()
        lab.edit("first version", "second version")
        prompts = {"same-words": "say, please, hello", "other-words": "say hi"}
        lab.batch({name: case("solve", prompt, tools=TOOLS) for name, prompt in prompts.items()})
        yield lab


@pytest.fixture(scope="module")
def retried(lab):
    return lab.do("run-batch", "batch.yaml", "--retry-only", code=1)


def asked(step, prefix):
    return [prompt_of(body) for body in step.asked if prompt_of(body).startswith(prefix)]


def test_an_attempt_that_fails_as_the_last_did_is_not_retried_again(failed):
    for run in failed.runs.values():
        assert (run.status, run.failure_kind, run.attempt) == ("failed", "task", 2)
        assert "--fresh" in run.error
    assert len(asked(failed, "graded")) == 10 * len(GRADED)
    assert all(failed.calls[name].count("send hello") == 1 for name in GRADED)


def test_a_fixed_grader_costs_no_call(retried):
    assert asked(retried, "graded") == []
    for name in GRADED:
        run = retried.runs[name]
        assert (run.status, run.reward, run.model_calls, run.input_tokens) == ("success", 1, 10, 600)
        assert name not in retried.calls


def test_every_attempt_keeps_its_error_trace_and_cost(lab, retried):
    attempts = lab.rows("SELECT status, input_tokens, error FROM attempts WHERE run_id = 'graded-0'")
    assert [row[:2] for row in attempts] == [("failed", 600), ("failed", 0), ("success", 0)]
    assert "the grader is broken" in attempts[0][2]
    assert lab.rows("SELECT DISTINCT attempt FROM trace_events WHERE run_id = 'graded-0'") == [
        (1,),
        (2,),
        (3,),
    ]


def test_the_model_is_asked_again_from_the_first_changed_call(retried):
    assert [*asked(retried, "first"), *asked(retried, "second"), *asked(retried, "third")] == [
        "second, reworded",
        "third",
    ]
    assert retried.runs["reprompted"].status == "success"
    assert "reprompted" not in retried.calls


def test_a_side_effect_in_the_same_words_gets_its_recorded_result(retried):
    assert len(asked(retried, "say, please")) == 2
    assert retried.runs["same-words"].status == "success"
    assert "same-words" not in retried.calls


def test_a_side_effect_in_other_words_fails_the_run_and_shows_both(retried):
    run = retried.runs["other-words"]
    assert run.failure_kind == "unknown_outcome"
    assert all(part in run.error for part in ('"hi"', '"hello"', "nexus resolve"))
    assert "other-words" not in retried.calls


def test_parallel_tools_each_get_their_own_result(retried):
    assert retried.runs["parallel"].result["results"] == {
        "slow": "SLOW",
        "middle": "MIDDLE",
        "quick": "QUICK",
    }
    assert "parallel" not in retried.calls


def test_the_nth_side_effect_gets_the_nth_result_wherever_it_falls(retried):
    receipts = retried.runs["moved"].result["receipts"]
    assert receipts == sorted(set(receipts))
    assert retried.calls["moved"] == ["look new", "send same"]


def test_only_the_reading_tool_whose_source_changed_runs_live(retried):
    assert retried.runs["sources"].result["results"] == ["KEPT", "second version"]
    assert retried.calls["sources"] == ["edited"]


def test_the_clock_and_random_numbers_are_the_same_in_a_retry(retried):
    assert retried.runs["drawing"].status == "success"
    assert "drawing" not in retried.calls


def test_a_recorded_timeout_holds_only_for_the_call_that_it_cut_off(retried):
    assert (retried.runs["still-slow"].result["reply"], asked(retried, "slow")) == (None, [])
    assert retried.runs["now-quick"].result["reply"].startswith("reply")


def test_fresh_refuses_to_forget_a_side_effect(lab, retried):
    refused = lab.do("run-batch", "--fresh", code=2)
    assert "--repeat-side-effects" in refused.stderr
    assert refused.runs == retried.runs


def test_fresh_ignores_the_journal_when_allowed(lab, retried):
    fresh = lab.do("run-batch", "--fresh", "--repeat-side-effects", code=1)
    assert fresh.calls == {"other-words": ["send hi"]}
    assert sorted(map(prompt_of, fresh.asked)) == ["first", "say hi", "say hi"]
    assert fresh.runs["other-words"].status == "success"


def test_replay_rescores_with_nothing_live(lab, retried):
    lab.edit("WEIGHT = 1", "WEIGHT = 0.5")
    replayed = lab.do("replay", "-o", "rescored.db", *GRADED, "parallel", "moved", "drawing", "same-words")
    assert (replayed.asked, replayed.calls) == ([], {})
    rescored = lab.runs("rescored.db")
    for name in (*GRADED, "parallel", "moved", "drawing", "same-words"):
        assert rescored[name].result == {**retried.runs[name].result, "reward": 0.5}
        assert (rescored[name].reward, replayed.runs[name].reward) == (0.5, 1)


def test_replay_reports_the_first_difference(lab, retried):
    lab.edit("second, reworded", "second, reworded again")
    replayed = lab.do("replay", "reprompted", code=1)
    assert replayed.stdout.startswith("reprompted: step 2: message 1 ")
    assert "reworded again" in replayed.stdout
    assert replayed.asked == []


def test_forks_pay_only_for_what_follows_their_step(lab, retried):
    forked = lab.do("fork", "graded-0", "--at", 17, "-n", 4)
    forks = [forked.runs[f"graded-0@17.{number}"] for number in range(1, 5)]
    assert sorted(map(turn_of, forked.asked)) == [8] * 4 + [9] * 4
    assert forked.calls == {fork.run_id: ["look w8"] for fork in forks}
    assert len({fork.result["answer"] for fork in forks}) == 4
    for fork in forks:
        assert (fork.model_calls, fork.input_tokens, fork.saved_calls) == (2, 120, 16)
        assert json.loads(fork.forked_from) == {
            "run_id": "graded-0",
            "attempt": 3,
            "step": 17,
            "root": "graded-0",
        }


def test_a_fork_refuses_to_discard_a_side_effect(lab, retried):
    refused = lab.do("fork", "graded-1", "--at", 3, code=2)
    assert "send at step 6" in refused.stderr
    assert not any(name.startswith("graded-1@") for name in refused.runs)
