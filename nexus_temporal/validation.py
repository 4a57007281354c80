"""Checks a config against the code that is loaded, before anything runs."""

from nexus_temporal.agents import task
from nexus_temporal.config.models import RunInput
from nexus_temporal.errors import InputError
from nexus_temporal.middleware import configured
from nexus_temporal.prices import price_for
from nexus_temporal.sandboxing import access, providers, tools  # noqa: F401  (they register the built-in tools)


def check_code(config: RunInput) -> None:
    task.check(config)
    configured.check(config)
    if config.runtime_provider:
        providers.check(config.runtime_provider)
    if config.limits.max_cost is not None:
        check_prices(config, "limits.max_cost")


def check_prices(config: RunInput, limit: str) -> None:
    for name, client in config.openai_clients.items():
        if price_for(client) is None:
            raise InputError(
                f"{limit} needs the price of {client.model}, which is not known. Give it in dollars per "
                f"million tokens, as openai_clients.{name}.price: {{input: 1.25, output: 10}}."
            )
