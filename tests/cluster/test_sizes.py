"""Long chains, wide fan-ins and large payloads. NEXUS_TEST_FULL=1 gives the full sizes."""

import pytest

from tests.cluster.harness import SHORT_HISTORIES, hold, item
from tests.project import FULL, until
from tests.sandbox.test_blobs import bucket, location, s3_endpoint  # noqa: F401

TEN_MB = 10_000_000
SHORT_PAGES = "from nexus_temporal.host import submission\nsubmission._PAGE_ITEMS = 7\n"
pytestmark = pytest.mark.timeout(3600 if FULL else 180)


def run_in_pages(team, items, **batch_config):
    team.write("short.py", "" if FULL else SHORT_HISTORIES)
    team.start_worker("--import", "short", "--blob-store", "blobs")
    arguments = team.batch("big", items, **batch_config)
    source = team.folder / "batch_big.py"
    source.write_text(source.read_text() + ("" if FULL else SHORT_PAGES))
    return team.start(*arguments, *team.there, "--blob-store", "blobs")


def has_continued(team):
    about = team.describe(team.batch_id("big.db"))["workflowExecutionInfo"]
    return about["firstRunId"] != about["execution"]["runId"]


def test_a_fan_in_continues_as_new_over_running_children_and_pages(team):
    leaves = [f"leaf{n}" for n in range(5000 if FULL else 40)]
    items = [item("slow", hold("gate")), *map(item, leaves), item("sum", after=["slow", *leaves])]
    command = run_in_pages(team, items, max_concurrent=64 if FULL else 8)
    done = "SELECT count(*) FROM runs WHERE status = 'success'"
    until(lambda: team.rows(done, db="big.db") == [(len(leaves),)], 3000 if FULL else 100)
    assert has_continued(team)
    team.open("gate")
    command.wait()
    assert team.outputs("big.db")["sum"]["value"] == len(leaves) + 2
    assert team.rows("SELECT DISTINCT executions FROM runs", db="big.db") == [(1,)]
    assert team.held("gate") == ["slow"]

    batch_id = team.batch_id("big.db")
    team.sync(batch_id, "--blob-store", "blobs")
    assert team.outputs(f"{batch_id}.db") == team.outputs("big.db")


def test_a_chain_passes_each_output_on(team):
    length = 2000 if FULL else 20
    items = [item(f"n{n}", after=[f"n{n - 1}"] if n else []) for n in reversed(range(length))]
    run_in_pages(team, items).wait(seconds=3000)
    assert has_continued(team)
    assert team.outputs("big.db")[f"n{length - 1}"]["value"] == length


LARGE = [item("result", ["bulk", {"size": TEN_MB}]), item("instance", text="x" * TEN_MB)]


def test_ten_megabytes_pass_through_the_blob_store(location, team):  # noqa: F811
    team.start_worker("--blob-store", location)
    team.nexus(*team.batch("big", LARGE), *team.there, "--blob-store", location)
    outputs = team.outputs("big.db")
    assert (outputs["result"]["results"], outputs["instance"]["text"]) == ([TEN_MB], TEN_MB)
    assert team.rows("SELECT length(body) > ? FROM steps", TEN_MB, db="big.db") == [(1,)]
    assert "--blob-store" in team.sync(team.batch_id("big.db"), code=2).stderr


def test_what_needs_a_blob_store_says_so(team):
    team.start_worker()
    assert "--blob-store" in team.nexus(*team.batch("instance", LARGE[1:]), *team.there, code=2).stderr
    team.nexus(*team.batch("result", LARGE[:1]), *team.there, code=1)
    assert "--blob-store" in team.errors("result.db")["result"]


def test_a_worker_without_the_submitters_blob_store_says_so(team):
    team.start_worker()
    command = team.start(*team.batch("big", LARGE[1:]), *team.there, "--blob-store", "blobs")
    until(lambda: "--blob-store" in command.stderr, 30)
