"""Turns the end of a task into the run's status, its RunOutput, and what a retry must know."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from nexus_temporal.config.models import RunOutput
from nexus_temporal.errors import FrameworkError, LimitError, ToolRejectedError
from nexus_temporal.execution.ledger import Ledger
from nexus_temporal.journal.notes import Ended, Failure, Status
from nexus_temporal.journal.step import FailureKind, Waiting
from nexus_temporal.jsondata import digest, dumps, plain
from nexus_temporal.runtime.error_records import explain

_STUCK = "It failed as the last attempt did, with nothing run live. Fix the code, or start over with --fresh."
_RAISED_ONCE = "A `once` tool is not run again by a retry. To let it, use `nexus resolve --allow`."


def succeeded(output: RunOutput) -> Ended:
    reward = output.task_output.get("reward") if isinstance(output.task_output, dict) else None
    is_score = isinstance(reward, int | float) and abs(reward) < math.inf
    return Ended("success", _encoded(output), float(reward) if is_score else None)  # type: ignore[arg-type]


def failed(
    output: RunOutput, error: BaseException, ledger: Ledger | None, *, cancelled: bool = False
) -> Ended:
    chain = list(_chain(error))
    text, failure = explain(error, where=True), Failure(digest(explain(error)))
    kind: FailureKind = error.failure_kind if isinstance(error, FrameworkError) else "task"
    timed_out = isinstance(error, LimitError) and error.context.get("limit") == "timeout"
    status: Status = "timeout" if timed_out else "failed"
    blocked = error.context.get("waiting") if isinstance(error, FrameworkError) else None
    waiting = [blocked] if isinstance(blocked, Waiting) else []
    may_retry = ledger is not None and (timed_out or not FrameworkError.is_fatal(error))
    if kind == "cancelled":  # the task aborted a node of its own
        kind = "task"
    if ledger is not None:
        for raised, step, remedy in ledger.errors:
            if any(raised is link for link in chain):
                failure.causes.append(step.id)
                kind = "tool" if step.kind == "tool" and kind == "task" else kind
                if remedy:
                    waiting.append(remedy)
                    text += f"\n{_RAISED_ONCE}"
        if ledger.last_expiry and any(isinstance(link, TimeoutError | ToolRejectedError) for link in chain):
            failure.causes.append(ledger.last_expiry.id)
        last = ledger.past.failure
        if last and last.signature == failure.signature and not ledger.ran_live and not waiting:
            text, may_retry = f"{text}\n{_STUCK}", False
    if cancelled:
        status, kind, may_retry = "cancelled", "cancelled", False
    output.error, output.failure_kind = text, kind
    will_retry = may_retry and ledger is not None and ledger.ticket.retries > 0
    return Ended(status, _encoded(output), None, kind, text, failure, will_retry, waiting)


def _chain(error: BaseException) -> Iterator[BaseException]:
    pending: list[Any] = [error]
    seen = set()
    while pending:
        if (link := pending.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, link.__context__]
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()


def _encoded(output: RunOutput) -> Raw:
    return Raw(dumps(plain(output)))
