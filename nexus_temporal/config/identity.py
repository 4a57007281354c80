"""Whether a config has changed in a way that could change its result."""

from nexus_temporal.config.models import RunInput
from nexus_temporal.jsondata import digest

_DELIVERY_ONLY = {"api_key", "api_key_header", "timeout", "rpm", "max_retries"}


def config_digest(config: RunInput) -> str:
    # Defaults are left out so that a field added by a later release changes no stored digest.
    data = config.model_dump(exclude_defaults=True, exclude={"openai_clients": {"__all__": _DELIVERY_ONLY}})
    return digest(data)
