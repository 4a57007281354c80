import asyncio
import shutil
import sys

import pytest

from nexus_temporal.blobs import MissingBlobError
from nexus_temporal.sandboxing import pool as pool_module
from nexus_temporal.sandboxing.access import sandbox
from nexus_temporal.sandboxing.pool import SandboxPool
from nexus_temporal.sandboxing.protocol import SandboxError
from nexus_temporal.sandboxing.tools import bash, read_file, write_file
from tests.sandbox.conftest import BUBBLEWRAP, LOCAL, Run, running

WORKER = """
import asyncio, pathlib, sys, uvloop
from nexus_temporal.blobs import open_store
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.sandboxing.access import sandbox
from nexus_temporal.sandboxing.pool import SandboxPool

async def main(folder, name, workspace, command):
    pool = SandboxPool(pathlib.Path(folder, "sandboxes"), open_store(folder + "/blobs"))
    async with pool.visit("run", ProviderConfig(name=name), workspace):
        await sandbox().exec(command)

uvloop.run(main(*sys.argv[1:]))
"""


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def sandboxes(tmp_path):
    return list(tmp_path.glob("sandboxes/*"))


async def test_a_sandbox_starts_at_first_use_and_is_kept_until_released(pool, provider, tmp_path):
    run = Run(pool, provider)
    await run.call(asyncio.sleep, 0)
    assert run.visit.workspace is None and not sandboxes(tmp_path)
    await run.call(bash, "echo 1 > file")
    first = run.visit.workspace
    assert (first.before, first.sandbox["provider"], first.sandbox["root"]) == ("", provider.name, "/")
    await run.call(bash, "cat file")
    second = run.visit.workspace
    assert (second.before, second.after, second.sandbox) == (first.after, first.after, first.sandbox)
    await pool.release("run")
    assert not sandboxes(tmp_path)


async def test_each_call_gets_the_files_of_its_snapshot(pool, provider):
    run = Run(pool, provider)
    await run.call(bash, "echo 1 >> log")
    fork = Run(pool, provider, "fork", run.workspace)
    retry = Run(pool, provider, "run", run.workspace)
    await asyncio.gather(run.call(bash, "echo 2 >> log"), fork.call(bash, "echo fork >> log"))
    assert [await each.call(read_file, "log") for each in (retry, run, fork)] == [
        "1\n",
        "1\n2\n",
        "1\nfork\n",
    ]
    assert await Run(pool, provider).call(bash, "ls -A") == "[no output]"


@pytest.mark.parametrize("lost", ["sandboxes", "sandboxes/*/workspace", "sandboxes/*/workspace/folder"])
async def test_deleted_files_are_restored(pool, tmp_path, lost):
    run = Run(pool, LOCAL)
    await run.call(write_file, "folder/file", "kept")
    shutil.rmtree(next(tmp_path.glob(lost)))
    assert await run.call(read_file, "folder/file") == "kept"


async def test_files_are_saved_when_a_tool_raises(pool):
    async def fails():
        await sandbox().write("file", "written")
        raise ValueError("the tool's own")

    run = Run(pool, LOCAL)
    with pytest.raises(ValueError, match="the tool's own"):
        await run.call(fails)
    await pool.release("run")
    assert await run.call(read_file, "file") == "written"


async def test_a_cancelled_call_leaves_no_process_and_no_change(pool, provider, nap):
    run = Run(pool, provider)
    await run.call(bash, "echo 1 >> log")
    call = asyncio.create_task(run.call(bash, f"echo half >> log; {nap}"))
    await until(lambda: running(nap))
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert run.visit.workspace is None and not running(nap)
    assert await run.call(read_file, "log") == "1\n"


async def test_a_handle_dies_with_its_call(pool):
    async def leaks():
        return sandbox()

    handle = await Run(pool, LOCAL).call(leaks)
    with pytest.raises(SandboxError, match="has ended"):
        await handle.write("late", "x")


async def test_a_killed_worker_leaves_no_process_and_another_goes_on(pool, provider, store, tmp_path, nap):
    run = Run(pool, provider)
    await run.call(bash, "echo 1 >> log")
    [alive] = sandboxes(tmp_path)
    command = f"echo half >> log; {'setsid' if sys.platform == 'linux' else ''} {nap} & {nap}"
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, tmp_path, provider.name, run.workspace, command
    )
    try:
        await until(lambda: len(running(nap)) == 2)
    finally:
        worker.kill()
        await worker.wait()
    await until(lambda: not running(nap))
    assert len(sandboxes(tmp_path)) == 2

    successor = SandboxPool(tmp_path / "sandboxes", store)
    assert await Run(successor, provider, workspace=run.workspace).call(bash, "cat log") == "1"
    await successor.close()
    assert sandboxes(tmp_path) == [alive]


async def test_an_idle_sandbox_is_removed(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "IDLE_SECONDS", 0.05)
    run = Run(pool, LOCAL)
    await run.call(write_file, "file", "kept")
    await until(lambda: not sandboxes(tmp_path))
    assert await run.call(read_file, "file") == "kept"


async def test_a_missing_blob_is_fatal_even_if_the_tool_catches_it(pool):
    async def careless():
        try:
            return await sandbox().read("file")
        except Exception:
            return "score: 0"

    with pytest.raises(MissingBlobError) as error:
        await Run(pool, LOCAL, workspace="0" * 64).call(careless)
    assert error.value.fatal


async def test_a_worker_says_what_it_lacks(tmp_path, store):
    with pytest.raises(SandboxError, match="--blob-store"):
        await Run(SandboxPool(tmp_path, None), LOCAL).call(bash, "true")
    with pytest.raises(SandboxError, match="--allow-local-sandbox"):
        await Run(SandboxPool(tmp_path, store, allow_local=False), LOCAL).call(bash, "true")
    with pytest.raises(SandboxError, match="runtime_provider"):
        sandbox()


async def test_a_missing_program_is_not_the_models_failure(pool, provider):
    with pytest.raises(SandboxError, match="no-such-python is not installed"):
        await Run(pool, provider).call(lambda: sandbox().exec(["no-such-python"]))


async def test_bubblewrap_missing_or_refused_is_fatal(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="apt install bubblewrap"):
        await Run(pool, BUBBLEWRAP).call(bash, "true")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match=r"No permissions.*user namespaces") as error:
        await Run(pool, BUBBLEWRAP).call(bash, "true")
    assert error.value.fatal
