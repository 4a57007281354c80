"""Decides which run starts next, under the cap, conflict groups and dependencies. Pure."""

import heapq
from collections.abc import Iterable

from msgspec import Raw

from nexus_temporal.workflow.messages import NULL, Active, Item, Result, State, Verdict


class Schedule:
    def __init__(self, cap: int, state: State) -> None:
        self.active = {active.item.ticket.run_id: active for active in state.active}
        self.verdicts: list[Verdict] = []  # for runs that ended without starting
        self._cap = cap
        self._slots = sum(active.has_slot for active in state.active)
        self._held = {group for active in state.active for group in active.item.groups}
        self._wanting = dict.fromkeys(state.wanting)
        self._results = state.results
        self._queued: dict[str, Item] = {}
        self._unmet: dict[str, int] = {}
        self._dependents: dict[str, list[str]] = {}
        self._ready: list[tuple[int, str]] = []
        self._parked: dict[str, list[tuple[int, str]]] = {}  # by the group that was in their way
        self.add(state.items)

    def save(self, state: State) -> None:
        state.items, state.active = list(self._queued.values()), list(self.active.values())
        state.wanting, state.results = list(self._wanting), self._results

    @property
    def queued(self) -> int:
        return len(self._queued)

    @property
    def has_free_slot(self) -> bool:
        return self._slots < self._cap

    def add(self, items: Iterable[Item]) -> None:
        for item in items:
            run_id, failed = item.ticket.run_id, None
            self._queued[run_id], self._unmet[run_id] = item, 0
            for need in item.depends_on:
                if need in item.given.upstream:
                    continue
                if (result := self._results.get(need)) is None:
                    self._unmet[run_id] += 1
                    self._dependents.setdefault(need, []).append(run_id)
                    continue
                result.dependents -= 1
                if not result.dependents:
                    del self._results[need]
                if result.succeeded:
                    item.given.upstream[need] = result.output
                else:
                    failed = need
            if failed is not None:
                self._settle(self._drop(run_id, failed), False, NULL)
            elif not self._unmet[run_id]:
                heapq.heappush(self._ready, (item.position, run_id))

    def next_to_resume(self) -> Item | None:
        """A run that was waiting for a person goes before any that has not started."""
        if not (self._wanting and self.has_free_slot):
            return None
        active = self.active[next(iter(self._wanting))]
        del self._wanting[active.item.ticket.run_id]
        active.has_slot = True
        self._slots += 1
        return active.item

    def next_to_start(self) -> Item | None:
        while self._ready and self.has_free_slot:
            entry = heapq.heappop(self._ready)
            if (item := self._queued.get(entry[1])) is None:
                continue
            if (busy := next((group for group in item.groups if group in self._held), None)) is not None:
                heapq.heappush(self._parked.setdefault(busy, []), entry)
                self._wake(item.groups)  # it may have been woken for a group that it now leaves free
                continue
            del self._queued[entry[1]], self._unmet[entry[1]]
            self.active[entry[1]] = Active(item)
            self._held.update(item.groups)
            self._slots += 1
            return item
        return None

    def release_slot(self, run_id: str) -> None:
        """The run keeps its groups: nothing else may touch what it is halfway through."""
        self._slots -= self.active[run_id].has_slot
        self.active[run_id].has_slot = False
        self._wanting.pop(run_id, None)

    def want_slot(self, run_id: str) -> None:
        self.release_slot(run_id)
        self._wanting[run_id] = None

    def requeue(self, run_id: str) -> None:
        self.add([self._leave(run_id)])

    def finish(self, run_id: str, succeeded: bool, output: Raw = NULL) -> None:
        self._settle(self._leave(run_id), succeeded, output)

    def cancel(self, run_id: str, reason: str) -> None:
        """Cancel a run if it is queued."""
        if item := self._queued.pop(run_id, None):
            del self._unmet[run_id]
            self.verdicts.append(Verdict(run_id, "cancelled", "cancelled", reason))
            self._wake(item.groups)
            self._settle(item, False, NULL)

    def _leave(self, run_id: str) -> Item:
        self.release_slot(run_id)
        item = self.active.pop(run_id).item
        self._held.difference_update(item.groups)
        self._wake(item.groups)
        return item

    def _wake(self, groups: list[str]) -> None:
        for group in groups:
            parked = self._parked.get(group, [])
            while parked and group not in self._held:
                if (entry := heapq.heappop(parked))[1] in self._queued:
                    heapq.heappush(self._ready, entry)
                    break

    def _settle(self, item: Item, succeeded: bool, output: Raw) -> None:
        ended = [item]
        while ended:
            item = ended.pop()
            run_id = item.ticket.run_id
            dependents = self._dependents.pop(run_id, [])
            if (unread := item.dependents - len(dependents)) > 0:
                self._results[run_id] = Result(succeeded, output, unread)
            for dependent in dependents:
                if (waiting := self._queued.get(dependent)) is None:
                    continue
                if not succeeded:
                    ended.append(self._drop(dependent, run_id))
                    continue
                waiting.given.upstream[run_id] = output
                self._unmet[dependent] -= 1
                if not self._unmet[dependent]:
                    heapq.heappush(self._ready, (waiting.position, dependent))

    def _drop(self, run_id: str, cause: str) -> Item:
        self.verdicts.append(for_dependency(run_id, cause))
        del self._unmet[run_id]
        return self._queued.pop(run_id)


def for_dependency(run_id: str, cause: str) -> Verdict:
    return Verdict(run_id, "cancelled", "dependency", f"It depends on {cause!r}, which did not succeed.")
