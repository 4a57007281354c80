"""Times as the export formats write them."""

from datetime import UTC, datetime


def iso_time(timestamp: float | None) -> str | None:
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
