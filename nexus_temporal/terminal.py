"""Keeps users' and models' text from driving the terminal that shows it."""

import re

# C0 and C1 controls but tab and newline; bidi marks, embeddings, overrides and isolates; the Unicode line
# and paragraph separators; and lone surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """`text` with its control characters written as Python escapes. Newlines and tabs are kept."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def printable_json(text: str) -> str:
    """The same JSON value, with the characters that JSON leaves bare but a terminal obeys escaped."""
    return text if text.isascii() else _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
