import json
import statistics
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from nexus_temporal.errors import InputError
from nexus_temporal.results.database import transaction
from nexus_temporal.results.reading.scores import pass_at
from nexus_temporal.results.reading.summary import summarise

GSM8K = Path(__file__).parents[3] / "shared/data/gsm8k_solutions.jsonl"


def add_epochs(batch, sample, rewards, variant=None):
    for epoch, reward in enumerate(rewards, 1):
        batch.run(
            f"{sample}/{variant}#{epoch}", reward=reward, sample_id=sample, variant=variant, epoch=epoch
        )


def test_repeating_a_sample_does_not_shrink_the_standard_error(batch):
    for sample, reward in enumerate([1, 0, 0, 1, 1]):
        add_epochs(batch, str(sample), [reward] * 4)
    reward = summarise(batch.db).total.score.reward
    assert (reward.mean, reward.samples) == (approx(0.6), 5)
    assert reward.stderr == approx(statistics.stdev([1, 0, 0, 1, 1]) / 5**0.5)


def test_each_sample_weighs_the_same_however_many_runs_it_has(batch):
    add_epochs(batch, "easy", [1, 1, 1])
    add_epochs(batch, "hard", [0])
    score = summarise(batch.db).total.score
    assert score.reward.mean == 0.5
    assert [(p.k, p.rate, p.samples, p.too_few) for p in score.pass_at] == [
        (1, 0.5, 2, 0),
        (2, 1, 1, 1),
        (3, 1, 1, 1),
    ]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 0.5, 1, 2]), min_size=1, max_size=6), min_size=1, max_size=5))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(samples):
    for estimate in pass_at({(index, None): rewards for index, rewards in enumerate(samples)}):
        enough = [rewards for rewards in samples if len(rewards) >= estimate.k]
        shares = [statistics.mean(max(s) >= 1 for s in combinations(r, estimate.k)) for r in enough]
        assert estimate.rate == approx(statistics.mean(shares))


@pytest.mark.parametrize(
    ("status", "kind"), [("failed", "task"), ("failed", "tool"), ("failed", "limit"), ("timeout", "limit")]
)
def test_a_failure_that_the_model_may_have_caused_counts_as_zero(batch, status, kind):
    batch.run("right", reward=1)
    batch.run("crashed", status, reward=1, failure_kind=kind)
    total = summarise(batch.db).total
    assert (total.score.reward.mean, total.score.runs, total.score.failed, total.left_out) == (0.5, 2, 1, {})


@pytest.mark.parametrize(
    ("status", "columns", "reason"),
    [
        ("failed", {"failure_kind": "endpoint", "reward": 0}, "endpoint"),
        ("failed", {"failure_kind": "unknown_outcome"}, "unknown_outcome"),
        ("failed", {"failure_kind": "lost"}, "lost"),
        ("cancelled", {"failure_kind": "dependency"}, "dependency"),
        ("cancelled", {"failure_kind": "cancelled"}, "cancelled"),
        ("running", {"reward": 0}, "unfinished"),
        ("pending", {}, "unfinished"),
        ("success", {}, "no_reward"),
        ("success", {"reward": 0, "forked_from": {"run_id": "right", "step": 2}}, "fork"),
    ],
)
def test_other_runs_are_counted_beside_the_score(batch, inspect, status, columns, reason):
    batch.run("right", reward=1)
    batch.run("other", status, **columns)
    total = summarise(batch.db).total
    assert (total.score.reward.mean, total.score.runs, total.left_out) == (1, 1, {reason: 1})
    assert "Left out" in inspect()


def test_a_failure_never_beats_a_negative_reward(batch):
    batch.run("a", reward=-1)
    batch.run("b", reward=-4)
    batch.run("c", "failed", failure_kind="task")
    score = summarise(batch.db).total.score
    assert (score.reward.mean, score.failure_reward) == (-3, -4)


def test_a_batch_without_rewards_has_no_score(batch, inspect):
    assert "Runs" in inspect()
    batch.run("a")
    batch.run("b", "failed", failure_kind="task")
    assert summarise(batch.db).total.score is None
    assert "Reward" not in inspect()


def test_variants_are_compared_on_the_samples_that_both_scored(batch):
    for sample, (a, b) in enumerate([(0, 1), (1, 1), (0, 0.5)]):
        add_epochs(batch, str(sample), [a], "a")
        add_epochs(batch, str(sample), [b], "b")
    add_epochs(batch, "only-a", [1], "a")
    batch.run("all-failed", "failed", variant="c", failure_kind="tool")
    summary = summarise(batch.db)
    a, b, c = summary.groups
    assert (a.score.reward.mean, c.score.reward.mean, c.difference) == (0.5, 0, None)
    assert (b.difference.mean, b.difference.stderr, b.difference.samples) == (0.5, approx(0.5 / 3**0.5), 3)
    assert [p.k for p in summary.total.score.pass_at] == [1], "two variants are not two tries"


@pytest.mark.parametrize("key", ["level", 'a "b".c', "metadata.level", "topic", "instance.topic"])
def test_scores_are_grouped_by_a_key_of_metadata_or_instance(batch, key):
    for index, value in enumerate([10, 9, 9, "x", True, None]):
        config = {"task_config": {"instance": {"topic": value}}}
        batch.run(str(index), reward=index, metadata={"level": value, 'a "b".c': value}, config=config)
    groups = [(group.value, group.score.reward.mean) for group in summarise(batch.db, key).groups]
    assert groups == [(9, 1.5), (10, 0), ("true", 4), ("x", 3), (None, 5)]


def test_forks_are_scored_by_where_they_start(batch):
    batch.run("a", reward=1)
    for index in range(2):
        batch.run(f"fork{index}", reward=index, sample_id="a", forked_from={"run_id": "a", "step": 3})
    groups = summarise(batch.db, "forked_from").groups
    assert [(group.value, group.score.reward.mean) for group in groups] == [("a at 3", 0.5), (None, 1)]


def test_an_unknown_key_is_refused_with_the_known_ones(batch):
    batch.run("a", metadata={"level": 1})
    with pytest.raises(InputError, match=r"--by levle: .*metadata\.level"):
        summarise(batch.db, "levle")


@pytest.mark.skipif(not GSM8K.exists(), reason="needs the GSM8K solutions in ../shared/data")
def test_scores_agree_with_gsm8k_labels(batch):
    rows = [json.loads(line) for line in GSM8K.read_text().splitlines()]
    labels = [[value["is_correct"] for value in row.values() if isinstance(value, dict)] for row in rows]
    with transaction(batch.db):
        for sample, correct in enumerate(labels):
            add_epochs(batch, str(sample), map(float, correct))
    summary = summarise(batch.db, "epoch")
    assert [round(group.score.reward.mean * 1319) for group in summary.groups] == [286, 515, 458, 742]
    assert summary.total.score.pass_at[-1].rate == approx(statistics.mean(map(any, labels)))
