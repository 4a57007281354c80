"""Keeps a task replayable: its I/O fails at once, and its clocks and random numbers are the run's own.

The stand-ins are process-wide, and behave as the originals for any code that is not a task's.
"""

import asyncio
import ctypes
import datetime
import functools
import gc
import os
import random
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from nexus_temporal.errors import DeterminismError
from nexus_temporal.execution import ordering
from nexus_temporal.runtime.watchers import in_watcher


class World:
    """What a task sees of time and chance."""

    def __init__(self, salt: str, now: float, fail: Callable[[BaseException], object]) -> None:
        self._salt = salt
        self.now = now
        self.fail = fail

    @functools.cached_property
    def chance(self) -> random.Random:
        return random.Random(self._salt)

    @functools.cached_property
    def entropy(self) -> random.Random:
        # Apart from `chance`, so that random.seed(0) does not make every run's UUIDs equal.
        return random.Random(f"entropy {self._salt}")

    @functools.cached_property
    def numpy_chance(self) -> Any:
        return sys.modules["numpy.random"].RandomState(self.entropy.getrandbits(32))


current_world: ContextVar[World | None] = ContextVar("nexus_world", default=None)

_REFUSED = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rmdir"), "used a file"),
    **dict.fromkeys(("os.rename", "os.symlink", "os.link", "os.chmod", "os.truncate"), "used a file"),
    **dict.fromkeys(("socket.__new__", "socket.connect", "socket.sendto"), "used the network"),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "http.client.send"), "used the network"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.fork", "os.exec"), "started a process"),
    **dict.fromkeys(("_thread.start_new_thread", "_thread.start_joinable_thread"), "started a thread"),
    "os.posix_spawn": "started a process",
    "sqlite3.connect": "opened a database",
    "builtins.input": "read from the terminal",
}
_IN_A_TOOL = "Move that into a @tool and await it."
# Loading code and constant data is not the task's own I/O, and happens only the first time.
_LOADERS = ("importlib", "zipimport", "linecache", "zoneinfo", "sysconfig")
_PATH_HELPERS = (__name__, "genericpath", "pathlib")
_LOOP_IO = {
    **dict.fromkeys(("getaddrinfo", "create_connection", "create_unix_connection"), "used the network"),
    **dict.fromkeys(("create_server", "sock_connect"), "used the network"),
    **dict.fromkeys(("subprocess_exec", "subprocess_shell"), "started a process"),
    "run_in_executor": "started a thread",
}


