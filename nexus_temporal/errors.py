"""The exception tree."""

from typing import Any, ClassVar

from nexus_temporal.journal.step import FailureKind

# The attribute under which a wrapped or revived exception keeps the ErrorRecord that it stands for.
ORIGIN = "__nexus_origin__"


class InputError(Exception):
    """Bad input or usage. The message names the file, the place and the fix; a command exits with 2."""


class StoppedError(Exception):
    """The batch has paused or had to stop, and can be resumed."""


class FrameworkError(Exception):
    """An error inside a run. A fatal one ends the run; only a retryable one is tried again."""

    failure_kind: ClassVar[FailureKind] = "task"
    fatal = False
    retryable = True

    def __init__(
        self,
        message: str = "",
        *,
        is_fatal: bool | None = None,
        is_retryable: bool | None = None,
        context: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.context = context or {}
        if is_fatal is not None:
            self.fatal = is_fatal
        if is_retryable is not None:
            self.retryable = is_retryable

    @staticmethod
    def is_fatal(error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return any(map(FrameworkError.is_fatal, error.exceptions))
        flags = error if isinstance(error, FrameworkError) else vars(error).get(ORIGIN)
        return flags is not None and flags.fatal

    @staticmethod
    def is_retryable(error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return all(map(FrameworkError.is_retryable, error.exceptions))
        flags = error if isinstance(error, FrameworkError) else vars(error).get(ORIGIN)
        return isinstance(error, Exception) if flags is None else flags.retryable and not flags.fatal

    @staticmethod
    def ensure(error: BaseException) -> "FrameworkError":
        """`error` as a FrameworkError that explains itself as the original would."""
        from nexus_temporal.runtime.error_records import wrap  # which imports this module

        return error if isinstance(error, FrameworkError) else wrap(error)

    def explain(self, *, where: bool = False) -> str:
        """The chain of causes, capped and without secrets. `where` adds the user's own frames."""
        from nexus_temporal.runtime.error_records import explain

        return explain(self, where=where)


class AbortError(FrameworkError):
    """The node's abort signal fired."""

    failure_kind = "cancelled"
    retryable = False


class DeterminismError(FrameworkError):
    """A task or agent did something that replay could not repeat."""

    fatal = True
    retryable = False


class LimitError(FrameworkError):
    """The run reached one of its `limits`; `context["limit"]` says which."""

    failure_kind = "limit"
    fatal = True
    retryable = False


class UnknownOutcomeError(FrameworkError):
    """A side effect may have happened already, and only `nexus resolve` can decide."""

    failure_kind = "unknown_outcome"
    fatal = True
    retryable = False


class EndpointError(FrameworkError):
    """The model's endpoint failed. `context` may hold `status` and `retry_after` (seconds)."""

    failure_kind = "endpoint"


class EndpointRefusedError(EndpointError):
    """A wrong key, an unknown model or exhausted quota: every call would fail, so the batch pauses."""

    retryable = False


class ContextOverflowError(FrameworkError):
    """The request does not fit the model's context window."""

    retryable = False


class ToolError(FrameworkError):
    failure_kind = "tool"


class ToolArgumentsError(ToolError):
    """The arguments do not fit the tool, so it did not run."""

    retryable = False


class ToolTimeoutError(ToolError):
    """The tool did not return within its `timeout`."""


class ToolRejectedError(ToolError):
    """A person rejected the call, or its approval deadline passed."""

    retryable = False


class ToolOutputTooLargeError(ToolError):
    """The tool ran, but its result is too large to keep. `context` has its `head` and `size`."""

    retryable = False
