"""Run, RunContext and abort."""

import asyncio

import pytest
from openai.types.chat import ChatCompletion

from nexus_temporal.errors import AbortError, FrameworkError
from nexus_temporal.runtime.abort import AbortController
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.run import runnable_entry
from tests.runtime.support import (
    OutOfStock,
    ScriptedExecutor,
    ask,
    failure,
    forever,
    heard,
    job,
    node,
    nothing,
    order_item,
    raiser,
    reply,
    scenario,
    settle,
    shout,
    user,
    using,
)


@scenario
async def a_run_starts_when_awaited_and_only_once():
    run = shout("a")
    paths = heard(run)
    await settle()
    assert paths == []
    assert await asyncio.gather(run, asyncio.create_task(run)) == ["A", "A"]
    assert await run == "A"
    assert paths == ["tool.shout.start", "tool.shout.success", "tool.shout.finish"]
    with pytest.raises(FrameworkError, match="has started"):
        run.on("*", print)


@scenario
async def a_failed_run_fails_again_when_awaited_again():
    run = node(raiser(KeyError("k")))
    assert await failure(run) is await failure(run)


@scenario
async def a_run_goes_wherever_a_coroutine_does():
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(shout(text)) for text in "ab"]
    assert [task.result() for task in tasks] == ["A", "B"]
    assert await asyncio.wait_for(shout("c"), 1000) == "C"


@scenario
async def hooks_return_the_run_and_apply_in_order_before_start():
    order = []

    class Bound:
        def bind(self, ctx):
            order.append(("bound", ctx.context["n"]))

    async def late(ctx):
        order.append(("async", ctx.context["n"]))

    run = node(nothing)
    same = (
        run.on("start", lambda *_: order.append("start"))
        .context({"n": 1})
        .middleware(Bound())
        .observe(lambda emitter: order.append(emitter.namespace))
        .context({"n": 2})
        .middleware(late)
    )
    assert same is run
    await run
    assert order == [("bound", 1), "agent.node", ("async", 2), "start"]
    with pytest.raises(TypeError, match="not middleware"):
        node(nothing).middleware(Bound)


@scenario
async def iterating_gives_the_whole_tree_then_the_error():
    run = job()
    paths = [meta.path async for _, meta in run]
    assert paths[:4] == ["task.job.start", "agent.manager.start", "agent.helper.start", "tool.shout.start"]
    assert (len(paths), paths[-1], await run) == (12, "task.job.finish", "HI")
    names = []
    with pytest.raises(OutOfStock):
        async for _, meta in order_item("tea"):
            names.append(meta.name)
    assert names == ["start", "error", "finish"]


@scenario
async def leaving_the_loop_stops_the_run_before_its_next_call():
    for leave_at in ("task.job.start", "tool.shout.start"):
        run = job()
        paths = heard(run)
        async for _, meta in run:
            if meta.path == leave_at:
                await settle()
                break
        assert isinstance(await failure(run), AbortError)
        assert "tool.shout.success" not in paths
        assert paths[-2:] == ["task.job.error", "task.job.finish"]


@scenario
async def cancelling_the_loop_stops_the_run():
    run = node(forever)
    paths = heard(run)

    async def loop():
        async for _ in run:
            pass

    task = asyncio.create_task(loop())
    await settle()
    task.cancel()
    assert isinstance(await failure(task), asyncio.CancelledError)
    assert paths[-1] == "agent.node.finish"


@scenario
async def a_failing_hook_ends_the_loop():
    names = []
    with pytest.raises(KeyError):
        async for _, meta in job().middleware(raiser(KeyError())):
            names.append(meta.name)
    assert names == ["error", "finish"]


