"""Matches an execution's calls to the steps of its past."""

import json
from typing import NamedTuple

from msgspec import structs

from nexus_temporal.errors import UnknownOutcomeError
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.step import Step, Waiting
from nexus_temporal.jsondata import digest


class Recorded(NamedTuple):
    order: int
    step: Step


class Seed:
    def __init__(self, past: Past) -> None:
        self._suspect = past.suspect
        self._waived = {step_id for decision in past.decisions for step_id in decision.waives}
        self._resolved = {d.target: d for d in past.decisions if d.verdict in ("allow", "result")}
        self._by_key: dict[str, list[Recorded]] = {}
        self._unmatched: dict[str, dict[str, Recorded]] = {}  # tool -> effect key -> its call
        for recorded in map(Recorded._make, enumerate(past.steps)):
            step = recorded.step
            if step.id in self._waived and step.status != "returned":
                continue
            self._by_key.setdefault(step.key, []).append(recorded)
            if step.effects != "none":
                calls = self._unmatched.setdefault(step.name, {})
                if step.effect_key not in calls or _supersedes(step, calls[step.effect_key].step):
                    calls[step.effect_key] = recorded

    def claim(self, call: Step, workspace: str) -> Recorded | None:
        """The recorded step that stands for `call`. It is finished, unless the call is a wait."""
        calls = self._unmatched.get(call.name, {})
        if call.effects != "none" and (recorded := calls.get(call.effect_key)):
            step = recorded.step
            if step.status == "started":
                if call.effects == "idempotent":
                    del calls[call.effect_key]
                return None
            return calls.pop(call.effect_key) if _same_files(step, workspace) else None
        fits = [
            recorded
            for recorded in self._by_key.get(call.key, ())
            if _same_files(recorded.step, workspace)
            and recorded.step.source == call.source
            and (call.effects == "none" or recorded.step.effects == "none")
            and (recorded.step.status != "started" or call.kind != "tool")
        ]
        return min(fits, key=lambda recorded: recorded.step.status == "started", default=None)

    def given_result(self, call: Step) -> Step | None:
        """The step that `nexus resolve --result` made for this call."""
        decision = self._resolved.get(call.effect_key)
        if decision is None or decision.verdict != "result":
            return None
        output, at = decision.value, decision.at
        return structs.replace(call, status="returned", output=output, digest=digest(output), finished=at)

    def objection(self, call: Step) -> UnknownOutcomeError | None:
        """Why this side effect, which has no recorded result, must not run."""
        calls = self._unmatched.get(call.name, {})
        blocking = [found.step for found in calls.values() if found.step.id not in self._waived]
        same = next((step for step in blocking if step.effect_key == call.effect_key), None)
        if same and same.status == "started":
            return unknown_outcome(call, "started and has no recorded result", same)
        if same:
            return unknown_outcome(call, "already ran, on other files than the sandbox now has", same)
        if call.effect_key in self._resolved:
            return None
        if blocking:
            earlier = blocking[0]
            result = f"returned {_show(earlier.output)}" if earlier.status == "returned" else "did not return"
            reason = f"was not run, because it may repeat the earlier {_show_call(earlier)}, which {result}"
            return unknown_outcome(call, reason, earlier)
        if self._suspect:
            return unknown_outcome(call, "may have run already, because this run's record may be incomplete")
        return None


def unknown_outcome(call: Step, reason: str, blocker: Step | None = None) -> UnknownOutcomeError:
    return UnknownOutcomeError(
        f"Unknown outcome: {_show_call(call)} {reason}. Check what happened, then give its result with "
        "`nexus resolve --result JSON` or let it run with `nexus resolve --allow`.",
        context={"waiting": needs_resolving(call, blocker)},
    )


def needs_resolving(call: Step, blocker: Step | None) -> Waiting:
    blockers = [blocker.id] if blocker else []
    return Waiting("resolve", call.name, call.effect_key, call.input, call.started, blockers=blockers)


def _supersedes(step: Step, other: Step) -> bool:
    """Whether `step` is the later performance of the same side effect."""
    return (step.attempt, step.started) > (other.attempt, other.started) and step.run_id == other.run_id


def _same_files(step: Step, workspace: str) -> bool:
    return step.workspace is None or step.workspace.before == workspace


def _show_call(step: Step) -> str:
    return f"{step.name}({_show(step.input)})"


def _show(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 600 else f"{text[:600]}…"
