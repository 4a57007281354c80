"""Record this version's results.db and histories: `python -m tests.compatibility.record`.

Do it for each release, and keep the folders of earlier ones: every later version must open and replay them.
"""

import asyncio
import contextlib
import itertools
import json
import shutil
import socket
import sqlite3
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from temporalio.client import Client

from nexus_temporal.host.server import Server
from nexus_temporal.testing import Reply, ScriptedEndpoint, ToolCall
from tests.project import ROOT, Project, until

HERE = Path(__file__).parent
ANONYMOUS = """
import getpass, socket
socket.gethostname = lambda: "recorder"
getpass.getuser = lambda: "somebody"
"""
RUNS = [
    {"run_id": "first", "config": {"task_config": {"number": 1}}},
    {
        "run_id": "second",
        "depends_on": ["first"],
        "config": {"task_config": {"number": 2, "is_public": True}},
    },
    {"run_id": "broken", "config": {"task_config": {"number": 3, "is_broken": True}}},
]


def model(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return Reply(tool_calls=[ToolCall("double", {"number": int(last["content"])})])


async def run_alone_and_fetch(address, config):
    client = await Client.connect(address, identity="recorder")
    await client.execute_workflow("NexusRun", config, id="alone", task_queue="nexus")
    while (
        len(listed := [each async for each in client.list_workflows("CloseTime IS NOT NULL")]) < len(RUNS) + 2
    ):
        await asyncio.sleep(0.1)
    return [await client.get_workflow_handle(each.id, run_id=each.run_id).fetch_history() for each in listed]


def record(project):
    """Leaves results.db in the project, and returns the histories."""
    shutil.copy(HERE / "recorded_tasks.py", project.folder)
    project.env["PYTHONPATH"] = str(project.write(".site/sitecustomize.py", ANONYMOUS).parent)
    with contextlib.ExitStack() as stack:
        endpoint = stack.enter_context(ScriptedEndpoint(model))
        stack.callback((server := Server(project.folder)).stop)
        stack.callback(project.close)
        server.wait_until_up()
        config = {
            "imports": ["recorded_tasks"],
            "task": "solve",
            "agent": "tool_calling",
            "agent_config": {"tools": ["double"]},
            "openai_clients": {"default": {"base_url": endpoint.url, "model": "scripted"}},
        }
        project.write("batch.yaml", {"defaults": config, "runs": RUNS})
        project.start("worker", "--import", "recorded_tasks", "--address", server.address)
        for db, where in (("results.db", "embedded"), ("cluster.db", server.address)):
            batch = project.start("run-batch", "batch.yaml", "-d", db, "--address", where)
            until(lambda db=db: project.rows("SELECT 1 FROM runs WHERE waiting IS NOT NULL", db=db))
            project.nexus("approve", "-d", db)
            batch.wait(1)
        return asyncio.run(run_alone_and_fetch(server.address, config | {"task_config": {"number": 4}}))


def without_paths(source, target, folder):
    with contextlib.closing(sqlite3.connect(source, isolation_level=None)) as db:
        for table, column in [
            ("metadata", "value"),
            ("runs", "error"),
            ("runs", "output"),
            ("attempts", "error"),
            ("attempts", "failure"),
            ("trace_events", "data"),
        ]:
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '.')", (str(folder),))
        db.execute("VACUUM INTO ?", (str(target),))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        project, draft = Project(Path(scratch, "project").resolve()), Path(scratch, "draft")
        histories = record(project)
        draft.mkdir()
        shutil.copy(HERE / "recorded_tasks.py", draft)
        without_paths(project.folder / "results.db", draft / "results.db", project.folder)
        contents = [(draft / "results.db").read_bytes()]
        paths = [bytes(Path(path)) for path in (project.folder, sys.prefix, sys.base_prefix, ROOT)]
        for number, history in enumerate(reversed(histories)):
            for event, path in itertools.product(history.events, paths):
                # A stand-in of the same length leaves the encoding valid.
                event.ParseFromString(event.SerializeToString().replace(path, b"/".ljust(len(path), b"x")))
            kind = history.events[0].workflow_execution_started_event_attributes.workflow_type.name
            saved = {"workflow_id": history.workflow_id, "history": history.to_json_dict()}
            (draft / f"{kind}-{number}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")
            contents += [event.SerializeToString() for event in history.events]
        for private in (scratch, ROOT, Path.home(), sys.prefix, sys.base_prefix, f"@{socket.gethostname()}"):
            for content in contents:
                if (at := content.find(str(private).encode())) >= 0:
                    sys.exit(f"The recording names this machine: {content[max(at - 200, 0) : at + 100]!r}")
        target = HERE / "recordings" / version("nexus-temporal")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(draft, target)
        print(f"Recorded {target}")


if __name__ == "__main__":
    main()
