import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from nexus_temporal import tool
from nexus_temporal.agents.tool_calling import tool_calling
from nexus_temporal.errors import (
    AbortError,
    ContextOverflowError,
    EndpointError,
    FrameworkError,
    InputError,
    ToolOutputTooLargeError,
)
from tests.agents.harness import Recorder, call, say


@tool(effects="none")
def divide(a: int, b: int = 1) -> dict:
    return {"quotient": a // b}


class Total(BaseModel):
    total: int


async def converse(*replies, tools=(divide,), **arguments):
    with Recorder(*replies) as executor:
        result = await tool_calling(user_prompt="go", tools=list(tools), **arguments)
    for messages in (*(request["messages"] for request in executor.requests), result.messages):
        assert_strictly_valid(messages)
    return result, executor


def assert_strictly_valid(messages):
    calls = [each for message in messages for each in message.get("tool_calls", ())]
    ids = [each["id"] for each in calls]
    assert all(ids)
    assert list(dict.fromkeys(ids)) == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
    assert all(isinstance(m["content"], str) or m["tool_calls"] for m in messages)
    for each in calls:
        assert each["type"] == "function"
        assert re.fullmatch(r"[\w-]+", each["function"]["name"])
        assert isinstance(json.loads(each["function"]["arguments"]), dict)


def told(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


async def test_results_and_errors_go_back_to_the_model():
    calls = call("divide", {"a": 6, "b": 2}), call("divide", {"a": 1, "b": 0})
    result, executor = await converse(
        say(None, *calls), say("3"), tools=["divide"], system_prompt="Be brief."
    )
    assert (result.output, result.stop_reason, result.usage["total_tokens"]) == ("3", "stop", 24)
    assert told(result) == ['{"quotient":3}', "ZeroDivisionError: integer division or modulo by zero"]
    assert result.messages[0] == {"role": "system", "content": "Be brief."}
    assert executor.requests[0]["tools"] == [divide.schema]


async def test_calls_of_one_turn_run_together_and_plain_methods_keep_state():
    class Room:
        def __init__(self):
            self.opened = asyncio.Event()

        async def enter(self):
            await self.opened.wait()
            return "in"

        def open(self):
            self.opened.set()

    room = Room()
    replies = say(None, call("enter", ""), call("open", None)), say("done")
    async with asyncio.timeout(5):
        result, executor = await converse(*replies, tools=[room.enter, room.open])
    assert (told(result), executor.tool_calls) == (["in", "null"], [])


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (call("divide", ""), "a: Field required"),
        (call("divide", '{"a": 1'), "not valid JSON"),
        (call("divide", '{"a": 1} thanks'), "not valid JSON"),
        (call("divide", '{"a": 1}{"a": 2}'), "not valid JSON"),
        (call("divide", "[" * 100_000), "not valid JSON"),
        (call("divide", "[1]"), "not a JSON object"),
        (call("divide", {"a": 1, "context": {}}), "context: Extra inputs"),
        (call("functions.divide<|end|>", {"a": 1}), "The tools are: divide"),
        ({"function": None}, "There is no tool"),
    ],
)
async def test_a_broken_call_does_not_run_and_the_model_is_told(broken, message):
    result, executor = await converse(say(None, broken), say(None))
    assert executor.tool_calls == []
    assert message in told(result)[0]
    assert result.output == ""


async def test_missing_and_repeated_ids_are_replaced_the_same_way_each_time():
    turn = say(None, *(call("divide", {"a": 1}, id) for id in ("x", "x", None, "", "call00002")))
    (first, executor), (second, _) = [await converse(turn, turn, say("ok")) for _ in range(2)]
    assert first.messages == second.messages
    assert len(executor.tool_calls) == 10


async def test_reasoning_is_sent_back():
    signed = call("divide", {"a": 1}, "c", extra_content={"signature": "s"}, index=0)
    reply = say(None, signed, reasoning_content="hm", refusal=None, annotations=[])
    _, executor = await converse(reply, say("ok"))
    echo = {
        "id": "c",
        "type": "function",
        "function": signed["function"],
        "extra_content": {"signature": "s"},
    }
    expected = {"role": "assistant", "content": None, "reasoning_content": "hm", "tool_calls": [echo]}
    assert executor.requests[1]["messages"][1] == expected


@pytest.mark.parametrize(
    ("second", "reason", "ran"),
    [
        (say("so", call("divide", {"a": 1}), finish_reason="length"), "length", 1),
        (ContextOverflowError("too long"), "context_overflow", 1),
        (say("so", call("divide", {"a": 1})), "max_turns", 2),
    ],
)
async def test_stop_reasons(second, reason, ran):
    result, executor = await converse(say("so", call("divide", {"a": 1})), second, max_turns=2)
    assert (result.stop_reason, result.output, len(executor.tool_calls)) == (reason, "so", ran)


@pytest.mark.parametrize("error", [FrameworkError("x", is_fatal=True), EndpointError("x"), AbortError("x")])
async def test_some_errors_end_the_agent_once_the_turn_s_other_calls_have(error):
    finished = []

    def fail():
        raise error

    async def slow():
        await asyncio.sleep(0.01)
        finished.append(True)

    with pytest.raises(type(error)):
        await converse(say(None, call("fail"), call("slow")), tools=[fail, slow])
    assert finished


async def test_long_output_is_cut_and_its_size_stated():
    def long():
        return "x" * 2000

    def huge():
        raise ToolOutputTooLargeError(context={"head": "y" * 50, "size": 200_000_000})

    replies = say(None, call("long"), call("huge")), say("ok")
    result, _ = await converse(*replies, tools=[long, huge], max_tool_output=3)
    assert told(result) == [
        "xxx\n[Output cut: these are the first 3 characters of 2,000 characters.]",
        "yyy\n[Output cut: these are the first 3 characters of 200,000,000 bytes.]",
    ]


async def test_an_invalid_final_answer_is_asked_for_again_a_few_times():
    wrong = [
        say("7"),
        say(None, call("final_answer", {"total": "many"})),
        say(None, call("final_answer", "{")),
    ]
    right = say(None, call("divide", {"a": 1}), call("final_answer", {"total": 7}))
    result, _ = await converse(*wrong, right, output_type=f"{__name__}:Total")
    assert (result.output, result.stop_reason) == (Total(total=7), "stop")
    assert "total: Input should be a valid integer" in told(result)[0]
    with pytest.raises(FrameworkError, match="no valid Total in 4 tries"):
        await converse(*wrong, wrong[0], output_type=Total)


async def test_tools_with_one_name_are_refused():
    with pytest.raises(InputError, match="two of the agent's tools are named divide"):
        await converse(tools=[divide, divide.function])


async def test_listeners_read_and_supply_replies_in_either_form():
    seen = []

    def read(event, meta):
        seen.append((event.output.choices[0].message.content, event.output["choices"][0]["finish_reason"]))

    with Recorder(say("live")):
        await tool_calling(user_prompt="go").on("model.default.success", read)
        for stub in (say("stub"), ChatCompletion.construct(**say("stub"))):
            run = tool_calling(user_prompt="go")
            result = await run.on("model.default.start", lambda e, _, stub=stub: setattr(e, "output", stub))
            assert result.output == "stub"
    assert seen == [("live", "stop")]


def test_the_built_in_agent_does_not_import_openai():
    program = """
import asyncio, sys
from tests.agents.harness import Recorder, say
from nexus_temporal.agents.tool_calling import tool_calling
with Recorder(say("hi")):
    print(asyncio.run(tool_calling(user_prompt="go")).output, "openai" in sys.modules)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], text=True
    )
    assert output == "hi False\n"
