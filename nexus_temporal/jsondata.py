"""The one meaning of "JSON" in this product: what may be stored, and how it is encoded and hashed."""

import dataclasses
import datetime
import decimal
import enum
import hashlib
import json
import math
import pathlib
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from nexus_temporal.redaction import redact_bytes

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode
loads = msgspec.json.decode


class NotJsonError(TypeError):
    """A value has no JSON form."""


def plain(value: Any) -> Any:
    """Copy `value` into strict JSON types.

    Lone surrogates become U+FFFD. NaN and the infinities become the strings that `float()` reads back.
    """
    try:
        return _plain(value)
    except RecursionError:
        raise NotJsonError("the value contains itself or is nested too deeply to be JSON") from None


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return valid_text(value)
    if value is None or kind is int or kind is bool:
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    return _plain(_unwrap(value))


def _key(key: Any) -> str:
    if isinstance(key := _plain(key), str):
        return key
    if isinstance(key, list | dict):
        raise NotJsonError(f"the key {key!r} is not JSON: use a string")
    return json.dumps(key)


def _unwrap(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str | pathlib.PurePath | uuid.UUID | decimal.Decimal):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):
            return value.model_dump()
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(value, "tolist"):  # NumPy arrays and scalars
            return value.tolist()
    raise NotJsonError(f"a value of type {type(value).__name__} is not JSON")


def valid_text(text: str) -> str:
    if text.isascii():
        return text
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text if mended == text else mended  # the same object, so that comparing transcripts is quick


def dumps(value: Any) -> bytes:
    """Encode plain data or structs, with every known API key masked."""
    return redact_bytes(_encode(value))


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def digest(*parts: Any) -> str:
    """A short digest of plain data that does not depend on the order of keys."""
    return hashlib.sha256(_encode_sorted(parts)).hexdigest()[:24]
