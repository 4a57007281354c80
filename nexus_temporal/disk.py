"""Making a write survive a power cut."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

RESERVE_BYTES = 16 * 2**20


class Reserve:
    """Space that is held back, so that there is room to stop cleanly when the disk fills."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def take(self) -> None:
        with self._path.open("wb") as file:
            if sys.platform == "darwin":
                file.write(bytes(RESERVE_BYTES))
            else:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def release(self) -> None:
        self._path.unlink(missing_ok=True)

    @property
    def is_needed(self) -> bool:
        return not self._path.exists() or shutil.disk_usage(self._path.parent).free < RESERVE_BYTES // 2


def sync(path: str | Path) -> None:
    """Wait until a file's contents, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # where fsync stops at the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
