"""Lists of runs: brief rows for tables, and whole records for exports."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import dumps_text, loads

STATUSES = ("success", "failed", "timeout", "cancelled", "running", "pending")
FIRST_LINE = "substr(error, 1, min(300, instr(error || char(10), char(10)) - 1))"

_SORTS = {
    **{name: name for name in ("position", "run_id", "status", "variant", "attempt", "reward", "cost")},
    "tokens": "input_tokens + output_tokens",
    "seconds": "finished_at - started_at",
}
_BRIEF = f"""run_id, sample_id, variant, epoch, status, failure_kind, attempt, reward, cost, waiting,
    {_SORTS["tokens"]} AS tokens, {_SORTS["seconds"]} AS seconds, {FIRST_LINE} AS error"""
_WHOLE = """position, run_id, sample_id, variant, epoch, status, failure_kind, attempt, reward, input_tokens,
    output_tokens, cost, model_calls, tool_calls, saved_calls, saved_tokens, saved_cost, created_at,
    started_at, finished_at, error, waiting, forked_from, depends_on, metadata, environment, config, output"""
_JSON_COLUMNS = ("waiting", "forked_from", "depends_on", "metadata", "environment", "config", "output")

Record = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    statuses: Sequence[str] = ()
    waiting: bool = False
    text: str = ""  # found in the id, the variant or the error, in any case

    def where(self) -> tuple[str, dict[str, str]]:
        conditions = ["TRUE"]
        if self.statuses:
            conditions.append("status IN (SELECT value FROM json_each(:statuses))")
        if self.waiting:
            conditions.append("waiting IS NOT NULL")
        if self.text:
            searched = (f"instr(lower({name}), lower(:text))" for name in ("run_id", "variant", "error"))
            conditions.append(f"({' OR '.join(searched)})")
        return " AND ".join(conditions), {"statuses": dumps_text(self.statuses), "text": self.text}


def count_runs(db: sqlite3.Connection, selection: Selection) -> int:
    where, parameters = selection.where()
    return int(db.execute(f"SELECT count(*) FROM runs WHERE {where}", parameters).fetchone()[0])


def list_runs(
    db: sqlite3.Connection, selection: Selection, sort: str = "position", offset: int = 0, limit: int = -1
) -> Iterator[Record]:
    """Brief rows. A `sort` that starts with a minus sign descends."""
    column = _SORTS.get(sort.removeprefix("-"))
    if column is None:
        raise InputError(f"Runs cannot be sorted by {sort!r}. Choose from {', '.join(_SORTS)}.")
    order = f"{column} {'DESC' if sort.startswith('-') else 'ASC'} NULLS LAST, position"
    return _select(db, _BRIEF, selection, order, offset, limit)


def records(db: sqlite3.Connection, selection: Selection) -> Iterator[Record]:
    return _select(db, _WHOLE, selection, "position")


def record(db: sqlite3.Connection, run_id: str) -> Record:
    row = db.execute(f"SELECT {_WHOLE} FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    if row is not None:
        return decode(row)
    similar = db.execute("SELECT run_id FROM runs WHERE instr(lower(run_id), lower(?)) LIMIT 3", (run_id,))
    ids = ", ".join(repr(row[0]) for row in similar)
    advice = f"Similar ids: {ids}." if ids else "`nexus inspect-batch --status all` lists the ids."
    raise InputError(f"The batch has no run {run_id!r}. {advice}")


def decode(row: sqlite3.Row) -> Record:
    decoded = dict(zip(row.keys(), row, strict=True))
    for name in _JSON_COLUMNS:
        if decoded.get(name) is not None:
            decoded[name] = loads(decoded[name])
    return decoded


def _select(
    db: sqlite3.Connection, columns: str, selection: Selection, order: str, offset: int = 0, limit: int = -1
) -> Iterator[Record]:
    where, parameters = selection.where()
    # The subquery finds rows by an index, and spares SQLite sorting their wide columns.
    page = f"SELECT position FROM runs WHERE {where} ORDER BY {order} LIMIT {limit:d} OFFSET {offset:d}"
    query = f"SELECT {columns} FROM runs WHERE position IN ({page}) ORDER BY {order}"
    return map(decode, db.execute(query, parameters))
