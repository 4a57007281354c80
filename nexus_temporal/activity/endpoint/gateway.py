"""Makes one try of one chat completion. Temporal does the retries."""

import asyncio
import time
import urllib.request
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from nexus_temporal.activity.endpoint import replies
from nexus_temporal.activity.endpoint.failures import BadReply, classify, quote
from nexus_temporal.activity.endpoint.limiter import Limiter
from nexus_temporal.config.models import ClientConfig
from nexus_temporal.errors import EndpointError, EndpointRefusedError, LimitError
from nexus_temporal.prices import Tariff, price_for
from nexus_temporal.redaction import remember_secret
from nexus_temporal.runtime.executor import ModelReply, Token

LOOPBACK = ("localhost", "127.0.0.1", "::1")
CONNECT_TIMEOUT = 30.0


class _Route:
    """What is worked out once for each model of each endpoint."""

    def __init__(self, base_url: str, model: str) -> None:
        try:
            base = URL(base_url)
            self.url = base.with_path(base.path.rstrip("/") + "/chat/completions", keep_query=True)
            self.name = f"{model} at {base.origin()}{base.path.rstrip('/')}"  # less any password or query
        except ValueError as problem:
            raise EndpointRefusedError(f"Correct the base_url of {model}: {quote(str(problem))}") from None
        self.proxy = _proxy_for(self.url)
        self.limiter = Limiter()
        self.list_price: asyncio.Future[Tariff | None] | None = None


class Gateway:
    """A worker's connections and rate limits. It belongs to the event loop that first uses it."""

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether they stream
        self._routes: dict[tuple[str, str], _Route] = {}

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def complete(
        self,
        client: ClientConfig,
        api_key: str | None,
        request: dict[str, Any],
        messages: msgspec.Raw,
        on_token: Callable[[Token], None] | None,
        time_left: float | None = None,
    ) -> ModelReply:
        """`request` is the body less `messages`, which are encoded. Only time on the wire is counted."""
        if time_left is not None and time_left <= 0:
            raise _out_of_time()
        model = request.get("model") or client.model
        if (route := self._routes.get((client.base_url, model))) is None:
            route = self._routes[client.base_url, model] = _Route(client.base_url, model)
        if client.price is None and route.list_price is None:  # loads while the first call is on the wire
            priced = client.model_copy(update={"model": model})
            route.list_price = asyncio.get_running_loop().run_in_executor(None, price_for, priced)
        streams = on_token is not None or bool(request.get("stream"))
        body = _body({**request, "model": model}, messages, streams)
        seconds = client.timeout if time_left is None else min(client.timeout, time_left)

        await route.limiter.acquire(client.rpm)
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                completion = await self._post(route, _headers(client, api_key), body, streams, on_token)
            route.limiter.speed_up()
        except TimeoutError:
            if seconds == time_left:
                raise _out_of_time() from None
            raise EndpointError(f"{route.name} did not answer in its timeout of {seconds:g} s.") from None
        except EndpointError as error:
            if error.retryable and error.context.get("status") == 429:
                route.limiter.slow_down()
            raise
        finally:
            route.limiter.release()
        duration = time.monotonic() - started

        if client.price is None and route.list_price is not None:
            tariff = await asyncio.shield(route.list_price)
        else:
            tariff = price_for(client)
        return ModelReply(completion, replies.usage_of(completion, len(body), tariff), duration)

    async def _post(
        self,
        route: _Route,
        headers: dict[str, str],
        body: bytes,
        streams: bool,
        on_token: Callable[[Token], None] | None,
    ) -> dict[str, Any]:
        try:
            async with await self._send(route, headers, body, streams) as response:
                if response.status >= 300:
                    raise BadReply(replies.parse(await response.read()))
                if streams or response.content_type == "text/event-stream":
                    return await replies.read_stream(response.content, on_token)
                return replies.checked(replies.parse(await response.read()))
        except BadReply as bad:
            raise classify(route.name, response.status, response.headers, bad.body) from None
        except aiohttp.ClientError as problem:
            # A response error's own text holds the URL, which for a proxy may hold a password.
            reason = problem.message if isinstance(problem, aiohttp.ClientResponseError) else str(problem)
            raise EndpointError(f"The connection to {route.name} failed: {quote(reason)}") from None

    async def _send(
        self, route: _Route, headers: dict[str, str], body: bytes, streams: bool
    ) -> aiohttp.ClientResponse:
        if streams not in self._sessions:
            self._sessions[streams] = aiohttp.ClientSession(
                # llama.cpp hangs up after a stream without saying so, which would fail the next call.
                connector=aiohttp.TCPConnector(limit=0, force_close=streams),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        try:
            return await self._sessions[streams].post(
                route.url, data=body, headers=headers, proxy=route.proxy, allow_redirects=False
            )
        except aiohttp.ClientConnectorCertificateError as problem:
            raise EndpointRefusedError(
                f"The certificate of {route.name} is not trusted: {quote(str(problem.certificate_error))}. "
                "Set SSL_CERT_FILE to a file that holds its authority's certificate."
            ) from None
        except ValueError as problem:  # aiohttp would not send it
            raise EndpointRefusedError(
                f"Cannot call {route.name}: {quote(str(problem))}. Check the client's base_url and api_key."
            ) from None


def _out_of_time() -> LimitError:
    return LimitError("The run reached limits.timeout during a model call.", context={"limit": "timeout"})


def _body(request: dict[str, Any], messages: msgspec.Raw, streams: bool) -> bytes:
    options = request.pop("stream_options", {})
    if streams:
        request["stream"] = True
        if options is not None:  # null is for servers that refuse the field
            request["stream_options"] = {"include_usage": True, **options}
    return msgspec.json.encode({**request, "messages": messages})


def _headers(client: ClientConfig, api_key: str | None) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    if api_key := (api_key or "").strip():
        remember_secret(api_key)  # endpoints quote it in their errors
        headers[client.api_key_header or "Authorization"] = (
            api_key if client.api_key_header else f"Bearer {api_key}"
        )
    return headers


def _proxy_for(url: URL) -> str | None:
    # aiohttp's trust_env would do this, and look for .netrc, on a thread for every request.
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in LOOPBACK or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
