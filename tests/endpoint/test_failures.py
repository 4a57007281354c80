import email.utils
import socket
import time

import pytest

from nexus_temporal.errors import ContextOverflowError, EndpointError, EndpointRefusedError, LimitError
from nexus_temporal.testing import Fault, Reply
from tests.endpoint.wire import delta, stream

PAGE = "<!DOCTYPE html>\n<html><title>Bad gateway</title>" + "<p>filler</p>\n" * 5000


def error(status, message, **fields):
    return Fault(status, {"error": {"message": message, **fields}})


async def failure(call, endpoint, **options):
    with pytest.raises(EndpointError) as caught:
        await call(endpoint.url, **options)
    assert len(endpoint.requests) == 1
    assert len(caught.value.message) < 500
    assert caught.value.message.isprintable()
    return caught.value


TRANSIENT = {
    **{str(status): Fault(status) for status in (408, 409, 429, 500, 502, 503, 529)},
    "limit per minute": error(429, "You exceeded your current quota", code=429),
    "tokens per minute": error(429, "Please reduce the length of the messages, or wait"),
    "dropped": Fault(drop=True),
    "cut": Fault(cut="word " * 50),
    "page": Fault(502, PAGE),
    "page as 200": Fault(200, PAGE),
    "page as 403": Fault(403, PAGE),
    "empty body": Fault(200, ""),
    "binary": Fault(200, bytes(range(256)) * 100),
    "not an object": Fault(200, [1]),
    "error in 200": Fault(200, {"choices": None, "error": {"message": "upstream", "code": 502}}),
    "null choices": Reply(fields={"choices": None}),
    "empty choices": Reply(fields={"choices": []}),
    "null choice": Fault(200, {"choices": [None]}),
    "no message": Fault(200, {"choices": [{"finish_reason": "stop"}]}),
    "error in choice": Reply("half", choice_fields={"error": {"message": "upstream"}}),
    "aborted": Reply("half", finish_reason="abort"),
    "stream ends early": stream(delta(content="half")),
    "stream of nothing": stream("data: [DONE]"),
    "error chunk": stream(delta(content="half"), {"error": {"message": "oops"}}, "data: [DONE]"),
    "error event": stream(delta(content="half"), "event: error\ndata: {}", "data: [DONE]"),
    "broken chunk": stream('data: {"choices": [{"del', delta("stop")),
    "malformed chunk": stream({"choices": [{"delta": "text"}]}, delta("stop")),
}


@pytest.mark.parametrize("name", TRANSIENT)
async def test_transient_failures_may_be_retried(serve, call, either_way, name):
    raised = await failure(call, serve(TRANSIENT[name]), request=either_way)
    assert (type(raised), raised.retryable) == (EndpointError, True)


async def test_an_unreachable_endpoint_may_be_retried_and_its_url_is_shown_without_secrets(call):
    with socket.socket() as unused, pytest.raises(EndpointError) as caught:
        unused.bind(("127.0.0.1", 0))
        await call(f"http://me:hidden@127.0.0.1:{unused.getsockname()[1]}/v1?key=hidden", timeout=2)
    assert caught.value.retryable
    assert "127.0.0.1" in caught.value.message
    assert "hidden" not in caught.value.message


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(401), "api_key"),
        (Fault(403), "api_key"),
        (Fault(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "api_key"),
        (error(404, "The model `m` does not exist."), "client's model"),
        (error(400, "m is not a valid model ID"), "client's model"),
        (Fault(404, PAGE), "/v1"),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "credit"),
        (error(400, "Your credit balance is too low"), "credit"),
        (Fault(402), "credit"),
        (error(200, "Out of money", code=402), "credit"),
    ],
)
async def test_refusals_name_the_fix(serve, call, either_way, fault, fix):
    raised = await failure(call, serve(fault), request=either_way)
    assert (type(raised), raised.retryable) == (EndpointRefusedError, False)
    assert fix in raised.message.rpartition(". ")[2]


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "temperature must be at most 2"),
        error(400, "Unsupported parameter: 'max_tokens' is not supported with this model."),
        error(403, "Your input was flagged"),
        Fault(413),
        Fault(422, {"detail": [{"msg": "field required"}]}),
    ],
)
async def test_a_bad_request_fails_only_its_own_call(serve, call, fault):
    raised = await failure(call, serve(fault))
    assert (type(raised), raised.retryable, raised.context) == (
        EndpointError,
        False,
        {"status": fault.status},
    )


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Too long.", "code": "context_length_exceeded"}},
        {"error": {"message": "Your input exceeds the context window of this model"}},
        {"object": "error", "message": "This model's maximum context length is 6048 tokens.", "code": 400},
        {"error": {"message": "The prompt (length 9) is longer than the maximum model length of 8."}},
        {"object": "error", "message": "The input (9 tokens) is longer than the model's context length"},
        {"error": {"message": "the request exceeds the available context size, try increasing it"}},
        {"type": "error", "error": {"message": "prompt is too long: 213462 tokens > 200000 maximum"}},
        [{"error": {"message": "The input token count (9) exceeds the maximum number of tokens allowed"}}],
        {"error": {"message": "This endpoint's maximum context length is 8 tokens.", "code": 400}},
        {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}},
    ],
)
async def test_context_overflow(serve, call, body):
    faults = [Fault(400, body), Fault(200, body), stream(body)]
    endpoint = serve(lambda request: faults.pop())
    while faults:
        with pytest.raises(ContextOverflowError):
            await call(endpoint.url)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "-1"}, 0),
        ({"Retry-After": "inf"}, None),
        ({"Retry-After": "soon"}, None),
    ],
)
async def test_retry_after(serve, call, headers, seconds):
    assert (await failure(call, serve(Fault(429, headers=headers)))).context.get("retry_after") == seconds


async def test_retry_after_as_a_date(serve, call):
    headers = {"Retry-After": email.utils.formatdate(time.time() + 3600, usegmt=True)}
    assert 3500 < (await failure(call, serve(Fault(503, headers=headers)))).context["retry_after"] <= 3600


@pytest.mark.parametrize("padding", [0, 285])
async def test_no_part_of_the_key_is_quoted(serve, call, padding):
    key = "sk-endpoint-0123456789abcdef"
    raised = await failure(call, serve(error(401, "x" * padding + key)), key=key)
    assert "[REDACTED]" in raised.message
    assert "sk-" not in raised.message


async def test_a_key_that_cannot_be_a_header_is_refused(serve, call):
    with pytest.raises(EndpointRefusedError, match="api_key") as caught:
        await call(serve("hello").url, key="sk-first-0123456789\nsecond")
    assert "sk-first" not in caught.value.message


async def test_a_redirect_is_not_followed(serve, call):
    other = serve("hello")
    raised = await failure(call, serve(Fault(307, headers={"Location": other.url + "/chat/completions"})))
    assert isinstance(raised, EndpointRefusedError)
    assert other.url in raised.message
    assert other.requests == []


async def test_the_sooner_of_the_two_timeouts_decides(serve, call, either_way):
    endpoint = serve(Reply("slow", pause=600, delay=0 if either_way else 600))
    with pytest.raises(EndpointError, match=r"timeout of 0\.05 s") as caught:
        await call(endpoint.url, request=either_way, timeout=0.05, time_left=600)
    assert caught.value.retryable
    for time_left in (0.05, 0):
        with pytest.raises(LimitError) as caught:
            await call(endpoint.url, request=either_way, time_left=time_left)
        assert caught.value.context == {"limit": "timeout"}
