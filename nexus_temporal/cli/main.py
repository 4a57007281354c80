"""The `nexus` entry point. Each command imports what it needs when it runs, so that start-up is quick."""

import sys

import click

from nexus_temporal.errors import InputError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nexus-temporal")
def nexus() -> None:
    """Run LLM-agent tasks durably on Temporal, with the results in one SQLite file."""


def main() -> None:
    try:
        sys.exit(nexus(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
