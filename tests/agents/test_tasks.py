import asyncio
import sys
import types

import pytest
from pydantic import BaseModel, model_validator

from nexus_temporal import AgentRunOutput, RunAgent, RunInput, agent, openai_client, task, tool
from nexus_temporal.agents.task import check, code_digest, modules
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import NotJsonError
from nexus_temporal.runtime import registry
from tests.agents.harness import Recorder, say


class AskInput(BaseModel):
    question: str
    run_agent: RunAgent
    upstream: dict = {}


@task
async def ask_twice(input: AskInput):
    runs = [input.run_agent(user_prompt=input.question, request_args={"seed": seed}) for seed in (1, 2)]
    return {"answers": await asyncio.gather(*runs), "upstream": input.upstream}


class Prompt(BaseModel):
    user_prompt: str
    rounds: int = 1


@agent
async def ponder(input: Prompt):
    for _ in range(input.rounds):
        reply = await openai_client().chat.completions.create(messages=[], top_p=0.1)
    return AgentRunOutput(output=reply.choices[0].message.content)


@tool
def look_up(word: str) -> str:
    return word


async def test_run_agent_merges_arguments_and_counts_each_call_s_usage():
    executor = Recorder(
        *[say("yes")] * 4,
        task="ask_twice",
        task_config={"question": "?"},
        agent="ponder",
        agent_config={"rounds": 2, "user_prompt": "old", "request_args": {"seed": 0, "n": 1, "top_p": 0.5}},
        openai_clients={"default": {"model": "m", "request_args": {"n": 3, "stop": "x"}}},
    )
    output = await executor.run({"before": 1})
    usage = {"input_tokens": 20, "output_tokens": 4, "total_tokens": 24, "cost": 1.0}
    answer = {"output": "yes", "messages": [], "usage": usage, "stop_reason": "stop"}
    assert output == {"answers": [answer, answer], "upstream": {"before": 1}}
    assert executor.started.agent_output == AgentRunOutput(**answer)
    common = {"model": "m", "n": 1, "stop": "x", "top_p": 0.1, "messages": []}
    assert sorted(executor.requests, key=lambda r: r["seed"]) == [common | {"seed": s} for s in (1, 1, 2, 2)]


async def test_a_task_can_be_unit_tested_with_a_stand_in_agent():
    async def stand_in(**kwargs):
        return kwargs["user_prompt"]

    assert (await ask_twice(AskInput(question="?", run_agent=stand_in)))["answers"] == ["?", "?"]


async def test_a_result_that_is_not_json_names_its_return_line():
    @task
    async def careless():
        if look_up:
            return {"seen": {1, 2}}
        return {}

    with pytest.raises(NotJsonError, match=r'test_tasks.py:\d+: return \{"seen": \{1, 2\}\}.*type set'):
        await Recorder(task="careless").run()


async def test_an_agent_must_return_an_agent_run_output():
    @agent
    async def terse():
        return "hello"

    with pytest.raises(TypeError, match="Return AgentRunOutput"):
        await terse()


def config(**changes):
    return RunInput(**{"task": "ask_twice", "task_config": {"question": "?"}, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "ask_twic"}, "task: unknown task 'ask_twic'. Did you mean 'ask_twice'"),
        ({"agent": "tool-calling"}, "agent: unknown agent .* 'tool_calling'"),
        ({"task": "os:system"}, "os has no registered task 'system'"),
        ({"task": f"{__name__}:ponder"}, "no registered task 'ponder'"),
        ({"task": "not_loaded:solve"}, "not loaded"),
        ({"task_config": {}}, "task_config.question: Field required"),
        ({"task_config": {"questoin": "?"}}, "task_config.questoin: .* 'question'"),
        ({"task_config": {"question": "?", "upstream": {}}}, "task_config.upstream: the run supplies"),
        ({"agent_config": {"max_turn": 3}}, "agent_config.max_turn: .* 'max_turns'"),
        ({"agent_config": {"max_turns": 0}}, "agent_config.max_turns: Input should be greater"),
        ({"agent_config": {"tools": "look_up"}}, "agent_config.tools: Input should be a valid list"),
        ({"agent_config": {"tools": ["lookup"]}}, r"agent_config.tools\[0\]: .* 'look_up'"),
        ({"agent_config": {"tools": ["os:system"]}}, "os has no registered tool"),
        ({"agent_config": {"output_type": "os:system"}}, "agent_config.output_type"),
        ({"agent_config": {"client": "judge"}}, "no client 'judge'"),
        ({"agent_config": {"request_args": {"api_key": "k"}}}, "request_args.api_key is not accepted"),
    ],
)
def test_check_names_the_place_and_the_fix(changes, message):
    with pytest.raises(InputError, match=message):
        check(config(**changes))


def test_check_reports_a_validator_that_breaks():
    class Picky(BaseModel):
        instance: dict

        @model_validator(mode="after")
        def has_a_question(self):
            return self.instance["question"] and self

    @task
    async def picky(input: Picky): ...

    with pytest.raises(InputError, match=r"task_config: a validator of Picky raised KeyError\('question'"):
        check(RunInput(task="picky", task_config={"instance": {}}))


def test_a_config_names_its_modules_and_its_code():
    tools = {"tools": [f"{__name__}:look_up"], "output_type": f"{__name__}:Prompt"}
    named = config(imports=["a"], agent_config=tools, middleware={"b:audit": {}}, processors={"usage": {}})
    check(named)  # though user_prompt is left to the task
    assert modules(named) == ["a", __name__, "b"]
    digests = [code_digest(each) for each in (config(), named, config(agent="ponder"), config(imports=["a"]))]
    assert len(set(digests)) == 3
    assert digests[0] == digests[3]


def test_equal_names_are_decided_by_imports_and_users_win_over_built_ins(monkeypatch):
    def define(module):
        made = types.SimpleNamespace(__module__=module)
        registry.register("provider", "twin", made)
        return made

    monkeypatch.setattr(registry, "_entries", {})
    built_in, _, mine = define("nexus_temporal.sandboxing"), define("mine"), define("mine")
    assert registry.find("provider", "twin") is mine
    theirs = define("theirs")
    monkeypatch.setitem(sys.modules, "facade", types.SimpleNamespace(twin=theirs))
    assert registry.find("provider", "twin", ["mine"]) is mine
    assert registry.find("provider", "twin", ["facade"]) is theirs
    assert registry.find("provider", "nexus_temporal.sandboxing:twin") is built_in
    with pytest.raises(InputError, match="mine:twin or theirs:twin"):
        registry.find("provider", "twin")
