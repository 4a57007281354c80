"""`run_plain`: a config run with no server."""

import asyncio

import pytest

from nexus_temporal import InputError
from nexus_temporal.testing import run_plain
from tests.steering.concurrent_cases import CASES
from tests.steering.configs import calling, chat, defaults, of


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CASES)
async def test_concurrent_code_behaves_as_in_a_workflow(endpoint, name):
    config = {"imports": ["tests.steering.concurrent_cases"], "agent_config": {}, "task": "named_case"}
    output = await run_plain(defaults(endpoint) | config | {"task_config": {"name": name}})
    assert output.success, output.error


async def test_an_agent_calls_the_model_and_its_tools_under_the_configs_hooks(endpoint, tmp_path):
    hooks = {"processors": {"usage": {}}, "middleware": {"redirect": {"to": "ops"}}}
    output = await run_plain(defaults(endpoint) | chat(calling("mail", to="ada"), **hooks))
    assert (output.task_output, output.agent_output.output) == ("chatted", "mailed ops")
    assert output.processor_results["usage"]["model_calls"] == 2
    assert (tmp_path / "run.log").read_text() == "ops\n"


async def test_a_failure_is_an_output_and_a_bad_config_an_error(endpoint):
    output = await run_plain(defaults(endpoint) | of("sleep_and_mail", "fails", seconds=0))
    assert not output.success and "the first attempt fails" in output.error
    with pytest.raises(InputError, match="wire_all"):
        await run_plain(defaults(endpoint) | of("wire_al"))


async def test_a_wait_that_nobody_could_answer_fails_unless_it_has_a_deadline(endpoint):
    assert "nobody can" in (await run_plain(defaults(endpoint) | of("wire_all", 1))).error
    assert (await run_plain(defaults(endpoint) | of("listen", "go", seconds=0.01))).task_output == "silence"


async def test_cancelling_the_caller_stops_the_run(endpoint, tmp_path):
    running = asyncio.create_task(run_plain(defaults(endpoint) | of("hold_and_wait_in_cleanup")))
    while not (tmp_path / "run.log").exists():
        await asyncio.sleep(0.01)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (tmp_path / "run.log").read_text() == "holding\nlet go\n"


async def test_a_leftover_task_that_swallows_cancellation_does_not_hold_the_run(endpoint):
    assert (await run_plain(defaults(endpoint) | of("leave_a_stubborn_task"))).task_output is False
