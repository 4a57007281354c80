"""Tokens, the trajectory, approvals and processors."""

import asyncio
import io

import pytest

from nexus_temporal.errors import FrameworkError, ToolRejectedError
from nexus_temporal.journal.step import Decision
from nexus_temporal.middleware.approval import Approval, wait_for_event
from nexus_temporal.middleware.processors import TranscriptProcessor, UsageProcessor
from nexus_temporal.middleware.spans import Processors, SpanProcessor
from nexus_temporal.middleware.stream_tool_call import StreamToolCallMiddleware
from nexus_temporal.middleware.trajectory import GlobalTrajectoryMiddleware
from nexus_temporal.runtime.executor import Token
from tests.runtime.support import (
    ScriptedExecutor,
    ask,
    failure,
    heard,
    helper,
    job,
    launch,
    node,
    order_item,
    reply,
    scenario,
    shout,
    user,
    using,
)

RESET = Token(reset=True)


@scenario
async def watchers_get_live_tokens_and_other_listeners_the_whole_text():
    he, llo, hello = Token("he"), Token("llo"), Token("hello")
    for tokens, expected in [
        ([he, Token("{", 0, "tool"), llo], [he, llo]),
        ([], [hello]),
        ([Token("no"), RESET, he, llo], [Token("no"), RESET, he, llo]),
        ([he], [he, llo]),  # the rest came on another worker
        ([Token("no")], [Token("no"), RESET, hello]),
    ]:
        watched, whole = [], []
        run = node(lambda _: ask())
        run.on("model.default.new_token", lambda token, _, to=watched: to.append(token), is_blocking=False)
        run.on("model.default.new_token", lambda token, _, to=whole: to.append(token))
        with using(ScriptedExecutor(replies=[reply("hello")], tokens=tokens)):
            await run
        assert (watched, whole) == (expected, [hello])


@scenario
async def nothing_streams_unless_a_watcher_would_see_it():
    watched = StreamToolCallMiddleware("t", "k")
    watched.emitter.on("update", print, is_blocking=False)
    unwatched = [StreamToolCallMiddleware("t", "k"), GlobalTrajectoryMiddleware(io.StringIO())]
    with using(ScriptedExecutor(replies=[reply("a")] * 3)) as executor:
        await ask()
        await ask().on("*", lambda *_: None).middleware(*unwatched)
        await ask().middleware(watched)
    assert executor.streamed == [False, False, True]


@scenario
async def a_tool_calls_field_streams_resets_and_arrives_whole():
    final = reply(None, ("other", '{"text": "x"}'), ("final_answer", '{"text": "ab"}'))
    live = [Token('{"text": "x"}', 0, "other"), Token('{"text": "a', 1, "final_answer"), Token('b"}', 1)]
    for tokens, expected in [
        (live, ["a", "b"]),
        ([], ["ab"]),
        ([Token('{"text": "z', 0, "final_answer"), RESET, *live], ["z", None, "a", "b"]),
    ]:
        stream, watched, whole = StreamToolCallMiddleware("final_answer", "text"), [], []
        stream.emitter.on("update", lambda update, _, to=watched: to.append(update), is_blocking=False)
        stream.emitter.on("update", lambda update, _, to=whole: to.append(update))
        run = node(lambda _, stream=stream: ask().middleware(stream)).middleware(stream)
        in_tree = heard(run, "model.default.update")
        with using(ScriptedExecutor(replies=[final], tokens=tokens)):
            await run
        assert [None if update.reset else update.delta for update in watched] == expected
        assert [(update.delta, update.value, update.call) for update in whole] == [("ab", "ab", 1)]
        assert len(in_tree) == 1


@scenario
async def the_trajectory_indents_shown_levels_and_sees_edited_values():
    class Live(ScriptedExecutor):
        async def call_tool(self, spec, arguments):
            return arguments["text"]

    log = io.StringIO()
    trajectory = GlobalTrajectoryMiddleware(log, excluded=["agent"], prefixes={"tool": "* "})
    run = job().middleware(trajectory).on("tool.shout.start", lambda e, _: e.input.update(text="\x9b2J"))
    with using(Live()):
        await run
    assert log.getvalue().splitlines() == [
        '--> task job: {"text": "hi"}',
        r'  --> * shout: {"text": "\x9b2J"}',
        r'  <-- * shout: "\x9b2J"',
        r'<-- task job: "\x9b2J"',
    ]


