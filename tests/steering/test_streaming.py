"""Live tokens on a user's own worker."""

import asyncio

from temporalio.client import Client
from temporalio.worker import Worker

from nexus_temporal import NexusPlugin, run_info
from nexus_temporal.host.server import Server
from tests.steering.configs import chat, defaults


async def test_streaming_adds_nothing_to_history(tmp_path, endpoint):
    pieces = []

    def watch(ctx):
        if run_info().run_id == "watched":
            ctx.emitter.on("model.default.new_token", lambda it, _: pieces.append(it.text), is_blocking=False)

    async def history(run_id):
        config = defaults(endpoint) | chat({"content": "word " * 200, "chunk_size": 5})
        handle = await client.start_workflow("NexusRun", config, id=run_id, task_queue="nexus")
        assert (await asyncio.wait_for(handle.result(), 60))["success"]
        return (await handle.fetch_history()).events

    server = Server(tmp_path)
    try:
        server.wait_until_up()
        plugin = NexusPlugin(["tests.steering.tasks"], middleware=[watch])
        client = await Client.connect(server.address, plugins=[plugin])
        async with Worker(client, task_queue="nexus"):
            whole, streamed = await history("ignored"), await history("watched")
    finally:
        server.stop()
    assert pieces == ["word "] * 200
    assert [request.body.get("stream", False) for request in endpoint.requests] == [False, True]
    assert [event.event_type for event in streamed] == [event.event_type for event in whole]
    sizes = [sum(event.ByteSize() for event in events) for events in (whole, streamed)]
    print(sizes, len(whole))
    assert sizes[1] < sizes[0] + 200  # times vary in length
