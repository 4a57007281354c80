"""The first phase of a batch: its items go into results.db. The caller holds the transaction."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence

from nexus_temporal.config import graph
from nexus_temporal.config.identity import config_digest
from nexus_temporal.config.models import BatchItem, RunInput
from nexus_temporal.config.overrides import apply as apply_overrides
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import dumps_text, loads, plain
from nexus_temporal.results import recorder


def config_text(config: RunInput) -> str:
    return dumps_text(plain(config.model_dump(exclude_defaults=True)))


def add(
    db: sqlite3.Connection,
    items: Iterable[BatchItem],
    *,
    rerun_changed: bool = False,
    rerun_flag: str = "--rerun-changed",
) -> list[str]:
    """Add new runs and apply changed configs. Returns the items' ids."""
    ids, stale = [], []
    for item in items:
        assert isinstance(item.config, RunInput)
        ids.append(item.run_id)
        values = {
            **item.model_dump(include={"run_id", "sample_id", "variant", "epoch"}),
            "metadata": dumps_text(item.metadata),
            "depends_on": dumps_text(list(dict.fromkeys(item.depends_on))),
            "config": config_text(item.config),
            "config_digest": config_digest(item.config),
        }
        known = db.execute("SELECT * FROM runs WHERE run_id = ?", (item.run_id,)).fetchone()
        if known is None:
            insert(db, values, time.time())
        elif any(known[column] != value for column, value in values.items()):
            if any(known[column] != values[column] for column in ("config_digest", "depends_on")):
                stale += _outdate(db, known)
            assignments = ", ".join(f"{column} = :{column}" for column in values)
            db.execute(f"UPDATE runs SET {assignments} WHERE run_id = :run_id", values)
    graph.check_ids(ids)
    needs = dependencies(db)
    if needs:
        graph.order(needs, {row[0] for row in db.execute("SELECT run_id FROM runs")})
    if stale and not rerun_changed:
        others = f" and {len(stale) - 1:,} more" if len(stale) > 1 else ""
        raise InputError(
            f"The config of {stale[0]!r}{others} has changed since it succeeded. Add {rerun_flag} to run "
            "it again (calls that are the same are not paid for again), or use another -d. To change only "
            "unfinished runs, leave out the source: nexus run-batch -d DB KEY=VALUE."
        )
    reopen(db, stale)
    return ids


def insert(db: sqlite3.Connection, values: dict[str, object], now: float) -> None:
    columns = [*values, "created_at"]
    query = f"INSERT OR IGNORE INTO runs ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    db.execute(query, (*values.values(), now))


def _outdate(db: sqlite3.Connection, run: sqlite3.Row) -> list[str]:
    """Returns the run's id if it has a result that the change makes stale."""
    if run["submitted"]:
        raise InputError(
            f"The config of {run['run_id']!r} has changed, and the batch is running with the old one. "
            "Wait for it, or stop it with `nexus cancel`."
        )
    recorder.close_attempt(
        db, run["run_id"], "cancelled", "cancelled", "Its config was changed.", time.time()
    )
    db.execute("UPDATE runs SET waiting = NULL WHERE run_id = ? AND status = 'pending'", (run["run_id"],))
    return [run["run_id"]] if run["status"] == "success" else []


def dependencies(db: sqlite3.Connection) -> dict[str, list[str]]:
    rows = db.execute("SELECT run_id, depends_on FROM runs WHERE depends_on != '[]' ORDER BY position")
    return {run_id: loads(needs) for run_id, needs in rows}


def downstream(db: sqlite3.Connection, run_ids: list[str]) -> Iterator[tuple[str, str]]:
    """Each run that depends on these, directly or not, with the run that it depends on."""
    dependents: dict[str, list[str]] = {}
    for run_id, needs in dependencies(db).items() if run_ids else ():
        for need in needs:
            dependents.setdefault(need, []).append(run_id)
    pending, seen = list(run_ids), set(run_ids)
    while pending:
        for dependent in dependents.get(cause := pending.pop(), ()):
            if dependent not in seen:
                seen.add(dependent)
                pending.append(dependent)
                yield dependent, cause


def reopen(db: sqlite3.Connection, run_ids: list[str]) -> None:
    """Return these runs to `pending`, and with them whatever was built on their results."""
    reset = """UPDATE runs SET status = 'pending', failure_kind = NULL, error = NULL, reward = NULL,
                   output = NULL, finished_at = NULL, finish_order = NULL WHERE run_id = ?"""
    dependents = [dependent for dependent, _ in downstream(db, run_ids)]
    for run_id in (*run_ids, *dependents):
        if db.execute("SELECT submitted FROM runs WHERE run_id = ?", (run_id,)).fetchone()[0]:
            raise InputError(f"{run_id!r} is in a batch that is running. Wait for it, or use `nexus cancel`.")
    db.executemany(reset, [(run_id,) for run_id in run_ids])
    db.executemany(f"{reset} AND status = 'success'", [(run_id,) for run_id in dependents])


def stored_item(db: sqlite3.Connection, run_id: str, overrides: Sequence[str] = ()) -> BatchItem:
    run = db.execute("SELECT * FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    config = loads(run["config"])
    return BatchItem(
        **{column: run[column] for column in ("run_id", "sample_id", "variant", "epoch")},
        **{column: loads(run[column]) for column in ("metadata", "depends_on")},
        config=RunInput(**(apply_overrides(config, overrides) if overrides else config)),
    )
