"""`${...}` in a config, in OmegaConf's grammar.

OmegaConf parses and evaluates each expression, but the lookups are answered here, from plain data. That
keeps free text and API keys unresolved, and costs nothing for the values that have no expression.
"""

import functools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nexus_temporal.config.files import MAX_CHARACTERS
from nexus_temporal.config.keys import ApiKey, names_a_key, stray_key
from nexus_temporal.config.tree import (
    MAX_DEPTH,
    TOO_DEEP,
    KeyPath,
    dotted,
    is_api_key,
    is_free_text,
    strings,
)
from nexus_temporal.errors import InputError
from nexus_temporal.runtime.registry import suggest

MAX_REFERENCED_VALUES = 100_000

_ESCAPE = r"For the text itself, such as a shell variable, write \${."


def interpolate(
    config: dict[str, Any],
    *,
    file: Mapping[str, Any] | None = None,
    settled: Collection[str] = (),
    allowed_env: Collection[str] | None = None,
) -> dict[str, Any]:
    """Copy a run's config with its expressions resolved.

    They may refer to its own keys, and to those of the batch `file`. Strings in `settled` were resolved
    before and stay as they are. With `allowed_env`, only keys and those variables can be read.
    """
    resolver = _Resolver({**(file or {}), **config}, settled, allowed_env)
    resolved: dict[str, Any] = resolver.value(config, ())
    if resolver.variables:
        keys = [ApiKey.parse(text) for path, text in strings(resolved) if is_api_key(path)]
        key_variables = [name for key in keys if key for name in key.variables]
        for name, path in resolver.variables.items():
            if name in key_variables:
                raise stray_key(path, f"the API key in {name}")
    return resolved


def expressions(config: dict[str, Any]) -> frozenset[str]:
    """The strings in a config that `interpolate` would not leave alone."""
    return frozenset(
        text for path, text in strings(config) if ("${" in text or text == "???") and not is_api_key(path)
    )


class _NoSuchKeyError(InputError):
    pass


