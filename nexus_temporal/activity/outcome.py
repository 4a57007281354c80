"""How one try of a call ends: with a finished step, or with a request for another try."""

import time
from typing import Any

from msgspec import structs

from nexus_temporal.errors import FrameworkError
from nexus_temporal.journal.calls import Call
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import digest
from nexus_temporal.runtime.error_records import explain, record

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0
_LONGEST_RETRY_AFTER = 600.0


class TryAgain(Exception):
    def __init__(self, reason: str, delay: float) -> None:
        super().__init__(reason)
        self.delay = delay


class Try:
    def __init__(self, call: Call, number: int) -> None:
        self.call, self.number = call, number
        self._started, self._clock = time.time(), time.monotonic()

    def ended(self, **fields: Any) -> Step:
        fields.setdefault("duration", time.monotonic() - self._clock)
        return structs.replace(
            self.call.step, started=self._started, finished=time.time(), tries=self.number, **fields
        )

    def returned(self, output: Any, **fields: Any) -> Step:
        return self.ended(status="returned", output=output, digest=digest(output), **fields)

    def raised(self, error: BaseException, **fields: Any) -> Step:
        """Raises TryAgain instead while the error's flags and the call's retries allow."""
        if FrameworkError.is_retryable(error) and self.number <= self.call.retries:
            # Spread by the step's id, so that calls that failed together do not return together.
            jitter = 1 + int(self.call.step.id[:2], 16) / 512
            backoff = min(_FIRST_BACKOFF * 2 ** min(self.number - 1, 16) * jitter, _LONGEST_BACKOFF)
            asked = error.context.get("retry_after") if isinstance(error, FrameworkError) else None
            raise TryAgain(explain(error), max(backoff, min(asked or 0, _LONGEST_RETRY_AFTER)))
        return self.ended(status="raised", error=record(error), digest=digest(explain(error)), **fields)
