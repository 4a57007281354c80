"""Decisions on a batch that is on a cluster, or that a crash may have left."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path

from nexus_temporal.host.batch import Batch, BusyError, remembered_cluster
from nexus_temporal.host.connection import connect
from nexus_temporal.host.driver import forward
from nexus_temporal.host.private import Say
from nexus_temporal.journal.step import Decision


async def decide_while_submitted(
    db: sqlite3.Connection, path: Path, decide: Callable[[sqlite3.Connection], list[Decision]], say: Say
) -> int:
    with contextlib.suppress(BusyError):  # the command that has it keeps it current
        async with Batch.open(path, say) as batch:
            await batch.catch_up()
    cluster = remembered_cluster(db)
    connection = await connect(cluster) if cluster else None
    for decision in decide(db):
        if connection:
            await forward(db, connection, decision)
    return 0