class _Resolver:
    def __init__(
        self, root: dict[str, Any], settled: Collection[str], allowed_env: Collection[str] | None
    ) -> None:
        self.root = root
        self.settled = settled
        self.allowed_env = allowed_env
        self.variables: dict[str, KeyPath] = {}  # each one read, and where it went
        self.open: list[KeyPath] = []  # the expressions being evaluated, outermost first
        self.values = self.characters = 0

    def value(self, value: Any, path: KeyPath) -> Any:
        if self.open:
            self._count(value)
        if is_free_text(path):
            return value
        if len(path) > MAX_DEPTH:
            raise InputError(f"{dotted(path[:3])} {TOO_DEEP}.")
        if isinstance(value, dict):
            return {key: self.value(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or value in self.settled:
            return value
        if value == "???":
            raise InputError(f"{dotted(path)} is ???, which asks for a value. Add {dotted(path)}=VALUE.")
        if "${" not in value or (is_api_key(path) and ApiKey.parse(value)):
            return value
        return self._evaluate(value, path)

    def _count(self, value: Any) -> None:
        self.values += 1
        self.characters += len(value) if isinstance(value, str) else 0
        if self.values > MAX_REFERENCED_VALUES or self.characters > MAX_CHARACTERS:
            raise InputError(
                f"{dotted(self.open[0])}: its references pass the limit of {MAX_REFERENCED_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters. Refer to less."
            )

    def _evaluate(self, text: str, path: KeyPath) -> Any:
        from omegaconf.errors import OmegaConfBaseException
        from omegaconf.grammar_visitor import GrammarVisitor

        if path in self.open:
            raise InputError(f"{' -> '.join(map(dotted, [*self.open, path]))}: a value refers to itself.")
        self.open.append(path)
        try:
            visitor = GrammarVisitor(lambda key, _: self._look_up(key.raw, key.parts), self._call, memo=None)
            return visitor.visit(_parse_tree(text))
        except RecursionError:
            raise InputError(f"{dotted(self.open[0])}: its references are nested too deeply.") from None
        except OmegaConfBaseException as error:
            reason = "" if is_api_key(path) else f" ({str(error).splitlines()[0][:200]})"
            raise InputError(f"{dotted(path)} has a ${{...}} that is not valid{reason}. {_ESCAPE}") from None
        finally:
            self.open.pop()

    def _look_up(self, reference: str, parts: Sequence[str]) -> Any:
        here = self.open[-1]
        name = reference.lstrip(".")
        dots = len(reference) - len(name)
        keys = [*here[:-dots], *parts]
        node: Any = self.root
        path: KeyPath = ()
        is_resolved = False
        for key in keys:
            if isinstance(node, str) and not is_resolved:
                node, is_resolved = self.value(node, path), True
            if isinstance(node, list | tuple) and str(key).isdecimal() and int(key) < len(node):
                key = int(key)
            elif not isinstance(node, dict) or key not in node:
                if is_api_key(here):
                    raise _NoSuchKeyError(f"{dotted(here)} refers to no key. Write ${{oc.env:NAME}}.")
                hint = suggest(str(key), map(str, node)) if path and isinstance(node, dict) else ""
                raise _NoSuchKeyError(
                    f"{dotted(here)} refers to ${{{reference}}}, which is not a key of this config.{hint} "
                    f"For an environment variable write ${{oc.env:{name}}}. {_ESCAPE}"
                )
            node, path = node[key], (*path, key)
        if is_api_key(path) and not is_api_key(here):
            raise stray_key(here, f"the API key of {dotted(path)}")
        return node if is_resolved else self.value(node, path)

    def _call(self, name: str, args: tuple[Any, ...], args_str: tuple[str, ...]) -> Any:
        from omegaconf import OmegaConf

        here = self.open[-1]
        if is_api_key(here):
            if name != "oc.env":
                raise InputError(f"{dotted(here)} must be ${{oc.env:NAME}}, another key or the key itself.")
            return "${oc.env:" + ",".join("null" if arg is None else str(arg) for arg in args) + "}"
        if name == "oc.env" and len(args) in (1, 2):
            return self._variable(str(args[0]), args[1:])
        if name == "oc.select" and len(args) in (1, 2):
            try:
                return self._look_up(str(args[0]), re.findall(r"[^.\[\]]+", str(args[0])))
            except _NoSuchKeyError:
                return args[1] if args[1:] else None
        if self.allowed_env is not None or not OmegaConf.has_resolver(name):
            raise InputError(
                f"{dotted(here)} uses ${{{name}:...}}, which is not an available resolver. "
                f"For an environment variable write ${{oc.env:NAME,default}}. {_ESCAPE}"
            )
        arguments = ",".join(f"${{args[{index}]}}" for index in range(len(args)))
        call = OmegaConf.create({"args": list(args), "result": f"${{{name}:{arguments}}}"})
        return OmegaConf.to_container(call, resolve=True)["result"]  # type: ignore[index, call-overload]

    def _variable(self, name: str, default: tuple[Any, ...]) -> str | None:
        here = self.open[-1]
        if names_a_key(name) or any(map(is_api_key, self.open)):
            raise stray_key(here, f"the API key in {name}")
        if self.allowed_env is not None and name not in self.allowed_env:
            raise forbidden_variable(here, name)
        self.variables[name] = here
        if name in os.environ:
            return os.environ[name]
        if not default:
            raise unset_variable(here, name)
        return None if default[0] is None else str(default[0])


def forbidden_variable(path: KeyPath, name: str) -> InputError:
    return InputError(
        f"{dotted(path)} reads the variable {name}, which this worker does not allow. "
        f"Start the worker with --env {name}."
    )


def unset_variable(path: KeyPath, name: str) -> InputError:
    return InputError(
        f"{dotted(path)} needs the environment variable {name}, which is not set. "
        f"Set it, or give a default as in ${{oc.env:{name},default}}."
    )


@functools.lru_cache(maxsize=256)
def _parse_tree(text: str) -> Any:
    from omegaconf.grammar_parser import parse

    return parse(text)
