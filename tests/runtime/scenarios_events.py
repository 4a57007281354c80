"""Emitter, matchers and watchers."""

import asyncio
import re

import pytest

from nexus_temporal.errors import FrameworkError
from nexus_temporal.runtime.emitter import Emitter
from nexus_temporal.runtime.events import LifecycleMatcher
from tests.runtime.support import forever, heard, helper, job, node, raiser, scenario, settle, shout


@scenario
async def each_matcher_hears_what_the_table_says():
    own = [f"agent.helper.{name}" for name in ("start", "success", "finish")]
    nested = [f"tool.shout.{name}" for name in ("start", "success", "finish")]
    table = [
        ("*", {}, own),
        ("*.*", {}, [own[0], *nested, *own[1:]]),
        ("*.*", {"match_nested": False}, own),
        ("success", {}, [own[1]]),
        ("success", {"match_nested": True}, [nested[1], own[1]]),
        ("tool.shout.start", {}, [nested[0]]),
        (re.compile(r"\.finish$"), {}, [nested[2], own[2]]),
        (lambda meta: meta.name == "start", {}, [own[0]]),
        (LifecycleMatcher("start"), {}, [own[0], nested[0]]),
        (LifecycleMatcher(instance=shout), {}, nested),
        ("*.*", {"once": True}, [own[0]]),
    ]
    run = helper("a")
    results = [heard(run, matcher, **options) for matcher, options, _ in table]
    await run
    assert results == [expected for *_, expected in table]
    with pytest.raises(ValueError, match="would match no event"):
        Emitter().on("tool.*", print)


@scenario
async def lifecycle_events_match_by_parent_and_are_not_confused_with_own_events():
    async def child(ctx):
        await ctx.emitter.emit("start")
        await shout("a")

    async def body(ctx):
        paths = heard(ctx.emitter, LifecycleMatcher("start", parent_run_id=ctx.run_id))
        await node(child, "child")
        return paths

    assert await node(body) == ["agent.child.start"]


@scenario
async def meta_describes_the_event():
    events = []

    async def child(ctx):
        await ctx.emitter.child("part").emit("note", 7)
        return ctx

    run = node(lambda _: node(child, "child", instance="maker"), context={"k": 1})
    ctx = await run.on("agent.child.part.note", lambda *event: events.append(event))
    [(data, meta)] = events
    assert (data, meta.name, meta.creator, meta.context["k"]) == (7, "note", "maker", 1)
    assert meta.time > 0 and not meta.is_lifecycle
    trace = meta.trace
    assert (trace.group_id, trace.run_id, trace.parent_run_id) == (
        ctx.group_id,
        ctx.run_id,
        ctx.parent.run_id,
    )


@scenario
async def priority_holds_along_the_chain_and_each_listener_is_awaited():
    order = []

    def add(label):
        async def listener(*_):
            await asyncio.sleep(0)
            order.append(label)

        return listener

    def inner(_):
        return shout("a").on("start", add("inner tie")).on("start", add("inner high"), priority=1)

    run = node(inner)
    for label, priority in [("low", -1), ("tie", 0), ("top", 2)]:
        run.on("tool.shout.start", add(label), priority=priority)
    await run
    assert order == ["top", "inner high", "tie", "inner tie", "low"]


@scenario
async def listeners_are_removed_even_in_mid_delivery():
    emitter, log = Emitter(), []

    def note(data, _):
        log.append(data)

    emitter.on("a", lambda *_: remove())
    remove = emitter.on("a", note)
    emitter.on("b", note)
    emitter.on("c", note)
    emitter.off("b", note)
    for name in "abc":
        await emitter.emit(name, name)
    emitter.off(callback=note)
    assert (log, emitter.listener_count) == (["c"], 1)


@scenario
async def pipes_deliver_once_through_diamonds_and_cycles():
    top, side = Emitter("top"), Emitter("side")
    child = top.child("child")
    unpipe = child.pipe(side)
    side.pipe(top)
    top.pipe(child)
    at_top, at_side = heard(top), heard(side)
    await child.emit("one")
    unpipe()
    await child.emit("two")
    assert (at_top, at_side) == (["top.child.one", "top.child.two"], ["top.child.one"])


@scenario
async def one_middleware_serves_concurrent_runs_that_do_not_hear_each_other():
    class Counter:
        def bind(self, ctx):
            counts.append(heard(ctx.emitter))

    counts, counter = [], Counter()
    assert await asyncio.gather(job("a").middleware(counter), helper("b").middleware(counter)) == ["A", "B"]
    assert [len(paths) for paths in counts] == [12, 6]


@scenario
async def a_watcher_cannot_fail_hang_or_change_the_run():
    seen = []

    def meddle(event, meta):
        seen.append(meta.name)
        event.input["text"] = "changed"
        meta.context["changed"] = True
        if meta.name == "start":
            event.output = "changed"
        elif event.output:
            event.output["items"].clear()

    async def hang(*_):
        await forever()

    async def body(ctx):
        return {"items": [await shout("a").on("start", meddle, is_blocking=False)], **ctx.context}

    run = node(body).on("*", meddle, is_blocking=False).on("start", hang, is_blocking=False)
    run.on("*", raiser(KeyError()), is_blocking=False).on(raiser(KeyError()), print, is_blocking=False)
    result = await run
    assert result["items"] == ["A"] and "changed" not in result
    assert seen == ["start", "start", "success", "finish"]


@scenario
async def a_watcher_cannot_make_calls():
    errors = []

    def call(*_):
        try:
            shout("a").send(None)
        except FrameworkError as error:
            errors.append(str(error))

    await helper("a").on("start", call, is_blocking=False)
    await settle()
    assert len(errors) == 1 and "only watches" in errors[0]
