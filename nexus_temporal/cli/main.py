"""The `nexus` entry point. Each command imports what it needs when it runs, so that start-up is quick."""

import gc
import sqlite3
import sys

import click

from nexus_temporal.cli import cluster, executing, replaying, results, steering
from nexus_temporal.errors import FrameworkError, InputError, StoppedError
from nexus_temporal.redaction import redact
from nexus_temporal.terminal import printable


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        *(executing.run, executing.run_batch, executing.fork, replaying.replay),
        *(results.inspect_batch, results.export, results.view),
        *(steering.approve, steering.reject, steering.resolve, steering.signal, steering.cancel),
        *(cluster.worker, cluster.sync, cluster.server),
    ],
)
@click.version_option(package_name="nexus-temporal")
def nexus() -> None:
    """Run LLM-agent tasks durably on Temporal, with the results in one SQLite file."""


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(20_000, 10, 10)  # the default walks imports and cached runs several times a second
    try:
        sys.exit(nexus(arguments, standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (InputError, StoppedError, FrameworkError, sqlite3.OperationalError) as error:
        click.echo(f"Error: {printable(redact(str(error)))}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
