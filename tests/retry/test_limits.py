"""A run's limits, the reply cache and a batch's budget."""

import itertools

import pytest

from nexus_temporal.testing import Reply
from tests.retry.support import PRICE, USAGE, calling, case, client, laboratory, prompt_of, turn_of

replies = itertools.count()


def model(body):
    prompt = prompt_of(body)
    if prompt.startswith("loop") and turn_of(body) < 4:
        return calling("look", word="again")
    return Reply(f"reply {next(replies)}", usage=USAGE, delay=60 * (prompt == "slow"))


@pytest.fixture
def lab(tmp_path_factory):
    with laboratory(tmp_path_factory, model) as lab:
        yield lab


def looping(name, **limits):
    return case("forgiving", f"loop {name}", tools=["look"], limits=limits, **client(price=PRICE))


def test_a_limit_ends_the_run_and_a_higher_one_goes_on_from_there(lab):
    limits = {"max_tokens": 250, "max_cost": 0.25, "max_steps": 5}
    timed = {
        "model": case("forgiving", "slow", limits={"timeout": 0.5}),
        "sleep": case("sleeping", seconds=3600, limits={"timeout": 0.5}),
        "tool": case("spending", limits={"timeout": 2}),
    }
    lab.batch({name: looping(name, **{name: limit}) for name, limit in limits.items()} | timed)
    lab.write("hold", "")
    stopped = lab.do("run-batch", "batch.yaml", code=1)
    for name in limits:
        run = stopped.runs[name]
        assert (run.status, run.failure_kind, run.model_calls) == ("failed", "limit", 3)
        assert f"limits.{name}" in run.error
    assert {(stopped.runs[name].status, stopped.runs[name].failure_kind) for name in timed} == {
        ("timeout", "limit")
    }

    lab.batch({name: looping(name, **{name: 2 * limit}) for name, limit in limits.items()})
    raised = lab.do("run-batch", "batch.yaml", "--limit", 3)
    for name in limits:
        assert (raised.runs[name].reward, raised.runs[name].model_calls) == (1, 5)
        assert raised.runs[name].cost == pytest.approx(0.5)
    assert len(raised.asked) == 6


def test_the_cache_answers_a_later_batch_but_no_other_epoch_endpoint_or_fork(lab):
    config = {"imports": ["tasks"], "agent": "tool_calling", "cache_config": {"file_path": "cache.jsonl"}}
    config |= case("chat", "hello") | client(base_url=lab.endpoint.url, model="scripted")
    source = {"defaults": config, "dataset": {"path": "rows.jsonl", "id_field": "id"}, "epochs": 2}
    lab.write("rows.jsonl", {"id": "q"})
    lab.write("batch.yaml", source)
    first = lab.do("run-batch", "batch.yaml", db="first.db")
    assert len({run.result["answer"] for run in first.runs.values()}) == 2

    other = client(base_url=lab.endpoint.url + "?checkpoint=2")
    lab.write("batch.yaml", source | {"runs": [{"run_id": "other", "config": other}]})
    later = lab.do("run-batch", "batch.yaml")
    for name, run in first.runs.items():
        assert run.output["cache_stats"] == {"hits": 0, "misses": 1}
        assert later.runs[name].output["cache_stats"] == {"hits": 1, "misses": 0}
        assert (later.runs[name].result, later.runs[name].input_tokens) == (run.result, 0)
    assert len(later.asked) == later.runs["other"].model_calls == 1

    assert len(lab.do("fork", "q#1", "--at", 1, "-n", 2).asked) == 2


def test_a_batch_pauses_at_its_budget_and_resumes_with_a_higher_one(lab):
    cases = {f"run-{number}": looping(number) for number in range(6)}
    lab.batch(cases, max_concurrent=2, max_tokens=800)
    paused = lab.do("run-batch", "batch.yaml", code=1)
    assert paused.stderr.count("batch_config.max_tokens=800") == 1
    assert 8 <= len(paused.asked) <= 14
    assert {run.status for run in paused.runs.values()} <= {"pending", "success"}

    assert lab.do("run-batch", code=1).asked == []

    paused = lab.do("run-batch", "batch_config.max_tokens=10000", "batch_config.max_cost=1.8", code=1)
    assert "batch_config.max_cost=1.8" in paused.stderr
    assert 18 <= len(lab.endpoint.requests) <= 24

    resumed = lab.do("run-batch", "batch_config.max_cost=10")
    assert {(run.reward, run.attempt, run.model_calls) for run in resumed.runs.values()} == {(1, 1, 5)}
    assert len(lab.endpoint.requests) == 30


@pytest.mark.parametrize("override", ["batch_config.max_cost=1", "defaults.limits.max_cost=1"])
def test_a_cost_limit_with_no_price_is_refused(lab, override):
    lab.batch({"run": case("chat", "hello")})
    refused = lab.do("run-batch", "batch.yaml", override, code=2)
    assert "price" in refused.stderr
    assert refused.asked == []
