"""Concurrent code, each case a function that asserts for itself, to be run as a task."""

import asyncio
import contextlib
import functools
import os
import random

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from nexus_temporal import AbortController, AbortError, RunAgent, task, tool, wait_for_event
from tests.runtime.scenarios import SCENARIOS
from tests.runtime.support import ask, heard, job, node, order_item, reply, shout, user

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class Which(BaseModel):
    name: str
    run_agent: RunAgent


@task
async def named_case(input: Which):
    if input.name in SCENARIOS:
        return await SCENARIOS[input.name]()
    return await (CASES | STEERED)[input.name](input.run_agent)


@tool(effects="none")
async def nap(seconds: float) -> float:
    """Takes a while."""
    await asyncio.sleep(seconds)
    return seconds


@tool(effects="none", local=True)
def double(n: int) -> int:
    """Quick."""
    return 2 * n


@tool
def tidy(what: str) -> str:
    """A side effect."""
    return f"tidied {what}"


@case
async def gather_of_chains(run_agent):
    async def chain(n):
        await nap(0.1 * (3 - n))
        await asyncio.sleep(0.01 * n)
        return await shout(f"a{await double(n)}")

    assert await asyncio.gather(*map(chain, range(3))) == ["A0", "A2", "A4"]


@case
async def local_tools_in_parallel(run_agent):
    assert await asyncio.gather(*map(double, range(8)), shout("a")) == [*range(0, 16, 2), "A"]


