"""A run's past: the record that an execution starts from."""

from collections.abc import Iterable

from msgspec import Struct, field, structs

from nexus_temporal.journal.notes import Began, Ended, Failure, Log, Note, Trace, Used, Withdrawn
from nexus_temporal.journal.step import Decision, Step


class Past(Struct, tag="past", omit_defaults=True):
    # The latest attempt's steps in the order that its task saw them, then earlier attempts'.
    steps: list[Step] = field(default_factory=list)
    seen: int = 0  # how many of them this attempt has already seen
    decisions: list[Decision] = field(default_factory=list)
    notes: int = 0  # how many numbered notes this attempt has already recorded
    clock_origin: float | None = None
    suspect: bool = False  # there may have been side effects that are not in `steps`
    failure: Failure | None = None  # of the last attempt that ended

    def extended(self, notes: Iterable[Note]) -> "Past":
        """This past after an execution that recorded `notes`."""
        past = structs.replace(self, decisions=list(self.decisions))
        new: dict[str, Step] = {}
        order: dict[str, int] = {}
        withdrawn = set()
        for note in notes:
            if isinstance(note, Trace | Log | Used):
                past.notes = max(past.notes, note.seq + 1)
            match note:
                case Step() if note.status != "started" or note.id not in new:
                    new[note.id] = note
                case Used():
                    order[note.step_id] = note.seq
                case Withdrawn():
                    withdrawn.add(note.step_id)
                case Decision():
                    past.decisions.append(note)
                case Began():
                    past.clock_origin = note.clock_origin
                case Ended():
                    past.failure = note.failure
        # Steps that an earlier execution of this attempt saw are not noted again, and came first.
        seen = self.steps[: self.seen]
        rest = [*new.values(), *(step for step in self.steps[self.seen :] if step.id not in new)]
        rest.sort(key=lambda step: order.get(step.id, past.notes))
        past.steps = [step for step in (*seen, *rest) if step.id not in withdrawn]
        past.seen += sum(step.id in order for step in rest)
        return past

    def for_retry(self) -> "Past":
        """What a new attempt starts from: these steps, less the failure that ended the last one."""
        causes = self.failure.causes if self.failure else []
        steps, after_cause = [], False
        for step in self.steps:
            after_cause |= step.id in causes
            error = step.error
            passing = error is not None and (
                after_cause or error.fatal or (step.kind == "model" and "ContextOverflow" not in error.type)
            )
            if step.effects == "idempotent" and passing:
                steps.append(structs.replace(step, status="started", error=None))
            elif step.effects != "none" or not (passing or step.id in causes or step.status == "started"):
                steps.append(step)
        return structs.replace(self, steps=steps, notes=0, seen=0)
