"""A run's sandbox: its providers, its tools, and the snapshots that make its files durable."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Once this package is loaded, `from nexus_temporal import sandbox` gives it, not the function."""

    def __call__(self) -> Any:
        from nexus_temporal.sandbox.access import sandbox

        return sandbox()


sys.modules[__name__].__class__ = _Callable
