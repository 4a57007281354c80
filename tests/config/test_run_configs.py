import json

import pytest
from pydantic import create_model

from nexus_temporal.config.identity import config_digest
from nexus_temporal.config.models import BatchItem, RunInput
from nexus_temporal.config.overrides import apply
from nexus_temporal.config.problems import parse
from nexus_temporal.config.sources import prepare
from nexus_temporal.errors import InputError

SHELL = r"echo ${HOME} ${X:-d} \${y} ??? ${oc.env:HOME} ${"


@pytest.fixture
def load(write):
    return lambda text, *overrides: RunInput.from_file(write("run.yaml", "task: t\n" + text), overrides)


def test_free_text_is_kept_wherever_it_goes(load):
    config = load(
        f"task_config: {{instance: {{q: '{SHELL}', r: '???'}}, copy: '<${{task_config.instance.q}}>'}}\n"
        f"agent_config: {{system_prompt: '{SHELL}', again: '${{.user_prompt}}'}}",
        f"agent_config.user_prompt=[a]: '{SHELL}' # b ",
        f"task_config.instance.s={SHELL}",
    )
    prompt = f"[a]: '{SHELL}' # b "
    assert config.task_config == {"instance": {"q": SHELL, "r": "???", "s": SHELL}, "copy": f"<{SHELL}>"}
    assert config.agent_config == {"system_prompt": SHELL, "user_prompt": prompt, "again": prompt}
    assert prepare(prepare(BatchItem(run_id="a", config=config))).config == config


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("${oc.env:SIZE}", "12"),
        ("${oc.decode:${oc.env:SIZE}}", 12),
        ("${oc.env:UNSET_VARIABLE,a}-${task}", "a-t"),
        ("${oc.select:task_config.absent,3}", 3),
        ("${task_config.list[1]}", 5),
        ("${task_config.list}", [4, 5]),
        (r"\${HOME}", "${HOME}"),
    ],
)
def test_interpolation(load, monkeypatch, expression, value):
    monkeypatch.setenv("SIZE", "12")
    assert load(f"task_config:\n  list: [4, 5]\n  x: {expression}").task_config["x"] == value


@pytest.mark.parametrize(
    ("written", "in_instance", "in_settings"),
    [
        ("010", "010", "010"),
        ("no", "no", False),
        ("1.10", "1.10", 1.1),
        ("2024-01-02", "2024-01-02", "2024-01-02"),
        ("1:30", "1:30", "1:30"),
        ("1e-3", 0.001, 0.001),
        ("12e4567", "12e4567", "12e4567"),
        ("1_000", "1_000", 1000),
        ("42", 42, 42),
        ("'42'", "42", "42"),
        ("!!str 42", "42", "42"),
        ("true", True, True),
    ],
)
def test_unquoted_values(load, written, in_instance, in_settings):
    config = load(
        f"task_config: {{instance: {{x: &x {written} }}, x: *x}}\nopenai_clients: {{a: {{model: *x}}}}"
    )
    assert json.dumps(config.task_config) == json.dumps({"instance": {"x": in_instance}, "x": in_settings})
    assert config.openai_clients["a"].model == written.removeprefix("!!str ").strip("'")


def test_merge_keys_and_empty_sections(load):
    config = load("limits:\nopenai_clients:\n  a: &a {model: m, rpm: 5}\n  b: {rpm: 6, <<: *a}")
    assert [(client.model, client.rpm) for client in config.openai_clients.values()] == [("m", 5), ("m", 6)]


