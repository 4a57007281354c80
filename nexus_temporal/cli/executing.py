"""The commands that execute runs."""

from pathlib import Path
from typing import Any

import click

from nexus_temporal.cli.options import cluster_options, db_option, repeat_option

_fresh_option = click.option(
    "--fresh", is_flag=True, help="Ignore the journal, and pay for every call again."
)
_retry_option = click.option(
    "--retry-failed",
    "retries",
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    help="Up to N more attempts for each run that fails or times out.",
)


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("overrides", metavar="[KEY=VALUE]...", nargs=-1)
@click.option(
    "-d", "--db", type=click.Path(dir_okay=False, path_type=Path), help="Keep the run in this results file."
)
@click.option("--run-id", help="Its id in that file.  [default: the config's file name]")
@click.option("--rerun", is_flag=True, help="Run it again, though it has succeeded or was cancelled.")
@click.option("-q", "--quiet", is_flag=True, help="Do not show the trajectory, and do not stream.")
@_retry_option
@_fresh_option
@repeat_option
@cluster_options
def run(**options: Any) -> int:
    """Execute one run, and print its RunOutput as JSON."""
    from nexus_temporal.cli import batches, session

    return session.run_loop(batches.run_one(**options))


@click.command("run-batch")
@click.argument("arguments", metavar="[SOURCE] [KEY=VALUE]...", nargs=-1)
@db_option
@click.option("--max-concurrent", metavar="N", type=click.IntRange(min=1), help="Override the batch's cap.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(min=1),
    help="Take only the source's first N items; with no source, the first N unfinished runs.",
)
@_retry_option
@click.option("--retry-only", is_flag=True, help="Leave pending runs alone.")
@click.option(
    "--rerun",
    metavar="RUN_ID",
    multiple=True,
    help="Run this run again whatever its status, and then its dependents. May be repeated.",
)
@click.option("--rerun-changed", is_flag=True, help="Run again the successful runs whose config has changed.")
@click.option("--rerun-cancelled", is_flag=True, help="Also run the runs that a person cancelled.")
@_fresh_option
@repeat_option
@cluster_options
@click.option("--detach", is_flag=True, help="Submit to the cluster, print the batch's id, and return.")
def run_batch(arguments: tuple[str, ...], **options: Any) -> int:
    """Add SOURCE's runs to the results file, and execute all that have not succeeded.

    SOURCE is YAML, or Python with generate_configs(). Without one this resumes, and KEY=VALUE changes
    batch_config and the runs that have not succeeded.
    """
    from nexus_temporal.cli import batches, session

    has_source = bool(arguments) and ("=" not in arguments[0] or Path(arguments[0]).is_file())
    source = Path(arguments[0]) if has_source else None
    return session.run_loop(batches.run_many(source, arguments[has_source:], **options))


@click.command()
@db_option
@click.argument("run_id")
@click.argument("overrides", metavar="[KEY=VALUE]...", nargs=-1)
@click.option(
    "--at", metavar="STEP", type=int, required=True, help="The first step that is not shared, from 1."
)
@click.option("-n", "count", metavar="K", type=click.IntRange(min=1), default=1, help="How many forks.")
@repeat_option
def fork(**options: Any) -> int:
    """Execute new runs that share RUN_ID's steps before STEP, and print their ids."""
    from nexus_temporal.cli import batches, session

    return session.run_loop(batches.run_forks(**options))
