"""What the page asks for, as functions of a snapshot and a query string."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nexus_temporal.results.reading.answers import with_commands
from nexus_temporal.results.reading.detail import run_detail, whole_step
from nexus_temporal.results.reading.grouping import group_keys
from nexus_temporal.results.reading.runs import Selection, count_runs, list_runs
from nexus_temporal.results.reading.scores import LEFT_OUT
from nexus_temporal.results.reading.summary import summarise

Query = dict[str, str]

_PAGE = 50
_REWARD_BINS = 10
_PROGRESS_POINTS = 120


def _summary(db: sqlite3.Connection, path: Path, query: Query) -> Any:
    summary = summarise(db, query.get("by"))
    return {"file": path.name, "summary": summary, "keys": group_keys(db), "reasons": LEFT_OUT}


def _plots(db: sqlite3.Connection, path: Path, query: Query) -> Any:
    """Successful runs counted by reward, and ended runs by when they ended."""
    rewarded = "FROM runs WHERE status = 'success' AND reward IS NOT NULL"
    low, high = db.execute(f"SELECT min(0, min(reward)), max(1, max(reward)) {rewarded}").fetchone()
    rewards = db.execute(
        f"SELECT round((reward - ?1) / (?2 - ?1) * {_REWARD_BINS}), count(*) {rewarded} GROUP BY 1",
        (low, high),
    )
    counts = dict(rewards.fetchall())
    bins = [
        (low + (high - low) * i / _REWARD_BINS, counts.get(i, 0)) for i in range(_REWARD_BINS + 1) if counts
    ]
    start, end, runs = db.execute("SELECT min(started_at), max(finished_at), count(*) FROM runs").fetchone()
    seconds = max(end - start, 0.001) if start and end else 0
    ended = db.execute(
        f"""SELECT max(0, round((finished_at - ?1) / ?2 * {_PROGRESS_POINTS})) / {_PROGRESS_POINTS}.0,
                   sum(status = 'success'), count(*)
            FROM runs WHERE finished_at IS NOT NULL AND status NOT IN ('pending', 'running') AND ?2 > 0
            GROUP BY 1 ORDER BY 1""",
        (start, seconds),
    )
    return {"rewards": bins, "progress": list(map(tuple, ended)), "seconds": seconds, "runs": runs}


def _runs(db: sqlite3.Connection, path: Path, query: Query) -> Any:
    status = query.get("status")
    waiting = status == "waiting"
    selection = Selection([status] if status and not waiting else (), waiting, query.get("q", ""))
    count = count_runs(db, selection)
    offset = max(0, min(int(query.get("page", 0)), (count - 1) // _PAGE)) * _PAGE
    runs = list_runs(db, selection, query.get("sort", "position"), offset, _PAGE)
    return {"count": count, "offset": offset, "size": _PAGE, "runs": list(runs)}


def _run(db: sqlite3.Connection, path: Path, query: Query) -> Any:
    attempt = int(query["attempt"]) if "attempt" in query else None
    return with_commands(run_detail(db, query.get("run", ""), attempt), path)


def _step(db: sqlite3.Connection, path: Path, query: Query) -> Any:
    return whole_step(db, query.get("run", ""), int(query.get("attempt", 0)), int(query.get("step", 0)))


ROUTES: dict[str, Callable[[sqlite3.Connection, Path, Query], Any]] = {
    "/api/summary": _summary,
    "/api/plots": _plots,
    "/api/runs": _runs,
    "/api/run": _run,
    "/api/step": _step,
}
