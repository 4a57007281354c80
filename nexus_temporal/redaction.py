"""Keeps the API keys that this process has seen out of everything it writes."""

import json

MASK = "[REDACTED]"
_secrets: list[str] = []


def remember_secret(value: str) -> None:
    # Placeholders such as "EMPTY" or "not-needed" are ordinary words: masking them would corrupt data.
    looks_random = len(value) >= 8 and not value.isdigit() and any(c.isdigit() for c in value)
    if looks_random or len(value) >= 16 or (value.startswith("sk-") and len(value) >= 7):
        forms = {value, json.dumps(value)[1:-1], *_secrets}
        _secrets[:] = sorted(forms, key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text


def redact_bytes(data: bytes) -> bytes:
    for secret in _secrets:
        data = data.replace(secret.encode(), MASK.encode())
    return data
