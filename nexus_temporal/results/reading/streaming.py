"""Writes JSON whose long arrays are never whole in memory."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from nexus_temporal.jsondata import dumps, dumps_text
from nexus_temporal.terminal import printable_json


def json_line(file: IO[str], value: Any) -> None:
    """Write `value` on one line. An iterator, also inside dictionaries, becomes an array."""
    file.writelines(_pieces(value))
    file.write("\n")


def json_indented(value: Any) -> str:
    return printable_json(msgspec.json.format(dumps(value)).decode())


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield "," if index else ""
            yield from _pieces(item)
        yield "]"
        return
    try:
        yield printable_json(dumps_text(value))
    except TypeError:  # it holds an iterator, which the encoder has not touched
        for index, (key, item) in enumerate(value.items()):
            yield f"{',' if index else '{'}{dumps_text(key)}:"
            yield from _pieces(item)
        yield "}"
