"""An execution's accounts: the keys of its steps, what they used of its limits, and how it failed."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from nexus_temporal.config.models import CacheStats, RunInput
from nexus_temporal.errors import AbortError, FrameworkError, LimitError
from nexus_temporal.execution.branch import Branch, current_branch
from nexus_temporal.execution.deadlines import Deadlines
from nexus_temporal.execution.guard import World
from nexus_temporal.execution.notebook import Notebook
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.journal.past import Past
from nexus_temporal.journal.seed import Seed
from nexus_temporal.journal.step import STEP_VERSION, Step, StepKind, Usage, Waiting
from nexus_temporal.jsondata import digest
from nexus_temporal.runtime.context import current_node


class Ledger:
    def __init__(
        self,
        ticket: Ticket,
        config: RunInput,
        past: Past,
        notebook: Notebook,
        now: float,
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self.ticket, self.past, self.notebook = ticket, past, notebook
        self.seed = Seed(past)
        salt = digest(ticket.batch_id, ticket.forked_from or ticket.run_id)
        self.world = World(salt, now if past.clock_origin is None else past.clock_origin, self.fail)
        self.failure: BaseException | None = None
        self.errors: list[tuple[BaseException, Step, Waiting | None]] = []
        self.last_expiry: Step | None = None
        self.deadlines = Deadlines()
        self.ran_live = False  # in this attempt
        self.cache_stats = CacheStats()
        self.models: dict[str, None] = {}
        self.sandbox: dict[str, Any] | None = None
        self._limits, self._caching = config.limits, config.cache_config is not None
        self._on_failure = on_failure
        self._usage = Usage()
        self._calls = 0
        self._occurrences: Counter[str] = Counter()

    def fail(self, error: BaseException) -> BaseException:
        """End the run with `error` unless it has already failed, whatever its code catches."""
        if self.failure is None:
            self.failure = error
            self._on_failure(error)
        return error

    def draft(self, kind: StepKind, name: str, input: Any) -> tuple[Branch, Step]:
        """The step that the current branch is about to take."""
        if self.failure is not None:
            raise AbortError("the run has ended")
        branch, node = current_branch.get(), current_node.get()
        if branch is None:
            raise FrameworkError("this call has left its run's context", is_fatal=True)
        key = digest(branch.tip, kind, name, input)
        self._occurrences[key] += 1
        if self._occurrences[key] > 1:  # equal branches, such as samples of one prompt
            key = digest(key, self._occurrences[key])
        ticket = self.ticket
        return branch, Step(
            version=STEP_VERSION,
            id=digest(ticket.batch_id, ticket.run_id, ticket.execution, key),
            key=key,
            kind=kind,
            name=name,
            run_id=ticket.run_id,
            attempt=ticket.attempt,
            execution=ticket.execution,
            span=node.run_id if node else "1",
            input=input,
        )

    def count_call(self) -> None:
        self._calls += 1
        self._check("max_steps", self._calls)

    def time_left(self, branch: Branch) -> float | None:
        return None if self._limits.timeout is None else max(self._limits.timeout - branch.elapsed, 0.001)

    def is_own(self, step: Step) -> bool:
        """Whether this attempt performed the step, before a crash or since."""
        return (step.run_id, step.attempt) == (self.ticket.run_id, self.ticket.attempt)

    def accept(self, branch: Branch, draft: Step, step: Step, *, live: bool) -> None:
        """The task is about to see `step`."""
        own = self.is_own(step)
        if live:
            self.notebook.diverge()
        self.notebook.used(step, draft.span, replayed=not own)
        self.ran_live |= own
        self.world.now = max(self.world.now, step.finished)
        if step.workspace:
            self.sandbox = step.workspace.sandbox
        if step.kind == "model" and step.error is None:
            if step.tries > 1:
                self.deadlines.last_retried = step
            self.models[str(step.output.get("model") or step.name)] = None
            self.cache_stats.hits += step.cached
            self.cache_stats.misses += self._caching and own and not step.cached
        # A retry has the whole time again, or it would stop where the last attempt did.
        if own:
            branch.elapsed += step.duration
        if step.error is None:
            self._usage += step.usage or Usage()
            self._check("max_tokens", self._usage.total_tokens)
            self._check("max_cost", self._usage.cost or 0)
            self._check("timeout", branch.elapsed)

    def raised(self, error: BaseException, step: Step, remedy: Waiting | None) -> None:
        self.errors.append((error, step, remedy))

    def _check(self, name: str, used: float) -> None:
        limit = getattr(self._limits, name)
        if limit is not None and used > limit:
            message = f"the run passed limits.{name} of {limit:g}"
            raise self.fail(LimitError(message, context={"limit": name}))
