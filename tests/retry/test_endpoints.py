"""Batches against an endpoint that misbehaves, and with outputs that are hard to store."""

import collections
import csv
import json

import pytest

from nexus_temporal.testing import Fault, Reply, ToolCall
from tests.project import FULL
from tests.retry.support import calling, case, client, laboratory, prompt_of, turn_of
from tests.retry.tasks import AWKWARD

FAULTS = {
    "429": Fault(429, headers={"Retry-After": "2"}),
    "503": Fault(503),
    "dropped": Fault(drop=True),
    "cut-stream": Fault(cut="half of this reply is lost on the way"),
    "html": Fault(502, "<html><body>Bad gateway</body></html>"),
    "null-choices": Fault(200, {"choices": None, "error": {"message": "overloaded"}}),
    "no-choices": Fault(200, {"choices": []}),
}
TURNS = 12
tries = collections.Counter()
down = {"down", "backing-off", "slowed"}


def prompt_tokens(turn):
    return list(range(100_000, 100_000 + 500 * (turn + 1)))


def model(body):
    prompt, turn = prompt_of(body), turn_of(body)
    tries[prompt] += 1
    if prompt in FAULTS and tries[prompt] == 1:
        return FAULTS[prompt]
    if prompt == "slowed" and tries[prompt] == 2:
        return calling("look", word="w")
    if prompt == "slow" or (prompt == "slowed" and turn and prompt in down):
        return Reply("late", delay=60)
    if prompt in down:
        return Fault(503, headers={"Retry-After": "60"})
    if prompt == "overflow":
        return Fault(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})
    if prompt == "length":
        return Reply("cut o", finish_reason="length", usage=None)
    if prompt == "bad-calls" and turn == 0:
        calls = [
            ToolCall("send", text, id="same") for text in ("", '{"text": "a', "[1]", '{"text": "a"} junk')
        ]
        return Reply(tool_calls=[*calls, ToolCall("unknown", id="")])
    if prompt in ("huge", "endless", "awkward") and turn == 0:
        return calling(prompt)
    if prompt == "tokens":
        calls = [ToolCall("look", {"word": "w"})] if turn < TURNS - 1 else []
        return Reply("thinking", calls, fields={"prompt_token_ids": prompt_tokens(turn)})
    return Reply(
        AWKWARD, choice_fields={"logprobs": {"content": [{"token": "\ud83d", "logprob": -float("inf")}]}}
    )


def slowed_once(body):
    if prompt_of(body) == "slowed" and not tries["slowed"]:
        tries["slowed"] += 1
        return Fault(503)
    return model(body)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with laboratory(tmp_path_factory, slowed_once) as lab:
        yield lab


@pytest.fixture(scope="module")
def batch(lab):
    # A model each, so that one case's 429 does not pace the others.
    cases = {name: case("chat", name, **client(model=name)) for name in (*FAULTS, "overflow", "length")}
    cases["cut-stream"] |= client(request_args={"stream": True})
    cases |= {name: case("chat", name, tools=[name]) for name in ("huge", "endless")}
    cases |= {
        "bad-calls": case("chat", "bad-calls", tools=["send"]),
        "tokens": case("chat", "tokens", tools=["look"]),
        "down": case("forgiving", "down", **client(max_retries=0)),
        "backing-off": case("forgiving", "backing-off", seconds=8),
        "slowed": case("forgiving", "slowed", seconds=8, tools=["look"]),
        "slow": case("forgiving", "slow", seconds=8),
        "broken-tool": case("breaking", "broken"),
        "endless-tool": case("breaking", "endless"),
        "unprintable": case("unprintable", tools=["awkward"]),
        "unprintable-error": case("unprintable", tools=["awkward"], count=1),
    }
    lab.batch(cases)
    return lab.do("run-batch", "batch.yaml", code=1)


def requests(lab, prompt):
    return [request for request in lab.endpoint.requests if prompt_of(request.body) == prompt]


