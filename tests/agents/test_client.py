import openai
import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, ValidationError

from nexus_temporal import openai_client, tool
from nexus_temporal.errors import FrameworkError, InputError
from tests.agents.harness import Recorder, say

completions = openai_client().chat.completions


class Verdict(BaseModel):
    guilty: bool


async def test_create_passes_arguments_on_and_keeps_extra_fields():
    messages = [{"role": "user", "content": "hi"}]
    with Recorder(say(None, reasoning_content="hm") | {"usage": None, "prompt_token_ids": [1]}) as executor:
        reply = await completions.create(
            messages=messages, min_p=0.1, extra_body={"top_k": 5}, n=openai.NOT_GIVEN, seed=openai.omit
        )
    assert executor.requests == [{"model": "m", "min_p": 0.1, "top_k": 5, "messages": messages}]
    assert executor.messages is messages
    assert isinstance(reply, ChatCompletion)
    assert (reply.choices[0].message.reasoning_content, reply.prompt_token_ids, reply.usage) == (
        "hm",
        [1],
        None,
    )


@pytest.mark.parametrize("key", ["api_key", "extra_headers", "extra_query", "timeout"])
def test_transport_options_are_refused_without_showing_them(key):
    with Recorder(), pytest.raises(InputError, match=f"{key} is not accepted") as raised:
        completions.create(messages=[], **{key: "sk-secret"})
    assert "sk-secret" not in str(raised.value)


async def test_parse_fills_the_model_or_raises_as_openai_does():
    replies = say('{"guilty": true}'), say(None, refusal="no"), say("{}"), say("{", finish_reason="length")

    async def parsed():
        return (await completions.parse(messages=[], response_format=Verdict)).choices[0].message.parsed

    with Recorder(*replies) as executor:
        assert [await parsed(), await parsed()] == [Verdict(guilty=True), None]
        for error in (ValidationError, openai.LengthFinishReasonError):
            with pytest.raises(error):
                await parsed()
    assert executor.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["guilty"]


@pytest.mark.parametrize("stub", [say("stub"), ChatCompletion.construct(**say("stub"))])
async def test_a_listener_may_supply_the_reply(stub):
    with Recorder():
        reply = await completions.create(messages=[]).on(
            "start", lambda event, _: setattr(event, "output", stub)
        )
    assert reply.choices[0].message.content == "stub"


async def test_a_call_that_cannot_be_made_says_why():
    @tool
    async def judge() -> None:
        await completions.create(messages=[])

    with Recorder():
        with pytest.raises(FrameworkError, match="tasks and agents, not from inside a tool"):
            await judge()
        with pytest.raises(InputError, match="Did you mean 'default'"):
            await openai_client("defualt").chat.completions.create(messages=[])
