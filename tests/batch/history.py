"""Reads the histories that a killed command left in DB.temporal/."""

from temporalio.client import Client

from nexus_temporal.blobs import open_store
from nexus_temporal.cipher import load_key
from nexus_temporal.host.codec import Codec
from nexus_temporal.host.server import Server


def payloads_in(message):
    if message.DESCRIPTOR.name == "Payload":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            children = value.values() if field.message_type.GetOptions().map_entry else value
            for child in [value] if hasattr(value, "ListFields") else children:
                if hasattr(child, "ListFields"):
                    yield from payloads_in(child)


async def read_histories(project):
    """Each workflow's type, its history's bytes as the server keeps them, and its decrypted payloads."""
    [live] = project.folder.glob("results.db.temporal/live-*")
    codec = Codec(open_store(str(live / "blobs")), load_key(live / "key", create=False))
    server, found = Server(live), []
    try:
        server.wait_until_up()
        client = await Client.connect(server.address, namespace="nexus")
        async for workflow in client.list_workflows():
            handle = client.get_workflow_handle(workflow.id, run_id=workflow.run_id)
            events = (await handle.fetch_history()).events
            payloads = await codec.decode([payload for event in events for payload in payloads_in(event)])
            stored = b"".join(event.SerializeToString() for event in events)
            found.append((workflow.workflow_type, stored, b"".join(payload.data for payload in payloads)))
    finally:
        server.stop()
    return found
