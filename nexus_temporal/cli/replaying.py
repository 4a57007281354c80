"""`nexus replay`."""

from pathlib import Path

import click

from nexus_temporal.cli.options import db_option
from nexus_temporal.errors import InputError


@click.command()
@db_option
@click.argument("run_ids", metavar="[RUN_ID]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    metavar="NEW_DB",
    type=click.Path(path_type=Path),
    help="Write re-scored results to a new file.",
)
def replay(db: Path, run_ids: tuple[str, ...], output: Path | None) -> int:
    """Run today's code against the journal, with nothing live, and report each run's first difference.

    With -o, a changed result is recorded and is no difference.
    """
    from nexus_temporal.cli.session import take_stdout
    from nexus_temporal.host.replay import replay_all
    from nexus_temporal.terminal import printable

    if output and output.exists():
        raise InputError(f"{output} exists. Give -o a new file.")
    stdout, total, differing = take_stdout(), 0, 0
    for run_id, report, differs in replay_all(db, run_ids, output):
        total, differing = total + 1, differing + differs
        if report:
            print(printable(f"{run_id}: {report}"), file=stdout, flush=True)
    left = ", and are pending in the new file" if output and differing else ""
    click.echo(f"Replayed {total:,} runs: {differing:,} differ from their journal{left}.", err=True)
    return int(differing > 0)
