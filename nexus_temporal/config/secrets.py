"""Keeps API keys out of stored configs, and finds them again on the worker."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nexus_temporal.config import interpolation
from nexus_temporal.config.keys import DEFAULT_VARIABLE, ApiKey, refuse_stray_keys
from nexus_temporal.config.models import OPENAI_BASE_URL, ClientConfig, RunInput
from nexus_temporal.config.tree import KeyPath, dotted
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import digest
from nexus_temporal.redaction import remember_secret


class Secrets:
    """`file` holds literal keys; a cluster has none. `allowed_env` of None allows every variable."""

    def __init__(self, file: Path | None, allowed_env: Collection[str] | None = None) -> None:
        self._file = file
        self._allowed_env = None if allowed_env is None else {*allowed_env, DEFAULT_VARIABLE}
        self._saved = self._read()
        self._sealed: dict[str, str] = {}
        self._names: dict[tuple[str, str, str], str] = {}

    def seal(self, config: RunInput) -> RunInput:
        """The config as it may be stored: each literal key is replaced by a reference."""
        self._refuse_stray_keys(config)
        sealed = {}
        for name, client in config.openai_clients.items():
            key = _key_of(client, _place(name))
            if literal := key.secret_literal:
                self._refuse_without_file(name)
                reference = key.reference_to(self._store(name, client.base_url, literal))
                sealed[name] = client.model_copy(update={"api_key": reference})
        if not sealed:
            return config
        return config.model_copy(update={"openai_clients": config.openai_clients | sealed})

    def save(self) -> None:
        """Write the keys sealed so far, in one step, to a file that only its owner can read."""
        if self._file is None or not self._sealed:
            return
        self._saved = self._read() | self._sealed
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._file.parent) as folder:
            draft = Path(folder, "keys")
            draft.touch(mode=0o600)
            with draft.open("w") as output:
                json.dump(self._saved, output)
                output.flush()
                os.fsync(output.fileno())
            draft.replace(self._file)

    def resolve(self, client: ClientConfig) -> str | None:
        """The key to send to this client's endpoint, if any."""
        if _key_of(client, ("api_key",)).stored:
            self._saved = self._read()  # another command may have corrected it
        return self._find(client, ("api_key",))

    def check(self, config: RunInput) -> None:
        """Make every refusal of `seal` and `resolve`, reading nothing but the environment."""
        self._refuse_stray_keys(config)
        for name, client in config.openai_clients.items():
            if _key_of(client, _place(name)).secret_literal:
                self._refuse_without_file(name)
            self._find(client, _place(name))

    def interpolate(self, data: dict[str, Any]) -> dict[str, Any]:
        """Resolve `${...}` in a config that reached the worker as plain JSON."""
        return interpolation.interpolate(data, allowed_env=self._allowed_env)

    def _find(self, client: ClientConfig, place: KeyPath) -> str | None:
        key = _key_of(client, place)
        for name in key.variables:
            if self._allowed_env is not None and name not in self._allowed_env:
                raise interpolation.forbidden_variable(place, name)
        value = next(filter(None, map(_from_environment, key.variables)), key.literal)
        if value is None and key.stored:
            value = self._sealed.get(key.stored) or self._saved.get(key.stored)
            if value is None:
                raise InputError(
                    f"{dotted(place)} was given as a literal, which is never kept in the results file, and "
                    "the folder that held it is not here. Give the source again, or add the override "
                    "'openai_clients.NAME.api_key=${oc.env:VARIABLE}'."
                )
        if value is None:
            raise interpolation.unset_variable(place, key.variables[0])
        _remember(value)
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{dotted(place)} has a line break or a non-ASCII character. Copy it again.")
        return value or None

    def mask(self, key: ApiKey) -> None:
        """Keep this key out of all that the process writes, whether or not it is used."""
        variables = [v for v in key.variables if self._allowed_env is None or v in self._allowed_env]
        for value in (key.literal, self._saved.get(key.stored or ""), *map(_from_environment, variables)):
            _remember(value)

    def _refuse_stray_keys(self, config: RunInput) -> None:
        for name, client in config.openai_clients.items():
            self.mask(_key_of(client, _place(name)))
        _remember(_from_environment(DEFAULT_VARIABLE))
        refuse_stray_keys(config)

    def _refuse_without_file(self, client: str) -> None:
        if self._file is None:
            raise InputError(
                f"{dotted(_place(client))} is a literal key, which would be written to Temporal's history. "
                "Write ${oc.env:NAME} instead, set NAME where the workers run, and start them with "
                "--env NAME. For an endpoint that needs no key, leave api_key out."
            )

    def _store(self, client: str, base_url: str, literal: str) -> str:
        """Name a literal. A corrected key takes the old one's name, but never that of another endpoint's."""
        if (client, base_url, literal) not in self._names:
            prefix = f"{re.sub(r'[^a-zA-Z0-9_]', '_', client)}-{digest(client, base_url)[:8]}-"
            same = (name for name, key in self._saved.items() if key == literal and name.startswith(prefix))
            counted = (f"{prefix}{count}" for count in itertools.count(1))
            name = next(name for name in itertools.chain(same, counted) if name not in self._sealed)
            self._sealed[name] = literal
            self._names[client, base_url, literal] = name
        return self._names[client, base_url, literal]

    def _read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._file.read_bytes())) if self._file else {}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError):
            raise InputError(
                f"cannot read the API keys in {self._file}. Run this as the file's owner, "
                "or delete the file and give the source again."
            ) from None


def _place(client: str) -> KeyPath:
    return ("openai_clients", client, "api_key")


def _key_of(client: ClientConfig, place: KeyPath) -> ApiKey:
    if client.api_key is None:
        # OpenAI's key must not be sent to whatever other server a config names.
        trusted = (OPENAI_BASE_URL, os.environ.get("OPENAI_BASE_URL", "").rstrip("/"))
        return ApiKey((DEFAULT_VARIABLE,) if client.base_url.rstrip("/") in trusted else (), literal="")
    if key := ApiKey.parse(client.api_key):
        return key
    raise InputError(f"{dotted(place)} must be the key itself or one ${{oc.env:NAME}}, with nothing added.")


def _from_environment(name: str) -> str:
    return os.environ.get(name, "").strip()


def _remember(value: str | None) -> None:
    if secret := ApiKey(literal=value).secret_literal:
        remember_secret(secret)
