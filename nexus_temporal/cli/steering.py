"""The commands that answer or stop a run."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nexus_temporal.cli.options import db_option
from nexus_temporal.errors import InputError
from nexus_temporal.terminal import printable

if TYPE_CHECKING:
    import sqlite3

    from nexus_temporal.journal.step import Decision


def _one_call(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--all", "every", is_flag=True, help="Answer every call that waits.")(command)
    command = click.option("--call", metavar="ID", help="Which call, if several wait in the run.")(command)
    return db_option(click.argument("run_id", required=False)(command))


@click.command()
@_one_call
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments in place of its own.")
def approve(arguments: str | None, **which: Any) -> None:
    """Let a call that waits for approval go on."""
    edited = None if arguments is None else _parsed(arguments, "--arguments")
    if arguments is not None and not isinstance(edited, dict):
        raise InputError('--arguments is a JSON object, such as {"to": "ops"}.')
    _answer("approve", "Approved", edited, **which)


@click.command()
@_one_call
@click.option("--reason", help="What the model is told.")
def reject(reason: str | None, **which: Any) -> None:
    """Refuse a call that waits for approval."""
    _answer("reject", "Rejected", reason, **which)


@click.command()
@_one_call
@click.option("--result", metavar="JSON", help="It did happen: the run takes this as its result.")
@click.option("--allow", is_flag=True, help="It did not happen, or may happen again: the run calls it.")
def resolve(result: str | None, allow: bool, **which: Any) -> None:
    """Decide on a side effect whose outcome is unknown. `nexus run-batch` then goes on with the run."""
    if allow == (result is not None):
        raise click.UsageError("Give either --result JSON or --allow.")
    if result is None:
        _answer("allow", "Allowed", None, **which)
    else:
        _answer("result", "Gave a result for", _parsed(result, "--result"), **which)


@click.command()
@db_option
@click.argument("run_id")
@click.argument("name")
@click.argument("data", metavar="[JSON]", default="null")
def signal(db: Path, run_id: str, name: str, data: str) -> None:
    """Send the event NAME to a run. One that comes before the run waits for it is kept."""
    from nexus_temporal.results import decisions

    value = _parsed(data, "The event's data")
    _decide(db, lambda connection: [decisions.send_event(connection, run_id, name, value)])


@click.command()
@db_option
@click.argument("run_id", required=False)
def cancel(db: Path, run_id: str | None) -> None:
    """Cancel a run, or with no RUN_ID every run that has not ended."""
    from nexus_temporal.results import decisions

    _decide(db, lambda connection: [decisions.cancel(connection, run_id)], recover=True)


def _parsed(text: str, what: str) -> Any:
    from nexus_temporal.jsondata import plain

    try:
        return plain(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"""{what} is not JSON ({error}). Text needs its quotes, as in '"sent"'."""
        ) from None


def _answer(
    verdict: str, done: str, value: Any, *, db: Path, run_id: str | None, call: str | None, every: bool
) -> None:
    from nexus_temporal.results import decisions

    def decide(connection: "sqlite3.Connection") -> "list[Decision]":
        answers = decisions.answer(connection, verdict, run_id, call, value, every=every)
        for decision, wait in answers:
            click.echo(printable(f"{done} {decisions.show(wait)} in {decision.run_id}."), err=True)
        return [decision for decision, _ in answers]

    _decide(db, decide)


def _decide(
    path: Path, decide: "Callable[[sqlite3.Connection], list[Decision]]", *, recover: bool = False
) -> None:
    """A command that is executing the batch passes the decision on, and otherwise its resume does."""
    from nexus_temporal.results.database import get_metadata, open_for_writing

    with contextlib.closing(open_for_writing(path)) as db:
        is_submitted = db.execute("SELECT 1 FROM cursors").fetchone()
        if not (is_submitted and (recover or get_metadata(db, "cluster"))):
            decide(db)
            return
        from nexus_temporal.cli.session import run_loop
        from nexus_temporal.host.steering import decide_while_submitted

        run_loop(decide_while_submitted(db, path, decide, lambda text: click.echo(printable(text), err=True)))
