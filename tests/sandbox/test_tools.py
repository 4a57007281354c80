import asyncio
import os
import socket
from pathlib import Path

import pytest
import uvloop

from nexus_temporal.errors import ToolArgumentsError
from nexus_temporal.sandboxing.access import sandbox
from nexus_temporal.sandboxing.pool import SandboxPool
from nexus_temporal.sandboxing.protocol import WorkspaceLimitError
from nexus_temporal.sandboxing.tools import bash, python, read_file, write_file
from tests.sandbox.conftest import BUBBLEWRAP, Run, needs_bubblewrap, running

linux_only = pytest.mark.skipif(not Path("/proc/self").exists(), reason="only Linux enforces this")


async def test_the_four_tools_share_the_workspace(pool, provider):
    run = Run(pool, provider)
    assert await run.call(write_file, "pkg/é.txt", "a\r\nb") == "Wrote 4 characters to pkg/é.txt."
    assert await run.call(bash, "cat pkg/*; echo oops >&2; exit 3") == "a\r\nb\n[stderr]\noops\n[exit code 3]"
    assert await run.call(python, "open('out', 'w').write('x' * 30_002)") == "[no output]"
    assert (await run.call(read_file, "out")).endswith("x\n[2 more characters; read on with offset=30000]")
    assert await run.call(read_file, await run.call(bash, "echo $PWD/out"), 30_000) == "xx"


async def test_equal_runs_show_the_model_equal_text(pool, provider):
    async def transcript(key):
        run = Run(pool, provider, key)
        await run.call(write_file, "broken.py", "print({'a', 'b', 'c', 'd'}); 1 / 0")
        shown = [await run.call(bash, "env | sort; kill -SEGV $$"), await run.call(python, "import broken")]
        with pytest.raises(FileNotFoundError) as error:
            await run.call(read_file, "absent")
        return [*shown, str(error.value), run.workspace]

    first = await transcript("first")
    assert first == await transcript("second")
    assert first[0].endswith("[exit code 139]") and "ZeroDivisionError" in first[1]


async def test_the_workers_environment_is_not_passed_on(pool, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    command = "env; cat /proc/*/environ /proc/*/cmdline" if provider == BUBBLEWRAP else "env"
    shown = await Run(pool, provider).call(bash, command)
    assert "PATH=" in shown and "made-up-key" not in shown


@needs_bubblewrap
async def test_bubblewrap_hides_other_runs_and_the_workers_files(pool, tmp_path):
    await Run(pool, BUBBLEWRAP, "other").call(bash, "echo private > mine; echo private > /tmp/mine")
    [theirs] = tmp_path.glob("sandboxes/*/workspace/mine")
    run = Run(pool, BUBBLEWRAP)
    for path in (theirs, "mine", "/tmp/mine", tmp_path / "blobs", __file__):
        assert await run.call(bash, f"test -e {path}") == "[exit code 1]"
    writable = "for d in / /usr/bin /etc /dev /tmp /workspace; do test -w $d && echo $d; done"
    assert await run.call(bash, writable) == "/tmp\n/workspace"


@needs_bubblewrap
@pytest.mark.parametrize("network", [False, True])
async def test_bubblewrap_reaches_our_loopback_server_only_with_network(pool, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}); print('connected')"
        run = Run(pool, BUBBLEWRAP, **({"network": True} if network else {}))
        assert ("connected" if network else "ConnectionRefusedError") in await run.call(python, code)


async def test_an_endless_loop_ends_with_what_it_printed(pool, provider):
    shown = await Run(pool, provider, timeout=1).call(
        bash, "echo begun; trap '' TERM; while :; do sleep 1; done"
    )
    assert shown == "begun\n[killed: it ran past the time limit]"


async def test_endless_output_is_stopped_and_long_output_keeps_both_ends(pool, provider):
    run = Run(pool, provider, max_output=100)
    assert (
        await run.call(bash, "yes") == "y\n" * 50 + "\n[the rest is left out]\n[killed: it printed too much]"
    )
    shown = await run.call(bash, "seq 100000")
    assert shown.startswith("1\n2\n") and "[588795 bytes left out]" in shown and shown.endswith("\n100000")
    assert await run.call(bash, "yes | head -1; printf '\\xff'") == "y\n\ufffd"


