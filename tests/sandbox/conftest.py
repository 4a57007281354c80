import shutil
import uuid

import psutil
import pytest

from nexus_temporal.blobs import open_store
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.sandboxing.pool import SandboxPool

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

BUBBLEWRAP = ProviderConfig(name="bubblewrap")
LOCAL = ProviderConfig(name="local")


@pytest.fixture(params=[pytest.param(BUBBLEWRAP, marks=needs_bubblewrap), LOCAL], ids=lambda p: p.name)
def provider(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "blobs"))


@pytest.fixture
async def pool(tmp_path, store):
    pool = SandboxPool(tmp_path / "sandboxes", store)
    yield pool
    await pool.close()


@pytest.fixture
def nap():
    """A long `sleep` that no other process on the machine is running."""
    return f"sleep 100.{uuid.uuid4().int % 10**12}"


def running(command):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == command.split()]


class Run:
    """Calls tools as a worker does, carrying the snapshot from each to the next."""

    def __init__(self, pool, provider, key="run", workspace="", **arguments):
        self.pool, self.key, self.workspace = pool, key, workspace
        self.provider = ProviderConfig(name=provider.name, **provider.arguments, **arguments)

    async def call(self, tool, *args):
        try:
            async with self.pool.visit(self.key, self.provider, self.workspace) as self.visit:
                return await getattr(tool, "function", tool)(*args)
        finally:
            if self.visit.workspace:
                self.workspace = self.visit.workspace.after
