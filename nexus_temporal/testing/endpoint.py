"""An OpenAI-compatible HTTP endpoint whose replies come from a function."""

import asyncio
import inspect
import itertools
import json
import logging
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import uvloop
from aiohttp import web

from nexus_temporal.testing.endpoint_replies import Fault, Json, Reply, chunks, completion, error

Answer = str | Reply | Fault
Script = Callable[[Json], Answer | Awaitable[Answer]]

logger = logging.getLogger(__name__)


@dataclass
class Request:
    """One entry of the ledger. It is listed on arrival and filled in as it is answered."""

    body: Json
    headers: Mapping[str, str]
    time: float  # of arrival, by time.time()
    status: int | None = None
    usage: Json | None = None  # as reported to the client
    disconnected: bool = False  # the client left before the end of the reply


class ScriptedEndpoint:
    """Serves `script(request_body)` on loopback, from its own thread, for the length of a `with` block.

    The script runs on that thread's event loop, so one that waits should be async.
    """

    def __init__(
        self,
        script: Script,
        *,
        port: int = 0,
        latency: float = 0.0,
        api_key: str | None = None,
        admits: int | None = None,
        record: bool = True,
    ) -> None:
        self.script = script
        self.port = port
        self.latency = latency
        self.api_key = api_key
        self.admits = admits
        self.record = record
        self.requests: list[Request] = []
        self.in_flight = 0
        self.peak = 0
        self._numbers = itertools.count(1)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        # Listening starts here, so a client that connects before the thread is up only waits.
        listener = socket.create_server(("127.0.0.1", self.port), backlog=4096)
        self.port = listener.getsockname()[1]
        self._loop = uvloop.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if (http.method, http.path) != ("POST", "/v1/chat/completions"):
            return _response(error(404, "Only POST /v1/chat/completions is served."))
        try:
            body = msgspec.json.decode(await http.content.read(), type=dict)
        except ValueError as problem:
            return _response(error(400, f"The body is not a JSON object: {problem}"))
        entry = Request(body, http.headers, time.time())
        if self.record:
            self.requests.append(entry)
        if self.api_key and http.headers.get("Authorization") != f"Bearer {self.api_key}":
            response: web.StreamResponse = _response(error(401, "Incorrect API key.", "invalid_api_key"))
        elif self.admits is not None and self.in_flight >= self.admits:
            response = _response(error(429, "Too many requests at once.", "rate_limit_exceeded"))
        else:
            response = await self._admit(http, entry)
        entry.status = response.status if http.transport and not http.transport.is_closing() else None
        return response

    async def _admit(self, http: web.BaseRequest, entry: Request) -> web.StreamResponse:
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            answer = await self._ask(entry.body)
            if wait := self.latency + answer.delay:
                await asyncio.sleep(wait)
            if isinstance(answer, Reply):
                return await self._reply(http, entry, answer, cut=False)
            if answer.cut is not None:
                reply = Reply(answer.cut) if isinstance(answer.cut, str) else answer.cut
                return _hang_up(http, await self._reply(http, entry, reply, cut=True))
            return _hang_up(http, web.Response()) if answer.drop else _response(answer)
        except (asyncio.CancelledError, ConnectionError):
            entry.disconnected = True
            raise asyncio.CancelledError from None
        finally:
            self.in_flight -= 1

    async def _ask(self, body: Json) -> Reply | Fault:
        try:
            answer = self.script(body)
            if inspect.isawaitable(answer):
                answer = await answer
            if not isinstance(answer, str | Reply | Fault):
                raise TypeError(f"return a str, a Reply or a Fault, not {answer!r}")
        except Exception as problem:
            logger.exception("The endpoint's script failed")
            return error(400, f"The script failed: {problem!r}")  # a 500 would be retried for minutes
        return Reply(answer) if isinstance(answer, str) else answer

    async def _reply(
        self, http: web.BaseRequest, entry: Request, reply: Reply, *, cut: bool
    ) -> web.StreamResponse:
        whole = completion(reply, entry.body, next(self._numbers))
        with_usage = True
        response: web.StreamResponse
        if entry.body.get("stream"):
            with_usage = bool((entry.body.get("stream_options") or {}).get("include_usage"))
            events = [*map(json.dumps, chunks(whole, reply.chunk_size, with_usage)), "[DONE]"]
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(http)
            for event in events[: len(events) // 2] if cut else events:
                await response.write(f"data: {event}\n\n".encode())
                if reply.pause and event != "[DONE]":
                    await asyncio.sleep(reply.pause)
        elif cut:
            data = json.dumps(whole).encode()
            response = web.StreamResponse(headers={"Content-Length": str(len(data))})
            await response.prepare(http)
            await response.write(data[: len(data) // 2])
        else:
            response = web.json_response(whole)
        if with_usage and not cut:
            entry.usage = whole["usage"]
        return response


def _response(fault: Fault) -> web.Response:
    body = {"error": {"message": "A scripted fault."}} if fault.body is None else fault.body
    headers = fault.headers
    if not isinstance(body, str | bytes):
        body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
    data = body.encode() if isinstance(body, str) else body
    return web.Response(status=fault.status, body=data, headers=headers)


def _hang_up(http: web.BaseRequest, response: web.StreamResponse) -> web.StreamResponse:
    if http.transport:
        http.transport.close()
    return response
