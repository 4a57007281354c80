"""The commands for a cluster."""

import logging
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click

from nexus_temporal.cli.options import address_option, db_option, storage_options
from nexus_temporal.errors import InputError, StoppedError


def _say(text: str) -> None:
    click.echo(text, err=True)


@click.command()
@address_option
@click.option(
    "--import", "imports", metavar="MODULE", multiple=True, help="A module to serve. May be repeated."
)
@click.argument("more_imports", metavar="[MODULE]...", nargs=-1)
@click.option(
    "--env", metavar="NAME", multiple=True, help="A variable that configs may use. May be repeated."
)
@click.option("--task-queue", metavar="Q", default="nexus", show_default=True, help="The queue to serve.")
@storage_options
@click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@click.option(
    "--max-calls",
    type=click.IntRange(min=10),
    default=1000,
    show_default=True,
    help="Calls in flight at once.",
)
@click.option(
    "--drain-timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    default=600,
    show_default=True,
    help="How long calls in flight may take after SIGTERM.",
)
@click.option(
    "--allow-local-sandbox",
    is_flag=True,
    help="Accept the provider `local`, which gives submitters a shell here.",
)
def worker(
    address: str | None, imports: tuple[str, ...], more_imports: tuple[str, ...], **options: Any
) -> int:
    """Serve runs. It loads only these modules, and resolves only these variables and OPENAI_API_KEY."""
    from nexus_temporal.cli.session import run_loop
    from nexus_temporal.host.plugin import NexusPlugin, serve

    if not (modules := [*imports, *more_imports]):
        raise InputError("Name the modules that hold your tasks and tools with --import.")
    of_plugin = {name: options.pop(name) for name in ("env", "blob_store", "key_file", "allow_local_sandbox")}
    ours = logging.getLogger("nexus_temporal.activity")
    ours.addHandler(logging.StreamHandler(sys.stderr))
    ours.propagate = False
    return run_loop(
        serve(NexusPlugin(modules, **of_plugin), address or "127.0.0.1:7233", say=_say, **options)
    )


@click.command()
@db_option
@click.option("--batch-id", metavar="ID", help="The workflow id of the batch or run, if the file is new.")
@address_option
@click.option("--follow", is_flag=True, help="Go on until the batch has ended.")
@storage_options
def sync(**options: Any) -> int:
    """Project a batch or a single run from a cluster into the results file, however it was submitted."""
    from nexus_temporal.cli import batches, session

    return session.run_loop(batches.sync(**options))


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=7233, show_default=True)
@click.option("--ui-port", type=click.IntRange(1, 65535), default=8233, show_default=True)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="nexus.temporal",
    show_default=True,
    help="The folder for its state.",
)
def server(port: int, ui_port: int, data: Path) -> int:
    """Run Temporal and its web UI on loopback, in the foreground. It has no authentication."""
    import asyncio

    from nexus_temporal.host.connection import keep_histories
    from nexus_temporal.host.server import Server, check_free

    check_free(port, ui_port)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    running = Server(data, port, ui_port)
    try:
        running.wait_until_up()
        asyncio.run(keep_histories(running.address))
        _say(f"Temporal is at {running.address}, and its web UI at http://127.0.0.1:{ui_port}.")
        while running.is_running:
            time.sleep(0.5)
        raise StoppedError(f"Temporal has died. See {data / 'server.log'}.")
    finally:
        running.stop()
