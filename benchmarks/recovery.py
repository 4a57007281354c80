"""What one `kill -9` in the middle of a batch costs, when the same command is given again at once."""

import itertools
import time
from collections import defaultdict
from statistics import median

import click
from harness import Bench, Job, names_option, print_table, python_option

FIGURES = ["Calls paid twice", "Seconds to the first call", "Seconds to the first new call", "Seconds in all"]


def recover(job: Job, contender: str, python: str, share: float, cap: float) -> list[float]:
    with Bench(job) as bench:
        first = bench.start_contender(contender, python)
        while bench.count() < job.calls * share:
            if not first.is_running or time.time() - first.started > cap:
                raise click.ClickException(f"{contender} did not get as far as the kill:\n{first.last_words}")
            time.sleep(0.01)
        first.kill()
        second = bench.start_contender(contender, python)
        ended = second.started + second.succeed(cap).seconds
        if missing := bench.missing():
            raise click.ClickException(f"{contender} left {missing} calls unmade.")
        calls = bench.calls()
    # No process starts this fast, so what arrives sooner was sent by the one that was killed.
    restarted = second.started + 0.1
    known = {(call.prompt, call.turn) for call in calls if call.time < restarted}
    later = [call for call in calls if call.time >= restarted]
    if not (new := [call for call in later if (call.prompt, call.turn) not in known]):
        raise click.ClickException("The kill came after the last call. Lower --kill-at.")
    waits = [found[0].time - second.started for found in (later, new)]
    return [len(calls) - job.calls, *waits, ended - first.started]


@click.command(context_settings={"show_default": True})
@python_option
@names_option("--contenders", ["nexus", "inspect", "dbos"])
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--runs", default=100)
@click.option("--turns", default=20, help="Tool turns in each run.")
@click.option("--at-once", default=50)
@click.option("--latency", default=0.5, help="Seconds that each model call takes.")
@click.option("--kill-at", default=0.75, help="The share of the calls that is made before the kill.")
@click.option("--cap", default=300.0, help="Seconds for each process.")
def main(
    python: str,
    contenders: list[str],
    rounds: int,
    runs: int,
    turns: int,
    at_once: int,
    latency: float,
    kill_at: float,
    cap: float,
) -> None:
    """Print medians. By default the kill finds half the runs finished, and the rest half done."""
    job = Job(runs, turns, at_once, latency)
    results: dict[str, list[list[float]]] = defaultdict(list)
    for number, contender in itertools.product(range(1, rounds + 1), contenders):
        results[contender].append(figures := recover(job, contender, python, kill_at, cap))
        shown = ", ".join(f"{name.lower()} {round(x, 1):g}" for name, x in zip(FIGURES, figures, strict=True))
        click.echo(f"round {number}, {contender}: {shown}", err=True)
    click.echo(f"{job.calls:,} calls, {at_once} at once.\n")
    rows = [
        [contender, *(f"{round(median(column), 1):g}" for column in zip(*measured, strict=True))]
        for contender, measured in results.items()
    ]
    print_table(["Contender", *FIGURES], rows)


if __name__ == "__main__":
    main()
