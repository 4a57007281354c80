"""A dataset's rows, each with its id."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nexus_temporal.config import files, tables
from nexus_temporal.config.graph import check_id
from nexus_temporal.config.problems import at
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import plain
from nexus_temporal.runtime.registry import suggest


def read(path: Path, id_field: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row as (id, row). With no `id_field` the id is the row's number, from 1."""
    places: dict[str, str] = {}
    number = 0
    for number, (place, row) in enumerate(_rows(path, id_field), 1):
        if not isinstance(row, dict):
            raise InputError(f'{path}, {place}: a row must be an object, such as {{"question": "..."}}.')
        if id_field is None:
            yield str(number), plain(row)
            continue
        with at(f"{path}, {place}"):
            row_id = _id_of(row, id_field)
            if row_id in places:
                raise InputError(
                    f"the id {row_id!r} is also that of {places[row_id]} (ids are compared as text, so 1 and "
                    '"1" are the same). Give each row its own, or leave out id_field to number the rows.'
                )
        places[row_id] = place
        yield row_id, plain(row)
    if not number:
        raise InputError(f"{path} has no rows.")


def _id_of(row: dict[str, Any], id_field: str) -> str:
    if id_field not in row:
        raise InputError(f"the row has no {id_field!r}, which is the id_field.{suggest(id_field, row)}")
    if type(value := row[id_field]) not in (str, int, float):
        raise InputError(f"the id in {id_field!r} must be text or a number.")
    check_id(row_id := str(value))
    return row_id


def _rows(path: Path, id_field: str | None) -> Iterator[tuple[str, Any]]:
    match files.format_of(path):
        case ".csv" | ".tsv":
            return tables.rows(path, id_field)
        case ".jsonl" | ".ndjson" | ".json":
            return _json_rows(path)
    raise InputError(
        f"{path}: a dataset must be named .jsonl, .json, .csv or .tsv, with or without .gz. "
        "Save it in one of those formats."
    )


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Either suffix is often put on the other format, so the contents decide."""
    starts = (text for line in files.lines(path) if (text := line.strip()))
    first, has_more = next(starts, ""), any(starts)
    is_jsonl = files.format_of(path) != ".json"
    if first.startswith("{") and first.endswith("}") and (has_more or is_jsonl):
        for number, line in enumerate(files.lines(path), 1):
            for _, row in files.json_values(line, path, number):
                yield f"line {number}", row
        return
    values = list(files.json_values(files.read_text(path), path))
    for number, value in values:
        if len(values) == 1 and isinstance(value, dict) and not is_jsonl:
            value = _unwrapped(value, path)
        if isinstance(value, list) and len(values) == 1:
            yield from ((f"item {index}", row) for index, row in enumerate(value, 1))
        else:
            yield f"line {number}", value


def _unwrapped(value: dict[str, Any], path: Path) -> Any:
    """The rows of `{"data": [...]}`, or the object itself if it can only be one row."""
    tables = [
        item
        for item in value.values()
        if isinstance(item, dict) or (isinstance(item, list) and any(isinstance(row, dict) for row in item))
    ]
    if len(value) == 1 and tables and isinstance(tables[0], list):
        return tables[0]
    if tables or all(isinstance(item, list) for item in value.values()):
        raise InputError(
            f"{path}, line 1: this is one object, which may be one row or may hold the rows. "
            "Save the rows as a list, [{...}, {...}], or as JSONL."
        )
    return value
