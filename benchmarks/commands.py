"""How long the small commands take, as whole processes."""

import json
from collections import defaultdict
from statistics import median

import click
from harness import NEXUS, Bench, Job, Measure, print_table

COMMANDS = ["--help", "inspect-batch -d results.db", "run run.yaml"]
_CAP = 120


@click.command(context_settings={"show_default": True})
@click.option("--rounds", type=click.IntRange(min=1), default=7)
@click.option("--runs", default=20, help="In the file that is inspected.")
def main(rounds: int, runs: int) -> None:
    """Print medians. Each `nexus run` starts its own Temporal, from nothing, and makes one model call."""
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
        for command in COMMANDS * rounds:
            results[command].append(bench.start(NEXUS, *command.split()).succeed(_CAP))
        if (made := bench.count()) != runs + rounds:
            raise click.ClickException(f"The endpoint saw {made} calls, not {runs + rounds}.")
    rows = [
        [
            f"`nexus {command}`",
            f"{median(each.seconds for each in measures):.2f}",
            f"{max(each.seconds for each in measures):.2f}",
            f"{median(each.cpu_seconds for each in measures):.2f}",
        ]
        for command, measures in results.items()
    ]
    print_table(["Command", "Median s", "Slowest s", "CPU s"], rows)


if __name__ == "__main__":
    main()
