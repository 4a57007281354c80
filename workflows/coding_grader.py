"""Runs in the sandbox, with a problem as JSON on stdin, and grades solution.py by its exit code.

The tests and the solution are separate processes that exchange only plain values. So the solution cannot
read the tests, end them early, or return an object that equals everything.
"""

import builtins
import ctypes
import json
import os
import pickle
import runpy
import sys
import traceback
from typing import IO, Any, NoReturn

BROKEN = 1  # the problem does not load, or this script crashed
FAILED = 10
PR_SET_DUMPABLE = 4

_PLAIN_TYPES = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list range set str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_TYPES.get(module, "").split():
            raise pickle.UnpicklingError(f"{module}.{name} is not a plain value")
        return super().find_class(module, name)


def _serve(calls: IO[bytes], replies: IO[bytes]) -> None:
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(silence, stream)
    namespace: dict[str, Any] = {}
    while True:
        name, args, kwargs = pickle.load(calls)
        try:
            if not namespace:
                sys.path.insert(0, os.getcwd())
                namespace = runpy.run_path("solution.py", run_name="solution")
            reply = pickle.dumps((None, namespace[name](*args, **kwargs)))
        except Exception as error:
            kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            reply = pickle.dumps((kind.__name__, str(error)))
        replies.write(reply)
        replies.flush()


def _start_solution() -> tuple[IO[bytes], IO[bytes]]:
    call_reader, call_writer = os.pipe()
    reply_reader, reply_writer = os.pipe()
    if os.fork() == 0:
        try:
            os.close(call_writer)
            _serve(open(call_reader, "rb"), open(reply_writer, "wb"))  # noqa: SIM115
        finally:
            os._exit(0)
    os.close(call_reader)
    os.close(reply_writer)
    return open(call_writer, "wb"), open(reply_reader, "rb")


def _finish(code: int, message: str) -> NoReturn:
    print(message, flush=True)
    os._exit(code)  # which no `except` in the tests can catch


def _describe(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[-1].strip()[:500]


def main() -> None:
    if sys.platform == "linux":  # keeps the solution out of this process's memory
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    calls, replies = _start_solution()  # before the tests are read, so that it has no copy
    problem = json.load(sys.stdin)
    called = False

    def candidate(*args: Any, **kwargs: Any) -> Any:
        nonlocal called
        called = True
        call = pickle.dumps((problem["entry_point"], args, kwargs))
        try:
            calls.write(call)
            calls.flush()
            raised, value = _PlainUnpickler(replies).load()
        except Exception as error:
            _finish(FAILED, f"the solution exited, or returned no plain value: {_describe(error)}")
        if raised is None:
            return value
        kind = getattr(builtins, raised, None)
        raise (kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError)(value)

    namespace: dict[str, Any] = {"__name__": "tests"}
    try:
        try:
            prompt = compile(problem["prompt"], "prompt", "exec")  # tests may use its other functions
        except IndentationError:  # it ends with a bare signature
            prompt = compile(problem["prompt"].rstrip() + "\n    pass", "prompt", "exec")
        exec(prompt, namespace)
        namespace[problem["entry_point"]] = candidate
        exec(problem["test"], namespace)
        check = namespace["check"]
    except Exception as error:
        _finish(FAILED if called else BROKEN, _describe(error))
    try:
        check(candidate)
    except BaseException as error:
        _finish(FAILED, _describe(error))
    _finish(0, "passed")


if __name__ == "__main__":
    main()
