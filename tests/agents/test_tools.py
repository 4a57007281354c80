import asyncio
import dataclasses
import datetime
import importlib
import math
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from nexus_temporal import get_tool, idempotency_key, run_info, tool
from nexus_temporal.agents.tool import by_reference
from nexus_temporal.errors import DeterminismError, FrameworkError, InputError, ToolArgumentsError
from nexus_temporal.journal.step import Decision
from tests.agents.harness import Recorder


class Point(BaseModel):
    x: float
    y: float = 0.0


@dataclasses.dataclass
class Span:
    start: datetime.date


@tool
def plot(at: "Point", colour: Literal["red", "blue"] = "red", label: str = None) -> Point:  # noqa: RUF013
    """Draw a point.

    It stays drawn.

    Args:
        at: Where to draw it.
    """
    return Point(x=at.x + 1)


def test_schema_comes_from_annotations_and_docstring():
    function = get_tool("plot").schema["function"]
    assert (function["name"], function["description"]) == ("plot", "Draw a point.\n\nIt stays drawn.")
    parameters = function["parameters"]
    assert parameters["required"] == ["at"]
    assert parameters["properties"]["at"] == {"$ref": "#/$defs/Point", "description": "Where to draw it."}
    assert parameters["properties"]["colour"] == {"default": "red", "enum": ["red", "blue"], "type": "string"}


async def test_equal_calls_have_equal_arguments():
    with Recorder() as executor:
        results = await asyncio.gather(
            plot(Point(x=1)), plot(colour="red", at={"y": 0, "x": "1"}, label=None)
        )
    assert results == [Point(x=2)] * 2
    expected = ("plot", {"at": {"x": 1.0, "y": 0.0}, "colour": "red", "label": None})
    assert list(map(repr, executor.tool_calls)) == [repr(expected)] * 2


async def test_any_parameter_name_and_kind_works():
    absent = object()

    @tool
    def odd(
        _id: int, /, json: set[str], context: int = Field(3, description="How much."), mark=absent, **rest
    ):
        return [_id, sorted(json), context, mark is absent, rest]

    with Recorder() as executor:
        assert await odd(1, set("cab"), model_config=2) == [1, list("abc"), 3, True, {"model_config": 2}]
    assert executor.tool_calls == [("odd", {"_id": 1, "json": list("abc"), "context": 3, "model_config": 2})]
    assert odd.schema["function"]["parameters"]["properties"]["context"]["description"] == "How much."


async def test_arguments_with_no_strict_json_form_arrive():
    @tool
    def echo(text: str, number: float, day: datetime.date) -> list:
        return [text, math.isnan(number), day.year]

    with Recorder():
        assert await echo("a\ud800\0", math.nan, datetime.date(2020, 1, 2)) == ["a\ufffd\0", True, 2020]


@pytest.mark.parametrize(
    "arguments", [{}, {"at": 3}, {"at": {"x": 1}, "size": 2}, {"at": {"x": 1}, "signal": 1}]
)
async def test_bad_arguments_do_not_reach_the_tool(arguments):
    with Recorder() as executor, pytest.raises(ToolArgumentsError, match="It takes at, colour, label"):
        await plot.call(arguments)
    assert executor.tool_calls == []


@pytest.mark.parametrize(
    ("annotation", "returned", "expected"),
    [
        (Span, Span(datetime.date(2020, 1, 2)), Span(datetime.date(2020, 1, 2))),
        (tuple[int, str], (1, "a"), (1, "a")),
        (float, math.inf, math.inf),
        (list[Point], [Point(x=1)], [Point(x=1)]),
        (Point, "not a point", "not a point"),
        (int, "7", "7"),
        ("Undefined", [1], [1]),
    ],
)
async def test_result_comes_back_as_its_annotation_if_it_fits(annotation, returned, expected):
    @tool
    def give() -> annotation:
        return returned

    with Recorder():
        assert await give() == expected


async def test_a_person_sees_only_valid_calls_and_edits_are_validated():
    @tool(approval=True)
    def pay(cents: Annotated[int, Field(gt=0)]) -> int:
        return cents

    with Recorder(decision=Decision(verdict="approve", value={"cents": "5"})) as executor:
        with pytest.raises(ToolArgumentsError):
            await pay(-1)
        assert await pay(9) == 5
        executor.decision = Decision(verdict="approve", value={"cents": -5})
        with pytest.raises(ToolArgumentsError):
            await pay(8)
    assert executor.asked == [{"cents": 9}, {"cents": 8}]
    assert executor.tool_calls == [("pay", {"cents": 5})]


async def test_a_tool_runs_directly_in_a_unit_test_or_another_tool():
    @tool
    async def outer() -> list:
        return [(await plot({"x": 1})).x, idempotency_key(), run_info().run_id]

    assert await plot(Point(x=4)) == Point(x=5)
    with Recorder() as executor:
        assert await outer() == [2, "key", "run"]
        with pytest.raises(FrameworkError, match="only inside a @tool"):
            idempotency_key()
    assert executor.tool_calls == [("outer", {})]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local": True}, 'needs effects="none"'),
        ({"retries": 1}, "never tried again"),
        ({"effects": "twice"}, "not 'twice'"),
        ({"timeout": 0}, "above 0"),
        ({"name": "two words"}, "cannot name a tool"),
    ],
)
def test_unsafe_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tool(**options)(plot.function)


async def test_a_factory_s_tools_are_never_confused():
    def make(value, name):
        @tool(name=name)
        def constant() -> int:
            return value

        return constant

    one, two, stale, _ = make(1, "one"), make(2, "two"), make(3, "same"), make(4, "same")
    with Recorder():
        assert [await one(), await two()] == [1, 2]
        with pytest.raises(FrameworkError, match="defined again"):
            await stale()
        with pytest.raises(DeterminismError, match="pass the plain function"):
            make(5, "inside")


def test_a_worker_that_lacks_a_tool_says_how_to_get_it():
    with pytest.raises(FrameworkError, match="--import my_tools"):
        by_reference("my_tools:send")
    with pytest.raises(FrameworkError, match="top of a module"):
        by_reference("__main__:send")


def test_source_digest_follows_the_code_and_not_its_place(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    text = "from nexus_temporal import tool\n{}@tool\ndef digested():\n    return {}\n"
    sources = {"first": text.format("", 1), "moved": text.format("\n\n", 1), "edited": text.format("", 2)}
    for name, source in sources.items():
        (tmp_path / f"{name}_tools.py").write_text(source)
    from_files = [importlib.import_module(f"{name}_tools").digested for name in sources]
    typed = []
    for source in sources.values():
        exec(source, scope := {"__name__": "prompt"})
        typed.append(scope["digested"])
    for first, moved, edited in (from_files, typed):
        assert first.spec.source == moved.spec.source != edited.spec.source