def doubling(first, step):
    return f"task_config:\n  a0: &a0 {first}" + "".join(
        f"\n  a{n}: " + step.format(n=n, m=n - 1) for n in range(1, 60)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("openai_clients: {a: {modle: m}}", r"unknown key openai_clients.a.modle. Did you mean 'model'"),
        ("limits: {max_cots: 1}", "Did you mean 'max_cost'"),
        ("limits: {max_steps: 0}", "limits.max_steps: .*greater than 0"),
        ("imports: mine", "imports must be a list"),
        ("task: u", "line 2: the key 'task' is given twice"),
        ("agent: [a\nlimits: {}", "line 3: not valid YAML"),
        ("agent: \x1b", "line 2: .*control character"),
        ("agent: !!python/name:os.system", "line 2: a YAML tag"),
        ("limits:\n\ttimeout: 1", "line 3: .*not tabs"),
        ("limits:\n  timeout:\xa01\n  max_steps: 2", "line 4: .*no-break space"),
        ("limits: {timeout: ${oc.env:T}}", "line 2: .*put quotes"),
        ("---\ntask: u", "2 YAML documents"),
        ("agent: ???", "Add agent=VALUE"),
        ("agent: ${HOME}", r"agent refers to .*oc.env:HOME.*\\\$"),
        ("agent: ${X:-d}", r"agent uses .*\\\$"),
        ("agent: ${x", r"agent has a .* not valid"),
        ("agent: ${agent}", "refers to itself"),
        ("agent: ${oc.env:UNSET_VARIABLE}", "UNSET_VARIABLE, which is not set"),
        pytest.param("agent: " + "[" * 100_000, "100 levels", id="deep"),
        pytest.param(doubling("x", "&a{n} [*a{m}, *a{m}]"), "5,000,000 values", id="aliases"),
        pytest.param(
            doubling("x" * 100_000, "${{.a{m}}}${{.a{m}}}"), "references pass the limit", id="references"
        ),
    ],
)
def test_refusals_name_the_file_and_the_place(load, text, message):
    with pytest.raises(InputError, match=rf"(?s)^run\.yaml.*{message}"):
        load(text)


def test_overrides(load):
    config = load(
        "agent_config: {tools: [a, b], max_turns: 3}\nopenai_clients: {gpt-4.1: {model: m}}",
        "agent_config.tools[1]=c",
        "agent_config={max_turns: 5, request_args: {stop: [x]}}",
        "openai_clients.gpt-4.1.model=4.10",
        "task_config.note=a=b: c",
    )
    assert config.agent_config == {"tools": ["a", "c"], "max_turns": 5, "request_args": {"stop": ["x"]}}
    assert config.openai_clients["gpt-4.1"].model == "4.10"
    assert config.task_config == {"note": "a=b: c"}


@pytest.mark.parametrize("override", ["agent", "=1", "a..b=1", "task.x=1", "imports.3=a", "agnet=a"])
def test_bad_overrides(override):
    with pytest.raises(InputError, match="override"):
        apply({"task": "t", "imports": []}, [override])


def test_a_stored_config_is_not_interpolated_again():
    stored = {"task": "t", "task_config": {"command": SHELL}}
    changed = apply(stored, ["defaults.task_config.copy=${task}: ${.command}"])
    assert changed["task_config"] == {"command": SHELL, "copy": f"t: {SHELL}"}
    assert stored == {"task": "t", "task_config": {"command": SHELL}}


def test_a_config_is_json():
    with pytest.raises(InputError, match=r"here: agent_config: .*by its name"):
        parse(RunInput, {"task": "t", "agent_config": {"tools": [print]}}, "here")


def test_digest_follows_only_what_can_change_the_result():
    def of(task_config, model=RunInput, limits=None, **client):
        clients = {"default": {"model": "m", **client}}
        return config_digest(model(task="t", task_config=task_config, openai_clients=clients, limits=limits))

    base = of({"a": 1, "b": 2})
    assert (
        of({"b": 2, "a": 1}, limits={"timeout": None}, api_key="k", timeout=1, rpm=2, max_retries=0) == base
    )
    assert of({"a": 1, "b": 2}, create_model("Later", __base__=RunInput, added=(int, 3))) == base
    assert of({"a": 1, "b": "2"}) != base
    assert of({"a": 1, "b": 2}, request_args={"timeout": 1}) != base
    assert of({"a": 1, "b": 2}, base_url="http://localhost/v1") != base
