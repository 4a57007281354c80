"""A task's own timeouts. One that expired has as its output the calls that it cut off, by key."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import structs

from nexus_temporal.errors import EndpointError
from nexus_temporal.execution.branch import Branch
from nexus_temporal.journal.step import Step


class _Open(NamedTuple):
    caller: Branch
    is_model: bool
    is_in_doubt: bool


class Deadlines:
    def __init__(self) -> None:
        self.last_retried: Step | None = None  # a model call that needed more than one try
        self._open: dict[str, _Open] = {}

    @contextmanager
    def awaiting(self, branch: Branch, call: Step, *, is_recorded: bool) -> Iterator[None]:
        self._open[call.key] = _Open(branch, call.kind == "model", call.effects == "once" and not is_recorded)
        try:
            yield
        finally:
            del self._open[call.key]

    def ended(self, branch: Branch, wait: Step) -> Step:
        """A wait that has just ended live, as it is to be recorded."""
        if not _is_timeout(wait):
            return wait
        failures = wait.output or {}
        return structs.replace(wait, output={key: failures.get(key) for key in self._under(branch)})

    def holds(self, branch: Branch, wait: Step) -> bool:
        """Whether a recorded wait ends now too. A timeout says nothing of a call that it did not cut off."""
        return not _is_timeout(wait) or all(
            key in (wait.output or ()) and not call.is_in_doubt for key, call in self._under(branch).items()
        )

    def resumed(self, branch: Branch, wait: Step, execution: int, now: float) -> Step:
        """A wait that was interrupted. It keeps its deadline, unless the endpoint may have used its time.

        A stop loses the failures of a model call that was being retried, and a refusal causes one.
        """
        was_stopped = _is_timeout(wait) and wait.execution != execution
        starts_again = was_stopped and any(call.is_model for call in self._under(branch).values())
        return structs.replace(wait, execution=execution, started=now if starts_again else wait.started)

    def endpoint_failure(self, expiry: Step | None, call: Step) -> EndpointError | None:
        """The error for a model call that `expiry` cut off, if the endpoint's failures had used the time."""
        if expiry is None or not _is_timeout(expiry) or call.key not in (expiry.output or ()):
            return None
        reason, retried = expiry.output[call.key], self.last_retried
        if reason is None and retried and retried.finished > expiry.started:
            reason = f"an earlier call needed {retried.tries} tries"
        if reason is None:
            return None
        error = EndpointError(
            f"The task's timeout of {expiry.input:g} s passed while the endpoint failed: {reason}"
        )
        error.__cause__ = TimeoutError()  # so that a retry starts the timer again
        return error

    def _under(self, branch: Branch) -> dict[str, _Open]:
        return {key: call for key, call in self._open.items() if call.caller.is_within(branch)}


def _is_timeout(step: Step) -> bool:
    return (step.kind, step.name) == ("timer", "timeout")