@scenario
async def a_method_is_an_entry_with_its_instances_middlewares():
    class Greeter:
        middlewares = (lambda ctx: ctx.context.update(mark="!"),)

        @runnable_entry(name="greeter")
        async def greet(self, name, *more, greeting="hello", **rest):
            context = RunContext.get().context
            return greeting, name, more, rest, context["mark"], context["who"]

    greeter, creators = Greeter(), []

    def edit(event, meta):
        creators.append(meta.creator)
        event.input["greeting"] += "o"

    run = greeter.greet("a", 1, x=2, context={"who": "me"}).on("agent.greeter.start", edit)
    assert await run == ("helloo", "a", (1,), {"x": 2}, "!", "me")
    assert creators == [greeter]


@scenario
async def siblings_have_their_own_context_and_ids_by_position():
    async def child(ctx):
        ctx.context["mine"] = ctx.run_id
        await shout("x")
        assert RunContext.get() is ctx
        return ctx.run_id, ctx.parent_id, ctx.group_id, ctx.context

    async def parent(ctx):
        results = await asyncio.gather(node(child), node(child))
        ids = [f"{ctx.run_id}.1", f"{ctx.run_id}.2"]
        assert results == [(id, ctx.run_id, ctx.group_id, {**ctx.context, "mine": id}) for id in ids]
        assert RunContext.get() is ctx
        assert ctx.context["shared"] == 1 and "mine" not in ctx.context

    await node(parent, context={"shared": 1})


@scenario
async def one_outcome_and_one_finish_whichever_listener_raises():
    cases = [("start", nothing, "error"), ("success", nothing, "success"), ("finish", nothing, "success")]
    for name, body, outcome in [*cases, ("error", raiser(ValueError()), "error")]:
        error, emitters = KeyError(name), []
        run = node(body).observe(emitters.append).on(name, raiser(error))
        before, after = heard(run, priority=1), heard(run, priority=-1)
        assert await failure(run) is error
        assert before == [f"agent.node.{each}" for each in ("start", outcome, "finish")]
        assert after[-2:] == before[-2:]
        assert emitters[0].listener_count == 0


@scenario
async def a_listener_three_levels_up_hears_once_rewrites_and_answers():
    for path in ("tool.shout.start", "agent.helper.start"):
        run = job().on(path, lambda event, _: event.input.update(text="edited"))
        paths = heard(run, path)
        assert (await run, paths) == ("EDITED", [path])
        assert await job().on(path, lambda event, _: setattr(event, "input", {"text": "new"})) == "NEW"
        for answer in ("stub", None):
            with using(ScriptedExecutor()) as executor:
                assert await job().on(path, lambda e, _, it=answer: setattr(e, "output", it)) == answer
            assert executor.calls == []


@scenario
async def a_model_call_is_rewritten_and_answered_like_any_node():
    def deep():
        return node(lambda _: node(lambda _: node(lambda _: ask())), kind="task")

    stub = ChatCompletion.construct(**reply("stub"))
    with using(ScriptedExecutor(replies=[reply("real")])) as executor:
        run = deep().on("model.default.start", lambda e, _: e.input.update(messages=[user("new")]))
        paths = heard(run, "model.default.start")
        await run
        answer = await deep().on("model.default.start", lambda e, _: setattr(e, "output", stub))
    assert answer.choices[0].message.content == "stub"
    assert (executor.calls, len(paths)) == ([("default", [user("new")])], 1)


@scenario
async def a_tracer_is_told_of_spans_in_order_and_of_own_events():
    log = []

    class Tracer:
        def started(self, ctx, input):
            log.append(("started", ctx.name, dict(input)))

        def ended(self, ctx, output, error):
            log.append(("ended", ctx.name, output, type(error)))

        def emitted(self, ctx, path, data):
            log.append((path, data))

    async def body(ctx):
        await ctx.emitter.emit("note", 1)
        await shout("a").on("start", lambda event, _: event.input.update(text="b"))
        raise KeyError

    await failure(node(body).traced(Tracer()).on("start", lambda *_: node(nothing, "hook")))
    assert log == [
        ("started", "node", {}),
        ("started", "hook", {}),
        ("ended", "hook", None, type(None)),
        ("agent.node.note", 1),
        ("started", "shout", {"text": "b"}),
        ("ended", "shout", "B", type(None)),
        ("ended", "node", None, KeyError),
    ]


