"""Every scenario, by name. Importing this module also registers the tools that they call."""

from tests.runtime import scenarios_events, scenarios_middleware, scenarios_run
from tests.runtime.support import SCENARIOS

__all__ = ["SCENARIOS", "scenarios_events", "scenarios_middleware", "scenarios_run"]
