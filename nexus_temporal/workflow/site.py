"""What a worker offers the workflows that it runs, besides activities."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from temporalio import workflow

from nexus_temporal.agents import task
from nexus_temporal.config.models import RunInput
from nexus_temporal.config.problems import at, parse
from nexus_temporal.config.secrets import Secrets
from nexus_temporal.errors import InputError
from nexus_temporal.runtime.executor import Token
from nexus_temporal.runtime.run import Middleware
from nexus_temporal.validation import check_code


def this_process() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


@dataclass
class Site:
    secrets: Secrets
    has_store: bool
    identity: str
    # None on a command's private worker, which serves only that command.
    modules: Collection[str] | None = None
    middleware: Sequence[Middleware] = ()
    echo: Callable[[str], None] = lambda text: None
    watchers: dict[str, Callable[[Token], None]] = field(default_factory=dict)  # by step id
    cancellers: dict[str, Callable[[], object]] = field(default_factory=dict)  # of running activities
    cancelled: set[str] = field(default_factory=set)
    loop: asyncio.AbstractEventLoop | None = None

    @property
    def heartbeat_timeout(self) -> timedelta:
        # A private worker dies with its server, so there this only finds a task that was lost on the way.
        return timedelta(seconds=60 if self.modules is None else 20)

    def cancel(self, step_id: str) -> None:
        """Stop a step's activity if it runs here, without the wait for its next heartbeat."""
        self.cancelled.add(step_id)
        if self.loop and (cancel := self.cancellers.get(step_id)):
            self.loop.call_soon_threadsafe(cancel)

    def admit(self, data: Any, place: str, *, is_resolved: bool) -> RunInput:
        """Parse a submitted config, or raise InputError if this worker cannot or may not run it."""
        if not is_resolved and isinstance(data, dict):
            with at(place):
                data = self.secrets.interpolate(data)
        config = parse(RunInput, data, place)
        if self.modules is None:
            with contextlib.suppress(InputError):  # a retry may need no key; this only learns what to mask
                self.secrets.check(config)
            return config
        with at(place):
            for module in task.modules(config):
                if module not in self.modules:
                    raise InputError(
                        f"this worker was not started with the module {module}: add --import {module}."
                    )
            cache = PurePath(config.cache_config.file_path if config.cache_config else "")
            if cache.is_absolute() or ".." in cache.parts:
                raise InputError("cache_config.file_path must be inside the worker's folder.")
            self.secrets.check(config)
            check_code(config)
        return config


sites: dict[tuple[str, str], Site] = {}  # by namespace and task queue


def this_site() -> Site:
    info = workflow.info()
    return sites[info.namespace, info.task_queue]
