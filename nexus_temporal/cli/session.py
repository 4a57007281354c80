"""What the commands that execute runs have in common: the event loop, signals, and the end of a batch."""

import asyncio
import contextlib
import dataclasses
import errno
import gc
import os
import resource
import signal
import sqlite3
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TextIO

import uvloop
from temporalio.service import RPCError

from nexus_temporal.cli.progress import Progress
from nexus_temporal.errors import InputError, StoppedError
from nexus_temporal.host.batch import Batch
from nexus_temporal.host.connection import Cluster
from nexus_temporal.host.lookout import Lookout
from nexus_temporal.results.database import get_metadata
from nexus_temporal.results.reading.answers import command
from nexus_temporal.runtime.run import Middleware


def take_stdout() -> TextIO:
    """Keep stdout for our data: what users' modules and their subprocesses print goes to stderr."""
    sys.stdout.flush()
    data = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return data


def run_loop(work: Coroutine[Any, Any, int]) -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # each call in flight is a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))
    gc.freeze()  # full collections would walk every imported module
    # Not asyncio.run, which would wait for a tool that ignores its cancellation.
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(work)
    except RPCError as error:
        raise StoppedError(f"Temporal refused or did not answer: {error.message}") from None
    except (sqlite3.OperationalError, OSError) as error:
        if reason := _reason_to_stop(error):
            raise StoppedError(reason) from None
        raise


def _reason_to_stop(error: Exception) -> str | None:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
        return "The disk is full. Free some space."
    if "disk I/O" in str(error):
        return f"Cannot write: {error}. Check the disk, and whether it is full."
    return str(error) if isinstance(error, StoppedError) else None


def choose_cluster(
    known: Cluster | None,
    address: str | None,
    task_queue: str | None,
    blob_store: str | None,
    key_file: str | None,
) -> Cluster | None:
    """What was given, over what the file remembers."""
    if address == "embedded" or not (address or known):
        if task_queue:
            raise InputError("--task-queue needs --address.")
        return None
    if blob_store and "://" not in blob_store:
        blob_store = str(Path(blob_store).absolute())
    given = {
        "address": address,
        "task_queue": task_queue,
        "blob_store": blob_store,
        "key_file": key_file and str(Path(key_file).absolute()),
    }
    return dataclasses.replace(
        known or Cluster(""), **{name: value for name, value in given.items() if value}
    )


async def execute(
    batch: Batch,
    progress: Progress,
    run_ids: Sequence[str],
    *,
    retries: int = 0,
    detach: bool = False,
    middleware: Sequence[Middleware] = (),
    echo: Callable[[str], None] = lambda text: None,
) -> int | None:
    """Execute the runs. Returns the exit code if the batch did not come to its end."""
    resume = f"Resume with: {command('run-batch', batch.path)}"
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        if run_ids or batch.is_running:
            async with batch.driver(middleware, echo) as driver:
                await driver.submit(run_ids, retries)
                if detach:
                    await Lookout(batch.db, driver.connection, batch.say).wait_for_a_worker()
                    if driver.deferred:
                        batch.say(
                            f"{len(driver.deferred):,} runs depend on running ones, and wait for a resume."
                        )
                    return 0
                with progress.showing(batch.db, batch.path, driver.activities):
                    await driver.follow()
                if driver.failure:
                    raise StoppedError(f"The batch's workflow ended early. {driver.failure}")
    except asyncio.CancelledError:
        going_on = " The batch goes on; `nexus cancel` stops it." if batch.cluster else ""
        batch.say(f"Interrupted.{going_on} {resume}")
        return 130
    except (StoppedError, sqlite3.OperationalError, OSError) as error:
        if not (reason := _reason_to_stop(error)):
            raise
        batch.say(f"Stopped. {reason}\n{resume}")
        return 1
    if paused := get_metadata(batch.db, "paused"):
        batch.say(f"Paused. {paused}\n{resume}")
        return 1
    return None


def exit_code(db: sqlite3.Connection, run_ids: Sequence[str] | None) -> int:
    unsuccessful = {row[0] for row in db.execute("SELECT run_id FROM runs WHERE status != 'success'")}
    return int(bool(unsuccessful if run_ids is None else unsuccessful.intersection(run_ids)))
