"""What a run and a batch are given, and what a run gives back."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from nexus_temporal.journal.step import FailureKind
from nexus_temporal.jsondata import NotJsonError, plain

OPENAI_BASE_URL = "https://api.openai.com/v1"


def _json_only(value: Any) -> Any:
    try:
        return plain(value)
    except NotJsonError as error:
        raise ValueError(
            f"{error}; a config is stored as JSON, so give a function or class by its name"
        ) from None


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


Arguments = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {} if value is None else value), AfterValidator(_json_only)
]
Id = Annotated[str, BeforeValidator(_integer_as_text)]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """Refuses unknown keys, and keeps values out of errors because one may be an API key."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Price(Settings):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None


class ClientConfig(Settings):
    """One OpenAI-compatible endpoint and model."""

    model: Name
    base_url: str = OPENAI_BASE_URL
    api_key: Id | None = Field(default=None, repr=False)
    api_key_header: Name | None = None  # for a gateway that does not take `Authorization: Bearer`
    request_args: Arguments = Field(default_factory=dict)
    timeout: Amount = 600.0
    rpm: Amount | None = None
    max_retries: int = Field(default=10, ge=0)
    price: Price | None = None

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("must start with http:// or https://, as in http://localhost:8000/v1")
        return url


class Limits(Settings):
    timeout: Amount | None = None
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    max_steps: Count | None = None


class CacheConfig(Settings):
    file_path: Annotated[Name, BeforeValidator(_json_only)]


class ProviderConfig(Settings):
    """A sandbox provider's name. Any further keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, AfterValidator(_json_only)]]

    name: Name

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class RunInput(Settings):
    """Everything that one run needs, whole in JSON."""

    imports: list[Name] = Field(default_factory=list)
    task: Name
    task_config: Arguments = Field(default_factory=dict)
    agent: Name = "tool_calling"
    agent_config: Arguments = Field(default_factory=dict)
    openai_clients: dict[str, ClientConfig] = Field(default_factory=dict)
    runtime_provider: ProviderConfig | None = None
    processors: dict[str, Arguments] = Field(default_factory=dict)
    middleware: dict[str, Arguments] = Field(default_factory=dict)
    cache_config: CacheConfig | None = None
    limits: Limits = Field(default_factory=Limits)

    # Strings that look like `${...}` but came out of interpolation, and must not go through it again.
    _settled: frozenset[str] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _empty_sections_are_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> "RunInput":
        """Read a YAML or JSON file, with `KEY=VALUE` overrides applied."""
        from nexus_temporal.config.sources import load_run

        return load_run(path, overrides)


class AgentRunOutput(Settings):
    output: Any = None
    messages: list[dict[str, Any]] = Field(default_factory=list)
    usage: dict[str, Any] = Field(default_factory=dict)
    stop_reason: str = "stop"


class CacheStats(BaseModel):
    hits: int = 0
    misses: int = 0


class RunOutput(BaseModel):
    success: bool
    error: str | None = None
    failure_kind: FailureKind | None = None
    task_output: Any = None
    agent_output: AgentRunOutput | None = None
    processor_results: dict[str, Any] = Field(default_factory=dict)
    cache_stats: CacheStats = Field(default_factory=CacheStats)


class BatchItem(Settings):
    """One run of a batch. Scores are grouped by `sample_id`, `variant` and `epoch`."""

    run_id: Id
    # A dict stays a dict here, because it may hold `${...}` that is resolved when the item is added.
    config: dict[str, Any] | RunInput = Field(union_mode="left_to_right", repr=False)
    depends_on: list[Id] = Field(default_factory=list)
    metadata: Arguments = Field(default_factory=dict)
    sample_id: Id | None = None
    variant: Id | None = None
    epoch: int | None = Field(default=None, ge=0)

    @field_validator("metadata")
    @classmethod
    def _groups_are_a_list(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        groups = metadata.get("conflict_groups") or []
        if not isinstance(groups, list) or not all(type(group) in (str, int) for group in groups):
            raise ValueError('conflict_groups must be a list of names, such as ["gpu0"]')
        return metadata

    @property
    def conflict_groups(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.metadata.get("conflict_groups") or [])))


class BatchConfig(Settings):
    max_concurrent: Count = 64
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    enable_conflict_groups: bool = True
    enable_trace_db: bool = True
    enable_log_capture: bool = True