def told(lab, prompt):
    return [m["content"] for m in requests(lab, prompt)[-1].body["messages"] if m["role"] == "tool"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_retried_and_one_call_is_recorded(lab, batch, name):
    assert (batch.runs[name].status, batch.runs[name].model_calls, tries[name]) == ("success", 1, 2)
    assert lab.rows("SELECT body ->> 'tries' FROM steps WHERE run_id = ?", name) == [(2,)]


def test_retries_honour_retry_after_and_are_visible(lab, batch):
    first, second = requests(lab, "429")
    assert second.time - first.time >= 2
    assert "503" in batch.stderr


@pytest.mark.parametrize("name", sorted(down))
def test_an_endpoints_failure_is_not_a_zero_even_when_the_task_catches_it(batch, name):
    run = batch.runs[name]
    assert (run.status, run.failure_kind, run.reward) == ("failed", "endpoint", None)


def test_a_slow_model_may_run_out_of_the_tasks_time(batch):
    assert (batch.runs["slow"].status, batch.runs["slow"].reward) == ("success", 0)


@pytest.mark.parametrize(("name", "reason"), [("overflow", "context_overflow"), ("length", "length")])
def test_overflow_and_length_are_stop_reasons(batch, name, reason):
    assert (batch.runs[name].result["stop_reason"], tries[name]) == (reason, 1)


def test_no_tool_runs_on_a_guess(lab, batch):
    assert batch.runs["bad-calls"].status == "success"
    assert len(told(lab, "bad-calls")) == 5
    assert "bad-calls" not in batch.calls


def test_a_huge_result_is_cut_and_an_endless_tool_times_out(lab, batch):
    [cut], [late] = told(lab, "huge"), told(lab, "endless")
    assert len(cut) < 100_000
    assert cut.startswith("xxx")
    assert "200,000,000" in cut
    assert "timeout of 0.3 s" in late
    assert batch.runs["huge"].status == batch.runs["endless"].status == "success"


def test_each_failure_has_its_kind(batch):
    kinds = {name: run.failure_kind for name, run in batch.runs.items() if run.status != "success"}
    others = {"broken-tool": "tool", "endless-tool": "tool", "unprintable-error": "task"}
    assert kinds == dict.fromkeys(down, "endpoint") | others


def strict(text):
    value = json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    json.dumps(value, ensure_ascii=False).encode()
    return value


@pytest.mark.parametrize("form", ["jsonl", "csv", "full", "ctrf", "atif"])
def test_awkward_values_pass_through_every_export(lab, batch, form):
    assert (batch.runs["unprintable"].status, batch.runs["unprintable"].reward) == ("success", None)
    lab.do("export", "--format", form, "-o", form, *["--steps"] * (form not in ("csv", "ctrf")))
    path = lab.folder / form
    files = list(path.rglob("*.json*")) if path.is_dir() else [path]
    texts = [file.read_text() for file in files]
    if form == "csv":
        assert len(list(csv.DictReader(texts[0].splitlines(keepends=True)))) == len(batch.runs)
    else:
        for file, text in zip(files, texts, strict=True):
            for document in text.split("\n")[:-1] if file.name.endswith("jsonl") else [text]:
                strict(document)
    assert any("unprintable-error" in text for text in texts)


def test_prompt_token_ids_are_stored_once_and_given_back_whole(lab, batch):
    [(stored,)] = lab.rows("SELECT sum(length(body)) FROM steps WHERE run_id = 'tokens' AND kind = 'model'")
    assert stored < 1.5 * len(json.dumps(prompt_tokens(TURNS - 1)))
    lab.do("export", "--format", "full", "--steps", "-o", "whole")
    [steps] = (lab.folder / "whole").glob("**/tokens/steps.jsonl")
    steps = map(json.loads, steps.read_text().split("\n")[:-1])
    given = [step["output"]["prompt_token_ids"] for step in steps if step["kind"] == "model"]
    assert given == [prompt_tokens(turn) for turn in range(TURNS)]


def test_replay_finds_no_difference_in_any_of_them(lab, batch):
    assert lab.do("replay").stdout == ""


def test_a_retry_asks_a_recovered_endpoint_again(lab, batch):
    failed = set(down)
    down.clear()
    retried = lab.do("run-batch", code=1)
    down.update(failed)
    assert {retried.runs[name].reward for name in failed} == {1}
    assert sorted(map(prompt_of, retried.asked)) == sorted(failed)


def test_a_refusal_pauses_the_batch_with_one_message(tmp_path_factory):
    with laboratory(tmp_path_factory, lambda body: "fine", api_key="the-right-key") as lab:
        count = 10_000 if FULL else 30
        lab.batch({f"run-{number}": case("forgiving", "hello") for number in range(count)}, max_concurrent=4)
        paused = lab.do("run-batch", "batch.yaml", code=1, OPENAI_API_KEY="the-wrong-key")
        assert paused.stderr.count("Incorrect API key") == 1
        assert len(paused.asked) <= 4
        assert {run.status for run in paused.runs.values()} == {"pending"}
        lab.endpoint.api_key = None
        resumed = lab.do("run-batch", "--limit", 6)
        assert [(run.reward, run.attempt) for run in resumed.runs.values()][:6] == [(1, 1)] * 6
