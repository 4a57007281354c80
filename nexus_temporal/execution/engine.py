"""The executor behind every run: a call gets its recorded step if the past has one, and else runs live."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

from nexus_temporal.config.models import RunInput
from nexus_temporal.errors import EndpointError, EndpointRefusedError, FrameworkError, LimitError
from nexus_temporal.execution.branch import Branch
from nexus_temporal.execution.flights import Flights
from nexus_temporal.execution.ledger import Ledger
from nexus_temporal.execution.sequencer import LIVE_RESULT
from nexus_temporal.execution.waits import Waits
from nexus_temporal.journal import tokens
from nexus_temporal.journal.calls import Call, ModelCall, ToolCall
from nexus_temporal.journal.seed import needs_resolving, unknown_outcome
from nexus_temporal.journal.step import Decision, Step, Usage
from nexus_temporal.journal.transcript import Transcripts
from nexus_temporal.jsondata import digest, dumps, loads, plain
from nexus_temporal.runtime.error_records import revive
from nexus_temporal.runtime.executor import ModelReply, RunInfo, Token, ToolSpec
from nexus_temporal.sandboxing.tools import effects_for


class Engine:
    def __init__(self, config: RunInput, ledger: Ledger, flights: Flights, waits: Waits) -> None:
        ticket = ledger.ticket
        self.config = config
        self.info = RunInfo(ticket.batch_id, ticket.run_id, ticket.attempt, ticket.epoch)
        self.transcripts = Transcripts()
        self._ledger, self._flights, self._waits = ledger, flights, waits
        self._replies = {step.id: step.output for step in ledger.past.steps if step.kind == "model"}
        self._occurrences: Counter[str] = Counter()
        self._sandbox = asyncio.Lock()
        self._workspace = ""

    @property
    def replaying(self) -> bool:
        return self._flights.backend.replaying or self._ledger.notebook.catching_up

    def fail(self, error: BaseException) -> None:
        self._ledger.fail(error)

    async def wait(
        self, kind: Literal["approval", "event"], name: str, arguments: Any, timeout: float | None
    ) -> Decision | None:
        target = self._nth(kind, name, arguments) if kind == "approval" else name
        return await self._waits.for_decision(kind, name, target, arguments, timeout)

    async def call_tool(self, tool: ToolSpec, arguments: dict[str, Any]) -> Any:
        if self.config.runtime_provider is None:
            return await self._call_tool(tool, arguments)
        async with self._sandbox:  # each call must start from one known snapshot
            return await self._call_tool(tool, arguments)

    async def _call_tool(self, tool: ToolSpec, arguments: dict[str, Any]) -> Any:
        provider = self.config.runtime_provider
        branch, draft = self._ledger.draft("tool", tool.name, arguments)
        draft.effects, draft.source = effects_for(tool, provider), tool.source
        draft.effect_key = self._nth("tool", tool.name, arguments)

        def call() -> Call:
            details = ToolCall(
                tool.reference,
                tool.timeout,
                self.info.batch_id,
                self.info.epoch,
                idempotency_key=digest(self.info.batch_id, self.info.run_id, draft.effect_key),
                local=tool.local,
                provider=provider.model_dump() if provider else None,
                workspace=self._workspace,
            )
            return Call(draft, tool.retries, tool=details)

        step = await self._step(branch, draft, call)
        if step.workspace:
            self._workspace = step.workspace.after
        return self._result(draft, step)

    async def call_model(
        self,
        client: str,
        request: dict[str, Any],
        messages: list[Any],
        on_token: Callable[[Token], None] | None,
    ) -> ModelReply:
        head, head_delta = self.transcripts.follow([request])
        thread, delta = self.transcripts.follow(messages)
        branch, draft = self._ledger.draft("model", client, {"request": head.tip, "messages": thread.tip})
        settings = self.config.openai_clients[client]
        details = ModelCall({}, head_delta, delta, thread.step_id)
        if cache := self.config.cache_config:
            fork = self.info.run_id if self._ledger.ticket.forked_from else None
            details.cache_file = cache.file_path
            details.cache_key = self._nth("cache", settings.base_url, draft.input, self.info.epoch, fork)

        def call() -> Call:
            details.client = settings.model_dump(exclude={"request_args"}, exclude_defaults=True)
            return Call(draft, settings.max_retries, model=details)

        try:
            step = await self._step(branch, draft, call, on_token)
        except asyncio.CancelledError:
            if failure := self._ledger.deadlines.endpoint_failure(self._ledger.last_expiry, draft):
                self.fail(failure)
            raise
        self.transcripts.keep(head, step.id)
        self.transcripts.keep(thread, step.id)
        completion = self._result(draft, step)
        if tokens.FIELD in completion:
            self._replies[step.id] = loads(dumps(completion))  # the task may edit its own copy
            completion = tokens.expand(completion, self._replies.__getitem__)
        return ModelReply(completion, step.usage or Usage(), step.duration)

    async def _step(
        self,
        branch: Branch,
        draft: Step,
        call: Callable[[], Call],
        on_token: Callable[[Token], None] | None = None,
    ) -> Step:
        ledger, flights = self._ledger, self._flights
        ledger.count_call()
        recorded = ledger.seed.claim(draft, self._workspace)
        with ledger.deadlines.awaiting(branch, draft, is_recorded=recorded is not None):
            if recorded:
                await flights.turn(recorded.order)
                step = recorded.step
            else:
                await flights.ready_to_start()
                if given := draft.effects != "none" and ledger.seed.given_result(draft):
                    ledger.notebook.add(step := given)
                else:
                    step = await self._live(branch, call(), on_token)
                await flights.turn(LIVE_RESULT)
        ledger.accept(branch, draft, step, live=recorded is None)
        branch.append(draft.key, step.digest)
        return step

    async def _live(self, branch: Branch, call: Call, on_token: Callable[[Token], None] | None) -> Step:
        draft, ledger = call.step, self._ledger
        if draft.effects != "none" and (objection := ledger.seed.objection(draft)):
            raise ledger.fail(objection)
        draft.started = self._flights.backend.now()
        call.time_left = ledger.time_left(branch)
        try:
            step = await self._flights.perform(call, on_token)
        except EndpointRefusedError as refusal:
            self._flights.pause(refusal.message)
            await self._flights.ready_to_start()  # never returns: the call is made when the batch resumes
            raise
        if step.status == "started":
            reason = step.error.message if step.error else "was cut off"
            raise ledger.fail(unknown_outcome(draft, reason, step))
        return step

    def _result(self, draft: Step, step: Step) -> Any:
        if step.error is None:
            return step.output
        error = revive(step.error)
        self._ledger.raised(error, step, needs_resolving(draft, step) if step.effects == "once" else None)
        if FrameworkError.is_fatal(error) or isinstance(error, EndpointError | LimitError):
            self.fail(error)
        raise error

    def _nth(self, *what: Any) -> str:
        """A key for the nth time that the run has asked for `what`, wherever in the run that is."""
        base = digest(*plain(what))
        self._occurrences[base] += 1
        return digest(base, self._occurrences[base])
