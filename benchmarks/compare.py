"""One agent against one scripted endpoint: through `nexus run-batch`, and through the alternatives."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import click
from harness import Bench, Job, Measure, names_option, print_table, python_option

WORKLOADS = {
    "short": Job(runs=400, turns=5, at_once=50),
    "long": Job(runs=4, turns=300, at_once=4, output_bytes=2048),
    "wide": Job(runs=1000, turns=5, at_once=500, latency=2.0),
}


def scaled(job: Job, scale: float) -> Job:
    if job.turns > job.runs:
        return replace(job, turns=max(1, round(job.turns * scale)))
    return replace(job, runs=max(1, round(job.runs * scale)))


def measure(job: Job, contender: str, python: str, cap: float) -> Measure:
    with Bench(job) as bench:
        result = bench.start_contender(contender, python).measure(cap)
        if missing := bench.missing():
            made = f"{job.calls - missing:,} of {job.calls:,} calls made"
            return result._replace(problem=f"{result.problem or 'ended early'}, {made}")
        if repeated := bench.count() - job.calls:
            click.echo(f"{contender} repeated {repeated} calls", err=True)
        return result


def rows(results: dict[tuple[str, str], list[Measure]]) -> Iterator[list[str]]:
    for (workload, contender), measures in results.items():
        if not (good := [each for each in measures if not each.problem]):
            yield [workload, contender, str(measures[-1].problem), "", "", "", ""]
            continue
        times = [each.seconds for each in good]
        ours = [each.seconds for each in results.get((workload, "nexus"), []) if not each.problem]
        failed = f", then {measures[-1].problem}" if measures[-1].problem else ""
        yield [
            workload,
            contender,
            f"{median(times):.1f}",
            f"{min(times):.1f} to {max(times):.1f}{failed}",
            f"{median(times) / median(ours):.2f}" if ours else "",
            f"{median(each.cpu_seconds for each in good):.1f}",
            f"{median(each.megabytes for each in good):.0f}",
        ]


@click.command(context_settings={"show_default": True})
@python_option
@names_option("--workloads", WORKLOADS)
@names_option("--contenders", ["nexus", "inspect", "dbos", "temporal", "temporal-on-disk", "semaphore"])
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--scale", default=1.0, help="Multiplies the runs, or the turns of `long`.")
@click.option("--cap", default=300.0, help="Seconds for each process.")
def main(
    python: str, workloads: list[str], contenders: list[str], rounds: int, scale: float, cap: float
) -> None:
    """Time whole processes, in turn. A contender that fails a workload sits out its later rounds."""
    results: dict[tuple[str, str], list[Measure]] = defaultdict(list)
    for number, workload, contender in itertools.product(range(1, rounds + 1), workloads, contenders):
        measures = results[workload, contender]
        if measures and measures[-1].problem:
            continue
        measures.append(result := measure(scaled(WORKLOADS[workload], scale), contender, python, cap))
        figures = f"{result.seconds:.1f} s, {result.cpu_seconds:.1f} s of CPU, {result.megabytes:.0f} MB"
        click.echo(f"round {number}, {workload}, {contender}: {result.problem or figures}", err=True)
    header = ["Workload", "Contender", "Median s", "Range", "Time / ours", "CPU s", "Peak MB"]
    print_table(header, rows(results))


if __name__ == "__main__":
    main()