def _callers() -> Iterator[str]:
    return (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _is_exempt() -> bool:
    if in_watcher.get():  # it cannot change the run
        return True
    return any(name.startswith(_LOADERS) for name in _callers())


def refuse(world: World, action: str, fix: str = _IN_A_TOOL) -> None:
    error = DeterminismError(f"A task or agent {action}, which a replay could not repeat. {fix}")
    world.fail(error)
    raise error


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _REFUSED and (world := current_world.get()) and not _is_exempt():
        subject = f" ({arguments[0]})" if arguments and isinstance(arguments[0], str | os.PathLike) else ""
        refuse(world, _REFUSED[event] + subject)


class StandIn:
    """Calls `in_run(world, ...)` for a task's code. It is no function, so it never binds as a method."""

    def __init__(self, original: Any, in_run: Callable[..., Any], *, has_state: bool = False) -> None:
        self._original, self._in_run, self._has_state = original, in_run, has_state
        functools.update_wrapper(self, original, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        world = current_world.get()
        if world is None or (self._has_state and _is_exempt()):
            return self._original(*args, **kwargs)
        return self._in_run(world, *args, **kwargs)

    def __reduce__(self) -> Any:
        return self._original.__reduce__()


_stand_ins: dict[int, StandIn] = {}
_covered: set[str] = set()


def _replace(module: Any, name: str, in_run: Callable[..., Any], *, has_state: bool = False) -> None:
    original = getattr(module, name)
    _stand_ins[id(original)] = StandIn(original, in_run, has_state=has_state)
    setattr(module, name, _stand_ins[id(original)])


def _replace_generator(module: Any, attribute: str) -> None:
    """Send the module's functions, which are methods of one shared generator, to the run's own."""

    def method(name: str) -> Callable[..., Any]:
        return lambda world, *args, **kwargs: getattr(getattr(world, attribute), name)(*args, **kwargs)

    shared = module.random.__self__
    for name in module.__all__:
        if name == "seed" or getattr(getattr(module, name), "__self__", None) is shared:
            _replace(module, name, method(name), has_state=True)


def _replace_clocks() -> None:
    def at_now(original: Any) -> Callable[..., Any]:
        return lambda world, seconds=None: original(world.now if seconds is None else seconds)

    for name in ("time", "monotonic", "perf_counter", "process_time"):
        _replace(time, name, lambda world: world.now)
        _replace(time, f"{name}_ns", lambda world: int(world.now * 1e9))
    for name in ("localtime", "gmtime", "ctime"):
        _replace(time, name, at_now(getattr(time, name)))
    strftime = time.strftime
    _replace(time, "strftime", lambda _, form, moment=None: strftime(form, moment or time.localtime()))
    _replace(
        time, "sleep", lambda world, _: refuse(world, "called time.sleep", "Await asyncio.sleep instead.")
    )

    # datetime is a C type with no hook, so its methods are replaced in its own dictionary.
    methods = gc.get_referents(datetime.datetime.__dict__)[0]
    real_now = methods["now"]

    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        world = current_world.get()
        return real_now(cls, tz) if world is None else cls.fromtimestamp(world.now, tz)

    methods["now"] = classmethod(now)
    methods["utcnow"] = classmethod(lambda cls: now(cls, datetime.UTC).replace(tzinfo=None))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _refuse_stat() -> None:
    """It has no audit event. Libraries look at files to describe code, so only a task's own look counts."""
    stat = os.stat

    def in_run(world: World, path: Any, **options: Any) -> os.stat_result:
        caller = next(name for name in _callers() if not name.startswith(_PATH_HELPERS))
        if caller in _covered:
            refuse(world, f"used a file ({path})")
        return stat(path, **options)

    _replace(os, "stat", in_run, has_state=True)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if stat in functions:
            functions.add(os.stat)


def _refuse_on_loops() -> None:
    """A workflow's loop inherits these methods, which would raise a bare NotImplementedError."""

    def refusing(action: str) -> Callable[..., None]:
        def method(*_: Any, **__: Any) -> None:
            if world := current_world.get():
                refuse(world, action)
            raise NotImplementedError

        return method

    for name, action in _LOOP_IO.items():
        setattr(asyncio.AbstractEventLoop, name, refusing(action))


@functools.cache
def install() -> None:
    sys.addaudithook(_audit)
    _refuse_on_loops()
    _refuse_stat()
    _replace_clocks()
    _replace(asyncio, "wait", lambda _, *args, **kwargs: ordering.wait(*args, **kwargs))
    _replace(asyncio, "as_completed", lambda _, *args, **kwargs: ordering.AsCompleted(*args, **kwargs))
    _replace_generator(random, "chance")
    for module, name in ((os, "urandom"), (random, "_urandom")):
        _replace(module, name, lambda world, size: world.entropy.randbytes(size), has_state=True)
    _replace(uuid, "uuid1", lambda world, *_, **__: refuse(world, "called uuid1", "Use uuid.uuid4 instead."))
    if sys.version_info < (3, 12):  # where it may raise no audit event
        _replace(
            threading,
            "_start_new_thread",
            lambda world, *_: refuse(world, "started a thread"),
            has_state=True,
        )
    seed = random.Random.seed

    def seed_from_run(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, os.urandom(32) if a is None and current_world.get() else a, version)

    random.Random.seed = seed_from_run  # type: ignore[method-assign]


@functools.cache
def _install_for_numpy() -> None:
    _replace_generator(__import__("numpy.random").random, "numpy_chance")


def cover(modules: Iterable[str]) -> None:
    """Guard these modules too if they took names such as `from time import time` before `install`."""
    install()
    if "numpy" in sys.modules:
        _install_for_numpy()
    for module in filter(None, map(sys.modules.get, modules)):
        _covered.add(module.__name__)
        names = vars(module)
        names.update(
            {name: _stand_ins[id(value)] for name, value in names.items() if id(value) in _stand_ins}
        )
