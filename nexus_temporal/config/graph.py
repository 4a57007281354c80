"""Run ids and the dependencies between them. Pure and deterministic, because workflows call it."""

import heapq
import re
from collections.abc import Container, Iterable

from nexus_temporal.errors import InputError
from nexus_temporal.runtime.registry import suggest

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_id(run_id: str) -> None:
    if not run_id:
        raise InputError("a run id is empty. Give every run an id of its own.")
    if _UNSTORABLE.search(run_id):
        raise InputError(
            f"the id {run_id!r} has a NUL or half of a surrogate pair, which cannot be stored. Remove it."
        )


def check_ids(ids: Iterable[str]) -> None:
    positions: dict[str, int] = {}
    for position, run_id in enumerate(ids, 1):
        check_id(run_id)
        if (first := positions.setdefault(run_id, position)) != position:
            raise InputError(
                f"items {first} and {position} both have the id {run_id!r}. Give every run an id of its own."
            )


def order(dependencies: dict[str, list[str]], known: Container[str] = ()) -> list[str]:
    """The ids in source order, except that each follows its dependencies. `known` ids exist already."""
    ids = list(dependencies)
    unmet = [0] * len(ids)
    dependents: dict[str, list[int]] = {}
    for index, (run_id, needs) in enumerate(dependencies.items()):
        for need in needs:
            if need in dependencies:
                unmet[index] += 1
                dependents.setdefault(need, []).append(index)
            elif need not in known:
                raise InputError(
                    f"run {run_id!r} depends on {need!r}, which is not in the batch."
                    + suggest(need, _most_alike(need, ids, but=run_id))
                )
    ready = [index for index, count in enumerate(unmet) if not count]
    ordered = []
    while ready:
        ordered.append(run_id := ids[heapq.heappop(ready)])
        for index in dependents.get(run_id, ()):
            unmet[index] -= 1
            if not unmet[index]:
                heapq.heappush(ready, index)
    if len(ordered) < len(ids):
        stuck = {run_id: dependencies[run_id] for run_id, count in zip(ids, unmet, strict=True) if count}
        raise InputError(f"depends_on has a cycle: {_show_cycle(stuck)}. Remove one of these dependencies.")
    return ordered


def _most_alike(name: str, ids: list[str], but: str) -> list[str]:
    """A shortlist, since comparing a name closely with every id of a large batch would stall a workflow."""
    others = (other for other in ids if other != but)
    return heapq.nsmallest(200, others, key=lambda other: -sum(map(str.__eq__, name, other)))


def _show_cycle(stuck: dict[str, list[str]]) -> str:
    visited: dict[str, int] = {}
    run_id = next(iter(stuck))
    while run_id not in visited:
        visited[run_id] = len(visited)
        run_id = next(need for need in stuck[run_id] if need in stuck)
    cycle = [repr(member) for member in [*list(visited)[visited[run_id] :], run_id]]
    if len(cycle) > 12:
        cycle[8:-3] = [f"({len(cycle) - 11} more)"]
    return " -> ".join(cycle)
