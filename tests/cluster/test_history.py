"""Reading on from any place in a history, which goes backwards from its end in pages of changing size."""

from temporalio.client import Client

from nexus_temporal.workflow.history import History
from tests.cluster.harness import item


async def test_reading_on_from_any_event_gives_exactly_the_rest(served):
    config = item("steps", *[["bulk", {"size": 2}]] * 15)["config"]
    served.submit("NexusRun", "read-in-parts", config, verb="execute")
    client = await Client.connect(served.address)
    events = list((await client.get_workflow_handle("read-in-parts").fetch_history()).events)
    assert len(events) > 90
    for after in range(len(events) + 1):
        assert await History(client).events("read-in-parts", "", after) == events[after:]
