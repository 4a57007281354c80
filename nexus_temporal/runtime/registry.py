"""The names that a config may use. Nothing here imports a module, since workflow code cannot."""

import difflib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from nexus_temporal.errors import InputError

Kind = Literal["task", "agent", "tool", "middleware", "processor", "provider"]

_entries: dict[Kind, dict[str, dict[str, Any]]] = {}  # kind -> name -> module -> object


def register(kind: Kind, name: str, obj: Any) -> None:
    """Make `obj` known by `name`, in place of whatever its module registered under that name before."""
    _entries.setdefault(kind, {}).setdefault(name, {})[obj.__module__] = obj


def modules() -> set[str]:
    """Those that have registered anything."""
    return {module for names in _entries.values() for by_module in names.values() for module in by_module}


def find(kind: Kind, name: str, imports: Sequence[str] = ()) -> Any:
    """Look up a registered name or `module:function`. `imports` decide between equal names."""
    entries = _entries.get(kind, {})
    if ":" in name:
        return _find_in_module(kind, *name.rsplit(":", 1))
    if name not in entries:
        raise InputError(
            f"unknown {kind} {name!r}.{suggest(name, entries)} "
            f"For a {kind} of your own, list its module under `imports`."
        )
    candidates = entries[name]
    modules = list(candidates)
    if len(modules) > 1:
        modules = (
            [module for module in modules if module in imports]
            or [module for module in modules if _is_exported(candidates[module], imports)]
            or [module for module in modules if not module.startswith("nexus_temporal.")]
            or modules
        )
    if len(modules) > 1:
        choices = " or ".join(f"{module}:{name}" for module in sorted(modules))
        raise InputError(f"several modules define the {kind} {name!r}. Write {choices}.")
    return candidates[modules[0]]


def _is_exported(obj: Any, imports: Sequence[str]) -> bool:
    loaded = [sys.modules[module] for module in imports if module in sys.modules]
    return any(value is obj for module in loaded for value in vars(module).values())


def _find_in_module(kind: Kind, module: str, name: str) -> Any:
    entries = _entries.get(kind, {})
    if module in entries.get(name, ()):
        return entries[name][module]
    if module not in sys.modules:
        raise InputError(
            f"the {kind} '{module}:{name}' is in a module that is not loaded. "
            f"List {module} under `imports`, and start workers with `--import {module}`."
        )
    # Only what was registered counts, or a config could call any function, such as os:system.
    found = vars(sys.modules[module]).get(name)
    if any(obj is found for modules in entries.values() for obj in modules.values()):
        return found
    hint = suggest(name, [known for known, modules in entries.items() if module in modules])
    raise InputError(f"{module} has no registered {kind} {name!r}.{hint}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that gives the nearest valid name or else lists some."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(names[:20])}." if names else ""
