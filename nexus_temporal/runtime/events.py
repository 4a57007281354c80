"""What a listener is given, and the matchers that choose what it hears."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nexus_temporal.runtime.context import RunContext


@dataclass(frozen=True, slots=True)
class EventTrace:
    group_id: str
    run_id: str
    parent_run_id: str | None


@dataclass(slots=True)
class EventMeta:
    name: str
    path: str
    time: float
    creator: Any  # the tool, agent or other instance behind the node
    context: dict[str, Any]
    is_lifecycle: bool
    node: "RunContext | None"  # None for an emitter outside any run

    @property
    def trace(self) -> EventTrace | None:
        node = self.node
        return EventTrace(node.group_id, node.run_id, node.parent_id) if node else None


class StartEvent:
    """Edit or replace `input`, or set `output` (to None too) to answer in place of the body."""

    output: Any = None

    def __init__(self, input: dict[str, Any]) -> None:
        self.input = input

    @property
    def answered(self) -> bool:
        return "output" in vars(self)

    def __repr__(self) -> str:
        return f"StartEvent({vars(self)})"


@dataclass(frozen=True)
class SuccessEvent:
    input: dict[str, Any]
    output: Any


@dataclass(frozen=True)
class ErrorEvent:
    input: dict[str, Any]
    error: BaseException


@dataclass(frozen=True)
class FinishEvent:
    input: dict[str, Any]
    output: Any
    error: BaseException | None


Predicate = Callable[[EventMeta], object]
Matcher = str | re.Pattern[str] | Predicate


@dataclass(frozen=True)
class LifecycleMatcher:
    """Matches lifecycle events at any depth: by name, by the node's instance, or by its parent's id."""

    name: str | None = None
    instance: Any = None
    parent_run_id: str | None = None

    def __call__(self, meta: EventMeta) -> bool:
        return (
            meta.is_lifecycle
            and meta.node is not None
            and self.name in (None, meta.name)
            and (self.instance is None or self.instance is meta.creator)
            and self.parent_run_id in (None, meta.node.parent_id)
        )


def compile_matcher(matcher: Matcher) -> tuple[Predicate, bool]:
    """The matcher as a function, and whether it hears nested nodes by default."""
    if isinstance(matcher, re.Pattern):
        return lambda meta: matcher.search(meta.path), True
    if callable(matcher):
        return matcher, isinstance(matcher, LifecycleMatcher)
    if matcher in ("*", "*.*"):
        return lambda meta: True, matcher == "*.*"
    if not isinstance(matcher, str) or not matcher or "*" in matcher:
        raise ValueError(
            f'{matcher!r} would match no event: use "*", "*.*", a name, a path, re.compile(...) or a function'
        )
    if "." in matcher:
        return lambda meta: meta.path == matcher, True
    return lambda meta: meta.name == matcher, False
