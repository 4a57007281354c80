"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

db_option = click.option(
    "-d",
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    default="results.db",
    show_default=True,
    help="The batch's results file.",
)
repeat_option = click.option(
    "--repeat-side-effects", is_flag=True, help="Allow side effects that may already have happened to run."
)
address_option = click.option(
    "--address", metavar="HOST:PORT", envvar="TEMPORAL_ADDRESS", help="Temporal's address [TEMPORAL_ADDRESS]."
)


def storage_options(command: Callable[..., Any]) -> Callable[..., Any]:
    store = "A cluster's store for large payloads: a shared folder or s3://BUCKET/PREFIX [NEXUS_BLOB_STORE]."
    key = "The key with which a cluster's payloads are encrypted [NEXUS_KEY_FILE]."
    command = click.option("--key-file", metavar="PATH", envvar="NEXUS_KEY_FILE", help=key)(command)
    return click.option("--blob-store", metavar="LOCATION", envvar="NEXUS_BLOB_STORE", help=store)(command)


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    address = "Use this Temporal and its workers, which the file then remembers. `embedded` goes back."
    command = storage_options(command)
    command = click.option("--task-queue", metavar="Q", help="The workers' task queue.  [default: nexus]")(
        command
    )
    return click.option("--address", metavar="HOST:PORT", help=address)(command)
