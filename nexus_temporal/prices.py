"""What a model's tokens cost."""

import functools
from collections.abc import Callable

from nexus_temporal.config.models import ClientConfig, Price

# From input tokens, how many of them were cached, and output tokens, to dollars.
Tariff = Callable[[int, int, int], float]


def price_for(client: ClientConfig) -> Tariff | None:
    """The config's price, else the provider's list price. The first look-up of a list price is slow."""
    if client.price is not None:
        return functools.partial(_flat_cost, client.price)
    # Providers are all on HTTPS, so a local server never pays for loading their prices.
    return _list_price(client.base_url, client.model) if client.base_url.startswith("https:") else None


def _flat_cost(price: Price, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
    cached_rate = price.input if price.cached_input is None else price.cached_input
    fresh_tokens = input_tokens - cached_tokens
    return (fresh_tokens * price.input + cached_tokens * cached_rate + output_tokens * price.output) / 1e6


@functools.cache
def _list_price(base_url: str, model: str) -> Tariff | None:
    from genai_prices import Usage, calc_price

    # Asked for each reply, since rates may depend on the prompt's length and the time of day.
    def cost(input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        usage = Usage(input_tokens=input_tokens, cache_read_tokens=cached_tokens, output_tokens=output_tokens)
        return float(calc_price(usage, model, provider_api_url=base_url).total_price)

    try:
        cost(1, 0, 1)
    except LookupError:
        return None
    return cost