@scenario
async def a_fatal_error_reaches_the_executor_even_if_it_is_caught():
    fatal = FrameworkError("stop", is_fatal=True)
    with using(ScriptedExecutor()) as executor:
        await failure(node(raiser(FrameworkError("ordinary"))))
        assert await failure(node(raiser(fatal)).on("error", raiser(KeyError()))) is fatal
    assert executor.failures == [fatal]


@scenario
async def abort_travels_down_and_waits_for_every_body():
    controller, log = AbortController(), []

    async def leaf(ctx, delay):
        try:
            await forever()
        finally:
            for _ in range(delay):
                await asyncio.sleep(0)
            log.append(ctx.signal.reason)

    def middle(_):
        return asyncio.gather(node(lambda c: leaf(c, 0)), node(lambda c: leaf(c, 10)))

    run = node(lambda _: node(middle), "top", signal=controller.signal)
    run.on("finish", lambda *_: log.append("finish"))
    task = asyncio.create_task(run)
    await settle()
    controller.abort("first")
    controller.abort("second")
    error = await failure(task)
    assert (type(error), str(error), log) == (AbortError, "first", ["first", "first", "finish"])
    assert task.cancelling() == 0


@scenario
async def abort_never_travels_up():
    controller = AbortController()

    async def child(ctx, wait):
        ctx.abort("enough")
        if wait:
            await forever()

    async def parent(ctx):
        for wait in (True, False):
            error = await failure(node(lambda c, wait=wait: child(c, wait), signal=controller.signal))
            assert isinstance(error, AbortError)
        await settle()
        return ctx.signal.aborted, controller.signal.aborted, await shout("on")

    assert await node(parent) == (False, False, "ON")


@scenario
async def an_aborted_signal_keeps_the_body_from_starting():
    controller = AbortController()
    controller.abort(reason := KeyError("why"))
    run = job(signal=controller.signal)
    paths = heard(run)
    error = await failure(run)
    assert (type(error), error.__cause__) == (AbortError, reason)
    assert paths == ["task.job.start", "task.job.error", "task.job.finish"]
    await settle()


@scenario
async def a_body_that_swallows_its_abort_can_start_nothing_more():
    errors = []

    async def stubborn(ctx):
        ctx.abort()
        try:
            await forever()
        except asyncio.CancelledError:
            errors.append(await failure(shout("more")))
        return "fine"

    errors.append(await failure(node(stubborn)))
    assert [type(error) for error in errors] == [AbortError, AbortError]


@scenario
async def abort_interrupts_a_start_listener():
    def hang(_, meta):
        meta.node.abort()
        return forever()

    assert isinstance(await failure(shout("a").on("start", hang)), AbortError)


@scenario
async def outside_cancellation_stays_cancellation_even_beside_an_abort():
    for also_abort in (False, True):
        controller, errors = AbortController(), []
        run = node(lambda _: node(forever), "top", signal=controller.signal)
        run.on("error", lambda event, _, errors=errors: errors.append(type(event.error)))
        paths = heard(run, "*")
        task = asyncio.create_task(run)
        await settle()
        if also_abort:
            controller.abort()
        task.cancel()
        assert isinstance(await failure(task), asyncio.CancelledError)
        assert (paths[1:], errors) == (["agent.top.error", "agent.top.finish"], [AbortError])


@scenario
async def a_timeout_around_a_run_is_a_timeout():
    run = node(forever).on("error", raiser(KeyError()))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await run
    assert isinstance(await failure(run), AbortError)


@scenario
async def a_task_catches_its_tools_error_by_type():
    with pytest.raises(OutOfStock, match="only 2 of tea") as caught:
        await node(lambda _: order_item("tea"))
    assert caught.value.left == 2
    explanation = FrameworkError.ensure(caught.value).explain()
    assert explanation == "OutOfStock: only 2 of tea\n  caused by KeyError: 'tea'"
