"""What a task's own code may do: I/O and errors fail its run alone, and clocks and chance replay."""

import json

import pytest

from nexus_temporal.testing import ScriptedEndpoint
from tests.batch.support import start, two_sends
from tests.project import until

REFUSED = {
    "raise ValueError('no good')": "no good",
    "sys.exit(3)": "SystemExit",
    "raise KeyboardInterrupt": "KeyboardInterrupt",
    "raise asyncio.CancelledError": "Cancelled",
    "open('written', 'w')": "used a file",
    "pathlib.Path('cases.py').read_text()": "used a file",
    "os.listdir()": "used a file",
    "os.path.exists('cases.py')": "used a file",
    "pathlib.Path('cases.py').exists()": "used a file",
    "with contextlib.suppress(Exception): open('written', 'w')": "used a file",
    "sqlite3.connect('written')": "opened a database",
    "socket.create_connection(('127.0.0.1', PORT))": "used the network",
    "urllib.request.urlopen(f'http://127.0.0.1:{PORT}')": "used the network",
    "await asyncio.open_connection('127.0.0.1', PORT)": "used the network",
    "subprocess.run(['touch', 'written'])": "@tool",
    "os.system('touch written')": "started a process",
    "await asyncio.create_subprocess_exec('touch', 'written')": "started a process",
    "threading.Thread(target=print).start()": "started a thread",
    "await asyncio.to_thread(print)": "started a thread",
    "uuid.uuid1()": "uuid4",
    "time.sleep(1)": "asyncio.sleep",
    "sleep(1)": "asyncio.sleep",
    "while True: time.time()": "without awaiting",
}
NOT_JSON = {"return {'a': object()}": "JSON", "return {'a': [b'\\xff']}": "JSON"}
FINE = ["import colorsys; return colorsys.ONE_THIRD", "await asyncio.sleep(0.01)", "logging.info('fine')"]
LINES = [*REFUSED, *NOT_JSON, *FINE]
HEAD = """
import asyncio, contextlib, logging, os, pathlib, socket, sqlite3, subprocess, sys, threading, time
import urllib.request, uuid
from time import sleep
from pydantic import BaseModel
from nexus_temporal import task
class Input(BaseModel): pass
"""


@pytest.fixture(scope="module")
def ended(shared_project):
    project = shared_project
    with ScriptedEndpoint(two_sends) as endpoint:
        tasks = (f"@task\nasync def t{n}(input: Input):\n    {line}\n" for n, line in enumerate(LINES))
        project.write("cases.py", f"{HEAD}PORT = {endpoint.port}\n{''.join(tasks)}")
        runs = [{"run_id": line, "config": {"task": f"cases:t{n}"}} for n, line in enumerate(LINES)]
        project.write("batch.yaml", {"runs": runs})
        command = start(project, "batch.yaml").wait(1)
        assert not endpoint.requests
    assert not (project.folder / "written").exists()
    assert "Traceback" not in command.stderr, command.stderr
    return {row[0]: row[1:] for row in project.rows("SELECT run_id, status, error FROM runs")}


@pytest.mark.parametrize("line", REFUSED)
def test_the_run_fails_with_the_users_own_line(ended, shared_project, line):
    status, error = ended[line]
    assert status == "failed"
    assert REFUSED[line] in error and line in error and "cases.py" in error, error
    assert str(shared_project.lines("cases.py").index(f"    {line}") + 1) in error


@pytest.mark.parametrize("line", NOT_JSON)
def test_an_output_that_is_not_json_fails_naming_the_task(ended, line):
    status, error = ended[line]
    assert status == "failed"
    assert NOT_JSON[line] in error and "cases.py" in error, error


def test_the_other_runs_go_on(ended):
    assert [ended[line] for line in FINE] == [("success", None)] * len(FINE)


CHANCE = """
import asyncio, datetime, json, logging, os, random, secrets, time, uuid
from time import monotonic
from pydantic import BaseModel
from nexus_temporal import run_info, task, tool

@tool(effects="none")
async def show(values: str, last: bool) -> None:
    print("printed by the tool")
    with open(run_info().run_id, "a") as file:
        print(values, file=file)
    while last and os.path.exists("gate"):
        await asyncio.sleep(0.02)
    if last and run_info().attempt == 1:
        raise ValueError("try again")

def draw():
    clocks = time.time(), monotonic(), time.strftime("%c"), datetime.datetime.now(), datetime.date.today()
    chance = random.random(), random.Random().random(), uuid.uuid4(), secrets.token_hex(), os.urandom(4)
    return json.dumps([*clocks, *chance], default=str)

class Input(BaseModel):
    pass

@task
async def draws(input: Input):
    print("printed by the task")
    await show(values=draw(), last=False)
    await asyncio.sleep(0.05)
    logging.getLogger("mine").info("logged by the task")
    await show(values=draw(), last=True)
"""


def write_draws(project, **batch_config):
    project.write("chance.py", CHANCE)
    runs = [{"run_id": name, "config": {"task": "chance:draws"}} for name in "ab"]
    project.write("batch.yaml", {"runs": runs, "batch_config": batch_config})


def test_clocks_and_chance_repeat_after_a_crash_and_in_a_retry(project):
    write_draws(project)
    project.write("gate", "")
    command = start(project, "batch.yaml")
    until(lambda: len(project.lines("a")) == len(project.lines("b")) == 2)
    command.kill()
    (project.folder / "gate").unlink()
    command = start(project, "--retry-failed", "1").wait()

    first, second, *again = project.lines("a")
    assert again == [second, second]
    first, second, other = map(json.loads, (first, second, project.lines("b")[0]))
    assert second[0] >= first[0] + 0.05
    assert all(len({*values}) == 3 for values in zip(first[5:], second[5:], other[5:], strict=True))

    assert "printed by" not in command.stdout + command.stderr
    tool = ["printed by the tool"]
    for attempt, first_call in ((1, tool), (2, [])):  # a replayed call does not print again
        query = "SELECT content FROM log_chunks WHERE run_id = 'a' AND attempt = ? ORDER BY seq"
        assert "".join(row[0] for row in project.rows(query, attempt)).splitlines() == [
            *("printed by the task", *first_call, "INFO mine: logged by the task", *tool)
        ]
    spans = project.rows("SELECT DISTINCT span_id, parent_id FROM trace_events WHERE run_id = 'a'")
    [root] = [span for span, parent in spans if parent is None]
    assert [parent for _, parent in spans].count(root) == 2


@pytest.mark.parametrize("switch", ["enable_trace_db", "enable_log_capture"])
def test_a_switch_empties_only_its_own_table(project, switch):
    write_draws(project, **{switch: False})
    start(project, "batch.yaml").wait(1)
    has_rows = [bool(project.rows(f"SELECT 1 FROM {t}")) for t in ("trace_events", "log_chunks", "journal")]
    assert has_rows == [switch != "enable_trace_db", switch != "enable_log_capture", True]