@scenario
async def the_trajectory_shows_models_and_errors_but_not_on_replay():
    async def body(ctx):
        await ask(user("old"), user("new"))
        raise ValueError("bad") from KeyError("k")

    logs = [io.StringIO(), io.StringIO()]
    for replaying, log in enumerate(logs):
        with using(ScriptedExecutor(replies=[reply("so", ("f", "{}"))])) as executor:
            executor.replaying = bool(replaying)
            await failure(node(body).middleware(GlobalTrajectoryMiddleware(log, included=["agent", "model"])))
    assert logs[0].getvalue().splitlines() == [
        "--> agent node: {}",
        '  --> model default: {"role": "user", "content": "new"}',
        '  <-- model default: "so f({})"',
        "<-! agent node: ValueError: bad",
        "      caused by KeyError: 'k'",
    ]
    assert logs[1].getvalue() == ""


@scenario
async def a_nested_call_is_approved_edited_rejected_or_times_out():
    decisions = [
        Decision(verdict="approve"),
        Decision(verdict="approve", value={"text": "edited"}),
        Decision(verdict="reject", value="too loud"),
        None,
    ]
    approval = Approval([shout], timeout=60)
    with using(ScriptedExecutor(decisions=decisions)) as executor:
        for _ in range(2):
            await job().middleware(approval)
        for text in ("rejected the call of shout: too loud", "nobody approved"):
            with pytest.raises(ToolRejectedError, match=text):
                await job().middleware(approval)
        await job("free").middleware(Approval(["other"]))
    assert executor.waits == [("approval", "shout", {"text": "hi"}, 60)] * 4
    assert [arguments["text"] for _, arguments in executor.calls] == ["hi", "edited", "free"]


@scenario
async def no_middleware_lifts_an_approval():
    with using(ScriptedExecutor(decisions=[None, None])) as executor:
        await failure(launch("moon").middleware(Approval([])))
        await failure(node(lambda _: shout("a").middleware(Approval([]))).middleware(Approval("shout")))
    assert ([name for _, name, *_ in executor.waits], executor.calls) == (["launch", "shout"], [])
    with using(None), pytest.raises(FrameworkError, match="launch needs approval"):
        await launch("moon")


@scenario
async def an_event_gives_its_data_or_times_out():
    with using(ScriptedExecutor(decisions=[Decision(verdict="event", value={"n": 1}), None])) as executor:
        assert await wait_for_event("go") == {"n": 1}
        with pytest.raises(TimeoutError, match="'go'"):
            await wait_for_event("go", 5)
    assert executor.waits == [("event", "go", None, None), ("event", "go", None, 5)]


@scenario
async def processors_see_every_span_and_one_that_fails_costs_nothing():
    class Names(SpanProcessor):
        def __init__(self):
            self.log = []

        def on_start(self, span):
            self.log.append(f"+{span.name}")

        def on_end(self, span):
            self.log.append(f"-{span.name}:{span.output or span.error}")

        def result(self):
            return self.log

    class Broken(SpanProcessor):
        def on_end(self, span):
            raise KeyError("oops")

    async def body(ctx):
        await failure(order_item("tea"))
        return await helper("a").middleware(Processors(names=Names()))

    processors = Processors(names=Names(), broken=Broken(), silent=SpanProcessor())
    assert await node(body).middleware(processors) == "A"
    inner = ["+helper", "+shout", "-shout:A", "-helper:A"]
    assert processors.results() == {
        "names": ["+node", "+order_item", "-order_item:only 2 of tea", *inner, "-node:A"],
        "broken": {"error": "KeyError: 'oops'"},
        "names#2": inner,
    }


@scenario
async def usage_adds_up_and_the_transcript_holds_each_message_once():
    async def chat(question):
        first = (await ask(user(question))).choices[0].message
        await shout("x")
        await ask(user(question), first, user("more"))

    async def body(ctx):
        await asyncio.gather(chat("a"), chat("b"))
        await ask(user("summary of a"))

    processors = Processors(usage=UsageProcessor(), transcript=TranscriptProcessor())
    with using(ScriptedExecutor(replies=map(reply, "12345"))):
        await node(body).middleware(processors)
    results = processors.results()
    totals = {"model_calls": 5, "input_tokens": 50, "output_tokens": 25, "total_tokens": 75}
    totals |= {"cost": 1.25, "latency": 7.5}
    assert results["usage"] == {**totals, "tool_calls": 2, "clients": {"default": totals}}
    contents = [[message["content"] for message in each["messages"]] for each in results["transcript"]]
    assert contents == [["a", "1", "more", "2"], ["b", "3", "more", "4"], ["summary of a", "5"]]
