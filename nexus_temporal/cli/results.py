"""The commands that read results.db. They need no server and none of the user's code."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from nexus_temporal.cli.options import db_option
from nexus_temporal.results.reading.runs import STATUSES, Selection

_status_option = click.option(
    "--status",
    "statuses",
    type=click.Choice([*STATUSES, "all"]),
    multiple=True,
    callback=lambda _context, _option, chosen: STATUSES if "all" in chosen else chosen,
    help="Only the runs with this status. May be repeated.",
)


@click.command("inspect-batch")
@db_option
@click.argument("run_id", required=False)
@_status_option
@click.option("--waiting", is_flag=True, help="Only the runs that wait for an answer, with its command.")
@click.option(
    "--by",
    metavar="KEY",
    help="Score by variant, epoch, sample_id, forked_from, or a key of the metadata or the instance.",
)
@click.option("--attempt", type=click.IntRange(min=1), help="Show this attempt of the run, not the last.")
@click.option("--logs", is_flag=True, help="Show what the run logged or printed, in place of its transcript.")
@click.option("--trace", is_flag=True, help="Show the run's tree of calls, in place of its transcript.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with nothing shortened.")
def inspect_batch(
    db: Path,
    run_id: str | None,
    statuses: tuple[str, ...],
    waiting: bool,
    by: str | None,
    attempt: int | None,
    logs: bool,
    trace: bool,
    as_json: bool,
) -> None:
    """Show a batch's summary, a list of its runs, or one run. Works while the batch runs."""
    from nexus_temporal.cli import display, display_run
    from nexus_temporal.jsondata import valid_text
    from nexus_temporal.results.reading.answers import with_commands
    from nexus_temporal.results.reading.detail import run_detail
    from nexus_temporal.results.reading.runs import list_runs
    from nexus_temporal.results.reading.snapshot import snapshot
    from nexus_temporal.results.reading.streaming import json_indented, json_line
    from nexus_temporal.results.reading.summary import summarise

    listing = bool(statuses or waiting)
    if (run_id is not None) + listing + (by is not None) > 1:
        raise click.UsageError("Give only one of RUN_ID, --by, and --status or --waiting.")
    if run_id is None and (logs or trace or attempt):
        raise click.UsageError("--logs, --trace and --attempt show one run: give its RUN_ID.")
    lines: Iterable[str]
    with snapshot(db) as connection:
        if run_id is not None:
            run = with_commands(run_detail(connection, valid_text(run_id), attempt), db)
            lines = [json_indented(run)] if as_json else display_run.run_lines(run, logs=logs, trace=trace)
        elif listing:
            runs = (with_commands(run, db) for run in list_runs(connection, Selection(statuses, waiting)))
            if as_json:
                return json_line(sys.stdout, runs)
            lines = display.waiting_lines(runs) if waiting else display.list_lines(runs)
        else:
            summary = summarise(connection, by and valid_text(by))
            lines = [json_indented(summary)] if as_json else display.summary_lines(connection, summary, db)
        display.echo(lines, sys.stdout)
    return None


@click.command()
@db_option
@click.option("--format", "form", type=click.Choice(["jsonl", "csv", "full", "ctrf", "atif"]), required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help="A file, or - for stdout. For full and atif, a new or empty folder.",
)
@_status_option
@click.option("--steps", is_flag=True, help="Add each step, with whole model replies (jsonl, full, atif).")
def export(db: Path, form: str, output: Path, statuses: tuple[str, ...], steps: bool) -> None:
    """Write a batch's results for other tools. Works while the batch runs."""
    from nexus_temporal.results.exports.formats import write_export
    from nexus_temporal.terminal import printable

    count = write_export(db, form, output, Selection(statuses), steps=steps)
    place = "stdout" if str(output) == "-" else printable(str(output))
    click.echo(f"Exported {count:,} run{'' if count == 1 else 's'} to {place}", err=True)


@click.command()
@db_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free port.")
@click.option("--open", "launch", is_flag=True, help="Open the page in the default browser.")
def view(db: Path, port: int, launch: bool) -> None:
    """Show a batch in a browser, read-only, on this machine alone. Updates while the batch runs."""
    from nexus_temporal.results.view.server import ViewServer

    with ViewServer(db, port) as server:
        click.echo(server.url)
        click.echo("Press Ctrl-C to stop.", err=True)
        if launch:
            click.launch(server.url)
        server.serve_forever()
