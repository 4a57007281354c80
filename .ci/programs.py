"""Installs programs from conda-forge: `programs.py PREFIX NAME...`."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, *names: str) -> None:
    packages = await solve(["conda-forge"], names, virtual_packages=VirtualPackage.detect())
    await install(packages, prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
