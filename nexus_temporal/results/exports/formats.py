"""The export formats. Each holds one run in memory at a time."""

import csv
import errno
import re
import sqlite3
from pathlib import Path
from typing import IO, Any

from nexus_temporal.errors import InputError
from nexus_temporal.results.exports import atif, ctrf
from nexus_temporal.results.exports.destination import file_name, open_text, output_file, output_folder
from nexus_temporal.results.exports.times import iso_time
from nexus_temporal.results.reading.conversations import as_text
from nexus_temporal.results.reading.detail import attempts, logs, whole_steps
from nexus_temporal.results.reading.runs import Selection, count_runs, records
from nexus_temporal.results.reading.snapshot import snapshot
from nexus_temporal.results.reading.streaming import json_indented, json_line
from nexus_temporal.results.reading.summary import summarise

_CSV_COLUMNS = """position run_id sample_id variant epoch status failure_kind attempt reward input_tokens
    output_tokens cost model_calls tool_calls saved_calls started_at finished_at error answer task_output
    metadata"""
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_export(path: Path, form: str, output: Path, selection: Selection, *, steps: bool = False) -> int:
    """Export the batch in the results.db at `path`, and return the number of runs."""
    if steps and form in ("csv", "ctrf"):
        raise InputError(f"{form} has no place for --steps. Use jsonl, full or atif.")
    try:
        with snapshot(path) as db:
            if form in ("full", "atif"):
                with output_folder(output, path) as folder:
                    (_write_full if form == "full" else _write_atif)(db, selection, folder, steps)
            else:
                with output_file(output, path) as file:
                    if form == "jsonl":
                        _write_jsonl(db, selection, file, steps)
                    elif form == "csv":
                        _write_csv(db, selection, file)
                    else:
                        json_line(file, ctrf.report(db, selection))
            return count_runs(db, selection)
    except OSError as error:
        if error.errno == errno.EPIPE:  # the reader has had enough, and click ends quietly
            raise
        raise InputError(f"{output} cannot be written: {error.strerror}.") from None


def _write_jsonl(db: sqlite3.Connection, selection: Selection, file: IO[str], steps: bool) -> None:
    for run in records(db, selection):
        json_line(file, run | {"steps": whole_steps(db, run)} if steps else run)


def _write_csv(db: sqlite3.Connection, selection: Selection, file: IO[str]) -> None:
    file.write("\ufeff")  # or Excel reads UTF-8 as a legacy encoding
    columns = _CSV_COLUMNS.split()
    file.write(",".join(columns) + "\r\n")
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for run in records(db, selection):
        output = run["output"] or {}
        run["task_output"] = as_text(output.get("task_output"))
        run["answer"] = as_text((output.get("agent_output") or {}).get("output"))
        run["started_at"], run["finished_at"] = iso_time(run["started_at"]), iso_time(run["finished_at"])
        writer.writerow([_cell(run[column]) for column in columns])


def _cell(value: Any) -> str | float:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_full(db: sqlite3.Connection, selection: Selection, root: Path, steps: bool) -> None:
    _write_json(root / "summary.json", summarise(db))
    with open_text(root / "ctrf.json") as file:
        json_line(file, ctrf.report(db, selection))
    for run in records(db, selection):
        folder = root / file_name(run["run_id"])
        (folder / "processors").mkdir(parents=True)
        output = run.pop("output")
        _write_json(folder / "config.json", run.pop("config"))
        _write_json(folder / "output.json", output)
        _write_json(folder / "metadata.json", run | {"attempts": attempts(db, run["run_id"])})
        for name, result in ((output or {}).get("processor_results") or {}).items():
            _write_json(folder / "processors" / f"{file_name(name)}.json", result)
        if text := logs(db, run["run_id"], run["attempt"]):
            (folder / "logs.txt").write_text(text, encoding="utf-8")
        if steps:
            with open_text(folder / "steps.jsonl") as file:
                for step in whole_steps(db, run):
                    json_line(file, step)


def _write_atif(db: sqlite3.Connection, selection: Selection, root: Path, steps: bool) -> None:
    for run in records(db, selection):
        with open_text(root / f"{file_name(run['run_id'])}.json") as file:
            json_line(file, atif.trajectory(db, run, token_ids=steps))


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json_indented(value) + "\n", encoding="utf-8")
