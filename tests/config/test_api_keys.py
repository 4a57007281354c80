from pathlib import Path

import pytest

from nexus_temporal.config.models import ClientConfig, RunInput
from nexus_temporal.config.secrets import Secrets
from nexus_temporal.errors import InputError
from nexus_temporal.redaction import redact

KEY = "sk-test-0123456789"
FILE = Path("state/keys.json")
CLIENT = "openai_clients.default"


@pytest.fixture
def load(write):
    text = "task: t\nopenai_clients: {default: {model: m, base_url: 'http://localhost/v1'}}"
    return lambda *overrides: RunInput.from_file(write("run.yaml", text), overrides)


def client_of(config):
    return config.openai_clients["default"]


@pytest.mark.parametrize(
    "api_key",
    [
        KEY,
        "${oc.env:MINE}",
        "${oc.env:MINE,EMPTY}",
        "${oc.env:UNSET,${oc.env:MINE}}",
        f"${{oc.env:UNSET,'{KEY}'}}",
        "${oc.env:${task_config.variable}}",
        "${..other.api_key}",
    ],
)
def test_a_key_is_found_on_the_worker_but_never_stored(load, monkeypatch, api_key):
    monkeypatch.setenv("MINE", KEY + "\n")
    config = load(
        f"{CLIENT}.api_key={api_key}",
        "task_config.variable=MINE",
        "openai_clients.other={model: m, api_key: '${oc.env:MINE}'}",
    )
    secrets = Secrets(FILE)
    stored = secrets.seal(config).model_dump_json()
    assert KEY not in stored + repr(config)
    assert not FILE.exists()
    secrets.save()
    assert Secrets(FILE).resolve(client_of(RunInput.model_validate_json(stored))) == KEY
    assert KEY not in redact(KEY)


def test_a_corrected_literal_replaces_only_its_own_endpoints(load):
    def give(*overrides):
        secrets = Secrets(FILE)
        sealed = secrets.seal(load(*overrides))
        secrets.save()
        return client_of(sealed)

    first = give(f"{CLIENT}.api_key={KEY}-wrong")
    worker = Secrets(FILE)
    assert give(f"{CLIENT}.api_key={KEY}") == first
    give(f"{CLIENT}.api_key={KEY}-other", f"{CLIENT}.base_url=http://localhost:1/v1")
    assert worker.resolve(first) == KEY
    assert FILE.stat().st_mode & 0o777 == 0o600
    FILE.unlink()
    with pytest.raises(InputError, match="Give the source again"):
        Secrets(FILE).resolve(first)


def test_two_literals_for_one_client_stay_apart(load):
    secrets = Secrets(FILE)
    sealed = [secrets.seal(load(f"{CLIENT}.api_key={KEY}{suffix}")) for suffix in "aba"]
    assert [secrets.resolve(client_of(config)) for config in sealed] == [KEY + "a", KEY + "b", KEY + "a"]


@pytest.mark.parametrize("method", ["seal", "check"])
def test_a_cluster_takes_placeholders_but_no_literal(load, method):
    refuse = getattr(Secrets(None), method)
    refuse(load(f"{CLIENT}.api_key=EMPTY"))
    with pytest.raises(InputError, match="--env NAME"):
        refuse(load(f"{CLIENT}.api_key={KEY}"))


@pytest.mark.parametrize(("name", "message"), [("MINE", "--env MINE"), ("UNSET", "UNSET, which is not set")])
def test_a_worker_reads_only_allowed_variables_that_are_set(load, monkeypatch, name, message):
    monkeypatch.setenv("MINE", KEY)
    config, secrets = load(f"{CLIENT}.api_key=${{oc.env:{name}}}"), Secrets(None, ["UNSET"])
    with pytest.raises(InputError, match=message):
        secrets.check(config)
    with pytest.raises(InputError, match=message):
        secrets.resolve(client_of(config))


def test_openais_key_goes_only_where_it_belongs(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1/")
    resolve = Secrets(None, []).resolve
    assert resolve(ClientConfig(model="m")) == KEY
    assert resolve(ClientConfig(model="m", base_url="http://localhost:1/v1")) == KEY
    assert resolve(ClientConfig(model="m", base_url="http://localhost:2/v1")) is None


@pytest.mark.parametrize(
    "overrides",
    [
        [f"{CLIENT}.base_url=http://me:{KEY}@localhost/v1"],
        [f"{CLIENT}.base_url=http://localhost/v1?api-version=1&key={KEY}"],
        [f"{CLIENT}.request_args.extra_headers.Authorization=Bearer {KEY}"],
        [f"{CLIENT}.request_args.extra_headers.Gateway-Auth={KEY}"],
        [f"agent_config.request_args.api_key={KEY}"],
        ["task_config.x=${oc.env:OPENAI_API_KEY}"],
        ["task_config.x=${oc.env:MINE}", f"{CLIENT}.api_key=${{task_config.x}}"],
        ["task_config.x=${oc.env:MINE}", f"{CLIENT}.api_key=${{oc.env:MINE}}"],
        [f"task_config.x={KEY}", f"{CLIENT}.api_key=${{task_config.x}}"],
        [f"task_config.x=${{{CLIENT}.api_key}}", f"{CLIENT}.api_key={KEY}"],
        [f"task_config.x=${{{CLIENT}}}", f"{CLIENT}.api_key={KEY}"],
        [f"{CLIENT}.api_key={KEY}${{oc.env:MINE}}"],
        [f"{CLIENT}.api_key={KEY}${{"],
        [f"{CLIENT}.api_key=[{KEY}]"],
        [f"{CLIENT}.apikey={KEY}"],
        [f"{CLIENT}={{api_key:{KEY}}}"],
        [f"{CLIENT}={{api_key: {KEY}"],
        [f"{CLIENT}.api_key=", KEY],
    ],
)
def test_any_other_road_is_refused_without_showing_the_key(load, monkeypatch, overrides):
    monkeypatch.setenv("MINE", KEY)
    with pytest.raises(InputError) as refusal:
        Secrets(FILE).seal(load(*overrides))
    assert KEY not in str(refusal.value)


def test_plain_json_is_interpolated_from_allowed_variables_only(monkeypatch):
    for name in ("MODEL", "MINE", "OTHER", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, name.lower())
    interpolate = Secrets(None, ["MODEL", "MINE"]).interpolate

    def config(model):
        clients = {"default": {"model": model, "api_key": "${oc.env:MINE}"}}
        return {"task_config": {"instance": "${oc.env:OTHER}"}, "openai_clients": clients}

    assert interpolate(config("${oc.env:MODEL}")) == config("model")
    for name, message in [("OTHER", "--env OTHER"), ("MINE", "API key"), ("OPENAI_API_KEY", "API key")]:
        with pytest.raises(InputError, match=message):
            interpolate(config(f"${{oc.env:{name}}}"))
    with pytest.raises(InputError, match="not an available resolver"):
        interpolate(config(r"${oc.decode:'\${oc.env:OTHER}'}"))