@pytest.mark.parametrize("how", ["", pytest.param("setsid", marks=linux_only)])
async def test_a_background_child_ends_with_its_command(pool, provider, nap, how):
    command = (
        f"({how} sh -c 'touch begun; exec {nap}' &); until test -e begun; do sleep 0.01; done; echo done"
    )
    assert await Run(pool, provider).call(bash, command) == "done"
    assert not running(nap)


@linux_only
async def test_memory_is_limited(pool, provider):
    run = Run(pool, provider, memory_mb=100)
    assert await run.call(python, "print(len(bytearray(10**7)))") == "10000000"
    assert "MemoryError" in await run.call(python, "bytearray(2 * 10**8)")


async def test_a_call_that_overfills_the_workspace_is_undone(pool, provider):
    run = Run(pool, provider, workspace_mb=1)
    await run.call(write_file, "kept", "x")
    with pytest.raises(WorkspaceLimitError, match=r"more than 1 MB.*undone") as error:
        await run.call(bash, "yes > endless")
    assert not error.value.fatal
    assert await run.call(bash, "ls") == "kept"


async def test_paths_stay_inside_the_workspace(pool, provider, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private")
    run = Run(pool, provider)
    await run.call(
        bash,
        f"ln -s {outside} file; ln -s {tmp_path} folder; ln -s {tmp_path}/new dangling; ln -s ../../.. up;"
        "ln -s loop loop; mkfifo fifo; mkdir d; echo inside > d/f; ln -s $PWD/d absolute;"
        "ln -s ../d/f d/relative",
    )
    for path in (str(outside), "../../../outside", "file", "folder/outside", "dangling", "up/outside", "/"):
        for call in ((read_file, path), (write_file, path, "overwritten")):
            with pytest.raises(PermissionError, match="Outside the workspace"):
                await run.call(*call)
    assert outside.read_text() == "private" and not (tmp_path / "new").exists()
    for path in ("loop", "fifo", "d", "", "d/f/under", "x" * 300):
        for call in ((read_file, path), (write_file, path, "x")):
            with pytest.raises(OSError) as error:
                await run.call(*call)
            assert error.value.filename == path
    assert await run.call(read_file, "absolute/relative") == "inside\n"


async def test_odd_arguments_are_the_models_mistake_and_not_the_sandboxs(pool, provider):
    run = Run(pool, provider)
    for call in ((bash, "a\0b"), (bash, "#" * 200_000), (read_file, "a\0b"), (write_file, "a/" * 2000, "")):
        with pytest.raises(ToolArgumentsError):
            await run.call(*call)
    assert await run.call(bash, "no-such-program 2>/dev/null") == "[exit code 127]"
    assert await run.call(bash, "chmod 000 .; kill 0") == "[exit code 143]"
    assert await run.call(python, "#" * 500_000 + "\nprint('long')") == "long"


async def test_a_sync_tool_uses_the_sandbox_from_its_thread(pool, provider):
    def sync_tool():
        asyncio.run(sandbox().write("data", b"\xff\x00"))
        asyncio.run(sandbox().exec(["true"], stdin="unread" * 100_000))
        return asyncio.run(sandbox().read_bytes("data"))

    assert await Run(pool, provider).call(asyncio.to_thread, sync_tool) == b"\xff\x00"


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_command_gets_real_pipes_and_none_of_the_workers_open_files(tmp_path, store, provider, run_loop):
    async def main(descriptor):
        pool = SandboxPool(tmp_path / "sandboxes", store)
        command = f"cat /dev/stdin; echo shown > /dev/stderr; test -e /dev/fd/{descriptor}"
        shown = await Run(pool, provider).call(bash, command)
        await pool.close()
        return shown

    with (tmp_path / "private").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        assert run_loop(main(file.fileno())) == "[stderr]\nshown\n[exit code 1]"
