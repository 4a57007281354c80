"""What a sandboxed step costs beyond its bare command, when it changes one small file of many.

python benchmarks/snapshots.py [--files 2000] [--megabytes 200] [--steps 50] [--provider bubblewrap]
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from nexus_temporal.blobs import open_store
from nexus_temporal.config.models import ProviderConfig
from nexus_temporal.sandboxing.access import sandbox
from nexus_temporal.sandboxing.pool import SandboxPool

COMMAND = "echo line >> log.txt"
FILL = """
import os, sys
files, size = map(int, sys.argv[1:])
os.mkdir("data")
for number in range(files):
    with open(f"data/{number}.bin", "wb") as file:
        file.write(os.urandom(size))
"""


async def measure(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    pool = SandboxPool(folder / "sandboxes", open_store(str(folder / "blobs")))
    provider = ProviderConfig(name=options.provider)
    workspace = ""

    async def step(command: str | list[str]) -> float:
        nonlocal workspace
        started = time.perf_counter()
        async with pool.visit("run", provider, workspace) as visit:
            result = await sandbox().exec(command)
        assert result.ok and visit.workspace and visit.workspace.after != workspace, result
        workspace = visit.workspace.after
        return time.perf_counter() - started

    def bare() -> float:
        started = time.perf_counter()
        subprocess.run(["bash", "-c", COMMAND], cwd=folder, check=True)
        return time.perf_counter() - started

    def stored() -> int:
        return sum(path.stat().st_size for path in folder.glob("blobs/*/*"))

    size = options.megabytes * 10**6 // options.files
    first = await step(["python3", "-c", FILL, str(options.files), str(size)])
    before = stored()
    steps = [await step(COMMAND) for _ in range(options.steps)]
    added = stored() - before
    alone = statistics.median(bare() for _ in range(options.steps))
    await pool.release("run")
    restore = await step(COMMAND)
    await pool.close()
    return {
        "bare_command_ms": alone * 1000,
        "median_overhead_ms": (statistics.median(steps) - alone) * 1000,
        "worst_overhead_ms": (max(steps) - alone) * 1000,
        "stored_bytes_per_step": added / options.steps,
        "fill_and_first_snapshot_ms": first * 1000,
        "step_with_restore_ms": restore * 1000,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--provider", default="bubblewrap")
    with tempfile.TemporaryDirectory() as folder:
        figures = asyncio.run(measure(Path(folder), parser.parse_args()))
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
