"""Takes into results.db the runs of a batch that something else submitted."""

import sqlite3
import time

import msgspec

from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Began
from nexus_temporal.journal.past import Past
from nexus_temporal.jsondata import dumps_text
from nexus_temporal.results import intake, recorder
from nexus_temporal.results.database import get_metadata, set_metadata
from nexus_temporal.workflow.messages import Item, Plan

_LOST = (
    "Temporal's retention removed its history before it was projected, so it may or may not have run. "
    "To run it again: nexus run-batch --rerun RUN_ID"
)


def is_adopted(db: sqlite3.Connection, temporal_run_id: str) -> bool:
    """Whether this file made the submission itself."""
    return get_metadata(db, "own_submission") == temporal_run_id


def adopt_plan(db: sqlite3.Connection, plan: Plan) -> None:
    set_metadata(db, "batch_config", dumps_text(plan.batch_config))
    set_metadata(db, "paused", None)


def adopt_items(db: sqlite3.Connection, items: list[Item], now: float) -> None:
    for item in sorted(items, key=lambda item: item.position):
        ticket, listing = item.ticket, item.listing
        config = {"config": bytes(item.config).decode(), "config_digest": ticket.config_digest}
        values = {
            "run_id": ticket.run_id,
            "sample_id": listing.sample_id,
            "variant": listing.variant,
            "epoch": listing.epoch,
            "metadata": bytes(listing.metadata).decode(),
            "depends_on": dumps_text(item.depends_on),
        }
        intake.insert(db, {**values, **config}, now)
        db.execute(
            """UPDATE runs SET submitted = 1, config = :config, config_digest = :config_digest
               WHERE run_id = :run_id AND executions < :execution""",
            {**config, "run_id": ticket.run_id, "execution": ticket.execution},
        )
        # Earlier attempts may have run on another server, and a retry from here must know their steps.
        past = msgspec.json.decode(item.given.past, type=Past | None) or Past()
        for step in past.steps:
            if not db.execute("SELECT 1 FROM steps WHERE id = ?", (step.id,)).fetchone():
                recorder.add_step(
                    db, step, ticket.run_id, step.attempt if step.run_id == ticket.run_id else 0
                )
        for decision in past.decisions:
            recorder.add_decision(db, decision, ticket.run_id)
        if past.suspect:
            db.execute("UPDATE runs SET suspect = 1 WHERE run_id = ?", (ticket.run_id,))


def adopt_run(db: sqlite3.Connection, run_id: str, began: Began) -> None:
    """A run that was started with no batch."""
    values = {"run_id": run_id, "config": dumps_text(began.config), "config_digest": began.config_digest}
    intake.insert(db, {**values, "submitted": 1}, began.clock_origin)
    recorder.start(db, Ticket(run_id, run_id), began.clock_origin)


def lose(db: sqlite3.Connection, run_id: str) -> None:
    recorder.conclude(db, run_id, "failed", "lost", _LOST, time.time())
    db.execute("UPDATE runs SET suspect = 1, executions = executions + 1 WHERE run_id = ?", (run_id,))
