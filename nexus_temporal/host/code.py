"""Loads users' modules, under the guard."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from nexus_temporal.agents import task
from nexus_temporal.config.models import RunInput
from nexus_temporal.errors import InputError
from nexus_temporal.execution import guard
from nexus_temporal.runtime import registry
from nexus_temporal.runtime.error_records import explain
from nexus_temporal.sandboxing import providers
from nexus_temporal.validation import check_code


class MissingModuleError(InputError):
    pass


def search(folders: Iterable[str | Path]) -> None:
    """Look for modules in these folders first, and in the current one."""
    guard.install()
    here = [] if str(Path.cwd()) in sys.path else [str(Path.cwd())]
    sys.path[:] = dict.fromkeys([*map(str, folders), *here, *sys.path])


def load(modules: Iterable[str]) -> None:
    for module in modules:
        if module in sys.modules:
            continue
        try:
            importlib.import_module(module)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                raise MissingModuleError(
                    f"there is no module {module!r} beside the config or in the current folder. "
                    "Name it as in an import statement, without .py."
                ) from None
            raise InputError(f"importing {module} failed:\n{explain(error, where=True)}") from None


def cover_registered() -> None:
    guard.cover(registry.modules())


def check_loadable(config: RunInput) -> None:
    load(task.modules(config))
    check_code(config)
    cover_registered()


def check_runnable_here(config: RunInput) -> None:
    load(task.modules(config))
    check_code(config)
    if config.runtime_provider:
        providers.check_installed(config.runtime_provider)
