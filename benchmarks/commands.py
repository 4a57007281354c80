"""How long the small commands take, as whole processes."""

import json
import sys
from collections import defaultdict
from statistics import median

import click
from harness import NEXUS, Bench, Job, Measure, print_table

COMMANDS = [
    "nexus --help",
    "nexus inspect-batch -d results.db",
    "nexus inspect-batch -d results.db run-0",
    "nexus export -d results.db --format jsonl -o -",
    "nexus run-batch -d results.db",
    "nexus replay -d results.db",
    "nexus fork -d results.db run-0 --at 1",
    "nexus run run.yaml",
    "python one_run.py",
]
_CALLS_A_ROUND = 3  # the last three commands make one each
_ONE_RUN = """
import asyncio
from nexus_temporal import RunInput, run

assert asyncio.run(run(RunInput.from_file("run.yaml"))).success
"""
_CAP = 120


@click.command(context_settings={"show_default": True})
@click.option("--rounds", type=click.IntRange(min=1), default=7)
@click.option("--runs", default=20, help="In the file that is inspected.")
def main(rounds: int, runs: int) -> None:
    """Print medians. Each command that executes a run starts its own Temporal, from nothing."""
    results: dict[str, list[Measure]] = defaultdict(list)
    with Bench(Job(runs, turns=0, at_once=runs)) as bench:
        bench.start_contender("nexus").succeed(_CAP)
        config = {
            "imports": ["with_nexus"],
            "task": "answer",
            "task_config": {"prompt": "One call"},
            "agent": "tool_calling",
            "openai_clients": {"default": {"base_url": bench.url, "model": "scripted"}},
        }
        (bench.folder / "run.yaml").write_text(json.dumps(config))
        (bench.folder / "one_run.py").write_text(_ONE_RUN)
        for command in COMMANDS * rounds:
            program, *arguments = command.split()
            process = bench.start(NEXUS if program == "nexus" else sys.executable, *arguments)
            results[command].append(process.succeed(_CAP))
        if (made := bench.count()) != (due := runs + _CALLS_A_ROUND * rounds):
            raise click.ClickException(f"The endpoint saw {made} calls, not {due}.")
    rows = [
        [
            f"`{command}`",
            f"{median(each.seconds for each in measures):.2f}",
            f"{max(each.seconds for each in measures):.2f}",
            f"{median(each.cpu_seconds for each in measures):.2f}",
        ]
        for command, measures in results.items()
    ]
    print_table(["Command", "Median s", "Slowest s", "CPU s"], rows)


if __name__ == "__main__":
    main()
