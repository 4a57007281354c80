"""How soon a batch reacts to Ctrl-C, a cancel, a kill and a missing worker."""

import itertools
import signal
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import median

import click
from harness import NEXUS, Bench, Job, Process, print_table

_CAP = 120
_BUSY = Job(runs=100, turns=20, at_once=50, latency=1.0)
_HANGING = Job(runs=20, turns=0, at_once=20, latency=600.0)


def seconds_until(condition: Callable[[], object]) -> float:
    began = time.time()
    while not condition():
        if time.time() - began > _CAP:
            raise click.ClickException(f"No reaction in {_CAP} s.")
        time.sleep(0.01)
    return time.time() - began


def under_way(bench: Bench, options: list[str]) -> Process:
    batch = bench.start_contender("nexus", options=options)
    seconds_until(lambda: bench.count() >= min(4 * bench.job.at_once, bench.job.calls))
    return batch


def interrupt() -> float:
    with Bench(_BUSY) as bench:
        batch = under_way(bench, [])
        batch.send(signal.SIGINT)
        return seconds_until(lambda: not batch.is_running)


def resume() -> float:
    with Bench(_BUSY) as bench:
        under_way(bench, []).kill()
        time.sleep(0.5)  # for the calls that were on their way
        made = bench.count()
        bench.start(NEXUS, "run-batch", "-d", "results.db")
        return seconds_until(lambda: bench.count() > made)


def cancel(workers: int) -> float:
    with Bench(_HANGING) as bench:
        under_way(bench, bench.start_cluster(workers)[0] if workers else [])
        bench.start(NEXUS, "cancel", "-d", "results.db")
        with closing(sqlite3.connect(bench.folder / "results.db")) as db:
            query = "SELECT 1 FROM runs WHERE status != 'cancelled'"
            return seconds_until(lambda: not db.execute(query).fetchall())


def lose_worker() -> float:
    with Bench(Job(runs=20, turns=12, at_once=20, latency=1.0)) as bench:
        options, (_, victim, _) = bench.start_cluster(workers=2)
        batch = under_way(bench, options)
        victim.kill()
        batch.succeed(_CAP)
        times = defaultdict(list)
        for call in bench.calls():
            times[call.prompt].append(call.time)
    return max(later - earlier for each in times.values() for earlier, later in itertools.pairwise(each))


def have_no_worker() -> float:
    with Bench(_HANGING) as bench:
        batch = bench.start_contender("nexus", options=bench.start_cluster(workers=0)[0])
        return seconds_until(lambda: "No worker" in batch.last_words)


REACTIONS = {
    "Ctrl-C with 50 runs under way, until the command has exited": interrupt,
    "Resuming after `kill -9` with 50 runs under way, until the first call": resume,
    "`nexus cancel` of 20 calls, until `results.db` says so": partial(cancel, 0),
    "The same on a cluster with two workers": partial(cancel, 2),
    "`kill -9` of one worker of two: the longest gap between a run's calls": lose_worker,
    "Submitting with no worker, until the command says so": have_no_worker,
}


@click.command(context_settings={"show_default": True})
@click.option("--rounds", type=click.IntRange(min=1), default=3)
def main(rounds: int) -> None:
    """Print medians. A command's own start counts."""
    times = {name: [react() for _ in range(rounds)] for name, react in REACTIONS.items()}
    rows = [[name, f"{median(each):.1f}", f"{max(each):.1f}"] for name, each in times.items()]
    print_table(["Event", "Median s", "Slowest s"], rows)


if __name__ == "__main__":
    main()
