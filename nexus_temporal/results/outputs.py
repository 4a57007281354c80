"""A run's row as a RunOutput."""

import sqlite3

from nexus_temporal.config.models import RunOutput


def output_of(run: sqlite3.Row) -> RunOutput:
    """A run that was cancelled before it started, or lost, has no output of its own."""
    if run["output"] is None:
        return RunOutput(success=False, error=run["error"], failure_kind=run["failure_kind"])
    return RunOutput.model_validate_json(run["output"])
