import pytest

from nexus_temporal.agents.tool import tool
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.errors import InputError
from nexus_temporal.sandboxing.access import sandbox_exec
from nexus_temporal.sandboxing.mirror import FolderMirror
from nexus_temporal.sandboxing.protocol import ExecResult
from nexus_temporal.sandboxing.providers import check, check_installed, runtime_provider
from nexus_temporal.sandboxing.tools import bash, effects_for, python, read_file, write_file
from tests.sandbox.conftest import BUBBLEWRAP, LOCAL, Run

stopped = []


@runtime_provider("shelf")
class Shelf:
    """Keeps files and runs nothing."""

    def __init__(self, image, isolated=None):
        self.image = image
        if isolated:
            self.isolated = True

    async def start(self, folder):
        self.folder = folder / "files"
        self.folder.mkdir()
        self.mirror = FolderMirror(self.folder)
        return {"image": self.image}

    async def exec(self, argv, stdin, timeout):
        return ExecResult(0, argv[-1], "")

    async def read(self, path):
        return (self.folder / path).read_bytes()

    async def write(self, path, data):
        (self.folder / path).write_bytes(data)

    async def snapshot(self, store):
        return self.mirror.snapshot(store)

    async def restore(self, store, workspace):
        self.mirror.restore(store, workspace)

    async def stop(self):
        stopped.append(self.image)


@tool(effects="idempotent")
def restock() -> None:
    """Not a sandbox tool."""


@pytest.mark.parametrize("name", ["shelf", f"{__name__}:Shelf"])
async def test_a_users_provider_is_started_restored_and_stopped(pool, name):
    run = Run(pool, ProviderConfig(name=name, image=name))
    await run.call(write_file, "file", "kept")
    await pool.release("run")
    assert stopped.count(name) == 1
    assert await run.call(read_file, "file") == "kept"
    assert run.visit.workspace.sandbox["image"] == name


@pytest.mark.parametrize(
    ("config", "effects"),
    [
        ({"name": "bubblewrap"}, "none"),
        ({"name": "bubblewrap", "network": True}, "once"),
        ({"name": "local"}, "once"),
        ({"name": "shelf", "image": "x"}, "once"),
        ({"name": "shelf", "image": "x", "isolated": True}, "none"),
    ],
)
def test_a_command_may_be_repeated_only_where_it_is_isolated(config, effects):
    tools = [bash, python, sandbox_exec, read_file, write_file, restock]
    found = [effects_for(each.spec, ProviderConfig(**config)) for each in tools]
    assert found == [effects, effects, effects, "none", "none", "idempotent"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"name": "bubblewarp"}, "runtime_provider.name.*Did you mean 'bubblewrap'"),
        ({"name": "subprocess:Popen", "args": "true"}, "no registered provider"),
        ({"name": "bubblewrap", "netwrk": True}, "runtime_provider.netwrk.*Did you mean 'network'"),
        ({"name": "bubblewrap", "mount": "/"}, "no such argument"),
        ({"name": "local", "isolated": True}, "no such argument"),
        ({"name": "local", "timeout": 0}, "runtime_provider.timeout.*greater than 0"),
        ({"name": "shelf"}, "missing.*'image'"),
    ],
)
def test_a_bad_provider_config_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        check(ProviderConfig(**config))


def test_missing_bubblewrap_is_found_before_anything_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    check_installed(LOCAL)
    with pytest.raises(InputError, match="apt install bubblewrap"):
        check_installed(BUBBLEWRAP)


def test_an_incomplete_provider_is_refused():
    with pytest.raises(InputError, match="lacks the methods exec, read, write, snapshot, restore, stop"):
        runtime_provider("half")(type("Half", (), {"start": None}))
