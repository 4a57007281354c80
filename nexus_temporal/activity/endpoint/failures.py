"""Decides what an endpoint's failure means: try again, give up the call, or pause the batch."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from nexus_temporal.errors import ContextOverflowError, EndpointError, EndpointRefusedError, FrameworkError
from nexus_temporal.jsondata import valid_text
from nexus_temporal.redaction import redact

LONGEST_QUOTE = 300


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context[_ ](length|window)[_ ]exceeded",
    r"maximum (context|prompt|model) length",  # OpenAI, vLLM, SGLang, OpenRouter, xAI
    r"(exceeds?|longer than|greater than) (the )?(model's |available )?context (window|length|size|limit)",
    r"context length is only",  # vLLM
    r"max_tokens must be at least 1, got -",  # vLLM, after taking the prompt from the window
    r"input length \(\d+ tokens\) exceeds",  # SGLang
    r"exceed_context_size",  # llama.cpp
    r"(prompt|input) is too long",  # Anthropic, Bedrock
    r"input token count.{0,40}exceeds",  # Gemini
    r"input tokens exceed the configured limit",  # OpenAI
    r"reduce the length of the messages",  # Groq
)
# Not "exceeded your current quota": Gemini says that of its limits per minute.
_NO_QUOTA = _any_of("insufficient_quota", "billing_hard_limit", "credit balance is too low")
_WRONG_KEY = _any_of("invalid_api_key", "api key not valid", "valid api key", "incorrect api key")
_NO_MODEL = _any_of(
    "model_not_found",
    "(invalid|unknown|not a valid) model",
    r"model (\S+ )?(not found|(does )?not exist)",
)
_MODERATED = _any_of("flagged", "moderation")  # a 403 for this one prompt
_HTML = _any_of(r"<!doctype html", r"<html")


class BadReply(Exception):
    """What came in place of a completion: a JSON error or any text, under any status."""

    def __init__(self, body: Any) -> None:
        self.body = body


def quote(text: str) -> str:
    """An endpoint's words as one short line. Keys are masked first, since the cut could halve one."""
    words = " ".join(valid_text(redact(text)[:10_000]).split())
    line = "".join(filter(str.isprintable, words))
    return line if len(line) <= LONGEST_QUOTE else line[:LONGEST_QUOTE] + "..."


def classify(where: str, status: int, headers: Mapping[str, str], body: Any) -> FrameworkError:
    message, labels, code = _read_error(body)
    if status < 300:
        status = code or status
    clues = f"{labels} {message[:10_000]}"
    is_page = isinstance(body, str) and bool(_HTML.search(body[:500]))
    if is_page:
        title = re.search(r"<title>([^<]*)", message, re.IGNORECASE)
        message = "an HTML page" + (f" ({title[1]})" if title else "")
    elif 300 <= status < 400:
        message = f"a redirect to {headers.get('Location')}"
    said = f"{where} answered {status}: {quote(message).rstrip('.') or 'an empty body'}."
    context: dict[str, Any] = {"status": status}

    if status != 429 and _OVERFLOW.search(clues):
        return ContextOverflowError(said, context=context)
    if fix := _fix_for_refusal(status, clues, is_page):
        return EndpointRefusedError(f"{said} {fix}", context=context)
    if (seconds := _retry_after(headers)) is not None:
        context["retry_after"] = seconds
    is_our_fault = 400 <= status < 500 and status not in (408, 409, 429) and not is_page
    return EndpointError(said, is_retryable=not is_our_fault, context=context)


def _fix_for_refusal(status: int, clues: str, is_page: bool) -> str | None:
    if status == 402 or _NO_QUOTA.search(clues):
        return "Add credit to the account, or use another api_key."
    if status == 429 or status >= 500:
        return None
    if status == 401 or _WRONG_KEY.search(clues):
        return "Check the client's api_key."
    if status == 403 and not is_page and not _MODERATED.search(clues):
        return "Check that the client's api_key may use this model."
    if status in (404, 405) or _NO_MODEL.search(clues):
        return "Check the client's model, and its base_url, which usually ends in /v1."
    if 300 <= status < 400:
        return "Redirects are not followed: set the client's base_url to the final address."
    return None


def _read_error(body: Any) -> tuple[str, str, int | None]:
    """The message, the machine-readable labels and the HTTP status that an error body holds."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if not isinstance(body, dict):
        return str(body), "", None
    message = str(body.get("message") or body.get("detail") or body)
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        message += f": {metadata['raw']}"
    code = str(body.get("code"))
    return message, f"{code} {body.get('type')}", int(code) if re.fullmatch(r"[45]\d\d", code) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(0.0, seconds)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
    return None