@case
async def a_task_group_whose_member_fails(run_agent):
    with pytest.raises(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            slow = [group.create_task(each) for each in (nap(600), asyncio.sleep(600), wait_for_event("no"))]
            group.create_task(order_item("tea"))
    assert all(each.cancelled() for each in slow)
    await shout("on")


@case
async def a_task_group_cancels_its_members_in_order(run_agent):
    cancelled = []

    async def member(n):
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.append(n)
            await shout(str(n))

    with pytest.raises(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            for n in range(6):
                group.create_task(member(n))
            await order_item("tea")
    assert cancelled == list(range(6))


@case
async def as_completed_decides_the_next_call(run_agent):
    order = [await each for each in asyncio.as_completed([nap(n / 100) for n in range(6)])]
    assert sorted(order) == [n / 100 for n in range(6)]
    await shout(str(order))


@case
async def finished_tasks_come_in_the_order_given(run_agent):
    tasks = [asyncio.create_task(double(n)) for n in range(6)]
    done, _ = await asyncio.wait(tasks)
    assert (list(done), done.pop()) == (tasks, tasks[0])
    assert [await each for each in asyncio.as_completed(tasks, timeout=600)] == [0, 2, 4, 6, 8, 10]
    with pytest.raises(TimeoutError):
        await next(asyncio.as_completed([asyncio.sleep(600)], timeout=0.01))


@case
async def the_first_to_finish_wins(run_agent):
    racers = [asyncio.create_task(nap(seconds)) for seconds in (600, 0, 601, 602)]
    done, pending = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    for loser in pending:
        loser.cancel()
    assert await shout(str(done.pop().result())) == "0.0"


@case
async def timeouts_around_tools_and_agents(run_agent):
    for slow in (lambda: nap(600), lambda: run_agent(user_prompt="hang"), lambda: asyncio.sleep(600)):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                await slow()
    assert (await asyncio.wait_for(run_agent(user_prompt="hi"), 600)).output == "hi"


@case
async def finally_blocks_that_call_tools(run_agent):
    done = []

    async def work(name, seconds):
        try:
            await nap(seconds)
        finally:
            await asyncio.sleep(0.01)
            done.extend(await asyncio.gather(tidy(name), double(1)))

    await asyncio.gather(work("a", 0), work("b", 0.1))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(work("c", 600), 0.2)
    assert sorted(done[::2]) == ["tidied a", "tidied b", "tidied c"]


@case
async def cleanup_that_waits_for_a_sibling(run_agent):
    queue = asyncio.Queue()

    async def consume():
        while True:
            await shout(await queue.get())
            queue.task_done()

    consumer = asyncio.create_task(consume())
    try:
        for text in "ab":
            queue.put_nowait(text)
            await nap(0)
    finally:
        await queue.join()
        consumer.cancel()


@case
async def a_loop_that_tries_until_it_succeeds(run_agent):
    while True:
        with contextlib.suppress(Exception):
            return await shout("a")


@case
async def an_abort_stops_an_activity(run_agent):
    controller = AbortController()
    slow = asyncio.create_task(node(lambda _: nap(600), signal=controller.signal))
    await nap(0.1)
    controller.abort("enough")
    with pytest.raises(AbortError, match="enough"):
        await slow


@case
async def tasks_left_behind(run_agent):
    async def lingers():
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(600)

    left = [asyncio.create_task(each) for each in (nap(600), lingers(), wait_for_event("no"))]
    await nap(0.1)
    assert not any(each.done() for each in left)


@case
async def agents_side_by_side(run_agent):
    answers = await asyncio.gather(*(run_agent(user_prompt=text) for text in "aab"))
    assert [answer.output for answer in answers] == list("aab")


def _program(chance, depth):
    """An async function made of nested concurrency, timeouts, failures and cleanups."""
    leaves = [lambda: double(1), lambda: nap(0.05), lambda: asyncio.sleep(0.05), lambda: order_item("tea")]
    if not depth:
        return chance.choice(leaves)
    first, second, third = parts = [_program(chance, depth - chance.randint(1, depth)) for _ in range(3)]

    async def gather():
        await asyncio.gather(*(part() for part in parts))

    async def group():
        async with asyncio.TaskGroup() as members:
            for part in parts:
                members.create_task(part())

    async def deadline():
        with contextlib.suppress(Exception):
            await asyncio.wait_for(gather(), 0.05)
        await first()

    async def cleanup():
        try:
            await asyncio.gather(first(), second())
        finally:
            await third()

    return chance.choice([gather, group, deadline, cleanup])


async def _generated(seed, run_agent):
    with contextlib.suppress(Exception):
        await _program(random.Random(seed), 3)()
    await shout("end")


for _seed in range(40 if os.environ.get("NEXUS_TEST_FULL") else 4):
    CASES[f"generated_{_seed}"] = functools.partial(_generated, _seed)


async def _outside_events(run_agent):
    return await asyncio.gather(wait_for_event("go"), nap(0.1), wait_for_event("go"), wait_for_event("end"))


async def _busy(run_agent):
    try:
        await asyncio.gather(
            nap(600), run_agent(user_prompt="hang"), asyncio.sleep(600), wait_for_event("no")
        )
    finally:
        await tidy("up")


STEERED = {"signalled": _outside_events, "cancelled": _busy}


def _deep(call):
    return node(lambda _: node(lambda _: node(lambda _: call())), kind="task")


@case
async def rewritten_three_levels_down(run_agent):
    tool_run = job().on("tool.shout.start", lambda event, _: event.input.update(text="new"))
    model_run = _deep(ask).on("model.default.start", lambda e, _: e.input.update(messages=[user("new")]))
    agent_run = _deep(lambda: run_agent(user_prompt="old"))
    agent_run.on("agent.tool_calling.start", lambda event, _: event.input.update(user_prompt="new"))
    paths = [
        heard(tool_run, "tool.shout.start"),
        heard(model_run, "model.default.start"),
        heard(agent_run, "agent.tool_calling.start"),
    ]
    answers = [await tool_run, (await model_run).choices[0].message.content, (await agent_run).output]
    assert (answers, list(map(len, paths))) == (["NEW", "new", "new"], [1, 1, 1])


@case
async def answered_three_levels_down(run_agent):
    def answered(run, path, answer):
        return run.on(path, lambda event, _: setattr(event, "output", answer))

    assert await answered(job(), "tool.shout.start", "stub") == "stub"
    completion = await answered(_deep(ask), "model.default.start", ChatCompletion.construct(**reply("stub")))
    assert completion.choices[0].message.content == "stub"
    agent_run = _deep(lambda: run_agent(user_prompt="old"))
    assert await answered(agent_run, "agent.tool_calling.start", "stub") == "stub"
