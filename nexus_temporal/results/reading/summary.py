"""A batch at a glance: progress, scores, failures and spending."""

import re
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from msgspec import Struct

from nexus_temporal.results.database import get_metadata
from nexus_temporal.results.reading import scores
from nexus_temporal.results.reading.grouping import group_expression
from nexus_temporal.results.reading.runs import FIRST_LINE, STATUSES
from nexus_temporal.results.reading.scores import STANDING, Estimate, Rewards, Score
from nexus_temporal.results.reading.snapshot import consistent

# What differs between two failures of one cause: quoted text, and any number but an HTTP status.
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|(?<!answered )\b\w*\d\w*")


class Spending(Struct):
    """Over all attempts. `saved_*` is what the journal or the cache answered instead."""

    input_tokens: int
    output_tokens: int
    cost: float | None
    unpriced_runs: int  # they used tokens that `cost` leaves out
    model_calls: int
    tool_calls: int
    saved_calls: int
    saved_tokens: int
    saved_cost: float | None


class Group(Struct):
    value: Any
    runs: int
    statuses: dict[str, int]
    score: Score | None  # None when no run is counted, or the batch has no rewards
    left_out: dict[str, int]  # runs that the score does not count, by reason
    spending: Spending
    latency: dict[str, float]  # seconds from a run's start to its end: p50, p90, p99
    difference: Estimate | None = None  # from the first variant, over the samples that both have scored


class Cause(Struct):
    kind: str | None
    message: str
    example: str  # the run that `message` is from
    runs: int = 0


class Summary(Struct):
    batch_id: str | None
    paused: str | None
    waiting: int
    total: Group
    by: str | None
    groups: list[Group]
    failures: list[Cause]


def summarise(db: sqlite3.Connection, by: str | None = None) -> Summary:
    """Without `by`, a batch with variants is grouped by variant."""
    with consistent(db):
        key = by or "variant"
        tallies, failure_reward = _tally(db, key)
        total = _merge(list(tallies.values())).group(None, failure_reward)
        values = sorted(tallies, key=lambda value: (value is None, isinstance(value, str), value))
        if by is None and len(values) < 2:
            values = []
        groups = [tallies[value].group(value, failure_reward) for value in values]
        if key == "variant":
            for group in groups[1:]:
                group.difference = scores.paired_difference(
                    tallies[group.value].means, tallies[values[0]].means
                )
        waiting = db.execute("SELECT count(*) FROM runs WHERE waiting IS NOT NULL").fetchone()[0]
        batch_id, paused = get_metadata(db, "batch_id"), get_metadata(db, "paused")
        return Summary(batch_id, paused, waiting, total, key if groups else None, groups, _causes(db))


@dataclass
class _Tally:
    counts: list[sqlite3.Row] = field(default_factory=list)  # a row for each status and standing
    rewards: Rewards = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    means: dict[Any, float] = field(default_factory=dict)

    def group(self, value: Any, failure_reward: float | None) -> Group:
        statuses: Counter[str] = Counter()
        standings: Counter[str] = Counter()
        for row in self.counts:
            statuses[row["status"]] += row["runs"]
            standings[row["standing"]] += row["runs"]
        rewarded, failed = standings.pop("rewarded", 0), standings.pop("failed", 0)
        score = None
        if self.rewards and failure_reward is not None:
            self.means = scores.sample_means(self.rewards)
            reward = scores.estimate(self.means.values())
            score = Score(reward, rewarded + failed, failed, failure_reward, scores.pass_at(self.rewards))
        spending = Spending(*(self._sum(name) for name in Spending.__struct_fields__))
        self.seconds.sort()
        ranks = {f"p{p}": ceil(len(self.seconds) * p / 100) for p in (50, 90, 99)}
        latency = {name: self.seconds[rank - 1] for name, rank in ranks.items() if rank}
        by_status = {status: statuses[status] for status in STATUSES}
        return Group(value, statuses.total(), by_status, score, dict(standings), spending, latency)

    def _sum(self, column: str) -> Any:
        known = [row[column] for row in self.counts if row[column] is not None]
        return None if column.endswith("cost") and not known else sum(known)


def _tally(db: sqlite3.Connection, key: str) -> tuple[dict[Any, _Tally], float | None]:
    """Each group's runs, and the reward that a failure counts as."""
    group, parameters = group_expression(db, key)
    # A person chose where a fork starts, so it is no fair draw of its sample.
    standing = STANDING if key == "forked_from" else f"iif(forked_from IS NULL, {STANDING}, 'fork')"
    sums = ", ".join(f"sum({name}) AS {name}" for name in Spending.__struct_fields__)
    counts = db.execute(
        f"""SELECT value, status, standing, count(*) AS runs, min(reward) AS lowest, {sums}
            FROM (SELECT *, {group} AS value, {standing} AS standing,
                         cost IS NULL AND input_tokens + output_tokens > 0 AS unpriced_runs FROM runs)
            GROUP BY 1, 2, 3""",
        parameters,
    ).fetchall()
    tallies: defaultdict[Any, _Tally] = defaultdict(_Tally)
    for row in counts:
        tallies[row["value"]].counts.append(row)
    # Where rewards go below zero, a zero would flatter a failure.
    lowest = [row["lowest"] for row in counts if row["standing"] == "rewarded"]
    failure_reward = min(0.0, *lowest) if lowest else None
    cursor = db.cursor()
    cursor.row_factory = None
    cursor.execute(
        f"""SELECT {group}, coalesce(sample_id, position), variant, finished_at - started_at,
                   CASE {standing} WHEN 'rewarded' THEN reward WHEN 'failed' THEN :failure END
            FROM runs WHERE status NOT IN ('pending', 'running')""",
        {**parameters, "failure": failure_reward},
    )
    for value, sample, variant, seconds, reward in cursor:
        tally = tallies[value]
        if seconds is not None:
            tally.seconds.append(seconds)
        if reward is not None:
            tally.rewards.setdefault((sample, variant), []).append(reward)
    return tallies, failure_reward


def _merge(tallies: list[_Tally]) -> _Tally:
    if len(tallies) == 1:
        return tallies[0]
    total = _Tally()
    for tally in tallies:
        total.counts += tally.counts
        total.seconds += tally.seconds
        for cell, values in tally.rewards.items():
            total.rewards[cell] = total.rewards[cell] + values if cell in total.rewards else values
    return total


def _causes(db: sqlite3.Connection) -> list[Cause]:
    rows = db.execute(
        f"""SELECT failure_kind, coalesce({FIRST_LINE}, status), run_id, min(position), count(*) FROM runs
            WHERE status IN ('failed', 'timeout', 'cancelled') GROUP BY 1, 2 ORDER BY 4"""
    )
    causes: dict[tuple[str | None, str, str], Cause] = {}
    for kind, line, run_id, _, count in rows:
        error_type, _, message = line.partition(": ")
        cause = (kind, error_type, _PARTICULARS.sub("", message)) if kind != "dependency" else (kind, "", "")
        causes.setdefault(cause, Cause(kind, line, run_id)).runs += count
    return sorted(causes.values(), key=lambda cause: -cause.runs)
