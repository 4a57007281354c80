"""What `--by KEY` means."""

import sqlite3
from typing import Any

from nexus_temporal.errors import InputError

_COLUMNS = {
    "variant": "variant",
    "epoch": "epoch",
    "sample_id": "sample_id",
    "forked_from": "json_extract(forked_from, '$.run_id') || ' at ' || json_extract(forked_from, '$.step')",
}
_OBJECTS = {"metadata": "metadata", "instance": "config, '$.task_config.instance'"}


def group_expression(db: sqlite3.Connection, key: str) -> tuple[str, dict[str, Any]]:
    """SQL for a run's group, and its parameters. A bare key is sought in metadata, then in the instance."""
    if key in _COLUMNS:
        return _COLUMNS[key], {}
    prefix, _, rest = key.partition(".")
    places = [(source, key) for source in _OBJECTS.values()]
    if prefix in _OBJECTS:
        places.insert(0, (_OBJECTS[prefix], rest))
    for source, name in places:
        # json_each, because a JSON path cannot spell every key.
        member = f"FROM json_each({source}) WHERE key = :key"
        if db.execute(f"SELECT 1 FROM runs WHERE EXISTS (SELECT 1 {member})", {"key": name}).fetchone():
            return f"(SELECT iif(type IN ('true', 'false'), type, value) {member})", {"key": name}
    raise InputError(f"--by {key}: no run has this key. Choose from {', '.join(group_keys(db))}.")


def group_keys(db: sqlite3.Connection) -> list[str]:
    """The keys that the first runs have."""
    keys = list(_COLUMNS)
    for prefix, source in _OBJECTS.items():
        rows = db.execute(
            f"""SELECT DISTINCT key FROM (SELECT metadata, config FROM runs LIMIT 100), json_each({source})
                WHERE typeof(key) = 'text' LIMIT 50"""
        )
        keys += [f"{prefix}.{row[0]}" for row in rows]
    return keys
