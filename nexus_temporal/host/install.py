"""Installs conda-forge's Temporal CLI: `python -m nexus_temporal.host.install FOLDER VERSION`."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_temporal(folder: Path, version: str) -> None:
    gateway = Gateway(cache_dir=folder / "index")
    wanted = [f"temporalio-cli =={version}"]
    packages = await solve(["conda-forge"], wanted, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(packages, folder / "prefix", cache_dir=folder / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_temporal(Path(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
