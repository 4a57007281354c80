"""What tasks and agents have in common: an async function of one pydantic model."""

import functools
import inspect
import typing
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from pydantic import AliasChoices, BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nexus_temporal.agents.signature import node_options, problems
from nexus_temporal.agents.source import Source
from nexus_temporal.errors import InputError
from nexus_temporal.runtime import registry
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.run import Run, enter

T = TypeVar("T")
Function = Callable[..., Coroutine[Any, Any, Any]]


class NoInput(BaseModel):
    """The input of a function that has no parameter."""


class Entry(Generic[T]):
    kind: typing.Literal["task", "agent"]

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = function.__name__
        self.source = Source(function)
        self._parameters = list(inspect.signature(function).parameters)
        if not inspect.iscoroutinefunction(function) or len(self._parameters) > 1:
            raise InputError(
                f"{self.source.place(None)}: write the {self.kind} as "
                f"`async def {self.name}(input: Input)`, where Input is one pydantic model."
            )
        registry.register(self.kind, self.name, self)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def __call__(self, input: BaseModel | None = None, /, **fields: Any) -> Run[T]:
        """Call it with its input model, or with that model's fields."""
        options = node_options(fields, self.keys)
        fields = {**dict(input or ()), **fields}
        return enter(self.kind, self.name, fields, self._body, instance=self, **options)

    async def _body(self, ctx: RunContext, input: dict[str, Any]) -> T:
        raise NotImplementedError

    def _start(self, input: BaseModel) -> Coroutine[Any, Any, Any]:
        return self.function(input) if self._parameters else self.function()

    @functools.cached_property
    def model(self) -> type[BaseModel]:
        if not self._parameters:
            return NoInput
        try:
            model = typing.get_type_hints(self.function).get(self._parameters[0])
        except NameError:
            model = None
        if isinstance(model, type) and issubclass(model, BaseModel):
            return model
        raise InputError(
            f"{self.source.place(None)}: annotate the parameter of the {self.kind} {self.name} "
            "with a pydantic model defined at the top of its module."
        )

    @functools.cached_property
    def keys(self) -> dict[str, None]:
        """The names and aliases of the input's fields."""
        keys = dict.fromkeys(self.model.model_fields)
        for field in self.model.model_fields.values():
            alias = field.validation_alias
            for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
                if choice is not None:
                    keys[choice if isinstance(choice, str) else str(choice.path[0])] = None
        return keys

    def validate(
        self, fields: dict[str, Any], place: str, excused: Callable[[ErrorDetails], bool] | None = None
    ) -> Any:
        """The input model, or None if every fault is `excused`. `place` is where the fields came from."""
        if self.model.model_config.get("extra") != "allow":
            for key in fields:
                if key not in self.keys:
                    hint = registry.suggest(key, self.keys.keys() - {"run_agent", "upstream"})
                    raise InputError(f"{place}.{key}: the {self.kind} {self.name} has no such input.{hint}")
        try:
            return self.model.model_validate(fields, by_name=True)
        except ValidationError as error:
            if faults := [each for each in error.errors() if not (excused and excused(each))]:
                raise InputError(
                    f"{problems(faults, place)} (input of the {self.kind} {self.name})"
                ) from None
        except Exception as error:  # pydantic lets all but a validator's ValueError through
            fault: ErrorDetails = {"type": "validator", "loc": (), "msg": "", "input": None}
            if not (excused and excused(fault)):
                raise InputError(f"{place}: a validator of {self.model.__name__} raised {error!r}") from error
        return None
