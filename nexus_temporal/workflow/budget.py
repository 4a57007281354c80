"""A batch's budget of tokens and dollars."""

from nexus_temporal.config.models import BatchConfig
from nexus_temporal.journal.step import Usage

_UNREPORTED_SHARE = 0.05  # of the budget, over all running runs together


def exhausted(config: BatchConfig, spent: Usage) -> str | None:
    for name, used in (("max_tokens", spent.total_tokens), ("max_cost", spent.cost or 0)):
        if (limit := getattr(config, name)) is not None and used >= limit:
            return f"The batch has reached its budget, batch_config.{name}={limit}. Resume with a higher one."
    return None


def grain(config: BatchConfig) -> Usage | None:
    """How much a run may spend before it tells the batch."""
    share = _UNREPORTED_SHARE / config.max_concurrent
    tokens = max(int(config.max_tokens * share), 1) if config.max_tokens else 0
    return Usage(tokens, cost=(config.max_cost or 0) * share) if tokens or config.max_cost else None
