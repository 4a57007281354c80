"""CSV and TSV as spreadsheets save them: with any usual separator, titles, and empty rows and columns."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nexus_temporal.config import files
from nexus_temporal.errors import InputError

_SAMPLE_LINES = 200
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*')
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_COLUMN_NAME = re.compile(r"([^\W\d]|#)[^\s?!]*( [^\s?!]+){0,3}")


@dataclass
class _Layout:
    delimiter: str
    line: int  # of the header
    names: list[str]
    spaced: bool  # written as "a, b, c"
    fitting: int  # how many sampled rows have the header's width
    is_certain: bool


def rows(path: Path, id_field: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row, with its place. Every cell is text."""
    csv.field_size_limit(files.MAX_CHARACTERS)
    lines = files.lines(path)
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    layout = _find_layout(path, sample, id_field)
    names, header = layout.names, f"the header on line {layout.line}"
    named = [name for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}: {header} has the column {repeated[0]!r} twice. Rename one.")
    width = max(index for index, name in enumerate(names, 1) if name)
    body = itertools.chain(sample[layout.line - 1 :], lines)
    reader = csv.reader(body, delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True)
    line, total = layout.line, None
    try:
        for cells in reader:
            place, line = f"line {line}", layout.line + reader.line_num
            filled = [cell.strip() for cell in cells]
            if not any(filled) or [cell.lstrip("\ufeff") for cell in filled] == names:
                continue
            if len(cells) < width or any(filled[len(names) :]):
                raise InputError(
                    f"{path}, {place}: {len(cells)} cells, but {header} has {width}. Put double quotes "
                    f"around a cell that has {layout.delimiter!r} or a line break, and remove any title, "
                    "note or total that is not a row."
                )
            # The first column may be unnamed, because that is how a data frame writes its index.
            if unnamed := [n for n, cell in enumerate(filled) if n and cell and not names[n]]:
                raise InputError(
                    f"{path}, {place}: column {unnamed[0] + 1} has a value, but no name in {header}. "
                    "Name it, or remove that line if it is a title."
                )
            total = place if len(cells) > 1 and _TOTAL.fullmatch(filled[0]) else None
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name or cell}
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None
    if total:
        raise InputError(
            f"{path}, {total}: the last row looks like a spreadsheet's total. "
            "Remove it, or move it up if it is a real row."
        )


def _find_layout(path: Path, sample: list[str], id_field: str | None) -> _Layout:
    first = next((number for number, line in enumerate(sample, 1) if line.strip()), None)
    if first is None:
        raise InputError(f"{path} has no rows.")
    delimiters = "\t,;|" if files.format_of(path) == ".tsv" else ",;\t|"
    if declared := _SEPARATOR_LINE.fullmatch(sample[0]):
        delimiters, sample, first = declared[1], ["\n", *sample[1:]], 2
    layouts = [layout for delimiter in delimiters if (layout := _layout(sample, delimiter, id_field))]
    best = max(layouts, key=lambda layout: (id_field in layout.names, layout.fitting), default=None)
    only_column = "".join(next(csv.reader(sample[first - 1 :]), [])).strip()
    if best and (best.line == first or only_column != id_field):
        if best.is_certain:
            return best
        if best.fitting > 1:
            raise InputError(
                f"{path}: line {first} may be a title above a header on line {best.line}, or the header of "
                f"a single column. Remove the title, or put double quotes around each cell that has "
                f"{best.delimiter!r}."
            )
    if not only_column:
        raise InputError(f"{path} has no header. Put the columns' names on the first line.")
    return _Layout(delimiters[0], first, [only_column], spaced=False, fitting=0, is_certain=True)


def _layout(sample: list[str], delimiter: str, id_field: str | None) -> _Layout | None:
    """How the sample reads with this delimiter, if it then has a header of two or more columns."""
    records = [(line, cells) for line, cells in _records(sample, delimiter) if "".join(cells).strip()]
    tables = [
        (index, names)
        for index, (_, cells) in enumerate(records)
        if len(names := [cell.strip() for cell in cells]) > 1 and (any(names[1:]) or id_field in names)
    ]
    if not tables:
        return None
    index, names = next((table for table in tables if id_field in table[1]), tables[0])
    line, cells = records[index]
    is_certain = not index or id_field in names
    if not is_certain:
        title_line, title = records[index - 1]
        is_set_apart = len(title) > 1 or line > title_line + 1 or not title[0].strip().isidentifier()
        is_certain = is_set_apart and all(_COLUMN_NAME.fullmatch(name) for name in names if name)
    spaced = all(cell.startswith(" ") for cell in cells[1:])
    fitting = sum(len(other) == len(cells) for _, other in records[index:])
    return _Layout(delimiter, line, names, spaced, fitting, is_certain)


def _records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1
