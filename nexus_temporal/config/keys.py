"""The forms of an `api_key`, and the other roads by which a key could get into a stored config."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from nexus_temporal.config.models import RunInput
from nexus_temporal.config.tree import KeyPath, dotted, is_api_key, strings
from nexus_temporal.errors import InputError
from nexus_temporal.redaction import redact

DEFAULT_VARIABLE = "OPENAI_API_KEY"

_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)\s*(?:,\s*(.*?)\s*)?\}", re.DOTALL)
_STORED = re.compile(r"\$\{secret:([\w-]+)\}")
_PLACEHOLDER = re.compile(
    r"(sk-)?(|x+|-|n/?a|empty|none|null|dummy|fake|test|local|unused|any(thing)?|placeholder|ollama|vllm"
    r"|lm.?studio|no.?key(.required)?|not.?(needed|used|required))(.?key)?",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"(.*[-_])?(authorization|api[-_]?key|subscription[-_]key|access[-_]token)", re.I)
_CREDENTIAL_HEADER = re.compile(r"(auth|token|secret|cookie)$", re.I)
_FREE_TEXT = {"task_config": {"instance"}, "agent_config": {"user_prompt", "system_prompt"}}
_FIX = (
    "so it would be stored with the run. Give a model's key only as the client's api_key (with "
    "api_key_header if the endpoint wants a header of its own), and let a tool read its key from os.environ."
)


@dataclass(frozen=True)
class ApiKey:
    """The first of `variables` that is set, or else the `stored` secret, or else the `literal`."""

    variables: tuple[str, ...] = ()
    stored: str | None = None
    literal: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ApiKey | None":
        """None for text that has `${` but is not a whole reference."""
        variables = []
        text = text.strip()
        while match := _VARIABLE.fullmatch(text):
            variables.append(match[1])
            if match[2] is None:
                return cls(tuple(variables))
            text = "" if match[2] == "null" else match[2].strip("'\"")
        if match := _STORED.fullmatch(text):
            return cls(tuple(variables), stored=match[1])
        return None if "${" in text else cls(tuple(variables), literal=text)

    @property
    def secret_literal(self) -> str | None:
        return None if self.literal is None or _PLACEHOLDER.fullmatch(self.literal) else self.literal

    def reference_to(self, stored: str) -> str:
        """This key's text, with a stored secret in place of its literal."""
        text = f"${{secret:{stored}}}"
        for variable in reversed(self.variables):
            text = f"${{oc.env:{variable},{text}}}"
        return text


def stray_key(path: KeyPath, source: str) -> InputError:
    return InputError(f"{dotted(path)} has {source}, {_FIX}")


def names_a_key(name: str) -> bool:
    return _CREDENTIAL.fullmatch(name) is not None


def refuse_stray_keys(config: RunInput) -> None:
    """Refuse a key outside `api_key`. The config's own keys must have gone to `remember_secret`."""
    for path, text in strings(config.model_dump(exclude=_FREE_TEXT, exclude_defaults=True)):
        if is_api_key(path):
            continue
        if redact(text) != text:
            raise stray_key(path, "the value of an API key")
        is_credential = names_a_key(str(path[-1])) or (
            "extra_headers" in path and _CREDENTIAL_HEADER.search(str(path[-1]))
        )
        if "request_args" in path and is_credential and not _PLACEHOLDER.fullmatch(text):
            raise stray_key(path, "a credential")
        if path[0] == "openai_clients" and path[2:] == ("base_url",):
            address, _, query = text.partition("?")
            if "@" in address.partition("//")[2].partition("/")[0]:
                raise stray_key(path, "a user name or password")
            for name, _ in parse_qsl(query):
                if names_a_key(name) or name.lower() in ("key", "token", "code", "sig", "password"):
                    raise stray_key(path, f"a credential ({name}) in its query")
