"""Reading a user's text file, and JSON in it."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nexus_temporal.config.tree import MAX_DEPTH, TOO_DEEP, check_depth
from nexus_temporal.errors import InputError

MAX_CHARACTERS = 256_000_000  # of whatever is held in memory at once: a config, a JSON file, a line

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_BLANK = re.compile(r"[\s\ufeff]*")


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, which may be gzipped. U+2028 and its kin do not end a line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_CHARACTERS:
                    raise _too_large(f"{path}, line {number}")
                if "\0" in line or (not line.isascii() and _NOT_TEXT.search(line)):
                    cause = "it has a NUL byte" if "\0" in line else "it is in another encoding"
                    raise InputError(
                        f"{path}, line {number}: this is not UTF-8 text ({cause}). "
                        'Save the file with the encoding UTF-8 (in a spreadsheet, as "CSV UTF-8").'
                    )
                yield line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error}). Copy or compress it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    parts, size = [], 0
    for line in lines(path):
        parts.append(line)
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise _too_large(str(path))
    return "".join(parts)


def _too_large(place: str) -> InputError:
    return InputError(
        f"{place}: over the limit of {MAX_CHARACTERS:,} characters. "
        "Put the data in a JSONL dataset, one row on each line."
    )


def json_values(text: str, path: Path, line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each JSON value in `text`, which starts at `line` of the file, with the line it starts on."""
    start = end = 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line += text.count("\n", start, blank.end())
        start = blank.end()
        try:
            value, end = _decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text.count("\n", start, min(error.pos, len(text.rstrip())))
            raise InputError(
                f"{path}, line {line}: not valid JSON ({error.msg.removesuffix(' at')} at column "
                f"{error.colno}). Look for a missing or extra comma, quote or bracket, or a comment."
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: the data {TOO_DEEP}.") from None
        except ValueError as error:
            raise InputError(f"{path}, in the value that starts on line {line}: {error}") from None
        if text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH:
            check_depth(value, f"{path}, line {line}")
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        unseen = dict.fromkeys(mapping, True)
        repeated = next(key for key, _ in pairs if not unseen.pop(key, False))
        raise ValueError(f"the key {repeated!r} is given twice in one object. Remove one.")
    return mapping


_decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
