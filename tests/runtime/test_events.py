import asyncio
import gc
import json
import threading
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nexus_temporal.errors import FrameworkError
from nexus_temporal.middleware.stream_tool_call import StreamToolCallMiddleware
from nexus_temporal.runtime.abort import AbortController
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.executor import Token
from nexus_temporal.runtime.watchers import watcher_loop
from tests.runtime.scenarios import SCENARIOS
from tests.runtime.support import ScriptedExecutor, ask, node, nothing, reply, settle, shout, using


@pytest.mark.parametrize("name", SCENARIOS)
async def test_scenario_in_plain_asyncio(name):
    async with asyncio.timeout(10):
        await SCENARIOS[name]()
    assert asyncio.current_task().cancelling() == 0


async def test_the_root_is_node_1_and_there_is_none_outside():
    assert await node(lambda ctx: asyncio.sleep(0, (ctx.run_id, ctx.parent_id))) == ("1", None)
    with pytest.raises(FrameworkError, match="only inside"):
        RunContext.get()


async def test_ten_thousand_nodes_leave_nothing_behind():
    controller, references = AbortController(), []

    def track(ctx):
        references.append(weakref.ref(ctx))
        ctx.emitter.on("*.*", lambda *_: None)

    async def body(ctx):
        for _ in range(10_000):
            await node(nothing, signal=controller.signal).middleware(track)
        gc.collect()
        return ctx.emitter.listener_count, sum(reference() is not None for reference in references)

    assert await node(body) == (0, 0)
    assert len(references) == 10_000


async def test_a_base_exception_passes_through_an_abort_and_a_failing_listener():
    class Evicted(BaseException):
        pass

    async def body(ctx):
        ctx.abort()
        raise Evicted

    with pytest.raises(Evicted):
        await node(body).on("error", lambda *_: 1 / 0)


async def test_an_async_watcher_runs_on_the_workers_loop_and_its_error_is_logged(caplog):
    threads = []

    async def watch(*_):
        threads.append(threading.current_thread())
        raise KeyError("from the watcher")

    watcher_loop.set(asyncio.get_running_loop())
    assert await asyncio.to_thread(asyncio.run, shout("a").on("start", watch, is_blocking=False)) == "A"
    await settle()
    assert threads == [threading.current_thread()]
    assert "from the watcher" in caplog.text


def utf16_units(text):
    """As a JavaScript server would cut it: a piece may end in half a character."""
    data = text.encode("utf-16-le")
    return [data[at : at + 2].decode("utf-16-le", "surrogatepass") for at in range(0, len(data), 2)]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    value=st.text(
        st.sampled_from('a"\\\n\t/u{}é中😀𐍈\x00\u2028 ') | st.characters(codec="utf-8"), max_size=25
    ),
    escaped=st.booleans(),
    halves=st.booleans(),
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=8),
)
def test_deltas_join_to_the_value_for_any_chunking(value, escaped, halves, sizes):
    arguments = json.dumps({"before": {"text": "no"}, "text": value, "after": [1]}, ensure_ascii=escaped)
    rest, tokens = utf16_units(arguments) if halves else list(arguments), []
    while rest:
        size = sizes[len(tokens) % len(sizes)]
        tokens.append(Token("".join(rest[:size]), 0, None if tokens else "final_answer"))
        del rest[:size]
    stream, updates, live = StreamToolCallMiddleware("final_answer", "text"), [], []
    stream.emitter.on("update", lambda update, _: updates.append(update), is_blocking=False)

    class Executor(ScriptedExecutor):
        async def call_model(self, *call):
            result = await super().call_model(*call)
            live.extend(updates)
            return result

    with using(Executor(replies=[reply(None, ("final_answer", arguments))], tokens=tokens)):
        asyncio.run(ask().middleware(stream))
    assert "".join(update.delta for update in live) == value  # all of it before the reply ended
    assert "".join(update.delta for update in updates) == updates[-1].value == value
    assert not any(update.reset for update in updates)


@pytest.mark.parametrize(
    ("arguments", "deltas"),
    [('{"text": {"a": "é"}}', ['{"a": "é"}']), ('{"text": "cut o', ["cut o"]), ("[1]", []), ("oops", [])],
)
async def test_a_field_that_is_not_a_whole_string(arguments, deltas):
    stream, seen = StreamToolCallMiddleware("t", "text"), []
    stream.emitter.on("update", lambda update, _: seen.append(update.delta), is_blocking=False)
    with using(ScriptedExecutor(replies=[reply(None, ("t", arguments))], tokens=[Token(arguments, 0, "t")])):
        await ask().middleware(stream)
    assert seen == deltas
