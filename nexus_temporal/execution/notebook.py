"""Collects an execution's notes until they can ride into history."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from nexus_temporal.capture import Allowance
from nexus_temporal.config.models import AgentRunOutput
from nexus_temporal.errors import FrameworkError
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.notes import Log, Note, Trace, Used
from nexus_temporal.journal.step import Step
from nexus_temporal.jsondata import NotJsonError, dumps, plain, valid_text
from nexus_temporal.runtime.context import RunContext

_LOG_LIMIT = 1_000_000
_PREVIEW_LIMIT = 500
_EVENT_LIMIT = 50_000
_FULL = 100_000
_NOTHING = Raw(b"{}")


class Notebook:
    """Also the run's tracer and log sink.

    Trace, log and journal notes are numbered. A new execution of the same attempt makes the same ones
    again, and drops those whose numbers are already on record.
    """

    def __init__(self, ticket: Ticket, recorded: int, now: Callable[[], float], wake: Callable[[], None]):
        self._ticket, self._recorded, self._now, self._wake = ticket, recorded, now, wake
        self._count = 0
        self._notes: list[Raw] = []
        self._size = 0
        self._line = ""
        self._allowance = Allowance(_LOG_LIMIT)
        self.urgent = False

    @property
    def catching_up(self) -> bool:
        return self._count < self._recorded

    def diverge(self) -> None:
        """From here on the notes are new, even if edited code has made fewer than before."""
        self._count = max(self._count, self._recorded)

    def add(self, note: Note, *, urgent: bool = False) -> None:
        self.put_back([Raw(dumps(note))])
        if urgent or self._size > _FULL:
            self.urgent = True
            self._wake()

    def put_back(self, notes: list[Raw]) -> None:
        self._notes += notes
        self._size += sum(map(len, notes))

    def take(self) -> list[Raw]:
        """The oldest notes, as many as fit one payload."""
        count = size = 0
        while count < len(self._notes) and size <= _FULL:
            size += len(self._notes[count])
            count += 1
        taken, self._notes = self._notes[:count], self._notes[count:]
        self._size -= size
        self.urgent = bool(self._notes)
        return taken

    def used(self, step: Step, span: str, replayed: bool) -> None:
        if (seq := self._number()) is not None:
            self.add(
                Used(seq, step.id, span, replayed, bool(step.logs) and self._ticket.logs and not replayed)
            )

    def write(self, text: str) -> None:
        self._line += self._allowance.take(text)
        if self._line.endswith("\n"):
            self._end_line()

    def started(self, ctx: RunContext, input: Any) -> None:
        self._trace(ctx, "start", "input", input)

    def ended(self, ctx: RunContext, output: Any, error: BaseException | None) -> None:
        if ctx.parent_id is None:
            self.diverge()
        if error is None:
            self._trace(
                ctx, "success", "output", output.output if isinstance(output, AgentRunOutput) else output
            )
        else:
            self._trace(ctx, "error", "error", FrameworkError.ensure(error).explain())

    def emitted(self, ctx: RunContext, path: str, data: Any) -> None:
        if (seq := self._number()) is not None and self._ticket.trace:
            body = _preview("data", data, _EVENT_LIMIT)
            self.add(Trace(seq, ctx.run_id, ctx.parent_id, valid_text(path), body, self._now()))

    def _trace(self, ctx: RunContext, event: str, field: str, value: Any) -> None:
        if (seq := self._number()) is None or not self._ticket.trace:
            return
        in_journal = field != "error" and (ctx.kind == "model" or hasattr(ctx.instance, "spec"))
        data = _NOTHING if in_journal else _preview(field, value, _PREVIEW_LIMIT)
        self.add(Trace(seq, ctx.run_id, ctx.parent_id, f"{ctx.kind}.{ctx.name}.{event}", data, self._now()))

    def _end_line(self) -> None:
        line, self._line = self._line, ""
        if (seq := self._number()) is not None and self._ticket.logs:
            self.add(Log(seq, valid_text(line), self._now()))

    def _number(self) -> int | None:
        if self._line:
            self._end_line()
        self._count += 1
        return self._count - 1 if self._count > self._recorded else None


def _preview(field: str, value: Any, limit: int) -> Raw:
    if isinstance(value, dict):
        value = {key: _shown(item) for key, item in value.items()}
    text = dumps(value := _shown(value))
    if len(text) > limit:
        value = (value if isinstance(value, str) else text[: 4 * limit].decode(errors="ignore"))[:limit] + "…"
    return Raw(dumps({field: value}))


def _shown(value: Any) -> Any:
    try:
        return plain(value)
    except NotJsonError:
        return f"<{type(value).__name__}>"
