import asyncio
import time

from nexus_temporal.errors import EndpointError
from nexus_temporal.testing import Fault, Reply
from tests.endpoint.wire import until


async def count_refusals(call, endpoint):
    """Makes a call as Temporal would, with a shorter backoff."""
    for refusals in range(11):
        try:
            await call(endpoint.url)
        except EndpointError:
            await asyncio.sleep(0.005 * 2**refusals)
        else:
            return refusals
    raise AssertionError("the call ran out of retries")


async def test_nothing_is_held_back_before_a_429(serve, call):
    everyone = asyncio.Barrier(150)

    async def script(request):
        await everyone.wait()
        return "hello"

    endpoint = serve(script)
    await asyncio.gather(*(call(endpoint.url, timeout=20) for _ in range(150)))
    assert endpoint.peak == 150


async def test_200_callers_lose_nothing_to_an_endpoint_that_admits_20_and_then_recover(serve, call):
    async def caller():
        return [await count_refusals(call, endpoint) for _ in range(4)]

    endpoint = serve("hello", admits=20, latency=0.03)
    refusals = [count for counts in await asyncio.gather(*(caller() for _ in range(200))) for count in counts]
    assert 0 < sum(refusals) < 180 + 0.25 * len(refusals)  # the first burst, and then only probes
    assert max(refusals) <= 7

    endpoint.admits, endpoint.latency = None, 0.15
    await asyncio.gather(*(caller() for _ in range(150)))
    assert endpoint.peak > 60


async def test_calls_are_spaced_out_when_one_at_a_time_is_too_many(serve, call):
    answered = [0.0]

    def script(request):
        if time.monotonic() - answered[0] < 0.02:
            return Fault(429)
        answered[0] = time.monotonic()
        return "hello"

    endpoint = serve(script)
    refusals = await asyncio.gather(*(count_refusals(call, endpoint) for _ in range(50)))
    assert sum(refusals) < 50 * 2.5


async def test_waiting_calls_go_in_order_and_a_cancelled_one_frees_its_place(serve, call):
    answers = {"refuse": Fault(429), "hang": Reply(delay=600)}
    endpoint = serve(lambda request: answers.get(request["messages"][0]["content"], "hello"))
    await asyncio.gather(call(endpoint.url, text="refuse"), return_exceptions=True)
    calls = [asyncio.ensure_future(call(endpoint.url, text=text)) for text in ["hang", *"abcde"]]
    await until(lambda: endpoint.in_flight)
    await call(endpoint.url, text="other", model="another")
    calls[1].cancel()
    calls[0].cancel()
    await asyncio.gather(*calls[2:])
    texts = [entry.body["messages"][0]["content"] for entry in endpoint.requests]
    assert texts == ["refuse", "hang", "other", *"bcde"]


async def test_rpm_spaces_calls_and_their_wait_is_not_counted(serve, call):
    endpoint = serve("hello")
    started = time.time()
    replies = await asyncio.gather(*(call(endpoint.url, rpm=240, time_left=1) for _ in range(6)))
    assert all(entry.time - started >= 0.24 * index for index, entry in enumerate(endpoint.requests))
    assert replies[-1].duration < 1
