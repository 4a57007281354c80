"""Whether a run costs as much at the end of a large batch as at its start."""

import itertools
import json
import sqlite3
from contextlib import closing

import click
from harness import NEXUS, Bench, Job


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(min=10), default=10_000, help="Each makes one model call.")
@click.option("--at-once", default=200)
@click.option("--cluster", is_flag=True, help="Use a dev server on its default settings, and workers.")
@click.option("--workers", default=2, help="With --cluster.")
@click.option("--cap", default=3600.0, help="Seconds for each command.")
def main(runs: int, at_once: int, cluster: bool, workers: int, cap: float) -> None:
    """Print one JSON object. The first tenth is timed from the first run's start."""
    with Bench(Job(runs, turns=0, at_once=at_once)) as bench:
        options, others = bench.start_cluster(workers) if cluster else ([], [])
        batch = bench.start_contender("nexus", options=options)
        seconds = batch.succeed(cap, others).seconds
        resume = bench.start(NEXUS, "run-batch", "-d", "results.db").succeed(cap)
        if missing := bench.missing():
            raise click.ClickException(f"{missing} runs made no call.")
        repeated = bench.count() - runs
        with closing(sqlite3.connect(bench.folder / "results.db")) as db:
            [began] = db.execute("SELECT min(started_at) FROM runs").fetchone()
            times = [began, *(row[0] for row in db.execute("SELECT finished_at FROM runs ORDER BY 1"))]
        size = (bench.folder / "results.db").stat().st_size
    tenths = itertools.pairwise(runs * tenth // 10 for tenth in range(11))
    figures = {
        "runs": runs,
        "seconds": round(seconds, 1),
        "seconds_to_first_run": round(began - batch.started, 1),
        "ms_per_run_by_tenth": [round(1000 * (times[b] - times[a]) / (b - a), 1) for a, b in tenths],
        "calls_repeated": repeated,
        "command_peak_mb": round(batch.python_peak),
        "workers_peak_mb": [round(worker.python_peak) for worker in others[1:]],
        "server_peak_mb": round(max(process.server_peak for process in (batch, *others))),
        "results_mb": round(size / 2**20, 1),
        "seconds_to_resume_finished": round(resume.seconds, 2),
    }
    click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
