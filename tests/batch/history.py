"""Reads the histories that a killed command left in DB.temporal/."""

import sqlite3
import uuid
from contextlib import closing

from temporalio.client import Client
from temporalio.common import RawValue

from nexus_temporal.blobs import open_store
from nexus_temporal.cipher import load_key
from nexus_temporal.host.private_converter import private_converter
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


def workflows_in(live):
    """The workflow and run ids in our namespace. A private server keeps no index to list them by."""
    query = """SELECT workflow_id, run_id FROM executions JOIN namespaces ON id = namespace_id
               WHERE name = 'nexus'"""
    with closing(sqlite3.connect(live / "temporal.db")) as db:
        return [(workflow_id, str(uuid.UUID(bytes=run_id))) for workflow_id, run_id in db.execute(query)]


async def read_histories(project):
    """Each workflow's type, its history's bytes as the server keeps them, and its decrypted payloads."""
    [live] = project.folder.glob("results.db.temporal/live-*")
    store, key = open_store(str(live / "blobs")), load_key(live / "key", create=False)
    converter = private_converter(store, key, may_have_blobs=True)
    workflows = workflows_in(live)
    server, found = Server(live, is_private=True), []
    try:
        server.wait_until_up()
        client = await Client.connect(server.address, namespace="nexus")
        for workflow_id, run_id in workflows:
            handle = client.get_workflow_handle(workflow_id, run_id=run_id)
            events = (await handle.fetch_history()).events
            sealed = [payload for event in events for payload in payloads_in(event)]
            payloads = [value.payload for value in await converter.decode(sealed, [RawValue] * len(sealed))]
            stored = b"".join(event.SerializeToString() for event in events)
            kind = events[0].workflow_execution_started_event_attributes.workflow_type.name
            found.append((kind, stored, b"".join(payload.data for payload in payloads)))
    finally:
        server.stop()
    return found
