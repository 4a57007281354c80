"""Which runs a score counts, and its statistics."""

from collections import Counter
from collections.abc import Collection
from math import comb, sqrt
from typing import Any

from msgspec import Struct

PASS_MARK = 1.0

# SQL for a run's standing. The score counts `rewarded` and `failed`; any other is a reason to leave it out.
# A failure that the model may have caused is counted, or a model would gain by crashing on hard samples.
STANDING = """CASE
    WHEN status IN ('pending', 'running') THEN 'unfinished'
    WHEN status = 'success' THEN iif(reward IS NULL, 'no_reward', 'rewarded')
    WHEN failure_kind IN ('endpoint', 'unknown_outcome', 'lost', 'dependency', 'cancelled') THEN failure_kind
    WHEN status = 'cancelled' THEN 'cancelled'
    ELSE 'failed' END"""
LEFT_OUT = {
    "endpoint": "lost to the endpoint",
    "unfinished": "unfinished",
    "unknown_outcome": "with an unknown outcome",
    "lost": "with their history lost",
    "dependency": "cancelled by a dependency",
    "cancelled": "cancelled",
    "no_reward": "with no reward",
    "fork": "forked",
}

# A sample under one variant -> its counted runs' rewards.
Rewards = dict[tuple[Any, str | None], list[float]]


class Estimate(Struct):
    mean: float
    stderr: float | None  # None with one sample
    samples: int


class PassAtK(Struct):
    k: int
    rate: float
    samples: int  # those with at least k counted runs
    too_few: int  # the rest


class Score(Struct):
    reward: Estimate
    runs: int
    failed: int  # how many of `runs` failed, and so have `failure_reward`
    failure_reward: float
    pass_at: list[PassAtK]


def sample_means(rewards: Rewards) -> dict[Any, float]:
    merged: dict[Any, list[float]] = {}
    for (sample, _), values in rewards.items():
        merged[sample] = merged[sample] + values if sample in merged else values
    return {sample: sum(values) / len(values) for sample, values in merged.items()}


def estimate(values: Collection[float]) -> Estimate:
    """Epochs of one sample are not independent, so `values` has one number for each sample."""
    n = len(values)
    mean = sum(values) / n
    spread = sum([(value - mean) * (value - mean) for value in values])
    return Estimate(mean, sqrt(spread / (n - 1) / n) if n > 1 else None, n)


def paired_difference(means: dict[Any, float], baseline: dict[Any, float]) -> Estimate | None:
    differences = [mean - baseline[sample] for sample, mean in means.items() if sample in baseline]
    return estimate(differences) if differences else None


def pass_at(rewards: Rewards) -> list[PassAtK]:
    """The unbiased estimate, for k = 1, 2, 4, ... and the most runs that a sample has."""
    tallies = Counter((len(values), sum([r >= PASS_MARK for r in values])) for values in rewards.values())
    most = max(n for n, _ in tallies)
    rates = []
    for k in sorted({most, *(2**power for power in range(most.bit_length()))}):
        enough = [(1 - comb(n - c, k) / comb(n, k), count) for (n, c), count in tallies.items() if n >= k]
        samples = sum(count for _, count in enough)
        rate = sum(chance * count for chance, count in enough) / samples
        rates.append(PassAtK(k, rate, samples, len(rewards) - samples))
    return rates
