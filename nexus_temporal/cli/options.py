"""Options that several commands share."""

from pathlib import Path

import click

db_option = click.option(
    "-d",
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    default="results.db",
    show_default=True,
    help="The batch's results file.",
)
