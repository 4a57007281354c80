"""Serve a scripted endpoint in the foreground."""

import contextlib
import pkgutil
import threading

import click

from nexus_temporal.testing.endpoint import ScriptedEndpoint


@click.command()
@click.argument("script", metavar="MODULE:SCRIPT")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option("--latency", default=0.0, help="Seconds before each reply.")
@click.option("--admits", type=int, help="Answer 429 above this many requests at once.")
def main(script: str, port: int, latency: float, admits: int | None) -> None:
    """Serve the function SCRIPT as an OpenAI-compatible endpoint, and print its base URL."""
    with contextlib.ExitStack() as stack:
        try:
            function = pkgutil.resolve_name(script)
            if not callable(function):
                raise ValueError("it is not a function; write MODULE:SCRIPT")
            endpoint = ScriptedEndpoint(function, port=port, latency=latency, admits=admits, record=False)
            stack.enter_context(endpoint)
        except (ImportError, AttributeError, ValueError, OSError) as problem:
            raise click.UsageError(f"cannot serve {script}: {problem}") from None
        click.echo(endpoint.url)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
