"""The Common Test Report Format: each run is a test."""

import sqlite3
import time
from importlib.metadata import version
from typing import Any

from nexus_temporal.results.database import get_metadata
from nexus_temporal.results.exports.times import iso_time, milliseconds
from nexus_temporal.results.reading.runs import FIRST_LINE, Selection
from nexus_temporal.results.reading.scores import PASS_MARK, STANDING

_VERDICTS = ("passed", "failed", "skipped", "pending", "other")
_VERDICT = f"""CASE {STANDING}
    WHEN 'rewarded' THEN iif(reward >= {PASS_MARK}, 'passed', 'failed')
    WHEN 'no_reward' THEN 'passed'
    WHEN 'failed' THEN 'failed'
    WHEN 'unfinished' THEN 'pending'
    WHEN 'cancelled' THEN 'skipped'
    WHEN 'dependency' THEN 'skipped'
    ELSE 'other' END"""


def report(db: sqlite3.Connection, selection: Selection) -> dict[str, Any]:
    """Its tests are an iterator."""
    where, parameters = selection.where()
    runs = f"FROM runs WHERE {where}"
    counts = dict(db.execute(f"SELECT {_VERDICT}, count(*) {runs} GROUP BY 1", parameters).fetchall())
    start, stop = db.execute(f"SELECT min(started_at), max(finished_at) {runs}", parameters).fetchone()
    now = time.time()
    summary = {"tests": sum(counts.values()), **{verdict: counts.get(verdict, 0) for verdict in _VERDICTS}}
    summary |= {"start": milliseconds(start or stop or now), "stop": milliseconds(stop or now)}
    rows = db.execute(
        f"""SELECT run_id, sample_id, variant, epoch, status, failure_kind, attempt, reward, started_at,
                   finished_at, error, {FIRST_LINE} AS message, {_VERDICT} AS verdict
            FROM runs WHERE position IN (SELECT position {runs}) ORDER BY position""",
        parameters,
    )
    return {
        "reportFormat": "CTRF",
        "specVersion": "0.1.0",
        "runId": get_metadata(db, "batch_id"),
        "timestamp": iso_time(now),
        "generatedBy": "nexus-temporal",
        "results": {
            "tool": {"name": "nexus-temporal", "version": version("nexus-temporal")},
            "summary": summary,
            "tests": map(_test, rows),
        },
    }


def _test(run: sqlite3.Row) -> dict[str, Any]:
    test = {"name": run["run_id"], "status": run["verdict"], "duration": 0, "rawStatus": run["status"]}
    if run["started_at"] is not None and run["finished_at"] is not None:
        start, stop = milliseconds(run["started_at"]), milliseconds(run["finished_at"])
        test |= {"duration": max(stop - start, 0), "start": start, "stop": stop}
    if run["error"]:
        test |= {"message": run["message"], "trace": run["error"]}
    elif run["verdict"] == "failed" and run["reward"] is not None:
        test["message"] = f"The reward is {run['reward']}, below {PASS_MARK:g}."
    if run["variant"]:
        test["suite"] = [run["variant"]]
    extra = {name: run[name] for name in ("reward", "sample_id", "epoch", "failure_kind", "attempt")}
    return test | {"extra": extra}
