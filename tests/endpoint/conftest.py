import contextlib
import json

import pytest
from msgspec import Raw

from nexus_temporal.activity.endpoint.gateway import Gateway
from nexus_temporal.config.models import ClientConfig
from nexus_temporal.testing import ScriptedEndpoint


@pytest.fixture
def serve():
    """Starts an endpoint from a script, or from the one answer that it always gives."""
    with contextlib.ExitStack() as stack:

        def serve(script, **options):
            function = script if callable(script) else lambda request: script
            return stack.enter_context(ScriptedEndpoint(function, **options))

        yield serve


@pytest.fixture
async def call():
    """Makes one call through a gateway. Further keywords are the client's settings."""
    gateway = Gateway()

    async def call(url, *, text="hi", key=None, request=(), on_token=None, time_left=None, **settings):
        client = ClientConfig(**{"model": "m", "base_url": url, **settings})
        messages = Raw(json.dumps([{"role": "user", "content": text}]))
        body = {"model": client.model, **dict(request)}
        return await gateway.complete(client, key, body, messages, on_token, time_left)

    yield call
    await gateway.close()


@pytest.fixture(params=[{}, {"stream": True}], ids=["whole", "streamed"])
def either_way(request):
    return request.param
