"""A private worker's own log of side effects, on the disk before each one starts and after it ends.

History says only that a tool was scheduled, and the embedded server may lose its last moment in a power cut.
"""

import asyncio
import contextlib
import sqlite3
import threading
from pathlib import Path

import msgspec

from nexus_temporal import disk
from nexus_temporal.blobs import BlobStore
from nexus_temporal.errors import FrameworkError
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import dumps
from nexus_temporal.results import recorder, workspaces
from nexus_temporal.results.database import get_metadata, set_metadata, transaction

_SINCE = "SELECT id FROM steps WHERE rowid > ? AND effects != 'none' AND (status = 'started') = ?"


class EffectLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "effects.jsonl"
        self._lock = threading.Lock()
        self._started: set[str] = set()

    @property
    def has_begun(self) -> bool:
        return self._path.exists()

    def begin(self, db: sqlite3.Connection) -> None:
        self._path.touch()
        disk.sync(self._path.parent)
        set_metadata(db, "steps_before", str(db.execute("SELECT max(rowid) FROM steps").fetchone()[0] or 0))

    async def write(self, step: Step) -> None:
        if step.effects == "once" and not step.finished:
            if step.id in self._started:
                raise FrameworkError(f"{step.name} has already been started")
            self._started.add(step.id)
        try:
            await asyncio.to_thread(self._append, dumps(step))
        except OSError:
            disk.Reserve(self._path.parent).release()  # which also stops the batch
            await asyncio.to_thread(self._append, dumps(step))

    def _append(self, line: bytes) -> None:
        with self._lock, self._path.open("ab") as log:
            log.write(b"\n" + line)  # a line that a full disk cut short must not spoil the next
        disk.sync(self._path)

    def _steps(self) -> dict[str, Step]:
        steps = {}
        with self._path.open("rb") as log:
            for line in log:
                with contextlib.suppress(msgspec.DecodeError):
                    step = msgspec.json.decode(line, type=Step)
                    steps[step.id] = step
        return steps

    def _recorded(self, db: sqlite3.Connection, *, unfinished: bool) -> list[str]:
        return [
            row[0] for row in db.execute(_SINCE, (int(get_metadata(db, "steps_before") or 0), unfinished))
        ]

    def is_behind(self, db: sqlite3.Connection) -> bool:
        """Whether results.db knows of side effects that this log does not, so that this state is older."""
        if not self.has_begun:
            return True
        logged = self._steps()
        # A result that a person gave never started.
        query = "SELECT json_extract(body, '$.started') FROM steps WHERE id = ?"
        unknown = (step_id for step_id in self._recorded(db, unfinished=False) if step_id not in logged)
        return any(db.execute(query, (step_id,)).fetchone()[0] for step_id in unknown)

    def settle(self, db: sqlite3.Connection, store: BlobStore | None) -> None:
        """Add what history missed, and take out the side effects that were scheduled and never began."""
        logged = self._steps()
        if store:
            workspaces.keep(db, store, workspaces.snapshots_in(logged.values()))
        with transaction(db):
            for step_id in self._recorded(db, unfinished=True):
                if step_id not in logged:
                    recorder.withdraw(db, step_id)
            for step in logged.values():
                recorded = db.execute("SELECT status FROM steps WHERE id = ?", (step.id,)).fetchone()
                if recorded is None:
                    recorder.start(db, Ticket("", step.run_id, step.attempt, step.execution), step.started)
                if recorded is None or recorded[0] != step.status:
                    recorder.apply(db, step.run_id, step.attempt, [step], step.started)
