"""A script: runs a command, and ends all of its processes when it exits or when the worker lets go.

Usage: supervisor.py LIFELINE PROGRAM [ARGUMENT]...

LIFELINE is a socket whose other end only the worker holds, so it closes however the worker ends.
This starts for every command, and so imports as little as it can.
"""

import _thread
import os
import sys

SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25
PR_SET_CHILD_SUBREAPER = 36


def kill(target: int) -> None:
    try:  # noqa: SIM105
        os.kill(target, SIGKILL)
    except OSError:
        pass


def kill_when_closed(lifeline: int, group: int) -> None:
    os.read(lifeline, 1)
    kill(-group)


def kill_children() -> None:
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        try:
            with open(f"/proc/{pid}/stat", "rb") as status:
                parent = int(status.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            kill(int(pid))


def main(lifeline: int, command: list[str]) -> int:
    if sys.platform == "linux":  # adopt processes that leave the command's group, such as daemons
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    child = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=(SIGPIPE, SIGXFSZ))
    _thread.start_new_thread(kill_when_closed, (lifeline, child))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill(-child)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_children()
                os.wait()
    except ChildProcessError:
        return code if code >= 0 else 128 - code


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
