"""Numbers, cells and tables for the terminal. Text from a run goes through `one_line` or `block`."""

import time
from collections.abc import Iterator, Sequence

import click
from rich.cells import cell_len

from nexus_temporal.terminal import printable

_COLOURS = {"success": "green", "failed": "red", "timeout": "red", "cancelled": "yellow", "running": "cyan"}


def one_line(value: object, limit: int | None = None) -> str:
    text = printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def block(text: str, indent: int = 2, limit: int | None = None) -> list[str]:
    """Indented, so that a run's text cannot pass for ours."""
    if limit is not None and len(text) > limit:
        omitted = f"\n[… {len(text) - limit:,} characters that --json shows …]\n"
        text = text[: limit // 2] + omitted + text[-limit // 2 :]
    return [" " * indent + line for line in printable(text).splitlines()]


def heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def coloured(status: str, text: str | None = None) -> str:
    return click.style(text or one_line(status), fg=_COLOURS.get(status))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "-"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.{2 if cost >= 1 else 4}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(timestamp))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that are never wrapped or cut, so that ids can be copied. An empty column is dropped."""
    kept = [index for index in range(len(header)) if any(row[index] not in ("", "-") for row in rows)]
    lines = [[dim(header[index]) for index in kept], *([row[index] for index in kept] for row in rows)]
    lengths = [[cell_len(click.unstyle(cell)) for cell in line] for line in lines]
    widths = [min(max(column), 60) for column in zip(*lengths, strict=True)]
    for line, used in zip(lines, lengths, strict=True):
        cells = (
            cell + " " * (width - length) for cell, width, length in zip(line, widths, used, strict=True)
        )
        yield "  ".join(cells).rstrip()
